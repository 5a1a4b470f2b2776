"""Requests for approval, and the only ways in which one changes.

    pending -> approved -> running -> done | failed | unknown
    pending -> rejected
    pending | approved -> expired | withdrawn

Every change is made in a transaction on one subject, so no two of them cross, and wakes the tasks that wait for it.
"""

import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from sealift_agent import metrics, values
from sealift_agent.audit.log import AuditLog
from sealift_agent.database import Database, Row, Transaction
from sealift_agent.errors import Failure, Suspended
from sealift_agent.run import Run
from sealift_agent.schemas import Json
from sealift_agent.tools.escalation import Escalations
from sealift_agent.tools.spec import Tool
from sealift_agent.users import User, same_person

SUBJECT = "approvals"
WAITING = "pending_approval"  # the status of a suspended task
APPROVER = "approver"
WORKFLOW = "workflow:"  # before the name of one who decided in the site's own engine
PAGE = 100
MOST_CHARACTERS = 1_000_000  # of arguments, all of which an approver is shown

Decision = Literal["approve", "reject"]

_REFUSED = ("rejected", "expired")
_OPEN = "status IN ('pending', 'approved')"
_OF_THE_TASK = """SELECT approvals.*, waits.position FROM waits JOIN approvals ON approvals.id = waits.approval_id
    WHERE waits.task_id = :task"""
_REPEATED = """SELECT * FROM approvals WHERE digest = :digest AND status = 'pending'
    AND id NOT IN (SELECT approval_id FROM waits WHERE task_id = :task) ORDER BY created LIMIT 1"""
_CREATE = """INSERT INTO approvals (id, status, requester, task_id, asked, tool, tool_version, tool_digest, description,
    arguments, digest, created, expires)
    VALUES (:id, 'pending', :user, :task, (SELECT title FROM tasks WHERE id = :task),
    :tool, :version, :tool_digest, :description, :arguments, :digest, epoch(), epoch() + :ttl) RETURNING *"""
_WAIT = """INSERT INTO waits VALUES (:task, :id, :position)
    ON CONFLICT (task_id, approval_id) DO UPDATE SET position = excluded.position"""
_WAKE = f"""UPDATE tasks SET status = 'queued', answer = NULL WHERE status = '{WAITING}'
    AND id IN (SELECT task_id FROM waits WHERE approval_id = :id) RETURNING id, starts"""
_UNWANTED = f"""SELECT * FROM approvals WHERE id = :id AND {_OPEN}
    AND NOT EXISTS (SELECT 1 FROM waits WHERE approval_id = :id)"""
_CLAIM = """UPDATE approvals SET status = 'running', claimant = :task
    WHERE id = :id AND status = 'approved' AND expires > epoch() RETURNING id"""
_DECIDE = """UPDATE approvals SET status = :status, approver = :approver, comment = :comment, decided = epoch()
    WHERE id = :id RETURNING *"""


