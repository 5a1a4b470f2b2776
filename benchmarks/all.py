"""Run the benchmarks, and end with one table of the figures and their targets."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import bundles
import chart
import crossing
import figures
import inputs
import peers
import vendoring
import xquad
from race import WORK
from sealift_runtime.disk import remove_tree

CHART = figures.TOP / "docs" / "ratios.svg"
SCALED = ("many", "large")


class Part(NamedTuple):
    title: str
    run: Callable[[int, float], None]  # from the rounds and the scale
    gigabytes: float  # of free disk
    rounds: int = figures.FEWEST_ROUNDS


def script(name, *, has_rounds=True):
    return lambda rounds, _: python(name, *(["--rounds", str(rounds)] if has_rounds else []))


def python(name, *arguments):
    if status := subprocess.run([sys.executable, Path(__file__).with_name(name), *arguments]).returncode:
        sys.exit(f"{name} ended with status {status}")


def classify(*_):
    """The data is not in this repository."""
    if not (folder := os.environ.get("BANKING77")):
        sys.exit("set BANKING77 to a folder with that data set's train.csv and test.csv")
    python("classify.py", *(Path(folder, name).absolute() for name in ("train.csv", "test.csv")))


# The quickest and most important come first.
USUAL = {
    "start": Part("The runtime's start", bundles.start, 1, rounds=9),
    "hello": Part("hello: the agent with a tiny model", bundles.hello, 3),
    "agent_start": Part("The agent's start", script("agent_start.py"), 1),
    "weights": Part("The agent with a 3B model", bundles.weights, 15, rounds=5),
    "torch": Part("A PyTorch application", bundles.torch, 9),
    "many": Part("200,000 small files", bundles.many, 5),
    "conversation": Part("Conversations and cited answers", script("conversation.py"), 6),
    "first_demo": Part("The first make demo", script("first_demo.py"), 8),
    "locking": Part("Python packages, from empty caches", vendoring.locking, 2),
    "growth": Part("Ten times the usual size", script("growth.py", has_rounds=False), 2),
    "volumes": Part("Volumes of hello", crossing.volumes, 2),
    "deltas": Part("Deltas", crossing.deltas, 3),
}
PARTS = USUAL | {
    "cold": Part("A 3B model, out of the page cache", bundles.cold, 15),
    "large": Part("20 GB of noise as weights", bundles.large, 42),
    "commands": Part("Other commands", bundles.commands, 2),
    "pip_compile": Part("Locking against pip-compile", vendoring.pip_compile, 2),
    "environments": Part("Python environments", vendoring.environments, 2),
    "engine": Part("The engine", script("engine.py"), 6, rounds=7),
    "agent": Part("The agent's overhead", script("agent.py", has_rounds=False), 1),
    "routes": Part("Routes and pages", script("routes.py", has_rounds=False), 2),
    "first_token": Part("The first token", script("first_token.py", has_rounds=False), 1),
    "hosts": Part("Several hosts", script("hosts.py", has_rounds=False), 1),
    "documents": Part("Documents", xquad.measure, 2),
    "classify": Part("Classifying", classify, 2),
    "tickets": Part("Tickets", script("tickets.py"), 6),
}


def run(name, rounds, scale):
    part, began, scale = PARTS[name], time.monotonic(), scale if name in SCALED else 1
    os.environ["BENCH_PART"] = label = name if scale == 1 else f"{name} at {scale:g}"
    print(f"\n== {label}: {part.title}", flush=True)
    figures.forget(label)
    with figures.attempt("The rest of this part"):
        remove_tree(WORK)
        WORK.mkdir(parents=True)
        try:
            needed, free = part.gigabytes * scale, shutil.disk_usage(WORK).free / 1e9
            if free < needed:
                sys.exit(f"it needs {needed:.0f} GB of disk, and {free:.0f} GB is free")
            inputs.prepare()
            peers.describe_zstd_route()
            part.run(rounds or part.rounds, scale)
        finally:
            remove_tree(WORK)
    found = [each for each in figures.load() if each.part == label]
    print(f"\n{figures.table(found)}\n\n{label} took {time.monotonic() - began:.0f} s", flush=True)


def main():
    others = ", ".join(name for name in PARTS if name not in USUAL)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {', '.join(USUAL)}. `all` adds {others}")
    parser.add_argument("--rounds", type=int, help="default: each part's own")
    parser.add_argument("--scale", type=float, default=1, help=f"of the inputs of {' and '.join(SCALED)}")
    parser.add_argument("--chart", action="store_true", help=f"run nothing: print the table and draw docs/{CHART.name}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "all"}:
        parser.error(f"no part is called {', '.join(unknown)}")
    if arguments.rounds is not None and arguments.rounds < figures.FEWEST_ROUNDS:
        parser.error(f"a ratio needs at least {figures.FEWEST_ROUNDS} rounds")
    names = list(PARTS) if "all" in arguments.parts else arguments.parts or list(USUAL)
    if arguments.chart:
        if not figures.load():
            parser.error("there are no figures yet: run `make bench` first")
        names = []
        CHART.write_text(chart.draw(_in_order(figures.load()), {name: part.title for name, part in PARTS.items()}))
    elif not arguments.parts:
        figures.FILE.unlink(missing_ok=True)
    try:
        for name in names:
            run(name, arguments.rounds, arguments.scale)
    finally:
        found = _in_order(figures.load())
        print(f"\n== Every figure so far\n\n{figures.table(found)}\n\n{figures.peers_table()}", flush=True)
    unusable = [each for each in found if each.outcome in (figures.FAILED, figures.TOO_FEW)]
    sys.exit("\n".join(f"{each.part}: {each.job}: {each.outcome}" for each in unusable) or None)


def _in_order(found):
    """A part that ran again is last in the file."""
    places = {name: place for place, name in enumerate(PARTS)}
    return sorted(found, key=lambda each: places.get(each.part, len(places)))


if __name__ == "__main__":
    main()
