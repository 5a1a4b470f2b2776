"""Writes that may or may not have taken effect. The agent never sends one again; a person looks and says which."""

import json
from collections.abc import Sequence
from typing import Literal

from sealift_agent import metrics, values
from sealift_agent.audit.log import AuditLog
from sealift_agent.database import Database, Row
from sealift_agent.errors import Failure
from sealift_agent.run import Run
from sealift_agent.schemas import Json
from sealift_agent.tools.approvals import APPROVER, PAGE, moment
from sealift_agent.tools.escalation import Escalations
from sealift_agent.users import User, same_person

Verdict = Literal["happened", "did_not_happen"]

_OPEN = """INSERT INTO unknowns (id, task_id, requester, tool, arguments, cause, approval_id, created)
    VALUES (:id, :task, :user, :tool, :arguments, :cause, :approval, epoch()) ON CONFLICT DO NOTHING RETURNING id"""
_SETTLE = """UPDATE unknowns SET verdict = :verdict, settler = :user, comment = :comment, settled = epoch()
    WHERE id = :id RETURNING *"""


class Unknowns:
    def __init__(self, database: Database, audit: AuditLog, escalations: Escalations) -> None:
        self._database, self._audit, self._escalations = database, audit, escalations
        metrics.UNSETTLED.set_function(
            lambda: database.run("SELECT count(*) FROM unknowns WHERE verdict IS NULL")[0][0]
        )

    def open(self, run: Run, position: str, tool: str, arguments: Json | None, cause: str) -> None:
        """Its id is the idempotency key that the call carried, by which the other system may know it."""
        facts = {"id": run.key(position), "approval": run.approvals.get(position), "arguments": values.dump(arguments)}
        if self._database.run(_OPEN, task=run.task_id, user=run.user.name, tool=tool, cause=cause, **facts):
            run.try_to_audit("outcome:unknown", "error", 0, arguments, tool=tool, error_code=cause)
            self._escalations.send(tool, "outcome_unknown", run.task_id, user=run.user.name)

    def listed(self, user: User, offset: int = 0, limit: int = PAGE) -> Sequence[Row]:
        """Those to settle first."""
        user.require_one_of([APPROVER], "the list of unknown outcomes")
        page = "SELECT * FROM unknowns ORDER BY verdict IS NOT NULL, created DESC LIMIT :limit OFFSET :offset"
        return self._database.run(page, limit=limit, offset=offset)

    def of_task(self, task_id: str) -> Sequence[Row]:
        return self._database.run("SELECT * FROM unknowns WHERE task_id = :task ORDER BY created", task=task_id)

    def settle(self, unknown_id: str, user: User, verdict: Verdict, comment: str) -> Row:
        user.require_one_of([APPROVER], "settling an outcome")
        with self._database.transaction("unknowns") as state:
            if not (rows := state.run("SELECT * FROM unknowns WHERE id = :id", id=unknown_id)):
                raise Failure("not_found", "there is no such unknown outcome")
            if same_person(rows[0].requester, user.name):
                raise Failure("forbidden", "nobody settles their own call")
            if rows[0].verdict:
                raise Failure("already_decided", f"{rows[0].settler} has settled this as {rows[0].verdict}")
            self._audit.record("outcome:settled", "success", rows[0].task_id, user.name, verdict=verdict)
            return state.run(_SETTLE, id=unknown_id, verdict=verdict, user=user.name, comment=comment)[0]


def shown(unknown: Row) -> Json:
    plain = ("id", "task_id", "requester", "tool", "cause", "approval_id", "verdict", "settler", "comment")
    times = {"created_at": moment(unknown.created), "settled_at": moment(unknown.settled)}
    return {key: getattr(unknown, key) for key in plain} | {"arguments": json.loads(unknown.arguments)} | times
