"""What a rehearsal will do, as the building process hands it to the one inside the namespaces."""

from pathlib import Path

import yaml
from pydantic import BaseModel

from sealift import start_command
from sealift.pack.payload import Payload
from sealift.recipe.reader import RecipeFile
from sealift.recipe.schema import Smoke


class Script(BaseModel):
    ready: str | None
    steps: list[Smoke]
    timeout: int
    allow: list[str]


class Plan(BaseModel):
    script: Script
    system: Path  # the target's root folder
    runtime: Path
    scratch: Path
    bundle_fd: int


class Outcome(BaseModel):
    failure: str | None = None
    details: list[str] = []
    answers: list[str] = []


def script(source: RecipeFile, payload: Payload) -> Script:
    recipe = source.recipe
    ready, steps = _agent_steps(source) if recipe.agent and not recipe.start else (None, [])
    steps += recipe.smoke
    resolved = [
        step.model_copy(update={"run": start_command.resolve(source, payload, step.run, "smoke")}) if step.run else step
        for step in steps
    ]
    settings = recipe.rehearsal
    return Script(ready=settings.ready or ready, steps=resolved, timeout=settings.timeout, allow=settings.allow)


def _agent_steps(source: RecipeFile) -> tuple[str, list[Smoke]]:
    """The agent is always asked one real question. The recipe's own steps get its user as ${TOKEN}."""
    path = source.locate(source.recipe.config or "")
    try:
        config = dict(yaml.safe_load(path.read_bytes()) or {})
    except (yaml.YAMLError, ValueError, TypeError):
        config = {}  # the agent will refuse it in its own words
    address = f"http://127.0.0.1:{config.get('port', 8000)}"
    add_user = ["sealift-agent", "user", "add", "rehearsal", "--role", "user", "--config", path.name]
    steps = [Smoke(run=add_user, save="TOKEN")]
    if source.recipe.engine and source.recipe.models:
        token, question = {"Authorization": "Bearer ${TOKEN}"}, {"input": "Say hello."}
        steps.append(Smoke(url=f"{address}/invoke", headers=token, json=question, expect='"status":"success"'))
    return f"{address}/health", steps
