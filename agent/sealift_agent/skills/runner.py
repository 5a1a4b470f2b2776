"""Run skills on LangGraph.

A YAML skill needs no checkpoints: when its task resumes, it runs again from its first step, and the journal gives it
the results of the calls that it has made. A Python graph can also read the clock or draw a random number, so its state
is checkpointed after each node.
"""

import contextvars
import functools
import logging
import threading
import time
from typing import TYPE_CHECKING, Any

from sealift_agent import redaction
from sealift_agent.classify.classifiers import Classifiers
from sealift_agent.errors import Failure, StateUnavailableError, TaskAborted, TaskSuspended, stack_trace
from sealift_agent.model.client import Model
from sealift_agent.run import Run
from sealift_agent.schemas import Json
from sealift_agent.skills.catalog import Catalog
from sealift_agent.skills.spec import PythonSkill, Skill
from sealift_agent.store.checkpoints import Checkpoints
from sealift_agent.task_status import TaskStatus
from sealift_agent.tools.gateway import Gateway

if TYPE_CHECKING:  # importing LangGraph takes a quarter of a second, so it is left until a graph is needed
    from langchain_core.runnables import RunnableConfig
    from langgraph.graph.state import CompiledStateGraph

log = logging.getLogger(__name__)

MAX_GRAPH_STEPS = 1000
_MAX_CONCURRENCY = 16


class SkillRunner:
    def __init__(
        self, catalog: Catalog, checkpoints: Checkpoints, gateway: Gateway, model: Model, classifiers: Classifiers
    ) -> None:
        self._classifiers = classifiers
        self._catalog, self._checkpoints, self._gateway, self._model = catalog, checkpoints, gateway, model
        self._graphs: dict[str, CompiledStateGraph[Any, Any, Any, Any]] = {}
        self._compiling = threading.Lock()
        for skill in catalog.skills.values():
            if isinstance(skill, PythonSkill):  # so that an error in its code stops the start
                self._graph(skill)

    def compile_all(self) -> None:
        """So that the first request does not have to wait for it."""
        for skill in self._catalog.skills.values():
            self._graph(skill)

    def call(self, run: Run, position: str, name: str, params: Json) -> Any:
        skill, started = self._catalog.skills[name], time.monotonic()
        status, result, error_code = TaskStatus.INTERRUPTED, None, None
        try:
            params = skill.validate_call(run.user, params)
            run.skills.append(name)
            # In an empty context, or LangGraph would treat a skill that another skill calls as a subgraph.
            result = contextvars.Context().run(self._invoke, run, position, skill, params)
            status = TaskStatus.SUCCESS
        except TaskSuspended:
            status = TaskStatus.PENDING_APPROVAL
            raise
        except Failure as failure:
            status, error_code = TaskStatus.ERROR, failure.code
            raise
        finally:
            if status == TaskStatus.PENDING_APPROVAL or run.is_first_finish(position):
                facts = {"input": params, "output": result, "error_code": error_code}
                run.try_audit(f"skill:{name}", status, started=started, **facts)
        return result

    def delete_checkpoints(self, run: Run) -> None:
        if any(isinstance(self._catalog.skills.get(name), PythonSkill) for name in run.skills):
            self._checkpoints.delete_task(run.task_id)

    def _graph(self, skill: Skill) -> "CompiledStateGraph[Any, Any, Any, Any]":
        with self._compiling:
            if skill.name not in self._graphs:
                from sealift_agent.skills import graphs

                saver = self._checkpoints.saver if isinstance(skill, PythonSkill) else None
                self._graphs[skill.name] = graphs.build(skill, self._catalog).compile(saver)
            return self._graphs[skill.name]

    def _invoke(self, run: Run, position: str, skill: Skill, params: Json) -> Any:
        graph = self._graph(skill)
        from langgraph.errors import GraphRecursionError

        from sealift_agent.skills import graphs
        from sealift_agent.skills.context import Context

        context = Context(
            run, position, functools.partial(self.call, run), skill, self._gateway, self._model, self._classifiers
        )
        settings: RunnableConfig = {
            "configurable": {"thread_id": f"{run.task_id}/{position}"},
            "recursion_limit": MAX_GRAPH_STEPS,
            "max_concurrency": _MAX_CONCURRENCY,
        }
        is_python = isinstance(skill, PythonSkill)
        try:
            has_checkpoint = is_python and run.is_resumed and self._checkpoints.saver.get_tuple(settings)
            state = None if has_checkpoint else graphs.initial_state(skill, params, context.caller)
            final = graph.invoke(state, settings, context=context, durability="sync" if is_python else None)
            result, run.state[position] = graphs.result_and_variables(skill, final)
        except Failure:
            raise
        except GraphRecursionError as error:
            message = f"The skill {skill.name} took more than {MAX_GRAPH_STEPS} steps. Check its graph for a loop."
            raise TaskAborted(Failure("step_budget", message)) from error
        except self._checkpoints.error_type as error:
            raise TaskAborted(StateUnavailableError(f"Cannot save a checkpoint: {error}")) from error
        except Exception as error:
            if not isinstance(skill, PythonSkill):
                raise
            log.error("The skill %s failed here:\n%s", skill.name, stack_trace(error))
            cause = f"{type(error).__name__}: {redaction.excerpt(str(error))}"
            raise Failure("skill_failed", f"{graphs.error_location(error, skill.source)}: {cause}") from error
        return result
