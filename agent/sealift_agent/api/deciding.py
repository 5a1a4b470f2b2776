"""The routes by which people, and a site's workflow engine, decide."""

from typing import Annotated, Literal

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from sealift_agent.agent import Agent
from sealift_agent.api.door import Door, body_of
from sealift_agent.requests import Strict
from sealift_agent.tasks import workflow
from sealift_agent.tools import approvals, unknowns
from sealift_agent.users import User

Comment = Annotated[str, Field(max_length=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Status = Literal["pending", "approved", "rejected", "expired", "withdrawn", "running", "done", "failed", "unknown"]


class Decision(Strict):
    decision: approvals.Decision
    comment: Comment = ""


class Settlement(Strict):
    verdict: unknowns.Verdict
    comment: Comment = ""


def add_to(app: FastAPI, door: Door, agent: Agent, engine: workflow.Workflow) -> None:
    gateway = agent.gateway
    Caller = Annotated[User, Depends(door.caller)]

    @app.get("/approvals")
    def listed(user: Caller, status: Status | Literal["all"] = "pending", offset: Offset = 0) -> Response:
        """A hundred at a time. An approver sees everyone's, and another user their own."""
        return JSONResponse([approvals.shown(each) for each in gateway.approvals.listed(user, status, offset)])

    @app.get("/approvals/{approval_id}")
    def one(approval_id: str, user: Caller) -> Response:
        return JSONResponse(approvals.shown(gateway.approvals.find(approval_id, user)))

    @app.post("/approvals/{approval_id}/decision", openapi_extra=body_of(Decision))
    async def decide(approval_id: str, request: Request, user: Caller) -> Response:
        """The task then goes on by itself."""
        user.require_one_of([approvals.APPROVER], "deciding")
        said = await door.read(request, Decision)
        decided = await run_in_threadpool(gateway.approvals.decide, approval_id, user.name, said.decision, said.comment)
        return JSONResponse(approvals.shown(decided))

    @app.post("/approvals/{approval_id}/callback", include_in_schema=False)
    async def callback(approval_id: str, request: Request) -> Response:
        content, signature = await door.content(request, workflow.MOST_BYTES), request.headers.get(workflow.SIGNATURE)
        return JSONResponse(
            approvals.shown(await run_in_threadpool(engine.hear, approval_id, content, signature or ""))
        )

    @app.get("/unknowns")
    def in_doubt(user: Caller, offset: Offset = 0) -> Response:
        """Writes that may or may not have taken effect; those to settle come first."""
        return JSONResponse([unknowns.shown(each) for each in gateway.unknowns.listed(user, offset)])

    @app.post("/unknowns/{unknown_id}/verdict", openapi_extra=body_of(Settlement))
    async def settle(unknown_id: str, request: Request, user: Caller) -> Response:
        said = await door.read(request, Settlement)
        settled = await run_in_threadpool(gateway.unknowns.settle, unknown_id, user, said.verdict, said.comment)
        return JSONResponse(unknowns.shown(settled))
