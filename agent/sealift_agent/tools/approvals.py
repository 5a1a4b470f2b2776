"""Ask for, decide and expire approvals. `store/approvals.py` has the allowed changes of a request's status."""

import json
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from sealift_agent import metrics, values
from sealift_agent.audit.approvals import audit_change, close_unused
from sealift_agent.audit.outbox import Outbox
from sealift_agent.errors import Failure, TaskSuspended
from sealift_agent.records.restore import Records
from sealift_agent.run import Run
from sealift_agent.schemas import Json
from sealift_agent.store.database import Lock, Store, Transaction
from sealift_agent.store.executor import Row
from sealift_agent.tools.approvers import Approvers, Vote, stored_roles, votes_of
from sealift_agent.tools.escalation import Escalations
from sealift_agent.tools.spec import Tool
from sealift_agent.users import User, is_same_person, name_of

WORKFLOW = "workflow:"  # the prefix of an approver who decided in the site's workflow engine
PAGE_SIZE = 100
MAX_ARGUMENT_CHARACTERS = 1_000_000  # an approver is shown all of them

Decision = Literal["approve", "reject"]

_REFUSED = ("rejected", "expired")


class Approvals:
    def __init__(
        self,
        store: Store,
        outbox: Outbox,
        records: Records,
        escalations: Escalations,
        approvers: Approvers,
        digest_of_tool: Callable[[str], str | None],
    ) -> None:
        """`digest_of_tool` changes whenever a release changes what the tool does."""
        self._store, self._outbox, self._records = store, outbox, records
        self._escalations, self.approvers, self._digest_of_tool = escalations, approvers, digest_of_tool
        metrics.PENDING.set_function(store.approvals.count_pending)

    # For a task

    def of_run(self, run: Run) -> Sequence[Row]:
        return self._store.approvals.of_task(run.task_id) if run.approval_ids or run.is_resumed else []

    def was_requested(self, run: Run, tool: Tool) -> bool:
        """If so, the decision counts even after an upgrade that drops the tool's need for approval."""
        return run.is_resumed and any(approval.tool == tool.name for approval in self.of_run(run))

    def require(self, run: Run, position: str, tool: Tool, arguments: Json, file_digests: list[str]) -> Row:
        """Returns the approval of exactly this call. Until there is one, it requests one and suspends the task."""
        if run.lease is None:
            message = f"{tool.name} needs an approval, and a command cannot wait for one. Call it through the server."
            raise Failure("approval_required", message)
        if len(values.dump(arguments)) > MAX_ARGUMENT_CHARACTERS:
            message = f"An approver is shown at most {MAX_ARGUMENT_CHARACTERS} characters. Pass a file's path instead."
            raise Failure("input_too_large", message)
        self._expire([approval.id for approval in self.of_run(run)])
        digest = values.digest([run.user.name, tool.name, self._digest_of_tool(tool.name), arguments, file_digests])
        with self._store.transaction(Lock.APPROVALS) as transaction:
            run.require_lease(transaction)
            earlier = [each for each in transaction.approvals.of_task(run.task_id) if each.tool == tool.name]
            approval = _matching(earlier, position, digest, arguments)
            if approval is None:
                for outdated in (each for each in earlier if each.position == position):
                    self._stop_waiting(transaction, run.task_id, outdated.id)
                approval = self._request(transaction, run, tool, arguments, digest)
            if approval.status not in _REFUSED:
                transaction.approvals.add_wait(run.task_id, approval.id, position)
        run.approval_ids[position] = approval.id
        if approval.status == "pending" or (approval.status == "running" and approval.claimant != run.task_id):
            raise suspension(run, approval)
        if approval.status == "rejected":
            ending = f": {approval.comment}" if approval.comment else "."
            raise Failure("approval_rejected", f"{approval.approver} rejected the call of {tool.name}{ending}")
        if approval.status == "expired":
            message = f"The approval request for {tool.name} expired, so it was not called. Send the request again."
            raise Failure("approval_expired", message)
        return approval

    def record_outcome(self, run: Run, approval_id: str, status: str, outcome: Json | None = None) -> None:
        """Of a call that this task has claimed. Other tasks that wait for the same request get the same outcome."""
        with self._store.transaction(Lock.APPROVALS) as transaction:
            transaction.approvals.record_outcome(approval_id, run.task_id, status, values.dump(outcome))

    def release(self, run: Run, approval_id: str) -> None:
        with self._store.transaction(Lock.APPROVALS) as transaction:
            self._stop_waiting(transaction, run.task_id, approval_id)

    # For people

    def decide(self, approval_id: str, approver: User | str, decision: Decision, comment: str = "") -> Row:
        """Repeating a decision changes nothing, because a callback and a poll may both deliver it."""
        if isinstance(approver, User):
            self.approvers.require_approver(approver, "decide on a request")
        self._expire([approval_id])
        name = approver.name if isinstance(approver, User) else approver
        self._outbox.require_writable()
        with self._records.transaction("decision", Lock.APPROVALS) as transaction:
            viewer = approver if isinstance(approver, User) else None
            approval = self._if_visible(transaction.approvals.find(approval_id), viewer)
            if is_same_person(name.removeprefix(WORKFLOW), approval.requester):
                raise Failure("forbidden", "You cannot decide on your own request. Ask another approver.")
            if approval.status != "pending" and _decision_of(name, approval) == decision:
                return approval
            if approval.status != "pending":
                raise Failure("already_decided", f"This request is no longer pending. Its status is {approval.status}.")
            if approval.restored and name.startswith(WORKFLOW):  # the engine would repeat its earlier decision
                message = "The state was restored since this request was made. Decide on it in the agent's console."
                raise Failure("forbidden", message)
            if decision == "reject":
                audit_change(approval, "rejected", approver, transaction, self._outbox)
                return transaction.approvals.decide(approval_id, "rejected", name, comment)
            if approval.tool_digest == self._digest_of_tool(approval.tool):
                return self._approve(transaction, approval, approver, comment)
            close_unused(approval, "withdrawn", transaction, self._outbox)
        message = f"{approval.tool} has changed since this request was made. The task will make a new request."
        raise Failure("tool_changed", message)

    def find(self, approval_id: str, user: User | None = None) -> Row:
        return self._if_visible(self._store.approvals.find(approval_id), user)

    def page(self, user: User, status: str = "pending", offset: int = 0, limit: int = PAGE_SIZE) -> Sequence[Row]:
        self.expire_overdue()
        return self._store.approvals.page(status, user.name, self.approvers.scope(user), offset, limit)

    def expire_overdue(self) -> None:
        """While the clock is not trusted, a request expires only when someone tries to decide it or run it."""
        if self._store.approvals.overdue(1) and self._store.clock.is_trusted():
            self._expire(None)

    def _if_visible(self, approval: Row | None, user: User | None) -> Row:
        """Only the requester and the tool's approvers see a request."""
        if approval and (user is None or approval.requester == user.name or self.approvers.may_decide(user, approval)):
            return approval
        raise Failure("not_found", "There is no approval request with this id.")

    def _expire(self, among: Collection[str] | None) -> None:
        while among != [] and self._store.approvals.overdue(1, among):
            with self._store.transaction(Lock.APPROVALS) as transaction:
                for approval in (expired := transaction.approvals.overdue(PAGE_SIZE, among)):
                    close_unused(approval, "expired", transaction, self._outbox)
            for each in expired:
                self._escalations.send(each.tool, "approval_expired", each.task_id, user=each.requester)

    def _approve(self, transaction: Transaction, approval: Row, approver: User | str, comment: str) -> Row:
        """An earlier vote counts only while the person who gave it is still an approver."""

        def still_counts(vote: Vote) -> bool:
            if vote.name.startswith(WORKFLOW):
                return True
            row = transaction.users.find(vote.name)
            if row is None or row.id != vote.account_id:
                return False
            return self.approvers.may_decide(User(row.name, row.roles.split()), approval)

        name, account_id = (approver.name, approver.id) if isinstance(approver, User) else (approver, None)
        votes = list(filter(still_counts, votes_of(approval)))
        if any(is_same_person(name.removeprefix(WORKFLOW), vote.name.removeprefix(WORKFLOW)) for vote in votes):
            return approval
        votes.append(Vote(name, account_id, comment, time.time()))
        approval = transaction.approvals.set_votes(approval.id, values.dump([list(vote) for vote in votes]))
        if len(votes) < (approval.approvals_needed or 1):
            audit_change(approval, "partly_approved", approver, transaction, self._outbox)
            return approval
        audit_change(approval, "approved", approver, transaction, self._outbox)
        return transaction.approvals.decide(approval.id, "approved", name, comment)

    def _request(self, transaction: Transaction, run: Run, tool: Tool, arguments: Json, digest: str) -> Row:
        limit = run.config.queue_size
        if not run.is_restored and transaction.approvals.count_waiting_calls(run.user.name) >= limit:
            message = f"You already have {limit} calls waiting for approval (queue_size). Wait for some decisions."
            raise Failure("too_many_approvals", message, retryable=True)
        if duplicate := transaction.approvals.pending_duplicate(digest, run.task_id):
            return duplicate
        self._outbox.require_writable()
        fields = {
            "id": uuid.uuid4().hex,
            "requester": run.user.name,
            "task_id": run.task_id,
            "tool": tool.name,
            "tool_version": tool.version,
            "tool_digest": self._digest_of_tool(tool.name),
            "description": tool.description,
            "arguments": values.dump(arguments),
            "digest": digest,
            "restored": int(run.is_restored),
            "approvers": self.approvers.to_store(tool.name),
            "approvals_needed": tool.approvals_needed,
            "announced": "" if run.config.has_notices else None,
        }
        approval = transaction.approvals.create(fields, run.config.approval_ttl)
        audit_change(approval, "pending", run.user, transaction, self._outbox)
        return approval

    def _stop_waiting(self, transaction: Transaction, task_id: str, approval_id: str) -> None:
        if unwanted := transaction.approvals.remove_wait(task_id, approval_id):
            close_unused(unwanted, "withdrawn", transaction, self._outbox)


