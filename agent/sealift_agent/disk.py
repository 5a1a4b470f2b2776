"""Files that are whole and on the disk, or not there at all."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

UNFINISHED = ".unfinished-"
THIS_PROCESS = secrets.token_hex(8)


@contextmanager
def opened(path: Path | str, flags: int, within: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, 0o600, dir_fd=within)
    try:
        yield fd
    finally:
        os.close(fd)


def write_all(fd: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(fd, rest) :]


def flush_folder(folder: Path) -> None:
    with opened(folder, os.O_RDONLY) as fd:
        os.fsync(fd)


def create(path: Path, content: bytes, mode: int = 0o600) -> None:
    with opened(path.parent, os.O_RDONLY) as folder:
        create_in(folder, path.name, content, mode)


def create_in(folder: int, name: str, content: bytes, mode: int, *, replace: bool = False) -> None:
    """Raises FileExistsError, unless told to replace."""
    draft = UNFINISHED + secrets.token_hex(8)
    try:
        with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as fd:
            write_all(fd, content)
            os.fchmod(fd, mode)
            os.fsync(fd)
        (os.rename if replace else os.link)(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
    os.fsync(folder)


def scratch_in(folder: Path) -> tempfile.TemporaryDirectory[str]:
    folder.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=THIS_PROCESS, dir=folder, ignore_cleanup_errors=True)


def changed_before(path: Path, moment: float) -> bool:
    try:
        return path.lstat().st_mtime < moment
    except FileNotFoundError:
        return False
