"""File system helpers: durable and atomic writes, locks, and removal that stays inside one folder."""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sealift_runtime import linux
from sealift_runtime.console import say
from sealift_runtime.messages import tr

_PARTIAL = re.compile(r"\.(.+?)(\.[0-9]+)?\.partial")


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Ask the kernel to write these pages now, so that the disk works while we hash the next ones.

    Those that are on the disk already leave the page cache.
    """
    os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):  # the disk is filling; the next call says so
        written += os.pwrite(fd, data[written:], offset + written)


def inside(folder: Path, path: str) -> bytes:
    """A release's path is UTF-8, whatever the locale."""
    return os.fsencode(folder) + b"/" + path.encode()


def link_or_copy(existing: bytes, new: bytes) -> None:
    try:
        os.link(existing, new, follow_symlinks=False)
    except OSError:  # too many links already, or the file belongs to another user
        shutil.copyfile(existing, new)
        shutil.copymode(existing, new)


def fsync(path: str | Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def flush_tree(folder: Path) -> None:
    """One `syncfs` for any number of files. Before Linux 5.8 it hides write errors, which `fsync` reports."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        linux.syncfs(fd)
    finally:
        os.close(fd)
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [5, 8]:
        for parent, _, names in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    fsync(path)


def rename(old: Path, new: Path) -> None:
    old.replace(new)
    fsync(new.parent)


def write_file(path: Path, content: bytes, mode: int = 0o666, *, owner: os.stat_result | None = None) -> None:
    """Replace a small file atomically."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    partial.unlink(missing_ok=True)
    fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)  # never through someone else's link
    try:
        if owner:
            os.fchown(fd, owner.st_uid, owner.st_gid)
        write_at(fd, content, 0)
        os.fsync(fd)
        rename(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        os.close(fd)
        partial.unlink(missing_ok=True)


def remove_file(path: Path) -> None:
    """Remove a file, if it is there, so that it stays removed after a power failure."""
    with suppress(FileNotFoundError):
        path.unlink()
        fsync(path.parent)


def replace_link(link: Path, target: Path) -> None:
    """Create or replace a symbolic link atomically."""
    partial = link.with_name(f".{link.name}.partial")
    partial.unlink(missing_ok=True)
    partial.symlink_to(target)
    rename(partial, link)


def remove_partial_files(folder: Path, is_ours: Callable[[str], bool]) -> None:
    """Remove what an interrupted `write_file` or `replace_link` left. `is_ours` gets the file's final name."""
    for path in folder.glob(".*.partial"):
        if (match := _PARTIAL.fullmatch(path.name)) and is_ours(match[1]) and not is_folder(path):
            path.unlink()


def read_untrusted(path: Path, limit: int, *, tail_after: int | None = None) -> bytes:
    """Read a file that another user may have written. No link is followed, and an unreadable file counts as empty."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if tail_after is not None:
                file.seek(max(tail_after, os.fstat(file.fileno()).st_size - limit))
            return file.read(limit) or b""
    except OSError:
        return b""


def is_folder(path: Path) -> bool:
    """A real folder, and not a link to one."""
    return path.is_dir() and not path.is_symlink()


def free_space(folder: Path) -> int:
    usage = os.statvfs(folder)
    return usage.f_bavail * usage.f_frsize


def mounts_in(path: Path) -> set[Path]:
    """The mount points at or below a path, bind mounts included, relative to that path."""
    real, found = path.resolve(), set()
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        escaped = line.split(b" ")[4]
        point = Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)))
        if point.is_relative_to(real):
            found.add(point.relative_to(real))
    return found


def remove_tree(path: Path) -> None:
    """Remove a file, a link or a folder, even a read-only one. Links are not followed, and mounts are left whole."""
    if not is_folder(path):
        if os.path.lexists(path) and (path.is_symlink() or not mounts_in(path)):
            path.unlink()
    elif not (mounts := mounts_in(path)):
        _make_writable(path)
        for parent, folders, _ in os.walk(path):
            for name in folders:
                _make_writable(Path(parent, name))
        shutil.rmtree(path)
    elif Path() not in mounts:
        for child in path.iterdir():
            remove_tree(child)


def _make_writable(folder: Path) -> None:
    if not folder.is_symlink():
        with suppress(PermissionError):  # another user's folder may still be removable
            folder.chmod(0o700)


def is_locked(path: Path) -> bool:
    """Whether another process holds `locked` on this file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def locked(path: Path, waiting_for: str | None, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock that the kernel frees when its holder dies. With no `waiting_for`, a busy lock raises."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting_for is None:
                raise
            say(tr("waiting for {waiting_for}", waiting_for=waiting_for))
            fcntl.flock(file, kind)
        yield
