"""What a full bundle and a delta share: segments made from the tar stream, and the signed head and trailer."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from isal import isal_zlib

from sealift.pack import chunks, codec
from sealift.signing.keys import Signer
from sealift_runtime.errors import UsageError
from sealift_runtime.format import container, documents, envelope, segments, table, tar
from sealift_runtime.format.envelope import Envelope
from sealift_runtime.format.segments import MAX_SEGMENT, Segment

NO_DIGEST = "0" * 64
_MOST_AROUND_A_FILE = 9 * tar.BLOCK  # its padding, and its headers with the longest path and target

Piece = tar.Piece | table.Entry  # an entry stands for all the pieces of a small file, a folder or a link
AnyPiece = TypeVar("AnyPiece", bound=Piece)


class SegmentInfo(NamedTuple):
    segment: Segment
    crc: int


PLACEHOLDER = SegmentInfo(Segment("deflate", 0, 0, NO_DIGEST), 0)  # is as long in the head as any real one


def group(pieces: Iterable[AnyPiece]) -> Iterator[list[AnyPiece]]:
    """Small pieces share a segment. A large chunk has its own, so its one hash serves both tables."""
    members: list[AnyPiece] = []
    used = 0
    for piece in pieces:
        if isinstance(piece, table.Entry):
            length = piece.size + _MOST_AROUND_A_FILE
        elif isinstance(piece, bytes):
            length = len(piece)
        else:
            length = piece.length if piece.length < chunks.OWN_SEGMENT else MAX_SEGMENT
        if used + length > MAX_SEGMENT:
            yield members
            members, used = [], 0
        members.append(piece)
        used += length
    yield members


def large_chunk(members: Sequence[Piece]) -> tar.Span | None:
    first = members[0]
    return first if isinstance(first, tar.Span) and first.length >= chunks.OWN_SEGMENT else None


def table_segments(path: str, content: bytearray) -> list[memoryview]:
    """The file table, or a delta's table difference, cut into its own segments. `content` becomes its tar member."""
    length = len(content)
    content[:0] = tar.document_header(path, length)
    content += tar.padding(length)
    member = memoryview(content)
    return [member[start : start + MAX_SEGMENT] for start in range(0, len(member), MAX_SEGMENT)]


def store(content: memoryview, deflate: codec.Deflate, sha256: str | None) -> tuple[SegmentInfo, list[memoryview]]:
    """A segment and its bytes in the file. `sha256` is given for a large chunk, which may be stored as it is."""
    if chosen := codec.for_large_chunk(content, deflate) if sha256 else deflate:
        stored = chosen(content)
        return deflated(content, stored), [memoryview(stored)]
    segment = Segment("literal", len(content), segments.framed_length(len(content)), str(sha256))
    return SegmentInfo(segment, isal_zlib.crc32(content)), framed(content)


def framed(content: memoryview) -> list[memoryview]:
    """A literal segment's bytes in the file."""
    return segments.interleave(memoryview(segments.frames(len(content))), content)


def deflated(content: memoryview, stored: bytes) -> SegmentInfo:
    segment = Segment("deflate", len(content), len(stored), hashlib.sha256(stored).hexdigest())
    return SegmentInfo(segment, isal_zlib.crc32(content))


def head_and_trailer(
    release: Envelope,
    packing: documents.Packing,
    chain: Sequence[Envelope],
    infos: list[SegmentInfo],
    signer: Signer,
) -> tuple[bytes, bytes]:
    """Only the checks and the delta of `packing` are used. Its other fields are computed here."""
    if len(infos) > segments.MAX_SEGMENTS:
        raise UsageError(
            f"the bundle would have {len(infos)} segments, and the limit is {segments.MAX_SEGMENTS}",
            remedy="Ship the content as two applications.",
        )
    listing, roots = segments.encode_list([each.segment for each in infos]), envelope.to_lines(chain)
    crc = container.combine_crcs((each.crc, each.segment.length) for each in infos)
    packing = packing._replace(
        release_id=release.digest,
        segment_count=len(infos),
        segments_sha256=hashlib.sha256(listing).hexdigest(),
        crc32=f"{crc:08x}",
        trust_sha256=hashlib.sha256(roots).hexdigest() if roots else None,
    )
    members = {
        table.TRUST_PATH: roots,
        table.RELEASE_PATH: release.to_slot(),
        table.PACKING_PATH: signer.sign(Envelope(documents.PACKING_TYPE, packing.encode())).to_slot(),
        table.SEGMENTS_PATH: listing,
    }
    runs = container.head_runs((path, content) for path, content in members.items() if content)
    return container.head(runs), container.trailer(runs, crc, sum(each.segment.length for each in infos))
