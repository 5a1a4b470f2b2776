"""Read the files of one segment. Each is hashed and searched for secrets while it is in memory."""

import hashlib
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

from sealift.pack import assembly
from sealift.pack.payload import Member
from sealift.pack.plan import Plan
from sealift.policy import secrets
from sealift_runtime.errors import SealiftError
from sealift_runtime.format import table, tar


class Findings(NamedTuple):
    digests: list[str]  # of the chunks, in order
    secrets: dict[str, str]  # the kind of secret in each file that has one


class ContentReader:
    def __init__(self, plan: Plan, passwords: Sequence[bytes]) -> None:
        self._plan, self._passwords = plan, passwords
        # Threads that all open small files mostly wait for the interpreter lock. So one reads, while others compress.
        self._reading_small_files = threading.Lock()

    def fill(self, pieces: list[assembly.Piece], buffer: memoryview) -> tuple[memoryview, Findings]:
        """The segment's part of the tar stream. A large chunk is read into `buffer`."""
        findings = Findings([], {})
        if span := assembly.large_chunk(pieces):
            chunk = self.read(span.entry.path, span.offset, buffer[: span.length])
            self._examine(span, chunk, findings)
            return chunk, findings
        parts: list[bytes | memoryview] = []
        with self._reading_small_files:
            for piece in pieces:
                if isinstance(piece, table.Entry):
                    parts += tar.header(piece), self._small_file(piece, findings), tar.padding(piece.size)
                elif isinstance(piece, tar.Span):
                    chunk = self.read(piece.entry.path, piece.offset, memoryview(bytearray(piece.length)))
                    self._examine(piece, chunk, findings)
                    parts.append(chunk)
                else:
                    parts.append(piece)
        return memoryview(b"".join(parts)), findings

    def read(self, path: str, offset: int, into: memoryview) -> memoryview:
        member = self._plan.members[path]
        if isinstance(member.source, bytes):
            into[:] = member.source[offset : offset + len(into)]
            return into
        fd = os.open(member.source, os.O_RDONLY)
        try:
            _require_unchanged(member, fd, missing=len(into) - os.preadv(fd, [into], offset))
        finally:
            os.close(fd)
        return into

    def _small_file(self, entry: table.Entry, findings: Findings) -> bytes:
        if not entry.size:
            return b""
        member = self._plan.members[entry.path]
        if isinstance(data := member.source, str):
            fd = os.open(data, os.O_RDONLY)
            try:
                data = os.read(fd, entry.size)
                _require_unchanged(member, fd, missing=entry.size - len(data))
            finally:
                os.close(fd)
        findings.digests.append(hashlib.sha256(data).hexdigest())
        if not member.public and (kind := secrets.find(data, self._passwords, at_start=True)):
            findings.secrets[entry.path] = kind
        return data

    def _examine(self, span: tar.Span, chunk: memoryview, findings: Findings) -> None:
        findings.digests.append(hashlib.sha256(chunk).hexdigest())
        path, end = span.entry.path, span.offset + span.length
        if self._plan.members[path].public or span.offset >= self._plan.tensors_from.get(path, end):
            return
        following = self.read(path, end, memoryview(bytearray(min(secrets.OVERLAP, span.entry.size - end))))
        if kind := secrets.find(b"".join([chunk, following]), self._passwords, at_start=not span.offset):
            findings.secrets[path] = kind


def _require_unchanged(member: Member, fd: int, missing: int) -> None:
    status = os.fstat(fd)
    if missing or status.st_size != member.size or status.st_mtime_ns != member.mtime_ns:
        raise SealiftError(
            f"{member.source!s} changed while it was being packed",
            remedy="Stop what is writing to it, then build again.",
        )
