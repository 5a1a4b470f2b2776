"""The gzip member around everything: a fixed header, the head's documents, the segments, a trailer."""

import struct
from collections.abc import Iterable

from sealift_runtime.format import segments, tar

GZIP_HEADER = bytes.fromhex("1f8b 08 00 00000000 00 ff")
TRAILER_LENGTH = segments.FRAME + 8


def literal(content: bytes) -> bytes:
    return b"".join(segments.interleave(memoryview(segments.frames(len(content))), memoryview(content)))


def head_runs(documents: Iterable[tuple[str, bytes]]) -> list[bytes]:
    """The head's tar content. Each header is a run of its own, so a reader finds it at a known place."""
    runs: list[bytes] = []
    for path, content in documents:
        runs += tar.document_header(path, len(content)), content + tar.padding(len(content))
    return runs


def head(runs: list[bytes]) -> bytes:
    return GZIP_HEADER + b"".join(map(literal, runs))


def trailer(runs: list[bytes], content_crc: int, content_length: int) -> bytes:
    """The final block, then gzip's CRC and length, which cover the head and so every signature."""
    from isal import isal_zlib

    head_content = b"".join(runs)
    crc = combine_crcs([(isal_zlib.crc32(head_content), len(head_content)), (content_crc, content_length)])
    return segments.frame(0, final=True) + struct.pack("<II", crc, (len(head_content) + content_length) % 2**32)


def combine_crcs(parts: Iterable[tuple[int, int]]) -> int:
    """The CRC of consecutive parts, from the CRC and length of each."""
    from isal import isal_zlib

    total = 0
    for crc, length in parts:
        total = isal_zlib.crc32_combine(total, crc, length)
    return total
