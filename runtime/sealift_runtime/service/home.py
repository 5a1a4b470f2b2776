"""Files that a release wants in the application's home folder, such as a library's cache of downloads.

They stay in the release, where each start checks them. The home folder gets only links.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sealift_runtime import disk
from sealift_runtime.format import table

HOME_FILES = f"{table.METADATA}/home"
LINK_LIST = ".sealift-home-links"  # in the home folder, so that the next release can remove this one's links


def link_files(release: Path, home: Path) -> None:
    """A file that the application or the operator has put in a link's place is left as it is."""
    source, listing = release.resolve() / HOME_FILES, home / LINK_LIST
    earlier = disk.read_untrusted(listing, table.MAX_TABLE).splitlines()
    names = sorted(_files(source))

    def target_of(path: Path) -> str:
        return os.path.relpath(source / path, (home / path).parent.resolve())

    for path in map(Path, map(os.fsdecode, earlier)):
        with suppress(OSError, ValueError):
            target = os.readlink(home / path)
            is_current = target == target_of(path) and os.path.lexists(source / path)  # a program may be using it
            if f"/{HOME_FILES}/" in target and not is_current:
                (home / path).unlink()
    if (lines := list(map(os.fsencode, names))) != earlier:
        disk.write_file(listing, b"\n".join(lines))
    for path in names:
        with suppress(FileExistsError, NotADirectoryError):
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).symlink_to(target_of(path))


def _files(top: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        for name in (*files, *(name for name in folders if Path(parent, name).is_symlink())):
            yield Path(parent, name).relative_to(top)
