"""Which segments are compressed, and how hard."""

from collections.abc import Callable

from isal import isal_zlib

from sealift_runtime.format import segments

Deflate = Callable[[bytes | memoryview], bytes]

SAMPLE = 4096
SAMPLES = 4
_LEAST_GAIN = 0.04
# ISA-L is five times as fast as zlib-ng, and its output a tenth larger. Beside this share of weights, that
# tenth and the weights' own lost gain stay within 5% of what gzip would make.
_DENSE_SHARE = 2 / 3


def sample_offsets(length: int) -> list[int]:
    return [(length - SAMPLE) * index // (SAMPLES - 1) for index in range(SAMPLES)]


def is_dense(sample: bytes) -> bool:
    """True for quantized weights and for what is compressed already."""
    return len(isal_zlib.compress(sample, 1)) > len(sample) * (1 - _LEAST_GAIN)


def choose(dense_share: float) -> Deflate:
    return fast if dense_share >= _DENSE_SHARE else small


def fast(content: bytes | memoryview) -> bytes:
    compressor = isal_zlib.compressobj(2, isal_zlib.DEFLATED, -15)
    return compressor.compress(content) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)


def small(content: bytes | memoryview) -> bytes:
    from zlib_ng import zlib_ng

    compressor = zlib_ng.compressobj(5, zlib_ng.DEFLATED, -15)
    return compressor.compress(content) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)


def pad(stored: bytes, length: int) -> bytes:
    """Lengthen a deflate run, by 20 bytes or more, with empty blocks of five and of six bytes."""
    fives, sixes = divmod(length - len(stored), segments.FRAME)
    assert fives >= sixes, "the room kept for the file table was too small"
    return stored + segments.frame(0) * (fives - sixes) + b"\x02\x00\x00\x00\xff\xff" * sixes
