"""Read HTML, and Markdown by way of HTML."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser, LexborNode

from sealift_agent.knowledge.readers.blocks import Block, Heading, Paragraph, clean, table
from sealift_agent.knowledge.readers.plain import decode

_NOT_SHOWN = (
    "head, script, style, template, noscript, nav, svg, [hidden], [style*='display:none'], [style*='display: none']"
)
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dl", "dt", "figcaption"),
    *("footer", "form", "header", "hr", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th"),
    *("tr", "ul", *_HEADINGS),
}
_MAX_SPAN = 1000


def read_html(content: bytes) -> Iterator[Block]:
    return _read(decode(content))


def read_markdown(content: bytes) -> Iterator[Block]:
    text = re.sub(r"\A---\s*\n((?:\w+:.*\n)+)---", r"\1", decode(content))  # front matter would become a heading
    return _read(MarkdownIt("commonmark").enable("table").render(text))


def _read(html: str) -> Iterator[Block]:
    page, pending = LexborHTMLParser(html), []
    for node in reversed(page.css(_NOT_SHOWN)):
        node.decompose()
    for part in [*(_walk(page.body) if page.body else ()), None]:
        if isinstance(part, str):
            pending.append(part)
            continue
        if text := clean("".join(pending)):
            yield Paragraph(text)
        pending.clear()
        if part:
            yield part


def _walk(parent: LexborNode) -> Iterator[str | Heading | Paragraph | None]:
    """None is the end of a paragraph. It is a loop, because an old web page may never close its tags."""
    waiting: list[LexborNode | None] = [*reversed([*parent.iter(include_text=True)])]
    while waiting:
        if (node := waiting.pop()) is None:
            yield None
        elif node.is_text_node:
            yield node.text_content or ""
        elif node.tag in _HEADINGS:
            yield Heading(_text(node), _HEADINGS[node.tag])
        elif node.tag == "pre":
            yield Paragraph("\n".join(filter(None, map(clean, node.text().splitlines()))))
        elif node.tag == "table" and not node.css("table table, h1, h2, h3"):  # otherwise it is only the page's layout
            yield from (Paragraph(_text(caption)) for caption in node.css("caption"))
            yield from table(_rows(node))
        elif node.tag in ("ol", "ul") and not node.css("table, h1, h2, h3, h4, h5, h6"):
            yield from _list_items(node)
        elif node.tag in _BLOCKS:
            waiting += reversed([None, *node.iter(include_text=True), None])
        elif node.is_element_node:
            waiting += reversed([*node.iter(include_text=True)])


def _list_items(node: LexborNode) -> Iterator[Paragraph]:
    start = re.fullmatch("[0-9]{1,9}", node.attributes.get("start") or "")
    for number, text in enumerate(filter(None, map(_text, node.iter())), int(start[0]) if start else 1):
        yield Paragraph(f"{number}. {text}" if node.tag == "ol" else f"- {text}")


def _text(node: LexborNode) -> str:
    return clean("".join(part if isinstance(part, str) else f" {part.text if part else ''} " for part in _walk(node)))


def _rows(node: LexborNode) -> list[list[str]]:
    """A cell that spans several rows or columns is repeated in each."""
    rows = node.css("tr")
    grid: list[dict[int, str]] = [{} for _ in rows]
    for top, row in enumerate(rows):
        left = 0
        for cell in row.css("td, th"):
            while left in grid[top]:
                left += 1
            for cells in grid[top : top + _span(cell, "rowspan")]:
                cells |= dict.fromkeys(range(left, left + _span(cell, "colspan")), _text(cell))
    return [[cells.get(at, "") for at in range(max(cells, default=0) + 1)] for cells in grid]


def _span(cell: LexborNode, name: str) -> int:
    number = re.match(r"[1-9][0-9]{0,3}", cell.attributes.get(name) or "")
    return min(int(number[0]), _MAX_SPAN) if number else 1
