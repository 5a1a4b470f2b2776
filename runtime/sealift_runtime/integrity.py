"""Check an installed release against its signed file table: every byte, and every name."""

import hashlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sealift_runtime.console import Progress
from sealift_runtime.errors import ChangedError, DamagedError, os_reason
from sealift_runtime.format import documents, envelope, table
from sealift_runtime.format.table import Entry
from sealift_runtime.format.tar import Span, spans
from sealift_runtime.messages import join, tr
from sealift_runtime.trust import Trust
from sealift_runtime.workers.forks import run_forked

_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # never wait on a pipe that took a file's place
_FORBIDDEN_MODES = stat.S_ISUID | stat.S_ISGID | stat.S_IWGRP | stat.S_IWOTH
_READ = 256 << 10  # small enough to stay in the processor's cache between the read and the hash
_BATCH = 8 << 20  # bytes of hashing, for one job
_PER_FILE = 16 << 10  # opening a file takes as long as hashing so many bytes
_A_FILE = Entry("", "file")
_NO_CHUNKS = ((0, hashlib.sha256().hexdigest()),)  # an empty file's size and mode are checked too
_KINDS = {"file": tr("file"), "dir": tr("folder"), "link": tr("link"), "device": tr("device")}
_DOCUMENTS = [Entry(table.METADATA, "dir"), Entry(table.RELEASE_PATH, "file"), Entry(table.TABLE_PATH, "file")]
_UNPACKED_BY_TAR = {path.encode() for path in (table.PACKING_PATH, table.SEGMENTS_PATH, table.TRUST_PATH)}


class InstalledRelease(NamedTuple):
    folder: Path
    release_id: str
    release: documents.Release
    signers: list[str]


def read_envelope(folder: Path) -> envelope.Envelope:
    try:
        slot = _read(folder, table.RELEASE_PATH, envelope.MAX_SLOT)
        return envelope.from_slot(slot, documents.RELEASE_TYPE, table.RELEASE_PATH)
    except DamagedError as error:
        raise _changed(folder, [tr("changed: {message}", message=error.message)]) from error


def read_table(folder: Path, sha256: str, most: int = table.MAX_TABLE) -> table.Table:
    listing = _read(folder, table.TABLE_PATH, most)
    if hashlib.sha256(listing).hexdigest() != sha256:
        raise _changed(folder, [tr("changed: {path}", path=table.TABLE_PATH)])
    return table.Table(listing)


def authenticate(folder: Path, trust: Trust) -> InstalledRelease:
    """Check the signatures on the release in `folder`, but not its files."""
    signed = read_envelope(folder)
    try:
        signers = trust.release_signers(signed, tr("the release in {folder}", folder=folder))
    except DamagedError as error:
        raise _changed(
            folder, [tr("changed: {path} ({message})", path=table.RELEASE_PATH, message=error.message)]
        ) from error
    return InstalledRelease(folder, signed.digest, documents.Release.decode(signed.payload), signers)


def check(installed: InstalledRelease) -> table.Table:
    """Raises with a list of every changed, missing and extra file. Otherwise returns the verified file table."""
    folder, release = installed.folder, installed.release
    listing = read_table(folder, release.table_sha256, release.table_length)
    problems = _compare_names(os.fsencode(folder), listing)
    absent = set(problems)

    def small_files(block: range) -> Iterator[Span]:
        """Only the worker that takes a block parses it."""
        for entry in listing.entries_in(block):
            if entry.type == "file" and len(entry.chunks) < 2 and entry.path not in absent:
                yield Span(entry, 0, *(entry.chunks or _NO_CHUNKS)[0])

    large = _batches(span for entry in listing.unusual if entry.path not in absent for span in spans(entry))
    batches = itertools.chain(large, map(small_files, listing.blocks))
    problems |= _compare_batches(folder, batches, len(listing.sizes), sum(listing.sizes))
    if release.config and release.config.path not in absent:
        problems |= config_problem(folder, release.config)
    if problems:
        error = _changed(folder, [problems[path] for path in sorted(problems)])
        if release.config and release.config.path in problems:
            error.remedy = join([error.remedy, tr("To change a setting, run `sealift-runtime config set KEY=VALUE`.")])
        raise error
    return listing


def compare_content(folder: Path, wanted: list[Span]) -> dict[str, str]:
    """Hash these chunks. Returns the problems by path."""
    return _compare_batches(folder, _batches(wanted), len(wanted), sum(span.length for span in wanted))


def holds(fd: int, span: Span, signed: memoryview | None = None) -> bool:
    """Whether a file has this chunk. With the chunk's verified bytes, it is compared and not hashed."""
    if signed is None and span.length <= _READ:
        return hashlib.sha256(os.pread(fd, span.length, span.offset)).hexdigest() == span.sha256
    digest = hashlib.sha256()
    for start in range(0, span.length, _READ):
        length = min(_READ, span.length - start)
        part = os.pread(fd, length, span.offset + start)
        if signed is None:
            digest.update(part)
        elif not part.startswith(signed[start : start + length]):  # `==` on a memoryview is many times slower
            return False
    return signed is not None or digest.hexdigest() == span.sha256


