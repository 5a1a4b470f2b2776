"""One task at work: who asked, what it has done so far, and how it is stopped."""

import json
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from sealift_agent import values
from sealift_agent.audit.log import AuditLog
from sealift_agent.config import Config
from sealift_agent.database import Database, Transaction
from sealift_agent.errors import Abandoned, Failure, Halt
from sealift_agent.loop import Loop
from sealift_agent.users import User

T = TypeVar("T")
Result = dict[str, Any]  # {status: "success", data}, or a `Failure.body`

_MISSING = "missing"
HELD = "id = :id AND starts = :start AND status = 'running'"  # of a task that this start still has
_WHILE_HELD = f"FROM tasks WHERE {HELD} FOR SHARE"
_WRITE = """INSERT INTO journal SELECT :id, :position, :name, :digest, :writes, :started, :duration_ms, :result {}
    ON CONFLICT (task_id, position) DO UPDATE SET name = excluded.name, digest = excluded.digest,
    writes = excluded.writes, duration_ms = excluded.duration_ms, result = excluded.result RETURNING 1"""
_PAUSES = (0.1, 0.5, 2)  # between tries at the database. Giving up after a write leaves its outcome unknown.


class Entry(NamedTuple):
    name: str
    digest: str
    writes: int
    started: float
    duration_ms: float | None = None
    result: str | None = None  # none between the intent to write and its outcome


class Brake:
    """Pulled from another thread, to end a task and whatever it is waiting for."""

    def __init__(self) -> None:
        self._pulled = threading.Event()
        self._reason: BaseException | None = None
        self._waits: set[Future[Any]] = set()

    def pull(self, reason: Halt | Abandoned) -> None:
        self._reason = self._reason or reason
        self._pulled.set()
        for wait in self._waits.copy():
            wait.cancel()

    def check(self, pause: float = 0) -> None:
        if self._pulled.wait(pause) and self._reason:
            raise self._reason

    def result(self, wait: Future[T]) -> T:
        self._waits.add(wait)
        try:
            self.check()
            return wait.result()
        except CancelledError:
            raise self._reason or Abandoned() from None
        finally:
            wait.cancel()
            self._waits.discard(wait)


class Run:
    """Each call has a position in the task, and its outcome is journalled there. A resumed task is given the same
    outcomes again, so it takes the same path and repeats nothing.

    Only the task's latest start can write the journal, so a host that was taken for dead begins no further write.
    """

    def __init__(
        self, task_id: str, user: User, config: Config, brake: Brake, database: Database, audit: AuditLog, loop: Loop
    ) -> None:
        self.task_id, self.user, self.config, self.brake = task_id, user, config, brake
        self._database, self._audit, self._loop = database, audit, loop
        self.is_resumed = False
        self.start: int | None = None  # which start of the task this is; none for a command, which has no queue
        self.approvals: dict[str, str] = {}  # by position
        self.awaited: dict[str, str] = {}  # the approvals that it is suspended for, with the status that it saw
        self.intents: dict[str, Any] = {}  # the arguments of its writes, by position
        self.journal: dict[str, Entry] = {}
        self.skills: list[str] = []
        self.state: dict[str, Any] = {}  # each skill's variables and each conversation, by position, for the snapshot

    def resume(self) -> None:
        rows = self._database.run("SELECT * FROM journal WHERE task_id = :task", task=self.task_id)
        self.journal = {row.position: Entry._make(row[2:]) for row in rows}
        self.is_resumed = True

    def once(self, position: str, name: str, given: Any, act: Callable[[], Result]) -> Result:
        self.brake.check()
        entry, earlier = Entry(name, values.digest([name, given]), 0, time.time()), self.journal.get(position)
        if earlier and earlier.digest == entry.digest and earlier.result:
            return dict(json.loads(earlier.result))
        if earlier and earlier.digest != entry.digest and earlier.writes:
            message = f"after a restart the task would call {name} where it had already called {earlier.name} otherwise"
            raise Halt(Failure("replay_differs", message))
        if not earlier and len(self.journal) >= self.config.max_calls:
            raise Halt(Failure("step_budget", f"a task makes at most {self.config.max_calls} calls (max_calls)"))
        self.journal[position] = earlier if earlier and earlier.writes else entry
        result = act()
        duration = round((time.time() - entry.started) * 1000, 2)
        self._write(position, self.journal[position]._replace(duration_ms=duration, result=values.dump(result)))
        return result

    def intend(self, position: str, arguments: Any) -> None:
        """Put on the disk that the call at this position is about to change something."""
        self._write(position, self.journal[position]._replace(writes=1))
        self.intents[position] = arguments

    def retract(self, position: str) -> None:
        """It was never sent after all."""
        if self.intents.pop(position, None) is not None:
            self._write(position, self.journal[position]._replace(writes=0))

    def key(self, position: str) -> str:
        """The call's idempotency key: the same for a retry, and after a restart."""
        return self.approvals.get(position) or values.digest([self.task_id, position])[:32]

    def require_hold(self, state: Database | Transaction) -> None:
        if self.start and not state.run(f"SELECT 1 {_WHILE_HELD}", id=self.task_id, start=self.start):
            raise Abandoned

    def insist(self, write: Callable[[], T]) -> T:
        """For a write to the state that may safely be repeated, and without which the task cannot go on."""
        for pause in _PAUSES:
            with suppress(Failure):
                return write()
            time.sleep(pause)
        try:
            return write()
        except Failure as failure:
            raise Halt(failure) from failure

    def lack(self, position: str, step: str, failure: Failure) -> None:
        """The task goes on without this, and its answer says so."""
        note = {"step": step, "error_code": failure.code, "message": failure.message}
        self._write(f"{position}!{step}", Entry(_MISSING, "", 0, time.time(), 0, values.dump(note)))

    @property
    def missing(self) -> list[Any]:
        return [json.loads(entry.result or "") for entry in self._in_order() if entry.name == _MISSING]

    @property
    def calls(self) -> list[Entry]:
        return [entry for entry in self._in_order() if entry.name != _MISSING]

    @property
    def used(self) -> list[str]:
        tools = (call.name for call in self.calls if call.name.startswith("tool:"))
        return list(dict.fromkeys([*(f"skill:{name}" for name in self.skills), *tools]))

    def entries_kept(self) -> int:
        return sum(bool(entry.result or entry.writes) for entry in self.journal.values())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return self.brake.result(self._loop.start(work))

    def audit(self, step: str, status: str, started: float, given: Any, gave: Any = None, **facts: Any) -> None:
        """Raises if the line is not on the disk."""
        self._audit.record(step, status, self.task_id, self.user.name, started=started, given=given, gave=gave, **facts)

    def try_to_audit(self, step: str, status: str, started: float, given: Any, gave: Any = None, **facts: Any) -> None:
        """For what has happened whether or not it can be recorded."""
        with suppress(Failure):
            self.audit(step, status, started, given, gave, **facts)

    def _in_order(self) -> list[Entry]:
        return sorted(self.journal.values(), key=lambda entry: entry.started)

    def _write(self, position: str, entry: Entry) -> None:
        write = _WRITE.format(_WHILE_HELD if self.start else "WHERE TRUE")
        place = {"id": self.task_id, "start": self.start}
        if not self.insist(lambda: self._database.run(write, position=position, **place, **entry._asdict())):
            raise Abandoned
        self.journal[position] = entry
