"""Stop calling a tool that keeps failing, across restarts, and let one call find out when it is back."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sealift_agent import metrics
from sealift_agent.database import Database
from sealift_agent.errors import Failure, Fault, Unreached
from sealift_agent.tools.spec import Tool

log = logging.getLogger(__name__)

_SLICES = 60  # of the window, so that memory does not grow with the calls


class Breaker:
    def __init__(self, tool: Tool, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._name, self._rule, self._database, self._clock = tool.name, tool.breaker, database, clock
        self._slices: deque[list[float]] = deque()  # its start, calls, errors
        self._lock = threading.Lock()
        self._is_probing = False
        rows = database.run("SELECT open_until FROM breakers WHERE tool = :tool", tool=tool.name)
        self._open_until: float = min(rows[0].open_until, clock() + self._rule.open_for) if rows else 0
        metrics.BREAKER_OPEN.labels(tool.name).set_function(lambda: bool(self._open_until))

    @contextmanager
    def admitting(self) -> Iterator[None]:
        """A `Fault` counts against the tool. A caller's own mistake does not, or one user could shut out the rest."""
        with self._lock:
            if self._open_until and (self._is_probing or self._clock() < self._open_until):
                rest = max(self._open_until - self._clock(), 0)
                raise Unreached("circuit_open", f"{self._name} keeps failing, and is left alone for {rest:.0f} s more")
            is_probe = self._is_probing = bool(self._open_until)
        try:
            yield
        except Fault:
            self._count(is_probe, failed=True)
            raise
        else:
            self._count(is_probe, failed=False)
        finally:
            if is_probe:
                self._is_probing = False

    def _count(self, is_probe: bool, *, failed: bool) -> None:
        now, rule = self._clock(), self._rule
        with self._lock:
            if self._open_until:
                if is_probe:
                    self._set(now + rule.open_for if failed else 0)
                return
            while self._slices and self._slices[0][0] < now - rule.window:
                self._slices.popleft()
            if not self._slices or now - self._slices[-1][0] > rule.window / _SLICES:
                self._slices.append([now, 0, 0])
            self._slices[-1][1] += 1
            self._slices[-1][2] += failed
            _, calls, errors = map(sum, zip(*self._slices, strict=True))
            if failed and calls >= rule.min_calls and errors / calls > rule.error_rate:
                self._set(now + rule.open_for)

    def _set(self, until: float) -> None:
        self._open_until = until
        self._slices.clear()
        log.warning("the breaker of %s is %s", self._name, "open" if until else "closed")
        keep = "INSERT INTO breakers VALUES (:tool, :until) ON CONFLICT (tool) DO UPDATE SET open_until = :until"
        with suppress(Failure):  # which must not replace the outcome of the call
            self._database.run(keep, tool=self._name, until=until)
