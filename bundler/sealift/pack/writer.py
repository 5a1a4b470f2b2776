"""Write a bundle, reading each file at most once.

The head and the file table come first in the file but are known last, so space for them is measured on a
draft with random digests, and they are written when all the content is in place.
"""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from isal import isal_zlib

from sealift.cache import Cache
from sealift.pack import assembly, codec
from sealift.pack.content import ContentReader, Findings
from sealift.pack.memo import Memo
from sealift.pack.ordered_writer import OrderedWriter
from sealift.pack.payload import Payload, matcher
from sealift.pack.plan import Plan
from sealift.signing.keys import Signer
from sealift_runtime.console import Progress
from sealift_runtime.errors import UsageError
from sealift_runtime.format import documents, table
from sealift_runtime.format.envelope import Envelope
from sealift_runtime.format.segments import Segment

_MAX_SAMPLES = 256


@dataclass(frozen=True)
class PackOptions:
    """What to pack, besides the files."""

    release: Callable[[int, str], documents.Release]  # from the file table's length and digest
    signer: Signer
    checks: dict[str, Any] = field(default_factory=dict)
    fast: bool = True
    allowed_keys: Sequence[str] = ()
    passwords: Sequence[bytes] = ()
    chain: Sequence[Envelope] = ()  # trust roots to carry
    cache: Cache | None = None  # keeps the segments of its own files
    is_read_next: bool = False  # by the rehearsal


class PackResult(NamedTuple):
    release_id: str
    length: int
    files: int


class _Packed(NamedTuple):
    info: assembly.SegmentInfo
    findings: Findings
    stored: list[memoryview]


def write(fd: int, payload: Payload, options: PackOptions) -> PackResult:
    return _Writer(fd, payload, options).write()


class _Writer:
    def __init__(self, fd: int, payload: Payload, options: PackOptions) -> None:
        self._fd, self._options = fd, options
        self._plan = plan = Plan(payload)
        self._reader = ContentReader(plan, options.passwords)
        self._deflate = codec.fast if options.fast else self._choose_compressor()
        inputs = [codec.identity(self._deflate), sorted(options.passwords)]
        self._memos = {number: Memo.of(run, options.cache, inputs) for number, run in enumerate(plan.runs)}
        self._segments = [assembly.PLACEHOLDER] * len(plan.groups)
        self._digests = [""] * len(plan.groups)  # joined, because there can be a million
        self._secrets: dict[str, str] = {}

    def write(self) -> PackResult:
        table_length, reserved = self._room_for_the_table()
        _, draft_head, _ = self._head_and_trailer(
            table_length, assembly.NO_DIGEST, [assembly.PLACEHOLDER] * len(reserved)
        )
        ordered = OrderedWriter(self._fd, len(draft_head) + sum(reserved), stays_cached=self._options.is_read_next)

        with Progress("packing", self._plan.size) as self._progress:
            ordered.fill(len(self._plan.groups), self._segment)
        self._refuse_secrets()

        listing = self._plan.file_table(itertools.chain.from_iterable(map(str.split, self._digests)))
        table_sha256 = hashlib.sha256(listing).hexdigest()
        front = assembly.table_segments(table.TABLE_PATH, listing)
        stored = [codec.pad(codec.fast(part), length) for part, length in zip(front, reserved, strict=True)]
        infos = list(map(assembly.deflated, front, stored))
        release_id, head, trailer = self._head_and_trailer(table_length, table_sha256, infos)
        return PackResult(release_id, ordered.close(b"".join([head, *stored]), trailer), self._plan.files)

    def _head_and_trailer(
        self, table_length: int, table_sha256: str, front: list[assembly.SegmentInfo]
    ) -> tuple[str, bytes, bytes]:
        options = self._options
        release = options.signer.sign(
            Envelope(documents.RELEASE_TYPE, options.release(table_length, table_sha256).encode())
        )
        packing = documents.Packing("", 0, "", "", options.checks)
        return release.digest, *assembly.head_and_trailer(
            release, packing, options.chain, front + self._segments, options.signer
        )

    def _room_for_the_table(self) -> tuple[int, list[int]]:
        """Its length, and the stored length to keep for each of its segments."""
        draft = self._plan.draft_table()
        if (length := len(draft)) > table.MAX_TABLE:
            raise UsageError(
                f"the file table would take {length} bytes, and the limit is {table.MAX_TABLE}",
                remedy="Ship fewer files, for example by putting many small ones in an archive.",
            )
        parts = assembly.table_segments(table.TABLE_PATH, draft)
        return length, [len(codec.fast(part)) * 101 // 100 + 128 for part in parts]

    def _choose_compressor(self) -> codec.Deflate:
        large = [span for group in self._plan.groups if (span := assembly.large_chunk(group.pieces))]
        sampled = large[:: len(large) // _MAX_SAMPLES + 1]
        large_bytes, sampled_bytes = (sum(span.length for span in spans) for spans in (large, sampled))
        findings = []
        for span in sampled:
            samples = [
                self._reader.read(span.entry.path, span.offset + offset, memoryview(bytearray(codec.SAMPLE)))
                for offset in codec.sample_offsets(span.length)
            ]
            findings.append((span.length * large_bytes / sampled_bytes, codec.ratio(samples)))
        return codec.choose(findings, self._plan.size - large_bytes)

    def _segment(self, number: int, buffer: memoryview) -> list[memoryview]:
        group = self._plan.groups[number]
        memo, name = self._memos.get(group.run), str(group.number_in_run)
        packed = self._recall(group.pieces, memo.get(name), buffer) if memo else None
        if packed is None:
            packed = self._pack(group.pieces, buffer)
            if memo:  # a literal segment is read from its file again, so a model takes no more room in the cache
                is_literal = packed.info.segment.codec == "literal"
                memo.put(name, [*packed.info, packed.findings], b"" if is_literal else packed.stored[0])
        self._segments[number], self._digests[number] = packed.info, " ".join(packed.findings.digests)
        self._secrets.update(packed.findings.secrets)
        self._progress.advance(packed.info.segment.length)
        return packed.stored

    def _pack(self, pieces: list[assembly.Piece], buffer: memoryview) -> _Packed:
        content, findings = self._reader.fill(pieces, buffer)
        sha256 = findings.digests[0] if assembly.large_chunk(pieces) else None
        info, stored = assembly.store(content, self._deflate, sha256)
        return _Packed(info, findings, stored)

    def _recall(
        self, pieces: list[assembly.Piece], kept: tuple[Any, memoryview] | None, buffer: memoryview
    ) -> _Packed | None:
        if kept is None:
            return None
        (segment, crc, findings), stored = kept
        info = assembly.SegmentInfo(Segment(*segment), crc)
        if (span := assembly.large_chunk(pieces)) and info.segment.codec == "literal":
            content = self._reader.read(span.entry.path, span.offset, buffer[: span.length])
            if isal_zlib.crc32(content) != crc:
                return None
            return _Packed(info, Findings(*findings), assembly.framed(content))
        return _Packed(info, Findings(*findings), [stored])

    def _refuse_secrets(self) -> None:
        allowed = matcher(self._options.allowed_keys)
        if found := [f"{path} holds {kind}" for path, kind in sorted(self._secrets.items()) if not allowed.match(path)]:
            raise UsageError(
                "refusing to ship a secret: anyone who handles a bundle can read its files",
                found,
                remedy="Move or `exclude` the file. List a harmless test key in policy.allow_private_keys.",
            )
