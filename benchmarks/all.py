"""Run the benchmarks, or the parts that are named, and end with one table of every figure recorded so far."""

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
import vendoring
import xquad
from race import WORK
from sealift_runtime.disk import remove_tree

CHART = figures.TOP / "docs" / "ratios.svg"


class Part(NamedTuple):
    run: Callable[[int, float], None]  # from the rounds and the scale
    rounds: int
    gigabytes: float  # of free disk


def script(name, *, has_rounds=False):
    def run(rounds, _):
        options = ["--rounds", str(rounds)] if has_rounds else []
        command = [sys.executable, Path(__file__).with_name(name), *options]
        if status := subprocess.run(command).returncode:
            sys.exit(f"{name} ended with {status}")

    return run


def classify(*_):
    """The data is not in this repository."""
    if not (folder := os.environ.get("BANKING77")):
        sys.exit("set BANKING77 to a folder with that data set's train.csv and test.csv")
    files = [Path(folder, name).absolute() for name in ("train.csv", "test.csv")]
    if status := subprocess.run([sys.executable, Path(__file__).with_name("classify.py"), *files]).returncode:
        sys.exit(f"classify.py ended with {status}")


PARTS = {
    "tiny": Part(bundles.tiny, 9, 1),
    "hello": Part(bundles.hello, 5, 3),
    "typical": Part(bundles.typical, 5, 9),
    "cold": Part(bundles.cold, 3, 6),
    "many": Part(bundles.many, 3, 5),
    "large": Part(bundles.large, 1, 42),
    "commands": Part(bundles.commands, 3, 2),
    "volumes": Part(crossing.volumes, 1, 6),
    "deltas": Part(crossing.deltas, 1, 10),
    "locking": Part(vendoring.locking, 1, 2),
    "environments": Part(vendoring.environments, 3, 2),
    "engine": Part(script("engine.py", has_rounds=True), 7, 6),
    "agent": Part(script("agent.py"), 1, 1),
    "routes": Part(script("routes.py"), 1, 2),
    "first_token": Part(script("first_token.py"), 1, 1),
    "hosts": Part(script("hosts.py"), 1, 1),
    "documents": Part(xquad.measure, 1, 2),
    "classify": Part(classify, 1, 2),
    "tickets": Part(script("tickets.py", has_rounds=True), 3, 6),
}


def run(name, rounds, scale):
    """Returns why it did not finish, if it did not."""
    part, began = PARTS[name], time.monotonic()
    print(f"\n== {name}", flush=True)
    remove_tree(WORK)
    WORK.mkdir(parents=True)
    needed, free = part.gigabytes * (scale if name in ("many", "large") else 1), shutil.disk_usage(WORK).free / 1e9
    if free < needed:
        return f"it needs {needed:.0f} GB of disk, and {free:.0f} GB is free"
    os.environ["BENCH_PART"] = name if scale == 1 or name not in ("many", "large") else f"{name} at {scale:g}"
    try:
        inputs.prepare()
        part.run(rounds or part.rounds, scale)
    except SystemExit as failure:
        return str(failure)
    finally:
        remove_tree(WORK)
    print(f"\n{name} took {time.monotonic() - began:.0f} s", flush=True)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, help="default: each part's own")
    parser.add_argument("--scale", type=float, default=1, help="of the inputs of `many` and `large`")
    parser.add_argument("--chart", action="store_true", help=f"run nothing, and draw docs/{CHART.name}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(unknown)}")
    if arguments.chart:
        CHART.write_text(chart.draw(figures.load(), {}))
    elif not arguments.parts:
        figures.FILE.unlink(missing_ok=True)
    names = [] if arguments.chart else arguments.parts or PARTS
    failures = [
        f"{name} did not finish: {why}" for name in names if (why := run(name, arguments.rounds, arguments.scale))
    ]
    print(f"\n{figures.table(figures.load())}", flush=True)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
