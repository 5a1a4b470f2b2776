"""Making writes durable, and taking them back."""

import ctypes
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sealift_runtime.console import say


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Ask the kernel to write these pages now, so that the disk works while we hash the next ones."""
    os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):  # the disk is filling; the next call says so
        written += os.pwrite(fd, data[written:], offset + written)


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
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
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


def write_file(path: Path, content: bytes) -> None:
    """Replace a small file, all or nothing."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        fsync(partial)
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def point(link: Path, target: Path) -> None:
    """Replace a link, all or nothing."""
    partial = link.with_name(f".{link.name}.partial")
    partial.unlink(missing_ok=True)
    partial.symlink_to(target)
    rename(partial, link)


def read_foreign(path: Path, most: int, *, tail_after: int | None = None) -> bytes:
    """From a file that another user may have written: no link is followed, and what cannot be read is empty."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if tail_after is not None:
                file.seek(max(tail_after, os.fstat(file.fileno()).st_size - most))
            return file.read(most) or b""
    except OSError:
        return b""


def remove_tree(folder: Path) -> None:
    """Remove a folder, if it is there, even where its subfolders are read-only."""
    if folder.exists():
        for parent, _, _ in os.walk(folder):
            os.chmod(parent, 0o700)
        shutil.rmtree(folder)


@contextmanager
def locked(path: Path, waiting_for: str, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock that the kernel frees when its holder dies, and say so if that means a wait."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for {waiting_for}")
            fcntl.flock(file, kind)
        yield
