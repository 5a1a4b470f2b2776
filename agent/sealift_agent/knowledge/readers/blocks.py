"""What every reader yields: headings and paragraphs, in reading order."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sealift_agent.knowledge.problems import UnreadableError

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0-\x08\x0e-\x1b\x7f\xad\u200b\ufeff\ufffe\uffff\ud800-\udfff]")
_MAX_HEADER = 400  # characters


class Heading(NamedTuple):
    text: str
    level: int  # a smaller number is a higher level
    page: int | None = None


class Paragraph(NamedTuple):
    text: str
    page: int | None = None
    page_breaks: tuple[int, ...] = ()  # where in the text each later page begins
    table_header: str = ""  # for a row of a table


class PageDone(NamedTuple):
    """Tells the agent that the reader still makes progress."""


# An error that is yielded is about a part of the file. One that is raised is about all of it.
Block = Heading | Paragraph | PageDone | UnreadableError


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def table(rows: Sequence[Sequence[str]]) -> Iterator[Paragraph]:
    """The header is the first row that fills over half of the columns. Rows above it are titles.

    If that row has merged cells, it names groups of columns, and the next row is a part of the header too.
    """
    filled = [cells for row in rows if any(cells := [clean(cell) for cell in row])]
    columns = sorted({at for cells in filled for at, cell in enumerate(cells) if cell})
    header, has_groups = "", False
    for cells in filled:
        distinct = set(cells) - {""}
        if len(distinct) == 1 and not header:
            yield Paragraph(distinct.pop())
            continue
        text = " | ".join(cells[at] for at in columns if at < len(cells)).rstrip("| ").lstrip()
        yield Paragraph(text, table_header=header)
        if has_groups:
            header, has_groups = f"{header}\n{text}"[:_MAX_HEADER], False
        elif not header and 2 * sum(map(bool, cells)) > len(columns):
            header, has_groups = text[:_MAX_HEADER], any(one and one == two for one, two in pairwise(cells))
