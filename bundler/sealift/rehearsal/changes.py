"""Show that an installed release is unchanged without reading its files, which takes several times as long."""

import os
from collections.abc import Iterator
from pathlib import Path

from sealift_runtime.errors import SealiftError
from sealift_runtime.integrity import authenticate
from sealift_runtime.root import Root
from sealift_runtime.settings import store


class ChangeWatch:
    """Create it just after the install.

    Writing, adding, removing or renaming a file, or changing its mode, sets the change time of an inode. No program can
    set that time back. The install's last change is to rename the release's folder, so no inode in it is newer.
    """

    def __init__(self, root: Root) -> None:
        self._root, self._folder = root, root.active()
        self._installed_at = self._folder.stat().st_ctime_ns

    def proves_unchanged(self) -> bool:
        """False if there is any doubt. Only the sandbox's own tmpfs is trusted to keep exact times."""
        root = self._root
        try:
            store.require_unedited(root, installed := authenticate(root.active(), root.trust()))
            return (
                root.releases.is_mount()
                and installed.folder == self._folder
                and max(_change_times(self._folder)) <= self._installed_at
            )
        except (SealiftError, OSError):
            return False


def _change_times(top: Path) -> Iterator[int]:
    yield top.stat().st_ctime_ns
    folders = [str(top)]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                yield entry.stat(follow_symlinks=False).st_ctime_ns
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
