"""Every ratio to the fastest peer, as bars on a logarithmic scale with the range of the rounds."""

import math
from html import escape
from itertools import groupby

from figures import FEWEST_ROUNDS

WIDTH, RIGHT, ROW, LETTER = 860, 56, 19, 6.3
TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
# The chart has its own background, since a page's theme need not be the one that the browser reports.
STYLE = """<style>
svg { font: 12px sans-serif; --page: #fff; --ink: #1f2328; --soft: #59636e; --grid: #d8dee4; --win: #4b9be0 }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #e6edf3; --soft: #9ea7b3; --grid: #30363d; --win: #2f7bc4 }
}
text { fill: var(--ink) } .soft { fill: var(--soft) } .heading { font-weight: bold } .page { fill: var(--page) }
path { stroke: var(--ink); fill: none } .grid { stroke: var(--grid) }
.faster { fill: var(--win) } .slower { fill: #e8772e } .stripe { fill: var(--ink); opacity: .05 }
</style>"""


def draw(figures, titles):
    """`titles` has a heading for each part."""
    ratios = [each for each in figures if each.rival and len(each.rounds) >= FEWEST_ROUNDS]
    values = [value for each in ratios for value in each.rounds]
    low, high = min([0.5, *values]), max([2, *values])
    left = 36 + LETTER * max((len(f"{each.job} vs {each.rival}") for each in ratios), default=0)

    def x(value):
        return round(left + (WIDTH - left - RIGHT) * math.log(value / low) / math.log(high / low), 1)

    marks, y = [], 62
    for part, group in groupby(ratios, lambda each: each.part):
        y += ROW + 8
        marks.append(f'<text x="12" y="{y + 4}" class="heading">{escape(titles.get(part, part))}</text>')
        for index, figure in enumerate(group):
            y += ROW
            if index % 2 == 0:
                marks.append(f'<rect x="18" y="{y - ROW / 2}" width="{WIDTH - 26}" height="{ROW}" class="stripe"/>')
            marks += _row(figure, x, y)
    axis = [mark for tick in TICKS if low <= tick <= high for mark in _tick(tick, x(tick), y + ROW)]
    height = y + 2 * ROW + 6
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        "<title>How many times as fast sealift is as its fastest peer</title>",
        STYLE,
        f'<rect width="{WIDTH}" height="{height}" rx="6" class="page"/>',
        '<text x="12" y="24" font-size="15" class="heading">How many times as fast as the fastest peer</text>',
        '<rect x="12" y="36" width="18" height="12" class="faster"/><text x="35" y="46">sealift is faster</text>',
        '<rect x="150" y="36" width="18" height="12" class="slower"/><text x="173" y="46">sealift is slower</text>',
        f'{_whisker(290, 308, 42)}<text x="314" y="46">the range of the rounds. The scale is logarithmic.</text>',
        *axis,
        *marks,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _row(figure, x, y):
    job = figure.job.removesuffix(f" ({figure.rival})")
    start, end = sorted([x(1), x(figure.value)])
    kind = "faster" if figure.value >= 1 else "slower"
    value = f"{figure.value:.{2 if figure.value < 1.1 else 1}f}x"
    return [
        f'<text x="24" y="{y + 4}">{escape(job)} <tspan class="soft">vs {escape(figure.rival)}</tspan></text>',
        f'<rect x="{start}" y="{y - 7}" width="{end - start:.1f}" height="14" class="{kind}"/>',
        _whisker(x(min(figure.rounds)), x(max(figure.rounds)), y),
        f'<text x="{x(max(1, *figure.rounds)) + 6:.1f}" y="{y + 4}">{value}</text>',
    ]


def _whisker(start, end, y):
    return f'<path d="M{start} {y - 3}v6m0 -3H{end}m0 -3v6"/>'


def _tick(value, x, bottom):
    labels = (f'<text x="{x}" y="{y}" text-anchor="middle" class="soft">{value:g}x</text>' for y in (70, bottom + 14))
    return [f'<path d="M{x} 76V{bottom}" class="{"" if value == 1 else "grid"}"/>', *labels]
