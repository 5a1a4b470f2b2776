"""Read a bundle. Nothing is parsed beyond its envelope, or inflated, until it has been authenticated."""

import hashlib
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from sealift_runtime.console import Progress
from sealift_runtime.errors import DamagedError, MalformedError, UsageError
from sealift_runtime.format import container, delta, documents, envelope, segments, table, tar, trust_root
from sealift_runtime.format.segments import Segment
from sealift_runtime.format.table import Entry, Table
from sealift_runtime.media.source import Source
from sealift_runtime.messages import tr
from sealift_runtime.trust import Trust

Sink = Callable[[tar.Span, memoryview], None]
# Whether a chunk is in its place already. It gets the signed bytes if they are at hand, since comparing beats hashing.
Reuse = Callable[[tar.Span, memoryview | None], bool]
_Part = Entry | tar.Piece  # an entry stands for all its pieces
_Job = tuple["_Located", list[_Part]]


class _Located(NamedTuple):
    segment: Segment
    offset: int  # in the file
    position: int  # in the content of all segments


class _Unpacked(NamedTuple):
    located: _Located
    crc: int | None  # None if the content was not needed
    config_chunks: list[tuple[int, bytes]]  # each with its offset


class Bundle:
    """A bundle whose documents and file table have been read. Follow with `verify` or `unpack`, once.

    `trust` is None only where a bundle is described without being accepted; `signers` is then empty.
    A delta has no table until `rebase` gives it its base's.
    With `defer_table`, the table is verified now, but parsed only if it is used, which `verify` does not do.
    """

    def __init__(
        self, source: Source, trust: Trust | None, *, at_least: int | None = None, defer_table: bool = False
    ) -> None:
        self._source = source
        self._offset = len(container.GZIP_HEADER)
        self._crcs: dict[int, int] = {}  # by offset
        self.head: dict[str, bytes] = {}  # its documents, as they stand in the file
        if source.read(self._offset, 0) != container.GZIP_HEADER:
            raise DamagedError(
                tr("{name} is damaged or is not a sealift bundle: its gzip header differs", name=source.name)
            )

        header = self._read_run(tar.BLOCK, tr("the first tar header"))
        self.chain: tuple[envelope.Envelope, ...] = ()
        if header.startswith(table.TRUST_PATH.encode()):
            chain = self._read_document(table.TRUST_PATH, trust_root.MAX_CHAIN, header)
            self.chain, header = (
                envelope.from_lines(chain, tr("{path} in {name}", path=table.TRUST_PATH, name=source.name)),
                b"",
            )
        self.envelope = self._read_envelope(table.RELEASE_PATH, documents.RELEASE_TYPE, header)
        self.packing_envelope = self._read_envelope(table.PACKING_PATH, documents.PACKING_TYPE)
        self.signers: list[str] = []
        self.trust = trust and self.authenticate(trust, at_least)

        self.release, self.release_id = documents.Release.decode(self.envelope.payload), self.envelope.digest
        self.packing = documents.Packing.decode(self.packing_envelope.payload)
        if self.packing.release_id != self.release_id:
            raise DamagedError(
                tr(
                    "{name} is damaged: its release document and its packing document come from different bundles",
                    name=source.name,
                )
            )
        carried = self.head.get(table.TRUST_PATH)
        if (carried and hashlib.sha256(carried).hexdigest()) != self.packing.trust_sha256:
            raise self._damaged(tr("{path} is not the one that was packed", path=table.TRUST_PATH))

        self._segments = self._read_segment_list()
        self._content_length = sum(located.segment.length for located in self._segments)
        self.length = self._offset + container.TRAILER_LENGTH
        source.expect_length(self.length)

        self._carried: list[tar.Span] = []  # a delta's chunks
        self._front_length = self.packing.delta.difference_length if self.packing.delta else self.release.table_length
        self._front: Iterable[tuple[_Located, memoryview]] = self._read_front()
        if self.packing.delta:
            self.table, self._difference = Table(b""), self._inflate_front(table.DIFFERENCE_PATH)
        elif defer_table:
            self._front = list(self._front)
        else:
            self.table = self._read_table()
        self.front_length = self._body[0].offset if self._body else self._offset

    @cached_property
    def table(self) -> Table:
        return self._read_table()

    def authenticate(self, trust: Trust, at_least: int | None = None) -> Trust:
        """Returns the trust that accepted the bundle, updated by any newer trust roots that the bundle carries."""
        trust, name = trust.follow(self.chain), self._source.name
        self.signers = trust.release_signers(self.envelope, tr("the release in {name}", name=name), at_least=at_least)
        trust.require_packer(self.packing_envelope, tr("the packing of {name}", name=name))
        return trust

    def rebase(self, base: Table) -> None:
        self.table = self._parse_table(delta.apply(base.content, self._difference, self.release.table_length))
        self._carried = delta.carried(self.table, base)
        self._require_room_for(sum(span.length for span in self._carried))

    def require_full(self, remedy: str) -> None:
        if self.packing.delta:
            raise UsageError(
                tr(
                    "{name} is a delta from {base_version}",
                    name=self._source.name,
                    base_version=self.packing.delta.base_version,
                ),
                remedy=remedy,
            )

    def verify(self) -> None:
        """Check that every byte of the file is the one that was signed."""
        with Progress(tr("verifying"), self.length) as progress:

            def work(located: _Located, buffer: memoryview) -> None:
                self._authenticate(located, buffer)
                progress.advance(located.segment.stored_length)

            self._source.run(lambda: ((s.offset, s.segment.stored_length, s) for s in self._body), work)
        self._read_trailer()

    def unpack(
        self,
        sink: Sink | None = None,
        label: str = "",
        *,
        reuse: Reuse | None = None,
        while_forked: Callable[[], None] | None = None,
    ) -> None:
        """Verify, and also check the content against the file table. Each verified chunk goes to `sink`.

        A chunk that `reuse` accepts does not, and a segment that holds only such chunks is verified but not inflated.
        With `while_forked`, both functions may run in other processes, so they must keep nothing in memory. This
        process then calls it now and then.
        """
        config = None if self.packing.delta else self.release.config  # a delta may not hold it
        config_chunks: list[tuple[int, bytes]] = []
        files = len(self.table.sizes)

        def work(job: _Job, buffer: memoryview) -> _Unpacked:
            return self._unpack_segment(*job, buffer, sink, reuse)

        def collect(done: _Unpacked) -> None:
            if done.crc is not None:
                self._crcs[done.located.offset] = done.crc
            config_chunks.extend(done.config_chunks)
            progress.advance(done.located.segment.stored_length)

        with Progress(label or tr("verifying"), self.length) as progress:
            if self._source.can_fork and (while_forked or not sink):
                from sealift_runtime.workers.forks import run_forked  # plain `verify` starts sooner without it

                run_forked((job for _, _, job in self._jobs()), work, collect, files, while_forked)
            else:
                self._source.run(self._jobs, lambda job, buffer: collect(work(job, buffer)))
        if len(self._crcs) == len(self._segments):
            self._check_crc()
        self._read_trailer()
        if config and documents.Config.of(config.path, b"".join(data for _, data in sorted(config_chunks))) != config:
            raise MalformedError(
                tr("the config {path} does not have the digests that the release gives", path=config.path)
            )

    def trailer(self, head: dict[str, bytes]) -> bytes:
        return container.trailer(container.head_runs(head.items()), int(self.packing.crc32, 16), self._content_length)

    # The head

    def _read_literal(self, content: memoryview, offset: int) -> bool:
        expected = segments.frames(len(content))
        found = bytearray(len(expected))
        self._source.read_into(segments.interleave(memoryview(found), content), offset)
        return found == expected

    def _read_run(self, length: int, path: str) -> bytes:
        run = bytearray(length)
        if not self._read_literal(memoryview(run), self._offset):
            raise self._damaged(tr("the framing of {path} is wrong", path=path))
        self._offset += segments.framed_length(length)
        return bytes(run)

    def _read_document(self, path: str, most: int, header: bytes = b"") -> bytes:
        header = header or self._read_run(tar.BLOCK, path)
        size = int(header[124:135], 8) if re.fullmatch(rb"[0-7]{11}", header[124:135]) else 0
        if size > most or header != tar.document_header(path, size):
            raise self._damaged(
                tr("expected the tar header of {path}, of at most {limit} bytes", path=path, limit=most)
            )
        run = self._read_run(size + len(tar.padding(size)), path)
        if run[size:] != tar.padding(size):
            raise self._damaged(tr("the padding after {path} is not zero", path=path))
        self.head[path] = run[:size]
        return self.head[path]

    def _read_envelope(self, path: str, payload_type: str, header: bytes = b"") -> envelope.Envelope:
        slot = self._read_document(path, envelope.MAX_SLOT, header)
        return envelope.from_slot(slot, payload_type, tr("{path} in {name}", path=path, name=self._source.name))

    def _read_segment_list(self) -> list[_Located]:
        length = self.packing.segment_count * segments.LINE_LENGTH
        listing = self._read_document(table.SEGMENTS_PATH, length)
        if len(listing) != length or hashlib.sha256(listing).hexdigest() != self.packing.segments_sha256:
            raise self._damaged(tr("{path} does not match its signed digest", path=table.SEGMENTS_PATH))
        found, position = [], 0
        for segment in segments.decode_list(listing):
            found.append(_Located(segment, self._offset, position))
            self._offset += segment.stored_length
            position += segment.length
        return found

    # The file table

    def _read_front(self) -> Iterator[tuple[_Located, memoryview]]:
        """Verify the file table, or a delta's difference. It fills the first segments exactly."""
        self._body_start = tar.member_length(self._front_length)
        own = list(itertools.takewhile(lambda located: located.position < self._body_start, self._segments))
        self._body = self._segments[len(own) :]
        if sum(located.segment.length for located in own) != self._body_start:
            raise MalformedError(
                tr("a file table of {length} bytes does not fill the first segments exactly", length=self._front_length)
            )
        return ((located, self._authenticate(located, memoryview(b""))) for located in own)

    def _inflate_front(self, path: str) -> bytearray:
        content, length = bytearray(), self._front_length
        for located, signed in self._front:
            part, self._crcs[located.offset] = _content(located.segment, signed)
            content += part
        header, padding = content[: tar.BLOCK], content[tar.BLOCK + length :]
        del content[tar.BLOCK + length :], content[: tar.BLOCK]
        if header != tar.document_header(path, length) or padding != tar.padding(length):
            raise MalformedError(tr("{path} is not the file table that the release names", path=path))
        return content

    def _read_table(self) -> Table:
        listing = self._parse_table(self._inflate_front(table.TABLE_PATH))
        self._require_room_for(sum(listing.sizes))
        return listing

    def _parse_table(self, content: bytearray) -> Table:
        if hashlib.sha256(content).hexdigest() != self.release.table_sha256:
            raise MalformedError(tr("{path} is not the file table that the release names", path=table.TABLE_PATH))
        listing = Table(content)
        if config := self.release.config:
            entry = listing.get(config.path)
            if not entry or entry.type != "file" or entry.size > documents.MAX_CONFIG:
                raise MalformedError(
                    tr(
                        "the config {path} is not a file of at most {limit} bytes",
                        path=config.path,
                        limit=documents.MAX_CONFIG,
                    )
                )
        return listing

    def _require_room_for(self, claimed: int) -> None:
        if claimed > self._content_length:
            raise MalformedError(
                tr(
                    "the files add up to {claimed} bytes; the segments hold {content_length}",
                    claimed=claimed,
                    content_length=self._content_length,
                )
            )

    # The segments

    def _authenticate(self, located: _Located, buffer: memoryview) -> memoryview:
        """A segment's signed bytes: the content if it is literal, the deflate stream if not."""
        segment = located.segment
        length = segment.length if segment.codec == "literal" else segment.stored_length
        data = buffer[:length] if length <= len(buffer) else memoryview(bytearray(length))
        framed = True
        if segment.codec == "literal":
            framed = self._read_literal(data, located.offset)
        else:
            self._source.read_into([data], located.offset)
        if not framed or hashlib.sha256(data).hexdigest() != segment.sha256:
            end = located.offset + segment.stored_length
            raise self._damaged(
                tr("bytes {offset} to {end} do not match their signed digest", offset=located.offset, end=end),
                (tr("these bytes hold {path}", path=path) for path in self._paths_in(located)),
            )
        return data

    def _jobs(self) -> Iterator[tuple[int, int, _Job]]:
        """Each segment with what it must hold. An entry is cut into pieces here only if it crosses a segment's end."""
        stream: Iterator[_Part] = itertools.chain(self.table, [tar.END])
        if self.packing.delta:
            stream = delta.pieces(self._carried)
        cut: deque[_Part] = deque()
        for located in self._body:
            parts, room = [], located.segment.length
            while room > 0:
                if (part := cut.popleft() if cut else next(stream, None)) is None:
                    break
                length = tar.length_of(part)
                if length > room and isinstance(part, Entry):
                    cut.extend(tar.pieces_of(part))
                else:
                    parts.append(part)
                    room -= length
            if room:
                raise MalformedError(
                    tr("the segment at byte {offset} does not line up with the file table", offset=located.offset)
                )
            yield located.offset, located.segment.stored_length, (located, parts)
        if cut or next(stream, None) is not None:
            raise MalformedError(tr("the segments end before the file table does"))

    def _unpack_segment(
        self, located: _Located, parts: list[_Part], buffer: memoryview, sink: Sink | None, reuse: Reuse | None
    ) -> _Unpacked:
        segment, signed = located.segment, self._authenticate(located, buffer)
        # A chunk that is a literal segment by itself has just been hashed.
        alone = parts[0].sha256 if len(parts) == 1 and isinstance(parts[0], tar.Span) else None
        is_proven = segment.codec == "literal" and alone == segment.sha256
        reused: set[tuple[str, int]] = set()
        if reuse and (spans := _spans(parts)):
            reused = {(span.entry.path, span.offset) for span in spans if reuse(span, signed if is_proven else None)}
            if len(reused) == len(spans):
                return _Unpacked(located, None, [])
        content, crc = _content(segment, signed)
        config, config_chunks = self.release.config, []
        for span, chunk in _match(parts, content):
            if not is_proven and hashlib.sha256(chunk).hexdigest() != span.sha256:
                raise MalformedError(tr("{path} is not the file that the release names", path=span.entry.path))
            if config and span.entry.path == config.path:
                config_chunks.append((span.offset, chunk.tobytes()))
            if sink and not (reused and (span.entry.path, span.offset) in reused):
                sink(span, chunk)
        return _Unpacked(located, crc, config_chunks)

    def _check_crc(self) -> None:
        crc = container.combine_crcs((self._crcs[s.offset], s.segment.length) for s in self._segments)
        if f"{crc:08x}" != self.packing.crc32:
            raise MalformedError(
                tr(
                    "the packing document gives the CRC {crc32}, but the content has {crc}",
                    crc32=self.packing.crc32,
                    crc=f"{crc:08x}",
                )
            )

    def _read_trailer(self) -> None:
        expected = self.trailer(self.head)
        if self._source.read(len(expected), self._offset) != expected:
            raise self._damaged(tr("the gzip trailer does not match the content"))
        self._source.expect_end(self.length)

    def _paths_in(self, located: _Located) -> Iterator[str]:
        if located.position < self._body_start:
            yield table.TABLE_PATH
            return
        start = self._body_start
        for entry in () if self.packing.delta else self.table:
            end = start + tar.length_of(entry)
            if start < located.position + located.segment.length and end > located.position:
                yield entry.path
            start = end

    def _damaged(self, cause: str, problems: Iterable[str] = ()) -> DamagedError:
        return DamagedError(tr("{name} is damaged: {cause}", name=self._source.name, cause=cause), problems)


def _content(segment: Segment, signed: memoryview) -> tuple[memoryview, int]:
    """A verified segment's content, and its CRC."""
    from isal import isal_zlib

    content = memoryview(segments.inflate(signed, segment.length)) if segment.codec == "deflate" else signed
    return content, isal_zlib.crc32(content)


def _spans(parts: list[_Part]) -> list[tar.Span]:
    found: list[tar.Span] = []
    for part in parts:
        if isinstance(part, Entry):
            found += tar.spans(part)
        elif isinstance(part, tar.Span):
            found.append(part)
    return found


def _match(parts: list[_Part], content: memoryview) -> Iterator[tuple[tar.Span, memoryview]]:
    """Compare the headers and the padding, and give each chunk with its bytes."""
    start = 0
    for part in parts:
        for piece in tar.pieces_of(part) if isinstance(part, Entry) else (part,):
            if isinstance(piece, bytes):
                end = start + len(piece)
                if content[start:end].tobytes() != piece:
                    name = piece[-tar.BLOCK :][:100].rstrip(b"\0").decode(errors="replace") or tr("padding")
                    raise MalformedError(tr("the tar stream differs from the file table at {name}", name=name))
            else:
                end = start + piece.length
                yield piece, content[start:end]
            start = end
