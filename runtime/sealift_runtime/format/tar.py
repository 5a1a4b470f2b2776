"""The tar stream as a frozen function of the file table. Headers are built and compared, never parsed."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sealift_runtime.format.table import Entry

BLOCK = 512
END = bytes(2 * BLOCK)
_PADDINGS = [bytes(length) for length in range(BLOCK)]
_MTIME = 946_684_800  # 2000-01-01; some tools warn about zero
_OCTAL_LIMIT = 8 << 30
_NAME_FIELD = 100  # bytes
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
        yield from pieces_of(entry)
    yield END


def pieces_of(entry: Entry) -> list[Piece]:
    found: list[Piece] = [header(entry), *spans(entry)]
    if fill := padding(entry.size):
        found.append(fill)
    return found


def length_of(part: Entry | Piece) -> int:
    """The bytes of the stream that a piece takes, or all the pieces of an entry."""
    if not isinstance(part, Entry):
        return len(part) if isinstance(part, bytes) else part.length
    if part.size >= _OCTAL_LIMIT or part.target or len(part.path.encode()) >= _NAME_FIELD:  # it may have a PAX header
        return len(header(part)) + part.size + -part.size % BLOCK
    return member_length(part.size)


def spans(entry: Entry) -> Iterator[Span]:
    offset = 0
    for length, sha256 in entry.chunks:
        yield tuple.__new__(Span, (entry, offset, length, sha256))  # twice as fast as Span()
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
    path, kind, executable, size, _, link = entry
    name, target = (f"{path}/" if kind == "dir" else path).encode(), link.encode()
    mode = 0o644 if kind == "file" and not executable else 0o755
    ustar = _ustar(name[:_NAME_FIELD], mode, size, _TYPE_FLAGS[kind], target[:_NAME_FIELD])
    records = b""
    if len(name) > _NAME_FIELD:
        records += _pax_record(b"path", name)
    if len(target) > _NAME_FIELD:
        records += _pax_record(b"linkpath", target)
    if size >= _OCTAL_LIMIT:
        records += _pax_record(b"size", b"%d" % size)
    if not records:
        return ustar
    return _ustar(b"@PaxHeader", 0o644, len(records), b"x", b"") + records + padding(len(records)) + ustar


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key, value)
    length = len(body) + len(str(len(body) + len(str(len(body)))))  # the length counts its own digits
    return b"%d%s" % (length, body)


# The name; the mode, owner, group, size and time; the checksum; the type; the link's target; the magic.
_USTAR = struct.Struct(f"{_NAME_FIELD}s48s8sc{_NAME_FIELD}s255s")
_MAGIC = b"ustar\x0000"
_NUMBERS = b"%%07o\x000000000\x000000000\x00%%s%011o\0" % _MTIME
_FIXED_SUM = sum(b" " * 8 + _MAGIC)


def _ustar(name: bytes, mode: int, size: int, flag: bytes, target: bytes) -> bytes:
    # BusyBox ignores a PAX size, so a large size is written in base 256 as well.
    numbers = _NUMBERS % (mode, b"%011o\0" % size if size < _OCTAL_LIMIT else b"\x80" + size.to_bytes(11, "big"))
    checksum = sum(name + numbers + flag + target) + _FIXED_SUM
    return _USTAR.pack(name, numbers, b"%06o\0 " % checksum, flag, target, _MAGIC)
