"""All that a skill can reach. A Python skill's nodes get this as `runtime.context`."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.config import get_config

from sealift_agent import values
from sealift_agent.errors import Failure, data_of
from sealift_agent.model.client import Model
from sealift_agent.model.context import asking
from sealift_agent.run import Run
from sealift_agent.schemas import Json, Schema
from sealift_agent.skills.spec import PythonSkill, Skill
from sealift_agent.tools.gateway import Gateway


@dataclass
class Context:
    run: Run
    position: str
    call_skill: Callable[[str, str, Json], Any]
    _skill: Skill
    _gateway: Gateway
    _model: Model
    _counters: dict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(itertools.count))

    @property
    def caller(self) -> Json:
        return self.run.user._asdict()

    def tool(self, name: str, /, **arguments: Any) -> Any:
        """The tool's data. Raises `Failure`."""
        if not isinstance(self._skill, PythonSkill) or name not in self._skill.tools:
            raise Failure("forbidden", f"{name} is not among the tools of the skill {self._skill.name}")
        return self.call_tool(self._next_position(), name, values.parse(values.dump(arguments)))

    def ask(self, prompt: str, *, choices: Sequence[str] | None = None, schema: Json | None = None) -> Any:
        """The model's text, one of the choices, or JSON that fits the schema. Raises `Failure`."""
        return self.call_model(self._next_position(), prompt, choices, Schema(schema, closed=True) if schema else None)

    def missing(self, step: str, failure: Failure) -> None:
        """Go on after a failure, and let the task's answer say so."""
        self.run.lack(self._next_position(), step, failure)

    def call_tool(self, position: str, name: str, arguments: Json) -> Any:
        return data_of(self._gateway.call(self.run, position, name, arguments))

    def call_model(self, position: str, prompt: str, choices: Sequence[str] | None, schema: Schema | None) -> Any:
        if choices:
            question = asking(f"{prompt}\n\nAnswer with one of: {', '.join(choices)}")
            return self._model.choice(self.run, position, "answer", question, choices)
        if schema:
            question = asking(f"{prompt}\n\nAnswer with JSON of this schema: {values.dump(schema.public)}")
            return self._model.structured(self.run, position, "answer", question, schema)
        return self._model.text(self.run, position, "answer", asking(prompt)).text

    def _next_position(self) -> str:
        """LangGraph runs a node from its top again after a restart, in the same step and by the same path."""
        facts = get_config()["metadata"]
        outer = facts["langgraph_checkpoint_ns"].rpartition("|")[0]  # set within a subgraph
        node = f"{self.position}/{outer}{facts['langgraph_step']}{facts['langgraph_path']}"
        return f"{node}/{next(self._counters[node])}"
