"""Write a bundle, reading each file once.

The head and the file table come first in the file but are known last, so their room is measured on a
draft with random digests, and they are written when all the content is in place.
"""

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from isal import isal_zlib

from sealift.keys import Signer
from sealift.pack import chunks, codec, secrets
from sealift.pack.payload import Member, Payload, matcher
from sealift.pack.row import Row
from sealift_runtime import disk
from sealift_runtime.console import Progress
from sealift_runtime.errors import SealiftError, UsageError
from sealift_runtime.format import container, documents, segments, table, tar
from sealift_runtime.format.envelope import Envelope
from sealift_runtime.format.segments import MAX_SEGMENT, Segment
from sealift_runtime.workers import run_jobs

_NO_DIGEST = "0" * 64
_MOST_PROBES = 256


@dataclass(frozen=True)
class Order:
    """What to pack, besides the files."""

    release: Callable[[int, str], documents.Release]  # from the file table's length and digest
    signer: Signer
    checks: dict[str, Any] = field(default_factory=dict)
    fast: bool = False
    allowed_keys: Sequence[str] = ()
    passwords: Sequence[bytes] = ()


class Packed(NamedTuple):
    release_id: str
    length: int
    files: int


def write(fd: int, payload: Payload, order: Order) -> Packed:
    return _Writer(fd, payload, order).write()


