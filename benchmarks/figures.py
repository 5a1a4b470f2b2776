"""What the benchmarks have found: kept in one file, and shown as one table and one chart."""

import json
import math
import os
from html import escape
from pathlib import Path
from typing import NamedTuple

TOP = Path(__file__).resolve().parent.parent
FILE = TOP / "build" / "figures.jsonl"


class Figure(NamedTuple):
    job: str
    value: float
    unit: str  # "x" is how many times as fast as the peer
    ours: str = ""
    peer: str = ""
    least: float | None = None  # the target
    most: float | None = None
    note: str = ""
    part: str = ""

    @property
    def row(self):
        unit = self.unit if self.unit in ("x", "%") else f" {self.unit}"
        target, outcome = "", ""
        if self.least is not None:
            target, outcome = f"≥ {self.least:g}{unit}", "met" if self.value >= self.least else "MISSED"
        if self.most is not None:
            target, outcome = f"≤ {self.most:g}{unit}", "met" if self.value <= self.most else "MISSED"
        value = f"{self.value:.{2 if abs(self.value) < 100 else 0}f}{unit}"
        return self.part, self.job, self.ours, self.peer, value, target, outcome, self.note


def record(figure):
    """From any script, under the part that all.py is running."""
    FILE.parent.mkdir(exist_ok=True)
    with FILE.open("a") as file:
        print(json.dumps(figure._replace(part=os.environ.get("BENCH_PART", ""))._asdict()), file=file)


def load():
    """The latest figure for each job."""
    found = [Figure(**json.loads(line)) for line in FILE.read_text().splitlines()] if FILE.exists() else []
    return list({(figure.part, figure.job): figure for figure in found}.values())


def table(figures):
    """In Markdown."""
    rows = [
        ("Part", "Job", "sealift", "Peer", "Result", "Target", "", "Others' times over ours"),
        *(each.row for each in figures),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    rows.insert(1, ["-" * width for width in (*widths, 9)])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, [*widths, 0]))} |" for row in rows)


def chart(figures):
    """Bars on a logarithmic scale, from the peer's speed. Grey text reads on a light page and on a dark one."""
    step, left = 26, 400
    one = left + max(0, -min(math.log2(each.value) for each in figures)) * 70
    right, height = one + max(0, *(math.log2(each.value) for each in figures)) * 70 + 50, step * len(figures) + 30
    marks = []
    for number, each in enumerate(figures):
        y, end = number * step + 6, one + math.log2(each.value) * 70
        label = escape(f"{each.job}, against {each.peer.rsplit(' ', 2)[0]}")
        marks += [
            f'<text x="{left - 10}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{min(one, end):.0f}" y="{y}" width="{abs(end - one):.0f}" height="18" fill="#2b7bba"/>',
            f'<text x="{max(one, end) + 6:.0f}" y="{y + 13}">{each.value:.1f}x</text>',
        ]
    marks.append(f'<path d="M{one:.0f} 0v{height - 20}" stroke="#777"/>')
    marks.append(f'<text x="{one:.0f}" y="{height - 5}" text-anchor="middle">the peer\'s speed; log scale</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#777"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{right:.0f}" height="{height}" {style}>'
    return "\n".join([opening, "<title>How many times as fast sealift is</title>", *marks, "</svg>\n"])