class Approvals:
    def __init__(
        self, database: Database, audit: AuditLog, escalations: Escalations, effect_of: Callable[[str], str | None]
    ) -> None:
        """`effect_of` gives a digest of what a tool does in this release."""
        self._database, self._audit, self._escalations, self._effect_of = database, audit, escalations, effect_of
        pending = "SELECT count(*) FROM approvals WHERE status = 'pending'"
        metrics.PENDING.set_function(lambda: database.run(pending)[0][0])
        self.on_wake: Callable[[Sequence[Row]], None] = lambda tasks: None

    # For a task

    def was_asked(self, run: Run, tool: Tool) -> bool:
        """So that a rejection holds even if an upgrade has since dropped the tool's need for approval."""
        return run.is_resumed and any(approval.tool == tool.name for approval in self.of(run))

    def consult(self, run: Run, position: str, tool: Tool, arguments: Json, contents: list[str]) -> Row:
        """The approval of exactly this call, once there is one. `contents` are digests of the files that it names."""
        if run.start is None:
            raise Failure("approval_required", f"{tool.name} needs an approval, which only the server can wait for")
        if len(values.dump(arguments)) > MOST_CHARACTERS:
            raise Failure("input_too_large", f"an approver is shown at most {MOST_CHARACTERS} characters; name a file")
        self.expire()
        digest = values.digest([run.user.name, tool.name, self._effect_of(tool.name), arguments, contents])
        with self._database.transaction(SUBJECT) as state:
            run.require_hold(state)
            earlier = [each for each in state.run(_OF_THE_TASK, task=run.task_id) if each.tool == tool.name]
            approval = _binding(earlier, position, digest, arguments)
            if approval is None:
                for stale in (each for each in earlier if each.position == position):
                    self._let_go(state, run.task_id, stale.id)
                approval = self._request(state, run, tool, arguments, digest)
            if approval.status not in _REFUSED:
                state.run(_WAIT, task=run.task_id, id=approval.id, position=position)
        run.approvals[position] = approval.id
        if approval.status == "pending" or (approval.status == "running" and approval.claimant != run.task_id):
            raise self.suspension(run, approval)
        if approval.status == "rejected":
            said = f": {approval.comment}" if approval.comment else ""
            raise Failure("approval_rejected", f"{approval.approver} rejected the call of {tool.name}{said}")
        if approval.status == "expired":
            raise Failure("approval_expired", f"the request to call {tool.name} expired, and it was not called")
        return approval

    def suspension(self, run: Run, approval: Row) -> Suspended:
        run.awaited[approval.id] = approval.status
        return Suspended()

    def claim(self, run: Run, approval: Row) -> bool:
        """True once, for one caller, and never after the expiry."""
        with self._database.transaction(SUBJECT) as state:
            return bool(state.run(_CLAIM, id=approval.id, task=run.task_id))

    def record(self, run: Run, approval_id: str, status: str, outcome: Json | None = None) -> None:
        """Of the call that this task claimed. Tasks that repeated the request get the same outcome."""
        end = """UPDATE approvals SET status = :status, outcome = :outcome
            WHERE id = :id AND status = 'running' AND claimant = :task RETURNING id"""
        with self._changing() as (state, woken):
            if state.run(end, id=approval_id, task=run.task_id, status=status, outcome=values.dump(outcome)):
                woken += state.run(_WAKE, id=approval_id)

    def still_holds_up(self, state: Transaction, run: Run) -> bool:
        """False if one was decided while the task was still on its way to being suspended."""
        now = (state.run("SELECT status FROM approvals WHERE id = :id", id=each)[0].status for each in run.awaited)
        return all(status == seen != "approved" for status, seen in zip(now, run.awaited.values(), strict=True))

    def of(self, run: Run) -> Sequence[Row]:
        return self._database.run(_OF_THE_TASK, task=run.task_id) if run.approvals or run.is_resumed else []

    def release(self, run: Run, approval_id: str) -> None:
        with self._database.transaction(SUBJECT) as state:
            self._let_go(state, run.task_id, approval_id)

    # For people

    def decide(self, approval_id: str, approver: str, decision: Decision, comment: str = "") -> Row:
        """The same decision again changes nothing, since a callback and a poll may both bring it."""
        self.expire()
        status = {"approve": "approved", "reject": "rejected"}[decision]
        with self._changing() as (state, woken):
            approval = _only(state.run("SELECT * FROM approvals WHERE id = :id", id=approval_id))
            if same_person(approver.removeprefix(WORKFLOW), approval.requester):
                raise Failure("forbidden", "nobody decides on their own request")
            if approval.approver == approver and (approval.status == "rejected") == (decision == "reject"):
                return approval
            if approval.status != "pending":
                raise Failure("already_decided", f"this request is no longer pending; it is {approval.status}")
            if decision == "approve" and approval.tool_digest != self._effect_of(approval.tool):
                self._end(state, approval, "withdrawn")
            else:
                self._note(approval, status, approver)
                (approval,) = state.run(_DECIDE, id=approval_id, status=status, approver=approver, comment=comment)
            woken += state.run(_WAKE, id=approval_id)
        if approval.approver is None:
            raise Failure("tool_changed", f"{approval.tool} has changed since this request, so its task asks again")
        return approval

    def find(self, approval_id: str, user: User | None = None) -> Row:
        """Only an approver sees another's."""
        rows = self.among([approval_id])
        return _only([row for row in rows if user is None or APPROVER in user.roles or row.requester == user.name])

    def among(self, ids: Iterable[str]) -> list[Row]:
        return [row for each in ids for row in self._database.run("SELECT * FROM approvals WHERE id = :id", id=each)]

    def listed(self, user: User, status: str = "pending", offset: int = 0, limit: int = PAGE) -> Sequence[Row]:
        """Pending ones oldest first, the others newest first."""
        self.expire()
        wanted = {"all": "TRUE", "decided": "status != 'pending'"}.get(status, "status = :status")
        whose, order = "TRUE" if APPROVER in user.roles else "requester = :user", "DESC" * (status != "pending")
        page = f"SELECT * FROM approvals WHERE {wanted} AND {whose} ORDER BY created {order} LIMIT :n OFFSET :offset"
        return self._database.run(page, status=status, user=user.name, n=limit, offset=offset)

    def expire(self) -> None:
        overdue = f"SELECT * FROM approvals WHERE {_OPEN} AND expires <= (SELECT epoch()) LIMIT {PAGE}"
        while self._database.run(overdue):
            with self._changing() as (state, woken):
                for approval in (expired := state.run(overdue)):
                    self._end(state, approval, "expired")
                    woken += state.run(_WAKE, id=approval.id)
            for each in expired:
                self._escalations.send(each.tool, "approval_expired", each.task_id, user=each.requester)

    @contextmanager
    def _changing(self) -> Iterator[tuple[Transaction, list[Row]]]:
        woken: list[Row] = []
        with self._database.transaction(SUBJECT) as state:
            yield state, woken
        self.on_wake(woken)

    def _request(self, state: Transaction, run: Run, tool: Tool, arguments: Json, digest: str) -> Row:
        waiting = "SELECT count(*) FROM approvals JOIN waits ON id = approval_id WHERE status = 'pending'"
        if state.run(f"{waiting} AND requester = :user", user=run.user.name)[0][0] >= run.config.queue_size:
            message = f"a user has at most {run.config.queue_size} requests waiting for approval (queue_size)"
            raise Failure("too_many_approvals", message, retryable=True)
        for repeated in state.run(_REPEATED, digest=digest, task=run.task_id):
            return repeated
        (approval,) = state.run(
            _CREATE,
            id=uuid.uuid4().hex,
            user=run.user.name,
            task=run.task_id,
            tool=tool.name,
            version=tool.version,
            tool_digest=self._effect_of(tool.name),
            description=tool.description,
            arguments=values.dump(arguments),
            digest=digest,
            ttl=run.config.approval_ttl,
        )
        self._note(approval, "pending", run.user.name)
        return approval

    def _let_go(self, state: Transaction, task_id: str, approval_id: str) -> None:
        """What no task waits for any more can never run."""
        state.run("DELETE FROM waits WHERE task_id = :task AND approval_id = :id", task=task_id, id=approval_id)
        for approval in state.run(_UNWANTED, id=approval_id):
            self._end(state, approval, "withdrawn")

    def _end(self, state: Transaction, approval: Row, status: str) -> None:
        with suppress(Failure):
            self._note(approval, status, approval.requester)
        state.run("UPDATE approvals SET status = :status WHERE id = :id", id=approval.id, status=status)

    def _note(self, approval: Row, status: str, by: str) -> None:
        """Before the commit, so that nothing is asked or decided off the record."""
        given = json.loads(approval.arguments)
        self._audit.record(
            f"approval:{approval.tool}", status, approval.task_id, by, given=given, approval_id=approval.id
        )


def shown(approval: Row) -> Json:
    plain = ("status", "requester", "task_id", "asked", "tool", "tool_version", "description", "approver", "comment")
    times = {f"{key}_at": moment(getattr(approval, key)) for key in ("created", "expires", "decided")}
    bound = {"arguments": json.loads(approval.arguments), "digest": approval.digest}
    return {"approval_id": approval.id} | {key: getattr(approval, key) for key in plain} | bound | times


def moment(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _binding(earlier: Sequence[Row], position: str, digest: str, arguments: Json) -> Row | None:
    """What this task has already been told about this call."""
    here = [each for each in earlier if each.position == position]
    acted_on = [each for each in here if each.claimant]  # whatever the tool or the files have become since
    exact = [
        each
        for each in here + [each for each in earlier if each.position is None]
        if each.digest == digest and each.status != "withdrawn"
    ]
    refused = [each for each in earlier if each.status in _REFUSED and json.loads(each.arguments) == arguments]
    return next(iter(acted_on + exact + refused), None)


def _only(rows: Sequence[Row]) -> Row:
    if not rows:
        raise Failure("not_found", "there is no such approval")
    return rows[0]
