"""The file table: one line of JSON for each folder, file and link of a release."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sealift_runtime.errors import MalformedError

METADATA = ".sealift"
RELEASE_PATH = f"{METADATA}/release.dsse.json"
PACKING_PATH = f"{METADATA}/packing.dsse.json"
SEGMENTS_PATH = f"{METADATA}/segments.txt"
TABLE_PATH = f"{METADATA}/files.jsonl"
TRUST_PATH = f"{METADATA}/trust.jsonl"
DIFFERENCE_PATH = f"{METADATA}/files.diff"  # these two are a delta's whole content
CHUNKS_PATH = f"{METADATA}/chunks"
RESERVED = frozenset(
    {METADATA, RELEASE_PATH, PACKING_PATH, SEGMENTS_PATH, TABLE_PATH, TRUST_PATH, DIFFERENCE_PATH, CHUNKS_PATH}
)

MAX_TABLE = 256 << 20
MAX_ENTRIES = 1_000_000
MAX_CHUNK = 4 << 20
MAX_PATH = 1024
MAX_NAME = 255


class Entry(NamedTuple):
    path: str
    type: str  # "dir", "file" or "link"
    executable: bool = False
    size: int = 0
    chunks: tuple[tuple[int, str], ...] = ()  # length and SHA-256
    target: str = ""


def encode(entries: Iterable[Entry]) -> bytes:
    return "".join(map(_line, entries)).encode()


def _line(entry: Entry) -> str:
    rest = ""
    if entry.type == "file":
        chunks = ",".join([f'[{length},"{digest}"]' for length, digest in entry.chunks])
        rest = f',"mode":"{755 if entry.executable else 644}","chunks":[{chunks}]'
    elif entry.type == "link":
        rest = f',"target":"{_escape(entry.target)}"'
    return f'{{"path":"{_escape(entry.path)}","type":"{entry.type}"{rest}}}\n'


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text


# A line has one spelling, so no two readers can disagree on it and there is no key to repeat.
_TEXT = r'"([^"\\\n]*+(?:\\["\\][^"\\\n]*+)*+)"'
_CHUNK = r'\[([1-9][0-9]{0,19}),"([0-9a-f]{64})"\]'
_MORE = r',\[[1-9][0-9]{0,19},"[0-9a-f]{64}"\]'
_LINE = re.compile(
    rf'\{{"path":{_TEXT},"type":(?:"file","mode":"(644|755)","chunks":\[(?:{_CHUNK}((?:{_MORE})*+))?\]'
    rf'|"dir"|"link","target":{_TEXT})\}}'
)


def decode(table: bytes | bytearray) -> list[Entry]:
    """Parse a table, and refuse it unless every entry is safe to create."""
    lines = table.count(b"\n")
    if lines > MAX_ENTRIES:
        raise MalformedError(f"the file table has {lines} entries; the limit is {MAX_ENTRIES}")
    entries: list[Entry] = []
    start = 0
    while start < len(table):
        end = table.find(b"\n", start)
        try:
            match = _LINE.fullmatch(table[start:end].decode()) if end >= 0 else None
        except UnicodeDecodeError:
            match = None
        if not match:
            sample = bytes(table[start : start + 120])
            raise MalformedError(f"line {len(entries) + 1} of the file table is not a valid entry: {sample!r}")
        entries.append(_entry(*match.groups()))
        start = end + 1
    if found := problems(entries):
        raise MalformedError("the file table has unsafe entries", found)
    return entries


def _entry(path: str, mode: str | None, length: str | None, digest: str, more: str, target: str | None) -> Entry:
    path = _unescape(path)
    if target is not None:
        return Entry(path, "link", target=_unescape(target))
    if mode is None:
        return Entry(path, "dir")
    if length is None:
        return Entry(path, "file", mode == "755")
    size = int(length)
    chunks: tuple[tuple[int, str], ...] = ((size, digest),)
    if more:
        chunks += tuple((int(count), sha256) for count, sha256 in re.findall(_CHUNK, more))
        size = sum(count for count, _ in chunks)
    return Entry(path, "file", mode == "755", size, chunks)


def problems(entries: Iterable[Entry]) -> list[str]:
    """Everything that makes these entries unsafe to create, in this order, inside an empty folder."""
    found = []
    folders = {"", METADATA}
    previous = ""
    for entry in entries:
        path = entry.path
        parent, _, name = path.rpartition("/")
        problem = None
        if not _is_plain(path):
            problem = f"a path must be UTF-8 with no control characters, and at most {MAX_PATH} bytes"
        elif path.startswith("/") or name in ("", ".", ".."):
            problem = "a path must be relative, with no empty, `.` or `..` part"
        elif len(name.encode()) > MAX_NAME:
            problem = f"a name must be at most {MAX_NAME} bytes"
        elif path in RESERVED:
            problem = "this name is reserved for the signed documents"
        elif parent not in folders:
            problem = f"its parent {parent} is not a folder of the release"
        elif path <= previous:
            problem = "listed twice" if path == previous else "out of order"
        elif entry.type == "dir":
            folders.add(path)
        elif entry.type == "link" and not link_stays_inside(path, entry.target):
            problem = f"the link to {entry.target} could lead out of the release"
        elif entry.size > MAX_CHUNK and max(entry.chunks)[0] > MAX_CHUNK:
            problem = f"a chunk of {max(entry.chunks)[0]} bytes is over the limit of {MAX_CHUNK}"
        if problem:
            found.append(f"{path[:MAX_PATH]}: {problem}")
        previous = path
    return found


def link_stays_inside(path: str, target: str) -> bool:
    """A link may climb real folders, up to the top, and then only descend.

    A `..` after a name is refused, because that name could be a link to a shallower folder.
    """
    parts = [] if target == "." else target.split("/")
    climbs = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    return _is_plain(target) and climbs <= path.count("/") and not {"", ".", ".."} & set(parts[climbs:])


_NOT_PLAIN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def _is_plain(text: str) -> bool:
    return not _NOT_PLAIN.search(text) and len(text.encode()) <= MAX_PATH
