"""Write a release into a folder that nothing uses yet. Paths go to the kernel as UTF-8, whatever the locale."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sealift_runtime import disk, integrity, linux
from sealift_runtime.bundle import Bundle
from sealift_runtime.console import say
from sealift_runtime.errors import ChangedError, MalformedError, UnfitError
from sealift_runtime.format import table, tar
from sealift_runtime.format.table import Entry
from sealift_runtime.format.tar import Span
from sealift_runtime.messages import tr
from sealift_runtime.releases.delta_base import Base
from sealift_runtime.releases.sharing import Donor
from sealift_runtime.workers import run_jobs

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_WORTH_EARLY_WRITEBACK = 256 << 10
_FLUSH_EVERY = 0.1  # seconds


def stage(bundle: Bundle, source: Base | Donor | None, staging: Path, destination: Path) -> None:
    """`source` is a delta's base, or a release that has some of a full bundle's files."""
    try:
        staging.mkdir(mode=0o700)
        with _opened(staging) as top:
            if isinstance(source, Base):
                _DeltaStage(bundle, staging, top, source).fill()
            elif source:
                with _opened(source.folder) as donor_top:
                    _UpgradeStage(bundle, staging, top, source, donor_top).fill()
            else:
                _Stage(bundle, staging, top).fill()
        staging.chmod(0o555)
        disk.flush_tree(staging)
        disk.rename(staging, destination)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = tr("the disk under {parent} filled up during the install", parent=staging.parent)
            raise UnfitError(message, remedy=tr("Free some space and install again.")) from error
        raise
    finally:
        disk.remove_tree(staging)


class _Stage:
    """Every file comes from the bundle."""

    def __init__(self, bundle: Bundle, folder: Path, top: int) -> None:
        self._bundle, self._folder, self._top = bundle, folder, top
        self._flush_due = time.monotonic() + _FLUSH_EVERY

    def fill(self) -> None:
        bundle, top = self._bundle, self._top
        entries = [Entry(table.METADATA, "dir"), *bundle.table.unusual]
        # Folders, empty files and files of several chunks are created first, and made read-only at the end.
        prepared = []
        for entry in entries:
            if entry.type == "dir":
                os.mkdir(entry.path.encode(), dir_fd=top)
                prepared.append(entry)
            elif entry.type == "file" and not self._link_first(entry):
                self._write(entry.path, _CREATE, 0o600)
                prepared.append(entry)
        self._fill_files()
        self._write(table.RELEASE_PATH, _CREATE, 0o444, bundle.envelope.to_slot())
        self._write(table.TABLE_PATH, _CREATE, 0o444, bundle.table.content)
        for entry in entries:  # last, so that nothing is written through one
            if entry.type == "link":
                os.symlink(entry.target.encode(), entry.path.encode(), dir_fd=top)
        for entry in prepared:
            os.chmod(entry.path.encode(), _mode(entry), dir_fd=top)

    def _link_first(self, entry: Entry) -> bool:
        """Whether this file, which is empty or has several chunks, is a link to an installed one."""
        return False

    def _fill_files(self) -> None:
        self._bundle.unpack(self._write_chunk, tr("installing"), while_forked=self._flush_early)

    def _flush_early(self) -> None:
        """The disk writes small files while the workers make more, so the last flush has little left to do."""
        if (started := time.monotonic()) >= self._flush_due:
            linux.syncfs(self._top)
            ended = time.monotonic()
            self._flush_due = ended + max(_FLUSH_EVERY, ended - started)  # a slow disk is left alone half of the time

    def _write_chunk(self, span: Span, data: memoryview) -> None:
        flags = _CREATE if len(span.entry.chunks) == 1 else os.O_WRONLY
        self._write(span.entry.path, flags, _mode(span.entry), data, span.offset)

    def _write(self, path: str, flags: int, mode: int, data: bytes | bytearray | memoryview = b"", at: int = 0) -> None:
        fd = os.open(path.encode(), flags, mode, dir_fd=self._top)
        try:
            disk.write_at(fd, data, at)
            if len(data) >= _WORTH_EARLY_WRITEBACK:
                disk.start_writeback(fd, at, len(data))
        finally:
            os.close(fd)


class _UpgradeStage(_Stage):
    """A file that the donor has is linked, and then verified under its new name while the bundle passes by.

    Nothing is ever written to a linked file. If it differs, the release gets a file of its own.
    """

    _PATCHES = table.CHUNKS_PATH  # a name that no release may use

    def __init__(self, bundle: Bundle, folder: Path, top: int, donor: Donor, donor_top: int) -> None:
        super().__init__(bundle, folder, top)
        self._donor, self._donor_top = donor, donor_top
        self._owners = {os.geteuid(), os.stat(folder.parent).st_uid}
        self._large: dict[str, Entry] = {}  # the linked files of several chunks

    def _link_first(self, entry: Entry) -> bool:
        if self._link(entry):
            self._large[entry.path] = entry
        return entry.path in self._large

    def _fill_files(self) -> None:
        os.mkdir(self._PATCHES, dir_fd=self._top)
        self._bundle.unpack(self._write_chunk, tr("installing"), reuse=self._reuse, while_forked=self._flush_early)
        for entry in self._large.values():
            if (self._folder / self._patch_of(entry)).exists():
                self._complete_patch(entry)
        os.rmdir(self._PATCHES, dir_fd=self._top)

    def _link(self, entry: Entry) -> bool:
        """Link the donor's file, if it looks as an install left it."""
        if not (same := self._donor.paths.get(entry.path)):
            return False
        name = entry.path.encode()
        try:
            os.link(same.encode(), name, src_dir_fd=self._donor_top, dst_dir_fd=self._top, follow_symlinks=False)
        except (OSError, ValueError):  # it is gone, it has too many links, or this file system has none
            return False
        found = os.stat(name, dir_fd=self._top, follow_symlinks=False)
        if (found.st_mode, found.st_size) == (stat.S_IFREG | _mode(entry), entry.size) and found.st_uid in self._owners:
            return True
        os.unlink(name, dir_fd=self._top)
        return False

    def _reuse(self, span: Span, signed: memoryview | None) -> bool:
        entry = span.entry
        if len(entry.chunks) > 1:
            return entry.path in self._large and self._is_intact(span, signed)
        if not self._link(entry):
            return False
        if self._is_intact(span, signed):
            return True
        os.unlink(entry.path.encode(), dir_fd=self._top)
        self._warn(entry)
        return False

    def _is_intact(self, span: Span, signed: memoryview | None) -> bool:
        try:
            fd = os.open(span.entry.path.encode(), os.O_RDONLY, dir_fd=self._top)
            try:
                return integrity.holds(fd, span, signed)
            finally:
                os.close(fd)
        except OSError:
            return False

    def _write_chunk(self, span: Span, data: memoryview) -> None:
        if span.entry.path in self._large:
            self._write(self._patch_of(span.entry), os.O_WRONLY | os.O_CREAT, 0o600, data, span.offset)
        else:
            super()._write_chunk(span, data)

    def _patch_of(self, entry: Entry) -> str:
        """A sparse file, with the bundle's bytes for each chunk that differs in the linked file."""
        return f"{self._PATCHES}/{hashlib.sha256(entry.path.encode()).hexdigest()}"

    def _complete_patch(self, entry: Entry) -> None:
        """A pipe cannot be read again, so the chunks that were intact are copied from the linked file."""
        self._warn(entry)
        patch, name = self._patch_of(entry), entry.path.encode()

        def copy(span: Span, buffer: memoryview) -> None:
            chunk = buffer[: span.length]
            with suppress(OSError):  # then the patch has this chunk
                os.preadv(linked, [chunk], span.offset)
            if hashlib.sha256(chunk).hexdigest() == span.sha256:
                self._write(patch, os.O_WRONLY, 0, chunk, span.offset)

        with _opened(name, self._top) as linked:
            run_jobs(tar.spans(entry), copy)
        os.chmod(patch, _mode(entry), dir_fd=self._top)
        os.replace(patch, name, src_dir_fd=self._top, dst_dir_fd=self._top)
        if problems := integrity.compare_content(self._folder, list(tar.spans(entry))):
            message = tr("a file of {name} was changed during the install", name=self._donor.folder.name)
            raise ChangedError(message, problems.values(), remedy=tr("Run the same command again to continue."))

    def _warn(self, entry: Entry) -> None:
        path, name = self._donor.paths[entry.path], self._donor.folder.name
        say(tr("warning: {path} in {name} is not as it was signed; using the bundle's copy", path=path, name=name))


