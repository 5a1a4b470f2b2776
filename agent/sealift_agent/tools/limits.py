"""How fast, and how many at once, one of the site's systems may be called."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sealift_agent.errors import Failure
from sealift_agent.run import Brake
from sealift_agent.tools.spec import Tool


class Limits:
    def __init__(self, tools: list[Tool]) -> None:
        """Of all the tools of one system."""
        rate = next((tool.rate_limit for tool in tools if tool.rate_limit), None)
        most = next((tool.max_concurrency for tool in tools if tool.max_concurrency), None)
        self._interval, self._burst = 1 / rate if rate else 0, max(tool.burst for tool in tools)
        self._places = threading.Semaphore(most) if most else None
        self._next = -float("inf")  # when the next token is due
        self._lock = threading.Lock()

    @contextmanager
    def entered(self, brake: Brake, patience: float) -> Iterator[None]:
        """A place first, then a token, so that calls which waited for a place do not leave in a bunch."""
        deadline = time.monotonic() + patience
        while self._places and not self._places.acquire(timeout=0.05):
            brake.check()
            if time.monotonic() > deadline:
                raise Failure("rate_limited", f"the system had no free place for {patience:g} s", retryable=True)
        try:
            brake.check(self.reserve(time.monotonic(), deadline))
            yield
        finally:
            if self._places:
                self._places.release()

    def reserve(self, now: float, deadline: float) -> float:
        """Take the next token, and say how long it is until it is due."""
        with self._lock:
            due = max(self._next, now - (self._burst - 1) * self._interval)
            if due > max(deadline, now):
                raise Failure("rate_limited", f"the system's next turn is in {due - now:.0f} s", retryable=True)
            self._next = due + self._interval
        return max(due - now, 0)
