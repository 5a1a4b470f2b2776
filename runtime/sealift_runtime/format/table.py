"""The file table: one line of JSON for each folder, file and link of a release."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sealift_runtime.errors import MalformedError
from sealift_runtime.messages import labelled, tr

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
_LINE = (  # these are compiled when they are first used, since plain `verify` needs none of them
    rf'(?m)^\{{"path":{_TEXT},"type":(?:"file","mode":"(644|755)","chunks":\[(?:{_CHUNK}((?:{_MORE})*+))?\]'
    rf'|"dir"|"(link)","target":{_TEXT})\}}\n'
)
_PATH = rf'\{{"path":{_TEXT}'.encode()
_FILE = _PATH + rb',"type":"file",(.*)'
_BLOCK = 16 << 10  # bytes of lines
_MOST_KEPT = 8 << 20  # bytes of lines


class Table:
    """A table whose every entry is safe to create.

    Entries take four times the memory of their text, so each pass over a long table reads them anew.
    """

    def __init__(self, content: bytes | bytearray) -> None:
        if (lines := content.count(b"\n")) > MAX_ENTRIES:
            raise MalformedError(
                tr("the file table has {lines} entries; the limit is {limit}", lines=lines, limit=MAX_ENTRIES)
            )
        self.content = content
        self.sizes: list[int] = []  # of the files
        self.unusual: list[Entry] = []  # all but the files of one chunk
        self.blocks: list[range] = []  # runs of whole lines, which `entries_in` reads
        self._kept: dict[range, list[Entry]] = {}
        if found := problems(itertools.chain.from_iterable(self._first_pass())):
            raise MalformedError(tr("the file table has unsafe entries"), found)

    def __iter__(self) -> Iterator[Entry]:
        return itertools.chain.from_iterable(map(self.entries_in, self.blocks))

    def entries_in(self, block: range) -> list[Entry]:
        return self._kept.get(block) or self._between(block.start, block.stop)

    def get(self, path: str) -> Entry | None:
        start = self.content.find(f'{{"path":"{_escape(path)}",'.encode())
        return None if start < 0 else self._between(start, self.content.index(b"\n", start) + 1)[0]

    def paths(self) -> Iterator[bytes]:
        """Only the paths, which is much faster than reading whole entries."""
        paths = re.findall(_PATH, self.content)
        return (_unescape(path.decode()).encode() if b"\\" in path else path for path in paths)

    def _first_pass(self) -> Iterator[list[Entry]]:
        start = 0
        while start < len(self.content):
            block = range(start, self.content.find(b"\n", start + _BLOCK) + 1 or len(self.content))
            entries = self.entries_in(block)
            self.blocks.append(block)
            self.sizes += [entry.size for entry in entries if entry.type == "file"]
            self.unusual += [entry for entry in entries if len(entry.chunks) != 1]
            if len(self.content) <= _MOST_KEPT:
                self._kept[block] = entries
            yield entries
            start = block.stop

    def _between(self, start: int, end: int) -> list[Entry]:
        text = self.content[start:end].decode(errors="surrogateescape")  # which no path or target may then hold
        lines = re.findall(_LINE, text)
        if len(lines) != text.count("\n") or not text.endswith("\n"):
            number, line = next(
                (n, line) for n, line in enumerate(re.findall(".*\n?", text), 1) if not re.match(_LINE, line)
            )
            number += self.content.count(b"\n", 0, start)
            raise MalformedError(
                tr("line {number} of the file table is not a valid entry: {line}", number=number, line=repr(line[:120]))
            )
        return list(itertools.starmap(_entry, lines))


def equal_files(old: bytes | bytearray, new: Table) -> Iterator[tuple[str, str | None]]:
    """For each file of `new`, its path and that of a file with the same content and mode in an older table."""
    by_path = {found[1]: found[2] for found in re.finditer(_FILE, old)}
    by_content = {content: path for path, content in by_path.items()}
    for found in re.finditer(_FILE, new.content):
        path = _unescape(found[1].decode())
        if by_path.get(found[1]) == found[2]:
            yield path, path
        else:
            moved = by_content.get(found[2])
            yield path, _unescape(moved.decode(errors="replace")) if moved else None


def _entry(path: str, mode: str, length: str, digest: str, more: str, link: str, target: str) -> Entry:
    if not length:
        return Entry(_unescape(path), link or ("file" if mode else "dir"), mode == "755", target=_unescape(target))
    size = int(length)
    chunks: tuple[tuple[int, str], ...] = ((size, digest),)
    if more:
        chunks += tuple((int(count), sha256) for count, sha256 in re.findall(_CHUNK, more))
        size = sum(count for count, _ in chunks)
    return tuple.__new__(Entry, (_unescape(path), "file", mode == "755", size, chunks, ""))  # twice as fast as Entry()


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
            problem = tr("a path must be UTF-8 with no control characters, and at most {limit} bytes", limit=MAX_PATH)
        elif path.startswith("/") or name in ("", ".", ".."):
            problem = tr("a path must be relative, with no empty, `.` or `..` part")
        elif len(name) > MAX_NAME // 4 and len(name.encode()) > MAX_NAME:
            problem = tr("a name must be at most {limit} bytes", limit=MAX_NAME)
        elif path in RESERVED:
            problem = tr("this name is reserved for the signed documents")
        elif parent not in folders:
            problem = tr("its parent {parent} is not a folder of the release", parent=parent)
        elif path <= previous:
            problem = tr("listed twice") if path == previous else tr("out of order")
        elif entry.type == "dir":
            folders.add(path)
        elif entry.type == "link" and not link_stays_inside(path, entry.target):
            problem = tr("the link to {target} could lead out of the release", target=entry.target)
        elif entry.size > MAX_CHUNK and max(entry.chunks)[0] > MAX_CHUNK:
            problem = tr(
                "a chunk of {length} bytes is over the limit of {limit}", length=max(entry.chunks)[0], limit=MAX_CHUNK
            )
        if problem:
            found.append(labelled(path[:MAX_PATH], problem))
        previous = path
    return found


def link_stays_inside(path: str, target: str) -> bool:
    """A link may climb real folders, up to the top, and then only descend.

    A `..` after a name is refused, because that name could be a link to a shallower folder.
    """
    parts = [] if target == "." else target.split("/")
    climbs = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    return _is_plain(target) and climbs <= path.count("/") and not {"", ".", ".."} & set(parts[climbs:])


_NOT_PLAIN = "[\x00-\x1f\x7f-\x9f\ud800-\udfff]"


def _is_plain(text: str) -> bool:
    return (text.isprintable() or not re.search(_NOT_PLAIN, text)) and len(text.encode()) <= MAX_PATH
