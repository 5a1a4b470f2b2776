"""A site's own workflow engine is told of each request for approval, and answers by callback or when it is asked."""

import hmac
import logging
from typing import Annotated

import httpx
from pydantic import BaseModel, Field, ValidationError

from sealift_agent import values, web
from sealift_agent.agent import Agent
from sealift_agent.config import secret
from sealift_agent.database import Row
from sealift_agent.errors import Failure, Fault
from sealift_agent.tools import approvals

log = logging.getLogger(__name__)

SIGNATURE = "X-Sealift-Signature"
MOST_BYTES = 64 << 10
_SHORTEST_SECRET = 16
_PATIENCE = 10
_DUE = "status = 'pending' AND polled <= epoch() - :interval"
_TAKE = f"""UPDATE approvals SET polled = epoch()
    WHERE id = (SELECT id FROM approvals WHERE {_DUE} ORDER BY polled, created LIMIT 1) AND {_DUE} RETURNING *"""


class _Answer(BaseModel):
    approval_id: str
    digest: str
    decision: approvals.Decision
    approver: Annotated[str, Field(pattern=r"^\S[^\x00-\x1f]{0,127}$")]
    comment: Annotated[str, Field(max_length=1000)] | None = None


class Workflow:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._approvals = agent, agent.gateway.approvals
        self._url = agent.settings.now.approval_workflow_url or ""

    def hear(self, approval_id: str, content: bytes, signature: str) -> Row:
        """It names one request and its digest, and a request is decided once, so a replay can change nothing."""
        if not (self._url and hmac.compare_digest(signature.lower().encode(), self._sign(content).encode())):
            raise Failure("unauthorized", f"expected `{SIGNATURE}: sha256=` and the body's HMAC")
        try:
            answer = _Answer.model_validate(values.parse(content))
        except ValueError as error:
            wrong = ", ".join(str(*e["loc"][:1]) for e in error.errors()) if isinstance(error, ValidationError) else ""
            raise Failure("invalid_request", f"this is no decision; see {wrong or 'its JSON'}") from error
        if (answer.approval_id, answer.digest) != (approval_id, self._approvals.find(approval_id).digest):
            raise Failure("invalid_request", "the approval_id and the digest are not those of this request")
        approver = approvals.WORKFLOW + answer.approver.strip()
        return self._approvals.decide(approval_id, approver, answer.decision, answer.comment or "")

    def poll(self) -> None:
        """Each pending request once in an interval, by whichever instance takes it."""
        database, interval = self._agent.database, self._agent.settings.now.approval_poll_interval
        while taken := database.run(_TAKE, interval=interval):
            try:
                (self._ask if taken[0].is_sent else self._send)(taken[0])
            except Fault:
                raise
            except Failure as failure:
                if failure.code != "already_decided":
                    log.error("the workflow's answer on %s does not count: %s", taken[0].id, failure)

    def _send(self, approval: Row) -> None:
        content = values.dump(approvals.shown(approval)).encode()
        response, _ = self._exchange("POST", self._url, content, content, {"Idempotency-Key": approval.id})
        if not response.is_success:
            raise Failure("tool_refused", f"it answered {response.status_code}")
        self._agent.database.run("UPDATE approvals SET is_sent = 1 WHERE id = :id", id=approval.id)

    def _ask(self, approval: Row) -> None:
        address = httpx.URL(self._url)
        url = address.copy_with(path=f"{address.path.rstrip('/')}/{approval.id}")
        response, content = self._exchange("GET", str(url), b"", approval.id.encode(), {})
        if response.status_code == 404:  # it has lost the request
            self._send(approval)
        elif response.status_code == 200:
            self.hear(approval.id, content, response.headers.get(SIGNATURE, ""))
        elif not response.is_success:
            raise Failure("tool_refused", f"it answered {response.status_code}")

    def _exchange(
        self, method: str, url: str, content: bytes, signed: bytes, headers: dict[str, str]
    ) -> tuple[httpx.Response, bytes]:
        headers = headers | {SIGNATURE: self._sign(signed), "Content-Type": "application/json"}

        async def exchange() -> tuple[httpx.Response, bytes]:
            async with httpx.AsyncClient(**web.options(url, None)) as client:
                request = client.build_request(method, url, headers=headers, content=content, timeout=_PATIENCE)
                return await web.exchange(client, request, MOST_BYTES)

        return self._agent.loop.start(exchange()).result()

    def _sign(self, content: bytes) -> str:
        path = self._agent.settings.now.approval_workflow_secret_file
        if path is None or len(key := secret(path)) < _SHORTEST_SECRET:
            raise Fault("secret_unreadable", f"the workflow's secret needs at least {_SHORTEST_SECRET} characters")
        return f"sha256={hmac.new(key.encode(), content, 'sha256').hexdigest()}"
