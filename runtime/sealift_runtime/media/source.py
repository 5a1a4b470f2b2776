"""Sources of a bundle: a file that threads read at any offset, or a pipe that they read in order."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sealift_runtime.errors import DamagedError, os_reason
from sealift_runtime.messages import tr
from sealift_runtime.workers import run_jobs

Job = TypeVar("Job")


class Source:
    """A regular file, opened for reading only."""

    can_fork = True  # reading changes nothing in this object

    def __init__(self, fd: int, name: str) -> None:
        self._fd = fd
        self.name = name

    def expect_length(self, length: int) -> None:
        """Refuse a cut or extended file before reading any of its content."""
        found = os.fstat(self._fd).st_size
        if found < length:
            raise DamagedError(
                tr(
                    "{name} is cut short: expected {length} bytes, found {found}",
                    name=self.name,
                    length=length,
                    found=found,
                )
            )
        if found > length:
            raise DamagedError(
                tr(
                    "{name} has extra bytes at its end: expected {length} bytes, found {found}",
                    name=self.name,
                    length=length,
                    found=found,
                )
            )

    def read(self, length: int, offset: int) -> bytes:
        data = bytearray(length)
        self.read_into([memoryview(data)] if length else [], offset)
        return bytes(data)

    def read_into(self, buffers: list[memoryview], offset: int) -> None:
        """Fill every buffer, in order, from `offset` on."""
        while buffers:
            count = self._read_some(buffers, offset)
            if not count:
                raise DamagedError(
                    tr("{name} is cut short: it ends after {offset} bytes", name=self.name, offset=offset)
                )
            offset += count
            filled = 0
            while filled < len(buffers) and count >= len(buffers[filled]):
                count -= len(buffers[filled])
                filled += 1
            buffers = buffers[filled:]
            if count:
                buffers[0] = buffers[0][count:]

    def expect_end(self, offset: int) -> None:
        if self._read_some([memoryview(bytearray(1))], offset):
            raise DamagedError(tr("{name} has extra bytes after its end at {offset}", name=self.name, offset=offset))

    def run(self, jobs: Callable[[], Iterable[tuple[int, int, Job]]], work: Callable[[Job, memoryview], None]) -> None:
        """Run each job once. `jobs` gives each with the offset and the length of what it will read."""
        run_jobs((job for _, _, job in jobs()), work)

    def condition(self) -> dict[str, Any]:
        """What was found out about the media while reading, for the command's JSON output."""
        return {}

    def _read_some(self, buffers: list[memoryview], offset: int) -> int:
        try:
            return self._read(buffers[:1024], offset)  # the kernel's limit for one call
        except OSError as error:
            raise DamagedError(
                tr(
                    "{name} cannot be read at byte {offset}: {reason}",
                    name=self.name,
                    offset=offset,
                    reason=os_reason(error),
                )
            ) from error

    def _read(self, buffers: list[memoryview], offset: int) -> int:
        return os.preadv(self._fd, buffers, offset)


class Stream(Source):
    """A pipe. Each reader waits until the bytes before its offset have been taken."""

    can_fork = False

    def __init__(self, fd: int, name: str) -> None:
        super().__init__(fd, name)
        self._turn = threading.Condition()
        self._position = 0
        self._failure: DamagedError | None = None

    def expect_length(self, length: int) -> None:
        """A pipe's length shows only at its end."""

    def read_into(self, buffers: list[memoryview], offset: int) -> None:
        with self._turn:
            self._turn.wait_for(lambda: self._position == offset or self._failure)
            if self._failure:
                raise self._failure
            try:
                super().read_into(buffers, offset)
                self._position += sum(map(len, buffers))
            except DamagedError as failure:
                self._failure = failure
                raise
            finally:
                self._turn.notify_all()

    def _read(self, buffers: list[memoryview], offset: int) -> int:
        return os.readv(self._fd, buffers)
