"""`sealift-agent run`, `tool` and `eval`: run tasks without the server."""

import argparse
import json
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from sealift_agent import evaluation, values
from sealift_agent.commands.startup import Output, operator_name, prepare
from sealift_agent.errors import UsageError
from sealift_agent.requests import Execution, Request, ToolCall
from sealift_agent.schemas import Json
from sealift_agent.task_status import TaskStatus
from sealift_agent.users import User


def run_skill(arguments: argparse.Namespace) -> Output:
    return _run_one(arguments, Execution.model_construct(skill_name=arguments.name, params=_params(arguments)))


def call_tool(arguments: argparse.Namespace) -> Output:
    return _run_one(arguments, ToolCall.model_construct(tool=arguments.name, arguments=_params(arguments)))


def evaluate(arguments: argparse.Namespace) -> Output:
    cases = evaluation.read(arguments.file)
    with _task_runner(arguments) as run_task:
        score = evaluation.score(cases, run_task)
    lines = [
        f"case {each['case']}: expected {values.dump(each['expected'])}, found {values.dump(each['found'])}"
        for each in score["wrong"]
    ]
    return score, "\n".join([*lines, evaluation.summary(score)])


def _params(arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        given = values.parse(sys.stdin.buffer.read() if arguments.params == "-" else os.fsencode(arguments.params))
    except ValueError as error:
        raise UsageError(f"--params is not valid JSON: {error}") from error
    if not isinstance(given, dict):
        raise UsageError("""--params must be a JSON object, such as '{"ticket_id": "T-1"}'.""")
    return given


def _run_one(arguments: argparse.Namespace, request: Request) -> Output:
    with _task_runner(arguments) as run_task:
        answer = run_task(request)
    is_ok = answer["status"] in (TaskStatus.SUCCESS, TaskStatus.DEGRADED)
    return {"ok": is_ok} | answer, json.dumps(answer, ensure_ascii=False, indent=2)


@contextmanager
def _task_runner(arguments: argparse.Namespace) -> Iterator[Callable[[Request], Json]]:
    """Tasks run as in the server, with the same gateway, audit lines and snapshots, but without the queue."""
    user, config = User(operator_name(), arguments.role or ["user"]), prepare(arguments)
    from sealift_agent.agent import Agent
    from sealift_agent.run import Run
    from sealift_agent.runner import finished_event

    agent = Agent(config)
    state = agent.state

    def run_task(request: Request) -> Json:
        run = Run(
            task_id=uuid.uuid4().hex,
            user=user,
            config=config,
            store=state.store,
            audit_log=state.audit,
            loop=agent.loop,
        )
        run.audit("task:accepted", "success", input=dict(request))
        answer = agent.runner.run(run, request, time.time())
        state.audit.try_write(finished_event(run, request, answer))
        agent.skills.delete_checkpoints(run)
        return answer

    with closing(state):
        try:
            state.records.check()
            if agent.library:
                agent.library.prepare_for_search()
            yield run_task
        finally:
            agent.loop.cancel_all()
