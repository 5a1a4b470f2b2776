"""Choose which segments are compressed, and with which compressor."""

from collections.abc import Callable, Iterable

import isal
from isal import isal_zlib

from sealift_runtime.format import segments

Deflate = Callable[[bytes | memoryview], bytes]

SAMPLE = 2048
SAMPLES = 8

# Ratios of compressed to original size, measured on samples.
_DENSE = 0.955  # quantized weights and compressed files, which are stored uncompressed
_NO_REPEATS = 0.7  # 16-bit weights, for which the slower compressor gains nothing
_SMALL_FILES = 0.3  # assumed, not sampled

_FAST_LEVEL = 2
_FAST_MEMORY_LEVEL = 5  # shorter blocks than the default's, whose codes fit their content better
_FAST_PENALTY = 0.12  # ISA-L is five times as fast as zlib-ng, and its output this much larger than gzip's
_ALLOWANCE = 0.044  # over gzip's size; the rest of the promised 5% is for the tables and the estimate's error


def sample_offsets(length: int) -> list[int]:
    return [length * (2 * index + 1) // (2 * SAMPLES) for index in range(SAMPLES)]


def ratio(samples: Iterable[bytes | memoryview]) -> float:
    joined = b"".join(samples)
    return len(isal_zlib.compress(joined, 1)) / len(joined)


def choose(large: list[tuple[float, float]], small_bytes: int) -> Deflate:
    """The fast compressor, if the bundle then stays within 5% of gzip. `large` has each sample's bytes and ratio."""
    stored_loss = sum(length * max(1 - found, 0) for length, found in large if found > _DENSE)
    searched = small_bytes * _SMALL_FILES + sum(length * found for length, found in large if found <= _NO_REPEATS)
    by_gzip = small_bytes * _SMALL_FILES + sum(length * found for length, found in large)
    return fast if stored_loss + searched * _FAST_PENALTY <= by_gzip * _ALLOWANCE else small


def for_large_chunk(chunk: memoryview, chosen: Deflate) -> Deflate | None:
    """None means that the chunk is stored uncompressed."""
    found = ratio(chunk[offset : offset + SAMPLE] for offset in sample_offsets(len(chunk)))
    if found > _DENSE:
        return None
    return fast if found > _NO_REPEATS else chosen


def fast(content: bytes | memoryview) -> bytes:
    compressor = isal_zlib.compressobj(_FAST_LEVEL, isal_zlib.DEFLATED, -15, _FAST_MEMORY_LEVEL)
    return compressor.compress(content) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)


def small(content: bytes | memoryview) -> bytes:
    from zlib_ng import zlib_ng

    compressor = zlib_ng.compressobj(5, zlib_ng.DEFLATED, -15)
    return compressor.compress(content) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)


def identity(deflate: Deflate) -> list[str]:
    """What decides the compressed bytes: the libraries' versions and settings."""
    names = ["isal", isal.__version__, isal.ISAL_VERSION or "", str(_FAST_LEVEL), str(_FAST_MEMORY_LEVEL)]
    if deflate is small:
        import zlib_ng

        names += "zlib-ng", str(zlib_ng.__version__)
    return names


def pad(stored: bytes, length: int) -> bytes:
    """Lengthen a deflate run, by 20 bytes or more, with empty blocks of five and of six bytes."""
    fives, sixes = divmod(length - len(stored), segments.FRAME)
    assert fives >= sixes, "the room kept for the file table was too small"
    return stored + segments.frame(0) * (fives - sixes) + b"\x02\x00\x00\x00\xff\xff" * sixes
