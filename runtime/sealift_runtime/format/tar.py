"""The tar stream as a frozen function of the file table. Headers are built and compared, never parsed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sealift_runtime.format.table import Entry

BLOCK = 512
END = bytes(2 * BLOCK)
_PADDINGS = [bytes(length) for length in range(BLOCK)]
_MTIME = 946_684_800  # 2000-01-01; some tools warn about zero
_OCTAL_LIMIT = 8 << 30
_TYPE_FLAGS = {"file": b"0", "link": b"2", "dir": b"5"}


class Span(NamedTuple):
    """One chunk of one file."""

    entry: Entry
    offset: int
    length: int
    sha256: str


Piece = bytes | Span  # the bytes are a header, padding or the end marker


def pieces(entries: Iterable[Entry]) -> Iterator[Piece]:
    """The tar stream after the file table, in the units that a segment never splits."""
    for entry in entries:
        yield header(entry)
        yield from spans(entry)
        if entry.size % BLOCK:
            yield padding(entry.size)
    yield END


def spans(entry: Entry) -> Iterator[Span]:
    offset = 0
    for length, sha256 in entry.chunks:
        yield Span(entry, offset, length, sha256)
        offset += length


def member(path: str, content: bytes) -> bytes:
    """One whole file, as the signed documents are stored."""
    return document_header(path, len(content)) + content + padding(len(content))


def document_header(path: str, size: int) -> bytes:
    return header(Entry(path, "file", size=size))


def padding(size: int) -> bytes:
    return _PADDINGS[-size % BLOCK]


def member_length(size: int) -> int:
    return BLOCK + size + -size % BLOCK


def header(entry: Entry) -> bytes:
    name = entry.path.encode() + (b"/" if entry.type == "dir" else b"")
    target = entry.target.encode()
    mode = 0o644 if entry.type == "file" and not entry.executable else 0o755
    ustar = _ustar(name[:100], mode, entry.size, _TYPE_FLAGS[entry.type], target[:100])
    records = b""
    if len(name) > 100:
        records += _pax_record(b"path", name)
    if len(target) > 100:
        records += _pax_record(b"linkpath", target)
    if entry.size >= _OCTAL_LIMIT:
        records += _pax_record(b"size", b"%d" % entry.size)
    if not records:
        return ustar
    return _ustar(b"@PaxHeader", 0o644, len(records), b"x", b"") + records + padding(len(records)) + ustar


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key, value)
    length = len(body) + len(str(len(body) + len(str(len(body)))))  # the length counts its own digits
    return b"%d%s" % (length, body)


_MAGIC = b"ustar\x0000"
_FIXED_SUM = sum(b" " * 8 + _MAGIC)


def _ustar(name: bytes, mode: int, size: int, flag: bytes, target: bytes) -> bytes:
    # BusyBox ignores a PAX size, so a large size is written in base 256 as well.
    size_field = b"%011o\0" % size if size < _OCTAL_LIMIT else b"\x80" + size.to_bytes(11, "big")
    numbers = b"%07o\x000000000\x000000000\x00%s%011o\0" % (mode, size_field, _MTIME)
    checksum = sum(name + numbers + flag + target) + _FIXED_SUM
    fields = name.ljust(100, b"\0"), numbers, checksum, flag, target.ljust(100, b"\0"), _MAGIC
    return (b"%s%s%06o\0 %s%s%s" % fields).ljust(BLOCK, b"\0")
