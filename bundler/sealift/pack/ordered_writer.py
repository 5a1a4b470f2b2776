"""Write numbered parts to a file in order, while threads finish them in any order."""

import os
import threading
from collections.abc import Callable

from sealift_runtime import disk
from sealift_runtime.workers import run_jobs

_MAX_WAITING = 12  # parts held in memory behind a slow one
_RECENT = 64 << 20  # the bytes before a part, which have probably reached the disk by the time that it is written


class OrderedWriter:
    def __init__(self, fd: int, start: int, *, stays_cached: bool = False) -> None:
        """Unless the file `stays_cached`, its pages are freed for the next parts, which is faster than new memory."""
        self._fd = fd
        self._freed_behind = 0 if stays_cached else _RECENT
        self._end = start
        self._next = 0
        self._waiting: dict[int, list[memoryview]] = {}
        self._condition = threading.Condition()
        self._has_failed = False

    def fill(self, count: int, make: Callable[[int, memoryview], list[memoryview]]) -> None:
        """`make` is called in worker threads with a part's number and a buffer, and returns the part."""

        def work(number: int, buffer: memoryview) -> None:
            try:
                self._put(number, make(number, buffer))
            except BaseException:  # that part will never come, so nobody should wait for it
                with self._condition:
                    self._has_failed = True
                    self._condition.notify_all()
                raise

        run_jobs(range(count), work)

    def close(self, before: bytes, after: bytes) -> int:
        """Write the bytes that go before and after the parts. Returns the file's length."""
        disk.write_at(self._fd, before, 0)
        disk.write_at(self._fd, after, self._end)
        return self._end + len(after)

    def _put(self, number: int, buffers: list[memoryview]) -> None:
        """The caller may reuse its buffers afterwards. Offsets are given in order; writes run in parallel."""
        if number != self._next and not all(each.readonly for each in buffers):
            buffers = [memoryview(b"".join(buffers))]
        ready = []
        with self._condition:
            self._condition.wait_for(lambda: number < self._next + _MAX_WAITING or self._has_failed)
            self._waiting[number] = buffers
            while part := self._waiting.pop(self._next, None):
                length = sum(map(len, part))
                ready.append((part, self._end, length))
                self._next, self._end = self._next + 1, self._end + length
            self._condition.notify_all()
        for part, offset, length in ready:
            if os.pwritev(self._fd, part, offset) < length:  # the disk is full, and write_at raises that error
                disk.write_at(self._fd, b"".join(part), offset)
            behind = min(offset, self._freed_behind)
            disk.start_writeback(self._fd, offset - behind, behind + length)