class _Writer:
    def __init__(self, fd: int, payload: Payload, order: Order) -> None:
        self._fd, self._order = fd, order
        self._members = dict(payload.sorted_members())
        self._tensors_from: dict[str, int] = {}
        self._random = random.Random(0)
        self._draft = [self._draft_entry(path, member) for path, member in self._members.items()]
        self._groups = list(_group(tar.pieces(self._draft)))
        self._deflate = codec.fast if order.fast else self._affordable_compressor()
        self._digests: dict[str, str] = {}  # the real digest, by the draft's
        self._secrets: dict[str, str] = {}
        self._described: dict[int, tuple[Segment, int]] = {}  # each with its CRC, by number

    def write(self) -> Packed:
        draft = table.encode(self._draft)
        if len(draft) > table.MAX_TABLE:
            raise UsageError(f"the file table would take {len(draft)} bytes; the limit is {table.MAX_TABLE}")
        rooms = [len(codec.fast(part)) * 101 // 100 + 128 for part in _table_parts(draft)]
        blanks = [Segment("deflate", 0, 0, _NO_DIGEST)] * (len(rooms) + len(self._groups))
        _, draft_head = self._head(len(draft), _NO_DIGEST, blanks, 0)
        self._row = Row(self._fd, len(container.head(draft_head)) + sum(rooms))

        with Progress("packing", sum(entry.size for entry in self._draft)) as self._progress:
            run_jobs(enumerate(self._groups), self._write_segment)
        self._refuse_secrets()

        listing = table.encode(map(self._final_entry, self._draft))
        parts = _table_parts(listing)
        stored = [codec.pad(codec.fast(part), room) for part, room in zip(parts, rooms, strict=True)]
        written = [_describe("deflate", *pair) for pair in zip(parts, stored, strict=True)]
        written += [self._described[number] for number in range(len(self._groups))]
        crc = container.combine_crcs((crc, segment.length) for segment, crc in written)
        described = [segment for segment, _ in written]
        release_id, head = self._head(len(listing), hashlib.sha256(listing).hexdigest(), described, crc)
        disk.write_at(self._fd, container.head(head) + b"".join(stored), 0)
        trailer = container.trailer(head, crc, sum(segment.length for segment in described))
        disk.write_at(self._fd, trailer, self._row.end)
        return Packed(release_id, self._row.end + len(trailer), sum(e.type == "file" for e in self._draft))

    # Planning

    def _draft_entry(self, path: str, member: Member) -> table.Entry:
        lengths = [member.size] if member.size else []
        if member.size >= chunks.OWN_SEGMENT:
            starts = chunks.tensor_starts(member.source, member.size, path) if isinstance(member.source, str) else []
            if starts:
                self._tensors_from[path] = starts[0]
            lengths = chunks.lengths(member.size, starts)
        drafted = tuple([(length, self._random.randbytes(32).hex()) for length in lengths])
        return table.Entry(path, member.type, member.executable, member.size, drafted, member.target)

    def _final_entry(self, entry: table.Entry) -> table.Entry:
        return entry._replace(chunks=tuple([(length, self._digests[draft]) for length, draft in entry.chunks]))

    def _affordable_compressor(self) -> codec.Deflate:
        large = [span for group in self._groups if (span := _alone(group))]
        probed = large[:: len(large) // _MOST_PROBES + 1]
        large_bytes, probed_bytes = (sum(span.length for span in spans) for spans in (large, probed))
        findings = []
        for span in probed:
            samples = [memoryview(bytearray(codec.SAMPLE)) for _ in range(codec.SAMPLES)]
            for offset, sample in zip(codec.sample_offsets(span.length), samples, strict=True):
                self._read(span.entry.path, span.offset + offset, sample)
            findings.append((span.length * large_bytes / probed_bytes, codec.ratio(samples)))
        return codec.choose(findings, sum(entry.size for entry in self._draft) - large_bytes)

    # Content

    def _write_segment(self, job: tuple[int, list[tar.Piece]], buffer: memoryview) -> None:
        number, group = job
        try:
            content = self._fill(group, buffer)
            if deflate := codec.for_large_chunk(content, self._deflate) if _alone(group) else self._deflate:
                stored = deflate(content)
                self._described[number], buffers = _describe("deflate", content, stored), [memoryview(stored)]
            else:
                digest = self._digests[cast(tar.Span, group[0]).sha256]
                segment = Segment("literal", len(content), segments.framed_length(len(content)), digest)
                self._described[number] = segment, isal_zlib.crc32(content)
                buffers = segments.interleave(memoryview(segments.frames(len(content))), content)
            self._row.put(number, buffers)
        except BaseException:
            self._row.abandon()
            raise
        self._progress.advance(len(content))

    def _fill(self, group: list[tar.Piece], buffer: memoryview) -> memoryview:
        start = 0
        for piece in group:
            if isinstance(piece, bytes):
                buffer[start : start + len(piece)] = piece
                start += len(piece)
            else:
                chunk = buffer[start : start + piece.length]
                self._read(piece.entry.path, piece.offset, chunk)
                self._digests[piece.sha256] = hashlib.sha256(chunk).hexdigest()
                self._scan(piece, chunk)
                start += piece.length
        return buffer[:start]

    def _read(self, path: str, offset: int, into: memoryview) -> None:
        member = self._members[path]
        if isinstance(member.source, bytes):
            into[:] = member.source[offset : offset + len(into)]
            return
        fd = os.open(member.source, os.O_RDONLY)
        try:
            count = os.preadv(fd, [into], offset)
            status = os.fstat(fd)
        finally:
            os.close(fd)
        if (count, status.st_size, status.st_mtime_ns) != (len(into), member.size, member.mtime_ns):
            raise SealiftError(f"{member.source} changed while it was being packed", remedy="Build again.")

    def _scan(self, span: tar.Span, chunk: memoryview) -> None:
        path, end = span.entry.path, span.offset + span.length
        if self._members[path].public or span.offset >= self._tensors_from.get(path, end):
            return
        data = chunk.tobytes()
        if end < span.entry.size:
            following = bytearray(min(secrets.OVERLAP, span.entry.size - end))
            self._read(path, end, memoryview(following))
            data += following
        if kind := secrets.find(data, self._order.passwords, at_start=not span.offset):
            self._secrets[path] = kind

    def _refuse_secrets(self) -> None:
        allowed = matcher(self._order.allowed_keys)
        if found := [f"{path} holds {kind}" for path, kind in sorted(self._secrets.items()) if not allowed.match(path)]:
            raise UsageError(
                "refusing to ship a secret: anyone who handles a bundle can read it",
                found,
                remedy="Move it or `exclude` it. A harmless test key can be listed in policy.allow_private_keys.",
            )

    # The head

    def _head(
        self, table_length: int, table_sha256: str, described: list[Segment], crc: int
    ) -> tuple[str, list[bytes]]:
        if len(described) > segments.MAX_SEGMENTS:
            raise UsageError(f"the bundle would have {len(described)} segments; the limit is {segments.MAX_SEGMENTS}")
        release = self._order.release(table_length, table_sha256).encode()
        release_id, listing = documents.release_id(release), segments.encode_list(described)
        digest = hashlib.sha256(listing).hexdigest()
        packing = documents.Packing(release_id, len(described), digest, f"{crc:08x}", self._order.checks).encode()
        sign = self._order.signer.sign
        return release_id, container.head_runs(
            [
                (table.RELEASE_PATH, sign(Envelope(documents.RELEASE_TYPE, release)).to_slot()),
                (table.PACKING_PATH, sign(Envelope(documents.PACKING_TYPE, packing)).to_slot()),
                (table.SEGMENTS_PATH, listing),
            ]
        )


def _group(pieces: Iterator[tar.Piece]) -> Iterator[list[tar.Piece]]:
    """Small pieces share a segment. A large chunk has its own, so its one hash serves both tables."""
    group: list[tar.Piece] = []
    used = 0
    for piece in pieces:
        length = len(piece) if isinstance(piece, bytes) else piece.length
        if length >= chunks.OWN_SEGMENT:
            length = MAX_SEGMENT
        if used + length > MAX_SEGMENT:
            yield group
            group, used = [], 0
        group.append(piece)
        used += length
    yield group


def _alone(group: list[tar.Piece]) -> tar.Span | None:
    first = group[0]
    return first if isinstance(first, tar.Span) and first.length >= chunks.OWN_SEGMENT else None


def _table_parts(listing: bytes) -> list[memoryview]:
    member = memoryview(tar.member(table.TABLE_PATH, listing))
    return [member[start : start + MAX_SEGMENT] for start in range(0, len(member), MAX_SEGMENT)]


def _describe(kind: str, content: memoryview, stored: bytes) -> tuple[Segment, int]:
    return Segment(kind, len(content), len(stored), hashlib.sha256(stored).hexdigest()), isal_zlib.crc32(content)
