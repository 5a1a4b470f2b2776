"""The HTTP interface. Everything but /health needs a token, and every error has one shape."""

import json
import logging
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from sealift_agent import model
from sealift_agent.config import Config
from sealift_agent.engine import Engine
from sealift_agent.errors import AgentError, RequestError
from sealift_agent.users import User, Users

log = logging.getLogger(__name__)


class Invocation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    input: Annotated[str, Field(min_length=1)] | dict[str, Any]
    session_id: str | None = None


def create(current: Callable[[], Config], users: Users, engine: Engine | None, lifespan: Lifespan[FastAPI]) -> FastAPI:
    app = FastAPI(openapi_url=None, lifespan=lifespan)  # its documentation pages would load scripts from outside

    def caller(request: Request) -> User:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (user := users.find(token.strip())):
            return user
        raise RequestError(401, "unauthorized", "expected `Authorization: Bearer TOKEN` with a user's token")

    @app.get("/health")
    def health() -> JSONResponse:
        database_ok, loaded = users.is_readable(), engine is not None and engine.is_ready
        is_ready = database_ok and (loaded or engine is None)
        body = {
            "status": "ok" if is_ready else "unavailable",
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            "model_loaded": loaded,
            "tools_count": 0,
            "state_db_ok": database_ok,
        }
        return JSONResponse(body, 200 if is_ready else 503)

    @app.post("/invoke")
    async def invoke(request: Request, user: Annotated[User, Depends(caller)]) -> dict[str, Any]:
        started, task_id, config = time.monotonic(), uuid.uuid4().hex, current()
        asked = (await _read_invocation(request, config.max_input_size_bytes)).input
        if engine is None:
            raise RequestError(503, "no_model", "the config names no model_path")
        if not engine.is_ready:
            raise RequestError(503, "model_unavailable", "the model is loading", retryable=True)
        question = asked if isinstance(asked, str) else json.dumps(asked, ensure_ascii=False)
        result = await model.answer(engine.client, config, question)
        duration = round((time.monotonic() - started) * 1000)
        log.info("task %s for %s took %d ms", task_id, user.name, duration)
        return {"task_id": task_id, "status": "success", "result": result, "duration_ms": duration, "snapshot_id": None}

    @app.exception_handler(RequestError)
    def refuse(_: Request, error: RequestError) -> JSONResponse:
        return JSONResponse(error.body, error.status, {"WWW-Authenticate": "Bearer"} if error.status == 401 else None)

    @app.exception_handler(HTTPException)
    def refuse_route(request: Request, error: HTTPException) -> JSONResponse:
        return refuse(request, RequestError(error.status_code, error.detail.lower().replace(" ", "_"), error.detail))

    @app.exception_handler(AgentError)
    def refuse_for_now(request: Request, error: AgentError) -> JSONResponse:
        log.error("%s", error)
        return refuse(request, RequestError(503, "state_unavailable", "the state cannot be read", retryable=True))

    return app


async def _read_invocation(request: Request, limit: int) -> Invocation:
    """Read only after the caller is known, and no further than the limit."""
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > limit:
            raise RequestError(413, "input_too_large", f"a request has at most {limit} bytes")
    try:
        return Invocation.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as invalid:
        causes = [f"{''.join(map(str, error['loc'][:1])) or 'body'}: {error['msg']}" for error in invalid.errors()[:5]]
        raise RequestError(422, "invalid_request", "; ".join(causes)) from invalid
