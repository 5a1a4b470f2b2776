"""Lay out a bundle before any file is read: its table without the digests, and what goes into each segment."""

import functools
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sealift.pack import assembly, chunks
from sealift.pack.payload import Member, Payload, Run
from sealift_runtime.format import table, tar

_PENDING = "\0"  # stands for a digest; no path can hold it
_LINES_AT_ONCE = 4096


class Group(NamedTuple):
    """The content of one segment."""

    pieces: list[assembly.Piece]
    run: int  # the number of the run that it is part of
    number_in_run: int


class Plan:
    """Runs never share a segment, so a change in one wheel leaves the segments of all others as they were."""

    def __init__(self, payload: Payload) -> None:
        self.members = payload.members
        self.runs = payload.runs()
        self.tensors_from: dict[str, int] = {}  # where the tensors of each weight file start
        of_each_run = list(map(self._entries, self.runs))
        entries = list(itertools.chain.from_iterable(of_each_run))
        payload.require_shippable(entries)
        self.groups = [
            Group(pieces, run, number)
            for run, own in enumerate(of_each_run)
            for number, pieces in enumerate(assembly.group(_pieces(own)))
        ]
        self.groups.append(Group([tar.END], len(self.runs), 0))
        self.files = sum(entry.type == "file" for entry in entries)
        self.size = sum(entry.size for entry in entries)
        starts = range(0, len(entries), _LINES_AT_ONCE)
        self._templates = [_template(entries[start : start + _LINES_AT_ONCE]) for start in starts]

    def file_table(self, digests: Iterable[str]) -> bytearray:
        """The file table, given the digest of every chunk in order."""
        content, remaining = bytearray(), iter(digests)
        for template, count in self._templates:
            content += (template % tuple(itertools.islice(remaining, count))).encode()
        return content

    def draft_table(self) -> bytearray:
        """As long as the real table, and as hard to compress."""
        generator = random.Random(0)
        batches = (generator.randbytes(32 * count).hex(" ", 32).split() for _, count in self._templates)
        return self.file_table(itertools.chain.from_iterable(batches))

    def _entries(self, run: Run) -> list[table.Entry]:
        return [
            table.Entry(path, member.type, member.executable, member.size, self._chunks(path, member), member.target)
            for path, member in run.items()
        ]

    def _chunks(self, path: str, member: Member) -> tuple[tuple[int, str], ...]:
        if member.size < chunks.OWN_SEGMENT:
            return _whole(member.size)
        starts = chunks.tensor_starts(member.source, member.size, path) if isinstance(member.source, str) else []
        if starts:
            self.tensors_from[path] = starts[0]
        return tuple((length, _PENDING) for length in chunks.lengths(member.size, starts))


@functools.cache  # files of one size share this, which saves a tenth of the memory
def _whole(size: int) -> tuple[tuple[int, str], ...]:
    return ((size, _PENDING),) if size else ()


def _pieces(entries: list[table.Entry]) -> Iterator[assembly.Piece]:
    for entry in entries:
        if entry.size < chunks.OWN_SEGMENT:
            yield entry
        else:
            yield tar.header(entry)
            yield from tar.spans(entry)
            if padding := tar.padding(entry.size):
                yield padding


def _template(entries: list[table.Entry]) -> tuple[str, int]:
    """These lines of the table as a format string, and the number of digests that it takes."""
    lines = table.encode(entries).decode()
    return lines.replace("%", "%%").replace(_PENDING, "%s"), lines.count(_PENDING)
