"""Worker processes, for jobs on many small files, where threads would spend their time waiting for the interpreter."""

import os
import pickle
import select
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO, NoReturn, TypeVar

from sealift_runtime.errors import SealiftError
from sealift_runtime.messages import tr
from sealift_runtime.workers import Job, new_buffer, run_jobs, worker_count

Result = TypeVar("Result")

_FORK_FROM = 500  # files; threads are as fast for fewer
_REPORT_EVERY = 0.1  # seconds
_NUMBER = 8  # bytes


def run_forked(
    jobs: Iterable[Job],
    work: Callable[[Job, memoryview], Result],
    collect: Callable[[Result], None],
    files: int,
    meanwhile: Callable[[], None] | None = None,
) -> None:
    """As `run_jobs`, but `work` may run in a copy of this process. Only its result comes back, to `collect`.

    Each copy goes through all of `jobs` and skips those that another has taken. No copy outlives this call.
    `files` is how many files the jobs touch together. While copies work, this process calls `meanwhile` now and then.
    """
    is_safe = threading.active_count() == 1  # a copy would inherit the locks that other threads hold
    if files < _FORK_FROM or worker_count() == 1 or not is_safe:
        run_jobs(jobs, lambda job, buffer: collect(work(job, buffer)))
        return
    with ExitStack() as stack:
        counter = _Counter(stack)
        reports: list[BinaryIO] = []
        # The workers keep this mask. So only this process acts on Ctrl-C, and it ends them before it clears up.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
        try:
            for _ in range(worker_count()):
                reader, writer = _pipe(stack)
                reports.append(reader)
                if (pid := os.fork()) == 0:
                    _serve(counter.take_from(jobs), work, writer, reports)
                stack.callback(_end, pid)
                writer.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _receive(reports, collect, meanwhile)


class _Counter:
    """The number of the next job. It is kept in a pipe, so only one process holds it at a time."""

    def __init__(self, stack: ExitStack) -> None:
        self._reader, self._writer = (end.fileno() for end in _pipe(stack))
        os.write(self._writer, bytes(_NUMBER))

    def take_from(self, jobs: Iterable[Job]) -> Iterator[Job]:
        taken = self._take()
        for number, job in enumerate(jobs):
            if number == taken:
                yield job
                taken = self._take()

    def _take(self) -> int:
        number = int.from_bytes(os.read(self._reader, _NUMBER))
        os.write(self._writer, (number + 1).to_bytes(_NUMBER))
        return number


def _serve(
    jobs: Iterable[Job], work: Callable[[Job, memoryview], Result], report: BinaryIO, readers: list[BinaryIO]
) -> NoReturn:
    """A worker sends lists of results, and last None or an error. If its parent is killed, the next report ends it."""

    def send(message: object) -> None:
        report.write(pickle.dumps(message))
        report.flush()

    try:
        for reader in readers:
            reader.close()
        buffer, results, due = new_buffer(), [], time.monotonic() + _REPORT_EVERY
        for job in jobs:
            results.append(work(job, buffer))
            if time.monotonic() >= due:
                send(results)
                results, due = [], time.monotonic() + _REPORT_EVERY
        send(results)
        send(None)
    except Exception as error:
        send(error)
    finally:
        os._exit(0)  # nothing that the parent has begun may be finished or undone here


def _receive(reports: list[BinaryIO], collect: Callable[[Result], None], meanwhile: Callable[[], None] | None) -> None:
    waiting, poll = {report.fileno(): report for report in reports}, select.poll()
    for fd in waiting:
        poll.register(fd, select.POLLIN)
    while waiting:
        if meanwhile:
            meanwhile()
        for fd, _ in poll.poll():
            try:
                message = pickle.load(waiting[fd])  # only our own worker can write to this pipe
            except (EOFError, pickle.UnpicklingError) as error:
                remedy = tr("Check that the host has free memory, then run the command again.")
                raise SealiftError(tr("a worker process was killed"), remedy=remedy) from error
            if isinstance(message, Exception):
                raise message
            if message is None:
                poll.unregister(waiting.pop(fd))
            for result in message or ():
                collect(result)


def _pipe(stack: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return stack.enter_context(open(reader, "rb")), stack.enter_context(open(writer, "wb"))


def _end(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # where SIGCHLD is ignored, the kernel has reaped it
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
