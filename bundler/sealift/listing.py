"""List everything in a folder. The list remembers each file's status, so that no later step asks for it again."""

import os
from collections.abc import Callable, Iterator

Listed = tuple[str, os.DirEntry[str]]  # with its path from the top of the folder
Skip = Callable[[os.DirEntry[str], str], bool]


def walk(top: str, skip: Skip | None = None) -> Iterator[Listed]:
    """A folder comes before its content, and links are not followed. A skipped folder is not entered."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(f"{top}/{folder}") as entries:
            for entry in entries:
                relative = folder + entry.name
                if not (skip and skip(entry, relative)):
                    yield relative, entry
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{relative}/")