def config_problem(folder: Path, signed: documents.Config) -> dict[str, str]:
    found = documents.Config.of(signed.path, _read(folder, signed.path, documents.MAX_CONFIG))
    if found == signed:
        return {}
    problem = tr(
        "changed: {path} (SHA-256 {sha256}, signed {signed_sha256}; MD5 {md5}, signed {signed_md5})",
        path=signed.path,
        sha256=found.sha256,
        signed_sha256=signed.sha256,
        md5=found.md5,
        signed_md5=signed.md5,
    )
    return {signed.path: problem}


def _compare_names(top: bytes, listing: table.Table) -> dict[str, str]:
    """Walk the folder without following links. Returns the problems by path."""
    expected = dict.fromkeys(listing.paths(), _A_FILE)
    expected |= {entry.path.encode(): entry for entry in listing.unusual + _DOCUMENTS}
    ignored = set() if os.path.basename(os.path.dirname(top)) == b"releases" else _UNPACKED_BY_TAR
    problems, folders = {}, [b""]
    while folders:
        prefix = folders.pop()
        with os.scandir(top + b"/" + prefix) as items:
            for item in items:
                path = prefix + item.name
                entry = expected.pop(path, None)
                if item.is_file(follow_symlinks=False) and (entry.type == "file" if entry else path in ignored):
                    continue
                name, found = path.decode(errors="backslashreplace"), _kind(item)
                if found == "dir":
                    folders.append(path + b"/")
                if entry is None:
                    problems[name] = tr("extra: {name}", name=name)
                elif found != entry.type:
                    problems[name] = tr(
                        "changed: {name} (a {found} in place of a {expected})",
                        name=name,
                        found=_KINDS[found],
                        expected=_KINDS[entry.type],
                    )
                elif found == "link":
                    if os.readlink(item.path) != entry.target.encode():
                        problems[name] = tr(
                            "changed: {name} (the link should point to {target})", name=name, target=entry.target
                        )
                elif item.stat(follow_symlinks=False).st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                    problems[name] = tr("changed: {name} (others may write to it; run `chmod go-w` on it)", name=name)
    return problems | {name: tr("missing: {name}", name=name) for name in map(bytes.decode, expected)}


def _kind(item: os.DirEntry[bytes]) -> str:
    return "link" if item.is_symlink() else "dir" if item.is_dir() else "file" if item.is_file() else "device"


def _batches(wanted: Iterable[Span]) -> Iterator[list[Span]]:
    batch, room = [], _BATCH
    for span in wanted:
        batch.append(span)
        if (room := room - span.length - _PER_FILE) <= 0:
            yield batch
            batch, room = [], _BATCH
    yield batch


def _compare_batches(folder: Path, batches: Iterable[Iterable[Span]], files: int, total: int) -> dict[str, str]:
    problems: dict[str, str] = {}

    def work(lazy: Iterable[Span], _: memoryview) -> tuple[int, dict[str, str]]:
        batch = list(lazy)
        found = {span.entry.path: problem for span in batch if (problem := _compare_chunk(fd, span))}
        return sum(span.length for span in batch), found

    def collect(result: tuple[int, dict[str, str]]) -> None:
        progress.advance(result[0])
        problems.update(result[1])

    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with Progress(tr("checking"), total) as progress:
            run_forked(batches, work, collect, files)
    finally:
        os.close(fd)
    return problems


def _compare_chunk(folder_fd: int, span: Span) -> str | None:
    entry = span.entry
    try:
        fd = os.open(entry.path.encode(), _OPEN, dir_fd=folder_fd)
        try:
            status = os.fstat(fd)
            if status.st_size != entry.size:
                return tr(
                    "changed: {path} ({found} bytes, signed {size})",
                    path=entry.path,
                    found=status.st_size,
                    size=entry.size,
                )
            if status.st_mode & _FORBIDDEN_MODES or bool(status.st_mode & 0o111) != entry.executable:
                mode = 555 if entry.executable else 444
                return tr(
                    "changed: {path} (mode {found}, installed as {mode})",
                    path=entry.path,
                    found=f"{stat.S_IMODE(status.st_mode):o}",
                    mode=mode,
                )
            return None if holds(fd, span) else tr("changed: {path}", path=entry.path)
        finally:
            os.close(fd)
    except OSError as error:
        return tr("unreadable: {path} ({reason})", path=entry.path, reason=os_reason(error))


def _read(folder: Path, path: str, most: int) -> bytes:
    """At most one byte more than `most`, which is enough to fail any digest."""
    try:
        with open(os.open(os.fsencode(folder) + b"/" + path.encode(), _OPEN), "rb") as file:
            return file.read(min(most + 1, os.fstat(file.fileno()).st_size)) or b""
    except FileNotFoundError as error:
        raise _changed(folder, [tr("missing: {path}", path=path)]) from error
    except OSError as error:
        raise _changed(folder, [tr("unreadable: {path} ({reason})", path=path, reason=os_reason(error))]) from error


def _changed(folder: Path, problems: list[str]) -> ChangedError:
    return ChangedError(tr("the release in {folder} is not as it was signed", folder=folder), problems)
