"""What the benchmarks have found: kept in one file, and shown as one table."""

import json
import os
import traceback
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

TOP = Path(__file__).resolve().parent.parent
FILE = TOP / "build" / "figures.jsonl"
FEWEST_ROUNDS = 3
TOO_FEW, FAILED = "TOO FEW ROUNDS", "NOT MEASURED"


class Figure(NamedTuple):
    job: str
    value: float | None  # None if the job failed
    unit: str  # "x" is a ratio
    ours: str = ""
    peer: str = ""
    least: float | None = None  # the target
    most: float | None = None
    note: str = ""
    rounds: Sequence[float] = ()  # the value in each round
    rival: str = ""  # the fastest peer's name, on a ratio that belongs in the chart
    part: str = ""

    @property
    def outcome(self):
        if self.value is None:
            return FAILED
        if self.unit == "x" and len(self.rounds) < FEWEST_ROUNDS:
            return TOO_FEW
        if self.least is not None:
            return "met" if self.value >= self.least else "MISSED"
        if self.most is not None:
            return "met" if self.value <= self.most else "MISSED"
        return ""

    @property
    def row(self):
        unit = self.unit if self.unit in ("x", "%", "") else f" {self.unit}"
        bounds = {"≥": self.least, "≤": self.most}
        target = "".join(f"{sign} {bound:g}{unit}" for sign, bound in bounds.items() if bound is not None)
        value = "" if self.value is None else f"{number(self.value)}{unit}"
        spread = f"{number(min(self.rounds))} to {number(max(self.rounds))}" if self.rounds else ""
        count = "" if self.value is None else str(len(self.rounds) or 1)
        return self.part, self.job, value, target, self.outcome, count, spread, self.ours, self.peer, self.note


class Peer(NamedTuple):
    name: str
    build: str
    part: str = ""


def number(value):
    """Three significant digits, or a whole number."""
    return f"{value:#.3g}" if abs(value) < 99.95 and value != int(value) else f"{value:,.0f}"


def record(entry):
    """A Figure or a Peer, from any script, under the part that all.py is running."""
    FILE.parent.mkdir(exist_ok=True)
    with FILE.open("a") as file:
        print(json.dumps(entry._replace(part=os.environ.get("BENCH_PART", ""))._asdict()), file=file)


def record_median(job, rounds, unit, **fields):
    record(Figure(job, median(rounds), unit, rounds=list(rounds), **fields))


def record_ratio(job, ours, peers, *, unit="s", rate=False, beside=None, charted=True, note="", **target):
    """How many times as fast we are as the fastest of `peers`, by the medians. The others and those `beside` are noted.

    `ours` has one measurement for each round, and so has each peer, under its name. They are times, or with `rate`,
    work in a second. Set `charted` to False if the peer is sealift itself.
    """

    def ratio(own, theirs):
        return own / theirs if rate else theirs / own

    ratios = {name: ratio(median(ours), median(theirs)) for name, theirs in (peers | (beside or {})).items()}
    fastest = min(peers, key=ratios.get)
    others = [f"{name} {number(each)}x" for name, each in ratios.items() if name != fastest]
    record(
        Figure(
            job,
            ratios[fastest],
            "x",
            ours=f"{number(median(ours))} {unit}",
            peer=f"{fastest} {number(median(peers[fastest]))} {unit}",
            note="; ".join(filter(None, [*others, note])),
            rounds=[ratio(*pair) for pair in zip(ours, peers[fastest], strict=True)],
            rival=fastest if charted else "",
            **target,
        )
    )


@contextmanager
def attempt(job):
    """A failure becomes a row of the table, and the other jobs still run."""
    try:
        yield
    except (Exception, SystemExit) as failure:
        traceback.print_exc()
        record(Figure(job, None, "", note=(str(failure) or repr(failure)).splitlines()[-1][:160]))


def forget(part):
    """Before a part runs again, so that no old figure stands in for one that fails."""
    kept = [entry for entry in _entries() if entry["part"] != part]
    FILE.parent.mkdir(exist_ok=True)
    FILE.write_text("".join(f"{json.dumps(entry)}\n" for entry in kept))


def load():
    """The latest figure for each job."""
    return list({(each["part"], each["job"]): Figure(**each) for each in _entries() if "job" in each}.values())


def table(figures):
    heading = ("Part", "Job", "Result", "Target", "Outcome", "Rounds", "Range", "sealift", "Fastest peer", "Notes")
    return _markdown(heading, [each.row for each in figures])


def peers_table():
    builds = {each["name"]: each["build"] for each in _entries() if "build" in each}
    return _markdown(("Program", "How it was built"), builds.items())


def _entries():
    return [json.loads(line) for line in FILE.read_text().splitlines()] if FILE.exists() else []


def _markdown(heading, rows):
    """The last column is not padded."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)][:-1]
    rule = ["-" * width for width in (*widths, len(heading[-1]))]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, [*widths, 0]))} |" for row in (heading, rule, *rows))
