"""Where files are cut. Weights are cut at tensors, so a changed header or tensor moves no other chunk."""

import json
import struct
from typing import BinaryIO

from sealift_runtime.format.table import MAX_CHUNK

OWN_SEGMENT = 256 << 10  # a chunk of this size is worth a segment, and so a codec, of its own

_MAX_HEADER = 100 << 20
_GGUF_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_GGUF_STRING, _GGUF_ARRAY = 8, 9


def lengths(size: int, tensor_starts: list[int]) -> list[int]:
    """Cut at the first tensor, and at each later one unless that would leave a small chunk."""
    cuts = [0, *tensor_starts[:1]]
    for start in tensor_starts[1:]:
        if start - cuts[-1] >= OWN_SEGMENT:
            cuts.append(start)
    parts = zip(cuts, [*cuts[1:], size], strict=True)
    return [min(MAX_CHUNK, end - at) for start, end in parts for at in range(start, end, MAX_CHUNK)]


def tensor_starts(source: str, size: int, name: str) -> list[int]:
    """The offsets of a weight file's tensors. Any other file, or one that does not parse, has none."""
    reader = {"gguf": _gguf, "safetensors": _safetensors}.get(name.rpartition(".")[2].lower())
    if reader is None:
        return []
    try:
        with open(source, "rb") as file:
            return sorted({start for start in reader(file) if 0 < start < size})
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, struct.error):
        return []


def _safetensors(file: BinaryIO) -> list[int]:
    length = _number(file, "<Q")
    header = json.loads(file.read(min(length, _MAX_HEADER)))
    return [8 + length + int(info["data_offsets"][0]) for name, info in header.items() if name != "__metadata__"]


def _gguf(file: BinaryIO) -> list[int]:
    # The gguf package builds an array for every token, which takes seconds; this only steps over them.
    magic, version, tensors, settings = struct.unpack("<4sIQQ", file.read(24))
    if magic != b"GGUF" or version not in (2, 3):
        return []
    alignment = 32
    for _ in range(settings):
        key, kind = _take(file, _number(file, "<Q")), _number(file, "<I")
        if key == b"general.alignment":
            alignment = _number(file, "<I")
        else:
            _skip(file, kind, 1)
    offsets = []
    for _ in range(tensors):
        _skip(file, _GGUF_STRING, 1)
        _take(file, 8 * _number(file, "<I") + 4)  # the shape and the type
        offsets.append(_number(file, "<Q"))
    data = file.tell() + -file.tell() % alignment
    return [data + offset for offset in offsets]


def _skip(file: BinaryIO, kind: int, count: int) -> None:
    if kind in _GGUF_SIZES:
        _take(file, _GGUF_SIZES[kind] * count)
    elif kind == _GGUF_STRING:
        for _ in range(count):
            _take(file, _number(file, "<Q"))
    elif kind == _GGUF_ARRAY:
        for _ in range(count):
            _skip(file, _number(file, "<I"), _number(file, "<Q"))
    else:
        raise ValueError(kind)


def _take(file: BinaryIO, length: int) -> bytes:
    if file.tell() + length > _MAX_HEADER:
        raise ValueError(length)
    return file.read(length)


def _number(file: BinaryIO, layout: str) -> int:
    return int(struct.unpack(layout, file.read(struct.calcsize(layout)))[0])
