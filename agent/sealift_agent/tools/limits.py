"""How fast, and how many at once, one of the site's systems may be called, by all hosts together."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from sealift_agent import disk
from sealift_agent.database import Database
from sealift_agent.errors import Failure
from sealift_agent.run import Brake
from sealift_agent.tools.spec import Tool

_LOOK_EVERY = 0.02  # seconds, for a place that another host has freed
# No turn is ever promised beyond the horizon. One that lies there shows that the clock was set back.
_TAKE_A_TOKEN = """INSERT INTO buckets VALUES (:system, epoch() - :slack + :interval) ON CONFLICT (system) DO UPDATE
    SET next_due = :interval + CASE WHEN buckets.next_due > epoch() + :horizon THEN epoch()
        ELSE greatest(buckets.next_due, epoch() - :slack) END
    WHERE buckets.next_due NOT BETWEEN epoch() + :patience + 1e-6 AND epoch() + :horizon
    RETURNING next_due - :interval - epoch()"""
_JOIN_THE_LINE = """INSERT INTO places SELECT :system, coalesce(max(number), 0) + 1, :ticket, :holder, epoch() + :span
    FROM places WHERE system = :system RETURNING number"""
_AHEAD = "SELECT count(*) FROM places WHERE system = :system AND number < :number AND expires > epoch()"


class Limits:
    def __init__(self, system: str, tools: list[Tool], database: Database) -> None:
        self._system, self._database = system, database
        rate = next((tool.rate_limit for tool in tools if tool.rate_limit), None)
        self._most = next((tool.max_concurrency for tool in tools if tool.max_concurrency), None)
        self._interval, self._burst = 1 / rate if rate else 0, max(tool.burst for tool in tools)
        self._horizon = max(tool.timeout for tool in tools) + self._interval + 1
        self._freed = threading.Condition()

    @contextmanager
    def entered(self, brake: Brake, patience: float) -> Iterator[None]:
        """A place first, then a token, so that calls which waited for a place do not leave in a bunch."""
        deadline = time.monotonic() + patience
        with self._place(self._most, brake, patience) if self._most else nullcontext():
            brake.check(self.reserve(max(deadline - time.monotonic(), 0)) if self._interval else 0)
            yield

    def reserve(self, patience: float) -> float:
        """Take the next token, and say how long it is until it is due."""
        rule = {"interval": self._interval, "slack": (self._burst - 1) * self._interval, "horizon": self._horizon}
        if not (taken := self._database.run(_TAKE_A_TOKEN, system=self._system, patience=patience, **rule)):
            raise Failure("rate_limited", f"the system has no turn free in the next {patience:.0f} s", retryable=True)
        return max(float(taken[0][0]), 0)

    @contextmanager
    def _place(self, most: int, brake: Brake, patience: float) -> Iterator[None]:
        """First come, first served. A place outlasts the wait and the call, and goes with a dead instance."""
        deadline, mine = time.monotonic() + patience, {"system": self._system, "ticket": secrets.token_hex(8)}
        try:
            with self._database.transaction(f"places {self._system}") as state:
                number = state.run(_JOIN_THE_LINE, holder=disk.THIS_PROCESS, span=2 * patience + 10, **mine)[0][0]
            while self._database.run(_AHEAD, system=self._system, number=number)[0][0] >= most:
                brake.check()
                if time.monotonic() > deadline:
                    raise Failure("rate_limited", f"the system had no free place for {patience:g} s", retryable=True)
                with self._freed:
                    self._freed.wait(_LOOK_EVERY)
            yield
        finally:
            with suppress(Failure):  # which must not replace the outcome of the call
                self._database.run("DELETE FROM places WHERE system = :system AND ticket = :ticket", **mine)
            with self._freed:
                self._freed.notify_all()
