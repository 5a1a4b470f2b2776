"""Read a PDF. It has only lines, so their positions and sizes tell where paragraphs and headings are."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from sealift_agent.knowledge import problems
from sealift_agent.knowledge.problems import UnreadableError
from sealift_agent.knowledge.readers import ocr
from sealift_agent.knowledge.readers.blocks import Block, Heading, PageDone, Paragraph, clean
from sealift_agent.knowledge.text import line_joint, tokens

MAX_PAGES = 5000
_OCR_DPI, _OCR_MAX_PIXELS = 200, 4000  # of the longer side
_STAMP_LENGTH = 200  # a scan may have this many characters of real text, such as a watermark
_HEADING_SIZE, _MAX_HEADING = 1.15, 120  # times the size of the body's text; characters
_NO_CHARACTER = re.compile("[\0\ufffd\ue000-\uf8ff]")  # from a font that does not say what its glyphs mean
_PAGE_NUMBER = re.compile(r"(?i)(page|第)?[-— ]*#[-— 页]*((/|of|共) ?\d+ ?页?)?")
_SENTENCE_END = re.compile("[.!?:。！？：][\"'”’）)]?$")


class _Line(NamedTuple):
    text: str
    page: int
    size: float = 0  # 0 for a paragraph that is already whole, such as one from OCR
    left: float = 0
    right: float = 0
    top: float = 0
    bottom: float = 0


def read(content: bytes) -> Iterator[Block]:
    try:
        document = pdfium.PdfDocument(content)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise problems.encrypted() from error
        raise
    if len(document) > MAX_PAGES:
        raise problems.too_large(f"{MAX_PAGES} pages")
    pages, unread = [], {}
    for number in range(1, len(document) + 1):
        try:
            with closing(document[number - 1]) as page:
                pages.append(_text_lines(page, number))
                if _is_scan(page, "".join(line.text for line in pages[-1])):
                    pages[-1] = [_Line(text, number) for text in ocr.recognise(_picture(page))] or pages[-1]
        except pdfium.PdfiumError as error:
            unread[number] = UnreadableError("damaged", str(error))
        except UnreadableError as error:
            unread[number] = error
        yield PageDone()
    if unread:
        first, numbers = next(iter(unread.values())), ", ".join(map(str, list(unread)[:10]))
        more = f" and {len(unread) - 10} more" if len(unread) > 10 else ""
        yield UnreadableError(first.code, f"Page {numbers}{more} could not be read. {first.cause}")
    yield from _blocks(_without_running_lines(pages))


def _text_lines(page: pdfium.PdfPage, number: int) -> list[_Line]:
    with closing(page.get_textpage()) as text_page:
        characters = "".join(
            map(chr, map(partial(raw.FPDFText_GetUnicode, text_page.raw), range(text_page.count_chars())))
        )
        lines = []
        for found in re.finditer(r"\S(?:[^\r\n]*\S)?", characters):
            first, last = found.start(), found.end() - 1
            boxes = [_upright_box(text_page, at) for at in (first, (first + last) // 2, last)]
            size = statistics.median(top - bottom for _, bottom, _, top in boxes)
            # PDFium joins a line that ends in a hyphen to the next one, and marks the place.
            text = re.sub("(?<=[a-z])\x02(?=[a-z])", "", found[0]).replace("\x02", "-")
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "\ufffd")
            place = size, boxes[0][0], boxes[2][2], boxes[0][3], boxes[2][1]
            lines.append(
                _Line(clean(text), number, *place) if math.isfinite(sum(place)) else _Line(clean(text), number)
            )
        return [line for line in lines if line.text]


def _upright_box(text_page: pdfium.PdfTextPage, at: int) -> tuple[float, float, float, float]:
    """A character's left, bottom, right and top as a reader sees them. A landscape page is often stored on its side."""
    left, bottom, right, top = text_page.get_charbox(at, loose=True)
    for _ in range(round(raw.FPDFText_GetCharAngle(text_page, at) / (math.pi / 2)) % 4):
        left, bottom, right, top = -top, left, -bottom, right
    return left, bottom, right, top


