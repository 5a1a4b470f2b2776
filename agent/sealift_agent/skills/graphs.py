"""Each skill as a LangGraph graph."""

import importlib.util
import json
import operator
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from sealift_agent import values
from sealift_agent.errors import UsageError
from sealift_agent.schemas import Json
from sealift_agent.skills import spec, steps, templates
from sealift_agent.skills.catalog import Catalog
from sealift_agent.skills.context import Context
from sealift_agent.skills.spec import PythonSkill, Skill, Step, YamlSkill

Graph = StateGraph[Any, Any, Any, Any]


class _State(TypedDict):
    variables: Annotated[dict[str, str], operator.or_]  # each as JSON, which a checkpoint keeps to the last digit


def build(skill: Skill, catalog: Catalog) -> Graph:
    if isinstance(skill, PythonSkill):
        return _imported(skill)
    assert isinstance(skill, YamlSkill)
    graph = StateGraph(_State, Context)
    earlier = [START]
    for wave in _waves(skill, catalog):
        for index in wave:
            graph.add_node(str(index), _node(skill.steps[index], index))  # type: ignore[call-overload]
            graph.add_edge(earlier if len(earlier) > 1 else earlier[0], str(index))
        earlier = [str(index) for index in wave]
    return graph


def first_state(skill: Skill, params: Json, caller: Json) -> Json:
    if isinstance(skill, PythonSkill):
        return {spec.USER: params}
    return {"variables": {spec.USER: values.dump(params), spec.CALLER: values.dump(caller)}}


def outcome(skill: Skill, state: Json) -> tuple[Any, Json]:
    """The skill's result, and its variables."""
    if not isinstance(skill, YamlSkill):
        return values.parse(values.dump(state.get("result"))), state
    variables = {name: json.loads(text) for name, text in state["variables"].items()}
    if "result" in skill.model_fields_set:
        return templates.render(skill.result, variables), variables
    names = [_output(step, index) for index, step in enumerate(skill.steps)]
    if len(names) == 1 or not any(step.output for step in skill.steps):
        return variables[names[-1]], variables
    return {name: variables[name] for name in names if not name.startswith("#")}, variables


def blame(error: BaseException, source: Path) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if source.parent in Path(frame.filename).parents
    ]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else f"{source}:1"


def _output(step: Step, index: int) -> str:
    return step.output or f"#{index}"


def _node(step: Step, index: int) -> Callable[[_State, Runtime[Context]], _State]:
    name, reads = _output(step, index), _reads(step)

    def node(state: _State, runtime: Runtime[Context]) -> _State:
        variables = {key: json.loads(state["variables"][key]) for key in reads}
        position = f"{runtime.context.position}/{index}"
        if not steps.is_due(step, runtime.context, position, variables):
            return {"variables": {} if name in state["variables"] else {name: "null"}}
        return {"variables": {name: values.dump(steps.perform(step, runtime.context, position, variables))}}

    return node


def _reads(step: Step) -> set[str]:
    return {reference.path[0] for _, reference in step.reads()} - {spec.ITEM}


def _waves(skill: YamlSkill, catalog: Catalog) -> list[list[int]]:
    """Neighbours run at once if they change nothing outside, and none sets what another uses."""
    waves: list[list[int]] = []
    for index, step in enumerate(skill.steps):
        others = [skill.steps[other] for other in waves[-1]] if waves else []
        clashes = any(
            other.output in _reads(step) or (step.output and step.output in {other.output, *_reads(other)})
            for other in others
        )
        if others and not clashes and all(catalog.only_reads(each) for each in (step, others[0])):
            waves[-1].append(index)
        else:
            waves.append([index])
    return waves


def _imported(skill: PythonSkill) -> Graph:
    """As a package, so that graph.py can import its neighbours with `from . import`."""
    name = f"sealift_skill_{skill.name}"
    found = importlib.util.spec_from_file_location(
        name, skill.source, submodule_search_locations=[str(skill.source.parent)]
    )
    assert found and found.loader
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    try:
        found.loader.exec_module(module)
        if not isinstance(graph := getattr(module, "graph", None), StateGraph):
            raise TypeError("expected `graph`, a StateGraph that is not yet compiled")
        if not {spec.USER, "result"} <= graph.channels.keys():
            raise TypeError("the graph's state needs the keys `user` and `result`")
        graph.validate()
    except Exception as error:
        raise UsageError(f"{blame(error, skill.source)}: {type(error).__name__}: {error}") from error
    return graph
