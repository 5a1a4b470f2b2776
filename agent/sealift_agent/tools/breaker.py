"""Stop calling a tool that keeps failing, on every host and across restarts. One call finds out when it is back."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sealift_agent import metrics
from sealift_agent.database import Database, Transaction
from sealift_agent.errors import Failure, Fault, Unreached
from sealift_agent.tools.spec import Tool

log = logging.getLogger(__name__)

_SLICES = 60  # of the window, so that the table does not grow with the calls
_REPORT_EVERY = 1.0  # seconds. Successes are not worth a write each.
_STATE = "SELECT open_until, open_until - epoch() AS rest FROM breakers WHERE tool = :tool AND open_until > 0"
_SET = "INSERT INTO breakers VALUES (:tool, :until) ON CONFLICT (tool) DO UPDATE SET open_until = excluded.open_until"
_HOLD = """UPDATE breakers SET open_until = epoch() + :seconds WHERE tool = :tool AND open_until = :seen
    RETURNING open_until"""
_TOTAL = "SELECT sum(calls) AS calls, sum(errors) AS errors FROM tallies WHERE tool = :tool"
_TALLY = """INSERT INTO tallies VALUES (:tool, :start, :calls, :errors) ON CONFLICT (tool, start)
    DO UPDATE SET calls = tallies.calls + excluded.calls, errors = tallies.errors + excluded.errors"""


class Breaker:
    def __init__(self, tool: Tool, database: Database) -> None:
        self._name, self._rule, self._database = tool.name, tool.breaker, database
        self._longest_probe = 2 * tool.timeout * (tool.max_retries + 1)
        self._unreported, self._reported = 0, -float("inf")
        self._lock = threading.Lock()
        metrics.BREAKER_OPEN.labels(tool.name).set_function(lambda: self.rest is not None)

    @property
    def rest(self) -> float | None:
        """Seconds until the next probe, or none while it is closed."""
        return next((max(row.rest, 0) for row in self._database.run(_STATE, tool=self._name)), None)

    @contextmanager
    def admitting(self) -> Iterator[None]:
        """A `Fault` counts against the tool. A caller's own mistake does not, or one user could shut out the rest."""
        probe, failed = self._admit(), None
        try:
            yield
            failed = False
        except Fault:
            failed = True
            raise
        finally:
            with suppress(Failure):  # which must not replace the outcome of the call
                if probe:
                    self._end_probe(probe, failed)
                elif failed is not None:
                    self._count(failed=failed)

    def report(self, errors: int = 0) -> None:
        with self._lock:
            calls, self._unreported, self._reported = self._unreported + errors, 0, time.monotonic()
        if not calls:
            return
        rule, name = self._rule, self._name
        with self._database.transaction(f"breaker {name}") as state:
            if state.run(_STATE, tool=name):
                return
            now = state.run("SELECT epoch()")[0][0]
            state.run("DELETE FROM tallies WHERE tool = :tool AND start < :oldest", tool=name, oldest=now - rule.window)
            last = state.run("SELECT max(start) FROM tallies WHERE tool = :tool", tool=name)[0][0]
            start = last if last and 0 <= now - last <= rule.window / _SLICES else now
            state.run(_TALLY, tool=name, start=start, calls=calls, errors=errors)
            (total,) = state.run(_TOTAL, tool=name)
            if errors and total.calls >= rule.min_calls and total.errors / total.calls > rule.error_rate:
                self._set(state, now + rule.open_for)

    def _admit(self) -> float | None:
        """A probe keeps the breaker open for the others while it lasts. Gives that moment."""
        for row in self._database.run(_STATE, tool=self._name):
            is_due = not 0 < row.rest <= max(self._rule.open_for, self._longest_probe) + 1  # or the clock was set back
            if is_due and (held := self._hold(row.open_until, self._longest_probe)):
                return held
            rest = max(row.rest, 0)
            raise Unreached("circuit_open", f"{self._name} keeps failing, and is left alone for {rest:.0f} s more")
        return None

    def _hold(self, seen: float, seconds: float) -> float | None:
        rows = self._database.run(_HOLD, tool=self._name, seen=seen, seconds=seconds)
        return float(rows[0].open_until) if rows else None

    def _end_probe(self, probe: float, failed: bool | None) -> None:
        if failed is False:
            with self._database.transaction(f"breaker {self._name}") as state:
                self._set(state, 0)
        else:  # a probe that showed nothing leaves the next call to be one
            self._hold(probe, self._rule.open_for if failed else 0)

    def _count(self, *, failed: bool) -> None:
        with self._lock:
            self._unreported += not failed
        if failed or time.monotonic() - self._reported >= _REPORT_EVERY:
            self.report(int(failed))

    def _set(self, state: Transaction, until: float) -> None:
        state.run(_SET, tool=self._name, until=until)
        state.run("DELETE FROM tallies WHERE tool = :tool", tool=self._name)
        log.warning("the breaker of %s is %s", self._name, "open" if until else "closed")
