"""Releases in a root share their equal files as hard links. This finds such files, and mends a damaged one in all."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sealift_runtime import disk
from sealift_runtime.bundle import Bundle
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError
from sealift_runtime.format import table
from sealift_runtime.messages import tr
from sealift_runtime.root import Root


class Donor(NamedTuple):
    """An installed release whose table lists files that a full bundle has too. Its files have not been read yet."""

    folder: Path
    paths: dict[str, str]  # the donor's path, by the new path
    other_sizes: list[int]  # of the new files that it lacks


def find_donor(root: Root, bundle: Bundle) -> Donor | None:
    """The release that is likely to have the most in common: a damaged copy of this one, or the latest."""
    kept, config = root.kept(), bundle.release.config
    private = {config.path, f"{config.path}.md5"} if config else set()  # an edit by hand must not change two releases
    linked = [folder for link in (root.staged, root.current) for folder in kept if link.resolve() == folder.resolve()]
    for folder in (*reversed(root.copies(bundle.release.version, bundle.release_id)), *linked):
        if old := _table_text(folder):
            donor = Donor(folder, {}, [])
            for (path, same), size in zip(table.equal_files(old, bundle.table), bundle.table.sizes, strict=True):
                if same and size and path not in private and same not in private:
                    donor.paths[path] = same
                else:
                    donor.other_sizes.append(size)
            return donor
    return None


def mend_other_releases(root: Root, intact: Path, bundle: Bundle) -> None:
    """A file that was changed in place is changed in every release that shares it. Give those the intact file.

    The damaged copies of this release keep the changed file, so nobody's work is lost.
    """
    copies = root.copies(bundle.release.version, bundle.release_id)
    damaged = [folder for folder in copies if folder != intact]
    for folder in sorted(set(root.kept()) - set(copies)) if damaged else ():
        if not (text := _table_text(folder)):
            continue
        with suppress(SealiftError):  # its table is damaged, so it needs a repair of its own
            for path, ours in table.equal_files(bundle.table.content, table.Table(text)):
                if ours and _needs_mending(disk.inside(folder, path), ours, intact, damaged):
                    _replace(root, disk.inside(folder, path), disk.inside(intact, ours))
                    say(tr("also repaired {path} in {name}, which shared that file", path=path, name=folder.name))


def _needs_mending(file: bytes, ours: str, intact: Path, damaged: list[Path]) -> bool:
    inode = _inode(file)
    if inode is None or inode == _inode(disk.inside(intact, ours)):
        return False
    return any(inode == _inode(disk.inside(copy, ours)) for copy in damaged)


def _replace(root: Root, file: bytes, intact: bytes) -> None:
    """Atomically. If this is interrupted, the next change clears the staging name, and the folder still checks."""
    before = os.stat(folder := os.path.dirname(file))
    disk.link_or_copy(intact, os.fsencode(root.staging))
    disk.fsync(root.staging)
    os.chmod(folder, 0o755)
    try:
        os.replace(root.staging, file)
    finally:
        os.chmod(folder, before.st_mode)
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))  # a release's time says which copy is the newest
    disk.fsync(os.fsdecode(folder))


def _table_text(folder: Path) -> bytes:
    """It need not be authentic. It only says where to look, and every file that is found there is verified."""
    with suppress(OSError):
        path = folder / table.TABLE_PATH
        return disk.read_untrusted(path, min(path.stat().st_size, table.MAX_TABLE))
    return b""


def _inode(path: bytes) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ino
    return None