class _DeltaStage(_Stage):
    """Unchanged files are hard links, and take no new disk. Changed files take their old chunks from the base."""

    def __init__(self, bundle: Bundle, folder: Path, top: int, base: Base) -> None:
        super().__init__(bundle, folder, top)
        self._base = base
        self._copied: list[Span] = []

    def _link_first(self, entry: Entry) -> bool:
        return entry.path in self._base.unchanged

    def _fill_files(self) -> None:
        base = self._base
        places: dict[tuple[int, str], list[Span]] = {}
        for entry in self._bundle.table:
            if same := base.unchanged.get(entry.path):
                disk.link_or_copy(disk.inside(base.folder, same.path), disk.inside(self._folder, entry.path))
            else:
                for span in tar.spans(entry):
                    places.setdefault((span.length, span.sha256), []).append(span)

        def write_everywhere(span: Span, data: memoryview) -> None:
            for place in places[span.length, span.sha256]:
                self._write_chunk(place, data)

        def copy(span: Span, buffer: memoryview) -> None:
            with _opened(disk.inside(base.folder, span.entry.path)) as fd:
                os.preadv(fd, [buffer[: span.length]], span.offset)
            write_everywhere(span, buffer[: span.length])

        self._bundle.unpack(write_everywhere, tr("installing"))
        run_jobs(base.chunks.values(), copy)
        self._copied = [place for chunk in base.chunks for place in places[chunk]]

    def fill(self) -> None:
        super().fill()
        config = self._bundle.release.config
        problems = integrity.config_problem(self._folder, config) if config else {}
        if problems := integrity.compare_content(self._folder, self._copied) | problems:
            remedy = tr("Run `sealift-runtime check`, then install it again.")
            raise MalformedError(
                tr("applying the delta did not produce the signed files"), problems.values(), remedy=remedy
            )


@contextmanager
def _opened(path: Path | bytes, folder_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY, dir_fd=folder_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def _mode(entry: Entry) -> int:
    return 0o555 if entry.executable or entry.type == "dir" else 0o444
