"""Run another program: quietly while it works, and with the end of its output when it fails."""

import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError

BARE_ENV = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_HEARTBEAT = 20
_LINES_SHOWN = 30


class ToolError(SealiftError):
    """A program failed. The problems are its last lines."""


def run(
    command: Sequence[str | Path],
    doing: str,
    *,
    env: Mapping[str, str] = BARE_ENV,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> None:
    started = time.monotonic()
    with tempfile.TemporaryFile() as log:

        def last_lines() -> list[str]:
            tail = os.pread(log.fileno(), 8192, max(os.fstat(log.fileno()).st_size - 8192, 0))
            return [line for line in tail.decode(errors="replace").splitlines() if line.strip()][-_LINES_SHOWN:]

        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            umask=0o022,
            # If we are killed, it must not go on writing in a step that the next build will take over.
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        try:
            while process.returncode is None:
                try:
                    process.wait(_HEARTBEAT)
                except subprocess.TimeoutExpired:
                    say(f"  {doing}, {time.monotonic() - started:.0f} s: {''.join(last_lines()[-1:])[:70]}")
        finally:
            if process.returncode is None:
                process.send_signal(signal.SIGINT)  # build tools then stop their own children
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                process.kill()
        if process.returncode:
            raise ToolError(f"{doing} failed (exit {process.returncode})", last_lines())
