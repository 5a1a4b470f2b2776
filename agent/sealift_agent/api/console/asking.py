"""A user's part: ask the agent, run a skill, and follow their own tasks."""

import secrets
from concurrent.futures import wait
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from fastapi import Response

from sealift_agent import values
from sealift_agent.agent import Agent
from sealift_agent.api.console.visits import PAGE, Console, Visit, go_to
from sealift_agent.api.door import validated
from sealift_agent.audit.index import Index
from sealift_agent.errors import Failure
from sealift_agent.requests import Execution, Invocation, Request
from sealift_agent.tasks.queue import Queue

_QUICK = 0.5  # seconds. A task that takes longer is shown at work, on a page that reloads itself.
_MOST_STEPS = 500


def add_to(console: Console, agent: Agent, queue: Queue, index: Index) -> None:
    def submit(visit: Visit, request: Request) -> str:
        """The form's own key makes a double click one task."""
        key = f"console:{visit.form.get('key', '')[:64]}:{values.digest(request.model_dump())}"
        (task_id,) = queue.submit(visit.visitor, [request], key)
        wait([queue.awaiting(task_id)], _QUICK)
        return task_id

    @console.page("/ask")
    def conversation(visit: Visit) -> Response:
        session = visit.request.query_params.get("session") or secrets.token_hex(8)
        skills = [skill for skill in agent.catalog.skills.values() if visit.visitor.has_one_of(skill.roles)]
        tasks = queue.conversation(visit.visitor.name, session, PAGE)
        return visit.show("ask", session=session, tasks=tasks, skills=skills, key=secrets.token_hex(8))

    @console.page("/ask", "POST")
    def ask(visit: Visit) -> Response:
        question = validated(Invocation, {"input": visit.form.get("input"), "session_id": visit.form.get("session")})
        submit(visit, question)
        return go_to(f"ask?{urlencode({'session': question.session_id})}")

    @console.page("/ask/{name}", "POST")
    def run_a_skill(visit: Visit, name: str) -> Response:
        fields = skill.takes.properties if (skill := agent.catalog.skills.get(name)) else {}
        params = {key: _typed(visit.form[f".{key}"], fields[key]) for key in fields if f".{key}" in visit.form}
        return go_to(f"tasks/{submit(visit, validated(Execution, {'skill_name': name, 'params': params}))}")

    @console.page("/tasks")
    def tasks(visit: Visit) -> Response:
        return visit.show("tasks", tasks=queue.listed(visit.visitor.name, visit.offset, PAGE))

    @console.page("/tasks/{task_id}", open_to=("audit",))
    def task(visit: Visit, task_id: str) -> Response:
        """An auditor sees anyone's, with its snapshot, and that is on the record."""
        is_auditor, found = "audit" in visit.parts, None
        with suppress(*[Failure] * is_auditor):  # a command run by hand leaves a trace, but no task
            found = queue.find(task_id, None if is_auditor else visit.visitor.name)
        steps = index.search({"trace": task_id}, 0, _MOST_STEPS)[::-1]
        if not (found or steps):
            raise Failure("not_found", "there is no such task")
        if is_auditor:
            agent.audit.record("snapshot:read", "success", task_id, visit.visitor.name)
        asked = dict.fromkeys(step["approval_id"] for step in steps if "approval_id" in step)
        return visit.show(
            "task",
            task_id=task_id,
            task=found,
            steps=steps,
            is_cut=len(steps) == _MOST_STEPS,
            approvals=agent.gateway.approvals.among(asked),
            unknowns=agent.gateway.unknowns.of_task(task_id),
            snapshot=agent.snapshots.read(task_id) if is_auditor else None,
        )


def _typed(text: str, schema: Any) -> Any:
    """Text, unless the schema asks for something else. Then it is read as JSON, and the skill judges it."""
    kinds = schema.get("type", "string") if isinstance(schema, dict) else "string"
    with suppress(ValueError):
        return text if "string" in kinds else values.parse(text)
    return text
