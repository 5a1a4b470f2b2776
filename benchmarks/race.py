"""Time rivals in turns, so that the machine's moods fall on all of them alike."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from figures import TOP, Figure, record

WORK = TOP / "build" / "bench"
PROGRAMS = Path(sys.executable).parent
ENV = os.environ | {"PATH": f"{WORK}/runtime:{PROGRAMS}:{os.environ['PATH']}"}


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process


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
        return Timing(seconds, int(peak.read()) * 1024 / 1e6)


def removing(*paths):
    """A line that removes these, although a release's folders are read-only."""
    listed = " ".join(paths)
    return f"{{ rm -rf {listed} 2> /dev/null || {{ chmod -Rf u+w {listed} || :; rm -rf {listed}; }}; }}"


def forgetting(*paths):
    """A line that drops these from the page cache. It needs no root, and leaves the caches of folders as they are."""
    script = "for path in sys.stdin: os.posix_fadvise(fd := os.open(path[:-1], 0), 0, 0, 4); os.close(fd)"
    return f"sync; find {' '.join(paths)} -type f | python -c $'import os, sys\\n{script}'"


def race(title, rivals, rounds, reset=lambda name: ":"):
    """Prints and returns each rival's median. `reset` gives a line to run before it, which is not timed."""
    runs = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, command in rivals.items():
            shell(f"{reset(name)}; sync")
            runs[name].append(shell(command))
    print(f"\n{title}")
    timings = {}
    for name, each in runs.items():
        seconds, megabytes = zip(*each, strict=True)
        timings[name] = Timing(statistics.median(seconds), max(megabytes))
        spread = f"({min(seconds):.2f}-{max(seconds):.2f})"
        print(f"  {name:<34}{timings[name].seconds:8.3f} s {spread:<17}{max(megabytes):6.0f} MB", flush=True)
    return timings


def compare(job, timings, peers, *, least=None, beside=(), ours="sealift"):
    """Record how many times as fast we are as the fastest of `peers`. The others, and those `beside`, are noted."""
    ratios = {name: timings[name].seconds / timings[ours].seconds for name in (*peers, *beside) if name in timings}
    fastest = min((name for name in peers if name in ratios), key=ratios.get)
    note = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items() if name != fastest)
    times = f"{timings[ours].seconds:.3g} s", f"{fastest} {timings[fastest].seconds:.3g} s"
    record(Figure(job, ratios[fastest], "x", *times, least=least, note=note))