def suspension(run: Run, approval: Row) -> TaskSuspended:
    run.awaited[approval.id] = approval.status
    return TaskSuspended()


def must_still_wait(run: Run, transaction: Transaction) -> bool:
    """False if one of the task's requests changed while the task was being suspended."""
    approvals = transaction.approvals.among(run.awaited)
    return all(each.status == run.awaited[each.id] != "approved" for each in approvals)


def approval_json(approval: Row) -> Json:
    plain = ("status", "task_id", "asked", "tool", "tool_version", "description", "approver", "comment", "digest")
    return (
        {"approval_id": approval.id, "requester": name_of(approval.requester)}
        | {key: getattr(approval, key) for key in plain}
        | {"arguments": json.loads(approval.arguments), "restored": bool(approval.restored)}
        | {"approvers": stored_roles(approval), "approvals_needed": approval.approvals_needed or 1}
        | {"approved_by": [vote.json for vote in votes_of(approval)]}
        | {f"{key}_at": values.timestamp(getattr(approval, key)) for key in ("created", "expires", "decided")}
    )


def _decision_of(name: str, approval: Row) -> Decision | None:
    if approval.approver == name:
        return "reject" if approval.status == "rejected" else "approve"
    has_approved = any(vote.name == name for vote in votes_of(approval))
    return "approve" if has_approved and approval.status != "rejected" else None


def _matching(earlier: Sequence[Row], position: str, digest: str, arguments: Json) -> Row | None:
    """The request that this task has already made for this call."""
    here = [each for each in earlier if each.position == position]
    claimed = [each for each in here if each.claimant]  # it counts even if the tool or the files have changed since
    same_call = [
        each
        for each in here + [each for each in earlier if each.position is None]
        if each.digest == digest and each.status != "withdrawn"
    ]
    refused = [each for each in earlier if each.status in _REFUSED and json.loads(each.arguments) == arguments]
    return next(iter(claimed + same_call + refused), None)
