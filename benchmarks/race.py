"""Time rivals in turns, so that the machine's moods fall on all of them alike."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from figures import TOP, record_ratio

WORK = TOP / "build" / "bench"
PROGRAMS = Path(sys.executable).parent
ENV = os.environ | {"PATH": f"{WORK}/runtime:{PROGRAMS}:{os.environ['PATH']}"}


class Timing(NamedTuple):
    rounds: list[float]  # the seconds of each
    megabytes: float  # the peak of its largest process

    @property
    def seconds(self):
        return statistics.median(self.rounds)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, folder, env=ENV, ready="/health"):
    process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=None) as client:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(ready).is_success:
                        break
                time.sleep(0.1)
            yield process, client
    finally:
        process.terminate()
        process.wait()


def shell(command):
    """Run one line. A child of ours would start with our own peak, so GNU time measures the memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        words = ["time", "-f", "%M", "-o", peak.name, "bash", "-eo", "pipefail", "-c", command]
        started = time.perf_counter()
        done = subprocess.run(words, cwd=WORK, env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(f"{done.stderr[-2000:]}failed: {command}")
        return Timing([seconds], int(peak.read()) * 1024 / 1e6)


def removing(*paths):
    """A line that removes these, although a release's folders are read-only."""
    listed = " ".join(paths)
    return f"{{ rm -rf {listed} 2> /dev/null || {{ chmod -Rf u+w {listed} || :; rm -rf {listed}; }}; }}"


def forgetting(*paths):
    """A line that drops these from the page cache. It needs no root, and leaves the caches of folders as they are."""
    script = "for path in sys.stdin: os.posix_fadvise(fd := os.open(path[:-1], 0), 0, 0, 4); os.close(fd)"
    return f"sync; find {' '.join(paths)} -type f | python -c $'import os, sys\\n{script}'"


def in_turns(rivals, rounds):
    """Calls each rival once a round, and returns what each returned, as a list under its name."""
    results = [{name: run() for name, run in rivals.items()} for _ in range(rounds)]
    return {name: [each[name] for each in results] for name in rivals}


def race(title, rivals, rounds, reset=lambda name: ":"):
    """Prints and returns the Timing of each rival's line. `reset` gives a line to run before it, which is not timed."""

    def run(name):
        shell(f"{reset(name)}; sync")
        return shell(rivals[name])

    print(f"\n{title}", flush=True)
    timings = {}
    for name, runs in in_turns({name: partial(run, name) for name in rivals}, rounds).items():
        seconds = [each.seconds for each in runs]
        timings[name] = timing = Timing(seconds, max(each.megabytes for each in runs))
        spread = f"({min(seconds):.2f}-{max(seconds):.2f})"
        print(f"  {name:<34}{timing.seconds:8.3f} s {spread:<17}{timing.megabytes:6.0f} MB", flush=True)
    return timings


def compare(job, timings, peers, *, beside=(), ours="sealift", **options):
    """Record a race as a ratio to the fastest of `peers`. Rivals that did not take part are left out."""
    peers, beside = ({name: timings[name].rounds for name in names if name in timings} for names in (peers, beside))
    record_ratio(job, timings[ours].rounds, peers, beside=beside, **options)
