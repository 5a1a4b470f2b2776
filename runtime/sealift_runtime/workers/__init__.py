"""A thread pool with a buffer for each thread. Hashing, inflating and I/O all release the interpreter lock."""

import mmap
import os
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from sealift_runtime.format.segments import MAX_SEGMENT

Job = TypeVar("Job")

MOST_WORKERS = 6  # each holds up to three segments of memory


def worker_count() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_WORKERS)


def new_buffer() -> memoryview:
    """Room for a segment. Unlike a bytearray, it costs no time and no memory until it is used."""
    return memoryview(mmap.mmap(-1, MAX_SEGMENT, mmap.MAP_PRIVATE))


def run_jobs(jobs: Iterable[Job], work: Callable[[Job, memoryview], None]) -> None:
    """Call `work(job, buffer)` for each job, starting them in order. The first error ends the run.

    A thread reuses one segment-sized buffer, and a job is taken only when a thread is free, so memory
    does not depend on how many there are. Every job that was taken is run.
    """
    pending = iter(jobs)
    drawing = threading.Lock()
    errors: list[BaseException] = []

    def worker() -> None:
        buffer = new_buffer()
        try:
            while not errors:
                with drawing:
                    job = next(pending, None)
                if job is None:
                    return
                work(job, buffer)
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=worker, daemon=True) for _ in range(worker_count())]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            thread.join()
    except KeyboardInterrupt as interrupt:
        errors.insert(0, interrupt)
        for thread in threads:
            thread.join(timeout=1)  # one may be blocked on a silent pipe
    if errors:
        raise errors[0]
