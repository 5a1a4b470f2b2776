"""GET /v1/models and POST /v1/chat/completions."""

import asyncio
import json
import time
import uuid
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool

from sealift_agent import release, values
from sealift_agent.api import streaming
from sealift_agent.api.auth import Authenticator
from sealift_agent.api.bodies import BodyReader, openapi_body
from sealift_agent.api.openai import answers, errors, side_requests
from sealift_agent.api.openai.requests import CompletionRequest, Conversation
from sealift_agent.api.openai.responses import Completion
from sealift_agent.api.tasks import IdempotencyKey
from sealift_agent.config import Config
from sealift_agent.errors import Failure, nearest
from sealift_agent.reasoning.sessions import last_turns
from sealift_agent.requests import ChatCompletion
from sealift_agent.schemas import Json
from sealift_agent.store.database import Store
from sealift_agent.task_status import TaskStatus
from sealift_agent.tasks.queue import TaskQueue
from sealift_agent.users import User

Mode = Literal["direct", "plan", "chat"]

_ANY_AGENT = "agent"  # a name that works whatever the release is called
_RETRY_WINDOW = 3600  # seconds


def add_routes(
    app: FastAPI, auth: Authenticator, bodies: BodyReader, queue: TaskQueue, store: Store, config: Config
) -> None:
    Caller = Annotated[User, Depends(auth.current_user)]
    listed, started = _models(release.describe(config.folder).get("name") or _ANY_AGENT, config), int(time.time())
    modes = _models(_ANY_AGENT, config) | listed

    def described(name: str) -> Json:
        if name not in modes:
            raise Failure("model_not_found", f"There is no such model; {nearest(name, listed)}")
        return {"id": name, "object": "model", "created": started, "owned_by": "sealift"}

    def submit(user: User, body: CompletionRequest, conversation: Conversation, key: str | None, retry: bool) -> str:
        prefix = f"openai:{values.digest(body.model_dump())[:32]}:"
        if retry and not key and (earlier := _task_to_rejoin(store, user, prefix)):
            return earlier
        is_side_request = (
            body.wants_json
            or side_requests.has_a_known_template(conversation)
            or side_requests.quotes_a_recent_turn(conversation, store, user.name)
        )
        turns = last_turns(conversation.earlier)
        task = ChatCompletion(
            input=conversation.question,
            mode="chat" if is_side_request else modes[body.model],
            stream=bool(body.stream),
            think=body.wants_thinking,
            earlier=turns if key else [_with_outcome(turn, store, user) for turn in turns],  # a key fixes the request
            system=conversation.system,
            answer_fields=body.answer_fields(),
        )
        return queue.submit(user, [task], key or prefix + uuid.uuid4().hex)[0]

    @app.get("/v1/models", responses=errors.RESPONSES)
    def models(_: Caller) -> Json:
        """The agent's modes, as models."""
        return {"object": "list", "data": list(map(described, listed))}

    @app.get("/v1/models/{name}", responses=errors.RESPONSES)
    def model(name: str, _: Caller) -> Json:
        return described(name)

    @app.post("/v1/chat/completions", responses=errors.RESPONSES, openapi_extra=openapi_body(CompletionRequest))
    async def complete(request: Request, user: Caller, key: IdempotencyKey = None) -> Response:
        """Ask the agent as one would ask an OpenAI model."""
        body = await bodies.read_model(request, CompletionRequest)
        name, conversation = described(body.model)["id"], body.conversation()
        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"  # OpenAI's clients send this
        task_id = await run_in_threadpool(submit, user, body, conversation, key, is_retry)
        completion = Completion(task_id, name, conversation.question, config.link(answers.TASK_PAGE + task_id))
        on_leave = streaming.abandon_on_leave(queue, task_id, key)
        if body.stream:
            with_usage = bool(body.stream_options and body.stream_options.include_usage)
            chunks = completion.chunks(streaming.follow(queue, task_id), with_usage=with_usage)
            return streaming.EventStream(chunks, on_leave, completion.headers)
        answer = asyncio.wrap_future(await run_in_threadpool(queue.wait_for, task_id))
        leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnect can come
        try:
            either: list[asyncio.Future[Any]] = [answer, leaving]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
        if on_leave and not answer.done():
            await run_in_threadpool(on_leave)
        return completion.whole(await answer)


def _models(name: str, config: Config) -> dict[str, Mode]:
    if config.model_path or config.model_endpoints:
        return {name: "direct", f"{name}-plan": "plan", f"{name}-chat": "chat"}
    return {name: "direct"}


def _task_to_rejoin(store: Store, user: User, key_prefix: str) -> str | None:
    """A client repeats a request after a timeout or a lost connection. Its first task may have written meanwhile."""
    task = store.tasks.newest_with_key_prefix(user.name, key_prefix)
    if task is None or task.accepted < time.time() - _RETRY_WINDOW:
        return None
    answer = json.loads(task.answer or "{}")
    return None if answer.get("retryable") else str(task.id)


def _with_outcome(turn: dict[str, str], store: Store, user: User) -> dict[str, str]:
    """The client's history still says that a request waits for approval. The model is told how it ended."""
    task = store.tasks.find(task_id) if (task_id := answers.linked_task(turn["answer"])) else None
    if task is None or task.owner != user.name or not task.answer or task.status == TaskStatus.PENDING_APPROVAL:
        return turn
    answer = json.loads(task.answer)
    return turn | {"answer": answer.get("message") or answers.as_markdown(answer["result"]) or "Done."}
