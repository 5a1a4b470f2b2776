"""Time rivals in turns, so that the machine's moods fall on all of them alike."""

import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

TOP = Path(__file__).resolve().parent.parent
WORK = TOP / "build" / "bench"
ENV = os.environ | {"PATH": f"{WORK}/runtime:{Path(sys.executable).parent}:{os.environ['PATH']}"}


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
    """Run one line. Returns its seconds, and the peak memory in MB of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(["bash", "-eo", "pipefail", "-c", command], cwd=WORK, env=ENV, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def race(title, rivals, rounds, reset=None):
    """Print each rival's median, and how many times slower it is than the first. `reset` is not timed."""
    results = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, command in rivals.items():
            shell(f"{reset(name) if reset else ':'}; sync")
            results[name].append(shell(command))
    print(f"\n{title}")
    ours = None
    for name, runs in results.items():
        seconds = [run[0] for run in runs]
        median = statistics.median(seconds)
        ours = ours or median
        spread, memory = f"({min(seconds):.2f}-{max(seconds):.2f})", max(run[1] for run in runs)
        print(f"  {name:<34}{median:7.3f} s {spread:<15}{median / ours:6.2f}x {memory:6.0f} MB", flush=True)
