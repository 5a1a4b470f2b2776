"""Write a backup. A running application is paused only while the files that it has just changed are copied again."""

import os
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from isal import isal_zlib

from sealift_runtime import disk, history, privileges, programs, snapshots, state
from sealift_runtime.backup import layout
from sealift_runtime.backup.layout import Manifest
from sealift_runtime.errors import SealiftError, UsageError
from sealift_runtime.integrity import authenticate
from sealift_runtime.messages import tr
from sealift_runtime.root import Root
from sealift_runtime.service import pause, run_lock
from sealift_runtime.settings import secret_store, store
from sealift_runtime.transaction import changing

_TIMESTAMP_STEP = 2 * 10**9  # nanoseconds; some file systems keep coarse times


def create(root: Root, output: Path) -> tuple[Manifest, float]:
    """Also returns for how many seconds the application was paused."""
    root.active()
    if os.path.lexists(output):
        raise UsageError(
            tr("{output} already exists", output=output), remedy=tr("Choose another name, so that no backup is lost.")
        )
    if any(output.resolve().is_relative_to(folder.resolve()) for folder in (root.state, root.records)):
        raise UsageError(
            tr("{output} is inside the data that is backed up", output=output), remedy=tr("Choose another folder.")
        )
    with _private_file(output) as fd, changing(root), layout.scratch(root) as content:
        if root.is_restoring():
            raise SealiftError(
                tr("the state is only partly restored"), remedy=tr("Run `sealift-runtime repair` first.")
            )
        installed = authenticate(root.active(), root.trust())
        if not layout.lineage(root):
            layout.start_lineage(root, [])
        pause_seconds = _copy_data(root, content)
        manifest = Manifest(
            application=installed.release.name,
            version=installed.release.version,
            release=installed.folder.name,
            state_version=state.version(root, installed.release) or 0,
            time=history.now(),
            values=store.values(root, installed.folder.name),
        )
        manifest.write(content)
        secrets = [path for path in secret_store.files(root) if path.name in manifest.values.values()]
        small = [*root.store.files(), *secrets, *filter(Path.exists, (root.history, root.matrix))]
        snapshots.copy_parts(root.path, [path.relative_to(root.path) for path in small], content.path)
        with _compressing(fd) as pipe:
            programs.run(
                ["tar", "-cSf", "-", "."], tr("cannot write {output}", output=output), cwd=content.path, stdout=pipe
            )
        history.record(root, "backup")
    return manifest, pause_seconds


@contextmanager
def _private_file(path: Path) -> Iterator[int]:
    """Only its owner can read it, and it gets its name only when it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with privileges.regained_afterwards():
            yield fd
        os.fsync(fd)
        disk.rename(partial, path)
    finally:
        os.close(fd)
        partial.unlink(missing_ok=True)


@contextmanager
def _compressing(fd: int) -> Iterator[int]:
    """A pipe whose content goes into `fd` in gzip's format. The gzip program would take most of a backup's time."""
    read_end, write_end = os.pipe()

    def compress() -> None:
        compressor = isal_zlib.compressobj(wbits=31)
        with open(read_end, "rb") as pipe, open(fd, "wb", closefd=False) as file:
            while data := pipe.read(1 << 20):
                file.write(compressor.compress(data))
            file.write(compressor.flush())

    with ThreadPoolExecutor(1) as pool:
        compression = pool.submit(compress)
        try:
            yield write_end
        finally:
            os.close(write_end)
            compression.result()  # a full disk, for which the writer would report only a broken pipe


def _copy_data(root: Root, content: Root) -> float:
    """The result is what a power failure would have left at one moment, from which databases recover."""
    pairs = [(root.state, content.state), (root.records, content.records)]
    if (leader := run_lock.leader(root)) is None:
        for source, copy in pairs:
            snapshots.copy_tree(source, copy)
        if run_lock.leader(root):
            raise SealiftError(tr("the application started during the backup"), remedy=tr("Run the backup again."))
        return 0
    if leader.pid <= 0:
        raise SealiftError(
            tr("the application runs in another container"), remedy=tr("Run the backup in that container.")
        )
    changed_since = time.time_ns() - _TIMESTAMP_STEP
    for source, copy in pairs:
        disk.flush_tree(source)  # from now on, a write through a memory map changes the file's time too
        with suppress(programs.ProgramError):  # files come and go, and the second pass makes up for that
            snapshots.copy_tree(source, copy)
    began = time.monotonic()
    with pause.paused(root, leader):
        for source, copy in pairs:
            stale = list(_remove_stale(source, copy, snapshots.excluded(source), changed_since))
            snapshots.copy_parts(source, stale, copy)
    return time.monotonic() - began


def _remove_stale(source: Path, copy: Path, excluded: set[Path], since: int, folder: Path = Path()) -> Iterator[Path]:
    """Remove from the copy whatever differs from the source. Gives the paths that must be copied again."""
    names = set(os.listdir(source / folder))
    for name in set(os.listdir(copy / folder)) - names:
        disk.remove_tree(copy / folder / name)
    for part in {folder / name for name in names} - excluded:
        now, copied = (source / part).lstat(), (copy / part).lstat() if os.path.lexists(copy / part) else None
        if copied and stat.S_ISDIR(now.st_mode) and stat.S_ISDIR(copied.st_mode):
            yield from _remove_stale(source, copy, excluded, since, part)
        elif not copied or now.st_ctime_ns >= since or _identity(now) != _identity(copied):
            disk.remove_tree(copy / part)
            yield part


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_size, status.st_mtime_ns
