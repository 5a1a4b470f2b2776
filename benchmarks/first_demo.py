"""The first `make demo`: in a copy of the project with no .venv, with every cache empty, and with its downloads.

It runs once, because it takes minutes. Each line of its output is shown after the seconds so far, and after the
processor seconds that the whole machine has used. On a quiet machine, that shows what each step costs.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from figures import TOP, Figure, record
from sealift_runtime.disk import remove_tree

TARGET_MINUTES = 7.5
CACHES = ("SEALIFT_CACHE", "XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "HF_HUB_CACHE")


def copy_project(destination):
    """Only the files that git tracks, so that no lock, bytecode or .venv comes along."""
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=TOP, text=True).split("\0")
    for name in filter(None, names):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(TOP / name, destination / name, follow_symlinks=False)


def machine_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def first_demo(work):
    """Returns the processor seconds of make and everything that it started, and the wall time."""
    copy_project(project := work / "project")
    env = os.environ | {name: str(work / name.lower()) for name in CACHES}
    began, machine_before, children_before = time.monotonic(), machine_seconds(), children_seconds()
    with subprocess.Popen(
        ["make", "demo"], cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as make:
        for line in make.stdout:
            print(
                f"{time.monotonic() - began:4.0f} {machine_seconds() - machine_before:4.0f}  {line}", end="", flush=True
            )
    if make.returncode:
        sys.exit(f"make demo ended with {make.returncode}")
    return children_seconds() - children_before, time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, help="ignored: there is one run")
    parser.parse_args()
    work = Path(tempfile.mkdtemp(prefix="first-demo-"))
    try:
        processor, wall = first_demo(work)
    finally:
        remove_tree(work)
    note = f"one run on {len(os.sched_getaffinity(0))} cores"
    record(Figure("First `make demo`", processor / 60, "processor-minutes", most=TARGET_MINUTES, note=note))
    record(Figure("First `make demo`, wall time", wall / 60, "minutes", note=note))
    print(f"\n{processor / 60:.1f} processor-minutes, in {wall / 60:.1f} minutes")


if __name__ == "__main__":
    main()
