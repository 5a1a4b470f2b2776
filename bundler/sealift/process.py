"""Run another program. Its output is hidden while it works, and the last lines are shown if it fails."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sealift_runtime import linux
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError

CLEAN_ENV = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_PROGRESS_SECONDS = 20
_TAIL_BYTES = 8192
_LINES_SHOWN = 30


class ProcessError(SealiftError):
    """A program failed. The problems are the last lines of its output."""

    def __init__(self, activity: str, status: int | None, last_lines: list[str]) -> None:
        super().__init__(f"{activity} failed with exit status {status}", last_lines)
        self.activity = activity


class RunningProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    log: int
    activity: str

    def is_running(self) -> bool:
        return self.process.poll() is None

    def last_lines(self) -> list[str]:
        tail = os.pread(self.log, _TAIL_BYTES, max(os.fstat(self.log).st_size - _TAIL_BYTES, 0))
        return [line for line in tail.decode(errors="replace").splitlines() if line.strip()]

    def failure(self) -> ProcessError:
        return ProcessError(self.activity, self.process.poll(), self.last_lines()[-_LINES_SHOWN:])

    def wait(self) -> str:
        """Returns the last lines of its output."""
        began = time.monotonic()
        while self.is_running():
            try:
                self.process.wait(_PROGRESS_SECONDS)
            except subprocess.TimeoutExpired:
                say(f"  {self.activity}, {time.monotonic() - began:.0f} s: {''.join(self.last_lines()[-1:])[:70]}")
        if self.process.returncode:
            raise self.failure()
        return "\n".join(self.last_lines())


@contextmanager
def started(
    command: Sequence[str | Path],
    activity: str,
    *,
    env: Mapping[str, str] = CLEAN_ENV,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator[RunningProcess]:
    """The program is stopped when the block ends."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            umask=0o022,
            # If the build is killed, the program must not keep writing to a cache entry that the next build uses.
            preexec_fn=lambda: linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        try:
            yield RunningProcess(process, log.fileno(), activity)
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)  # build tools then stop their own children
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                process.kill()


def run(
    command: Sequence[str | Path],
    activity: str,
    *,
    env: Mapping[str, str] = CLEAN_ENV,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> str:
    """Wait for the program, and return the last lines of its output."""
    with started(command, activity, env=env, cwd=cwd, pass_fds=pass_fds) as tool:
        return tool.wait()
