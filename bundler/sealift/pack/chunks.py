"""Where files are cut. Weights are cut at tensors, so a changed header or tensor moves no other chunk."""

import json
import mmap
import struct

from sealift_runtime.format.table import MAX_CHUNK

OWN_SEGMENT = 256 << 10  # a chunk of this size is worth a segment, and so a codec, of its own

_MAX_HEADER = 100 << 20
_GGUF_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_GGUF_STRING, _GGUF_ARRAY = 8, 9
_U32, _U64 = struct.Struct("<I").unpack_from, struct.Struct("<Q").unpack_from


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
        with open(source, "rb") as file, mmap.mmap(file.fileno(), min(size, _MAX_HEADER), prot=mmap.PROT_READ) as head:
            return sorted({start for start in reader(head) if 0 < start < size})
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, struct.error):
        return []


def _safetensors(head: mmap.mmap) -> list[int]:
    (length,) = _U64(head, 0)
    tensors = json.loads(head[8 : 8 + length] if 8 + length <= len(head) else b"")
    return [8 + length + int(info["data_offsets"][0]) for name, info in tensors.items() if name != "__metadata__"]


def _gguf(head: mmap.mmap) -> list[int]:
    # The gguf package builds an array for every token, which takes seconds; this only steps over them.
    magic, version, tensors, settings = struct.unpack_from("<4sIQQ", head)
    if magic != b"GGUF" or version not in (2, 3):
        return []
    at, alignment, offsets = 24, 32, []
    for _ in range(settings):
        key, at = at + 8, _after(head, at, _GGUF_STRING)
        if head[key:at] == b"general.alignment":
            (alignment,) = _U32(head, at + 4)
        at = _after(head, at + 4, *_U32(head, at))
    for _ in range(tensors):
        at = _after(head, at, _GGUF_STRING)
        at += 4 + 8 * _U32(head, at)[0] + 4  # the shape and the type
        offsets.append(_U64(head, at)[0])
        at += 8
    return [at + -at % alignment + offset for offset in offsets]


def _after(head: mmap.mmap, at: int, kind: int, count: int = 1) -> int:
    """The offset after `count` values of one kind."""
    if kind == _GGUF_STRING:
        for _ in range(count):
            at += 8 + _U64(head, at)[0]
    elif kind == _GGUF_ARRAY:
        for _ in range(count):
            at = _after(head, at + 12, *struct.unpack_from("<IQ", head, at))
    else:
        at += _GGUF_SIZES[kind] * count
    return at