def _is_scan(page: pdfium.PdfPage, text: str) -> bool:
    if 3 * len(_NO_CHARACTER.findall(text)) > len(text):
        return True
    if not text:
        return any(True for _ in page.get_objects())
    if len(text) > _STAMP_LENGTH:
        return False
    pictures = [each.get_bounds() for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in pictures)
    return bool(2 * area > page.get_width() * page.get_height())


def _picture(page: pdfium.PdfPage) -> bytes:
    """As a PGM file."""
    bitmap = page.render(min(_OCR_DPI / 72, _OCR_MAX_PIXELS / max(page.get_size())), grayscale=True)
    return b"P5 %d %d 255\n" % (bitmap.stride, bitmap.height) + bytes(bitmap.buffer)


def _without_running_lines(pages: list[list[_Line]]) -> list[_Line]:
    """Page numbers are left out. A header or footer that most pages repeat is kept once, before all the text."""

    def edges(lines: list[_Line]) -> set[_Line]:
        placed = sorted((line for line in lines if line.size), key=lambda line: line.top)
        return {*placed[:1], *placed[-1:]}

    def pattern(line: _Line) -> tuple[str, int]:
        return re.sub(rf"(?<!\d){line.page}(?!\d)", "#", line.text, count=1), round(line.top)

    counts = Counter(pattern(line) for lines in pages for line in edges(lines))
    running: dict[tuple[str, int], _Line] = {}
    kept = []
    for lines in pages:
        at_edges = edges(lines)
        for line in lines:
            if line not in at_edges:
                kept.append(line)
            elif _PAGE_NUMBER.fullmatch(pattern(line)[0]):
                continue
            elif counts[pattern(line)] > max(len(pages) / 2, 1):
                running.setdefault(pattern(line), _Line(line.text, line.page))
            else:
                kept.append(line)
    return [*running.values(), *kept]


def _blocks(lines: list[_Line]) -> Iterator[Heading | Paragraph]:
    sizes: Counter[int] = Counter()
    for line in lines:
        sizes[round(line.size)] += len(line.text) if line.size else 0
    body_size = max(sizes, key=sizes.__getitem__, default=0)
    for paragraph in _paragraphs(lines):
        text, breaks, first = paragraph[0].text, [], paragraph[0]
        for before, line in pairwise(paragraph):
            text += line_joint(text, line.text)
            breaks += [len(text)] * (line.page - before.page)
            text += line.text
        if first.size > _HEADING_SIZE * body_size and len(text) <= _MAX_HEADING:
            yield Heading(text, -round(first.size), first.page)
        else:
            yield Paragraph(text, first.page, tuple(breaks))


def _paragraphs(lines: list[_Line]) -> Iterator[list[_Line]]:
    gaps = sorted(one.bottom - two.top for one, two in pairwise(lines) if one.size and one.bottom > two.bottom)
    line_gap, start = gaps[len(gaps) // 4] if gaps else 0, 0
    for at, (before, line) in enumerate(pairwise(lines), 1):
        # Of this column only.
        margin = max(
            each.right for each in lines[max(at - 2, 0) : at + 1] if each.left <= before.right or each is before
        )
        if _ends_paragraph(before, line, margin, line_gap):
            yield lines[start:at]
            start = at
    if lines:
        yield lines[start:]


def _ends_paragraph(line: _Line, following: _Line, margin: float, line_gap: float) -> bool:
    """Among other signs, a line is a paragraph's last if the next word would have had room on it."""
    if not line.size or max(line.size, following.size) > _HEADING_SIZE * min(line.size, following.size):
        return True
    if line.page == following.page and line.bottom - following.top > line_gap + 0.3 * line.size:
        return True
    first_word = tokens(re.split(r"(?<=[^ -~])| ", following.text)[0]) / tokens(following.text)
    width, room = line.right - line.left, margin - line.right - first_word * (following.right - following.left)
    is_table_row = width > 3 * tokens(line.text) * line.size  # running text takes under two sizes for a token
    is_short = width < 10 * line.size or room > (1.5 * line.size if _SENTENCE_END.search(line.text) else width / 2)
    return is_table_row or is_short
