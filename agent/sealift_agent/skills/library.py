"""Run skills, with a checkpoint after each step."""

import contextvars
import functools
import sqlite3
import time
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphRecursionError

from sealift_agent.config import Config
from sealift_agent.errors import Failure, Halt
from sealift_agent.model.client import Model
from sealift_agent.run import Run
from sealift_agent.schemas import Json
from sealift_agent.skills import graphs
from sealift_agent.skills.catalog import Catalog
from sealift_agent.skills.context import Context
from sealift_agent.skills.spec import PythonSkill, Skill, YamlSkill
from sealift_agent.tools.gateway import Gateway

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

MOST_GRAPH_STEPS = 1000
_MOST_AT_ONCE = 16


class Library:
    def __init__(self, catalog: Catalog, config: Config, gateway: Gateway, model: Model) -> None:
        self._skills, self._gateway, self._model = catalog.skills, gateway, model
        path = config.state_db_path.with_suffix(".checkpoints.db")
        connection = sqlite3.connect(path, config.state_db_timeout, check_same_thread=False)
        connection.execute("PRAGMA synchronous=NORMAL")  # the journal makes up for one that a power cut loses
        self._saver = SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
        built = {name: graphs.build(skill, catalog) for name, skill in catalog.skills.items()}
        self._graphs = {name: graph.compile(self._saver) for name, graph in built.items()}

    def call(self, run: Run, position: str, name: str, params: Json) -> Any:
        skill, started, status, result, code = self._skills[name], time.monotonic(), "interrupted", None, None
        try:
            params = skill.admit(run.user, params)
            run.skills.append(f"skill:{name}")
            # Outside any graph's context, or LangGraph would take this one for a subgraph.
            result, status = contextvars.Context().run(self._run, run, position, skill, params), "success"
        except Failure as failure:
            status, code = "error", failure.code
            raise
        finally:
            run.try_to_audit(f"skill:{name}", status, started, params, result, error_code=code)
        return result

    def forget(self, task_id: str) -> None:
        with self._saver.cursor() as cursor:
            for table in ("checkpoints", "writes"):
                cursor.execute(f"DELETE FROM {table} WHERE thread_id BETWEEN ? AND ?", (task_id, f"{task_id}~"))

    def _run(self, run: Run, position: str, skill: Skill, params: Json) -> Any:
        context = Context(run, position, functools.partial(self.call, run), skill, self._gateway, self._model)
        settings: RunnableConfig = {
            "configurable": {"thread_id": f"{run.task_id}/{position}"},
            "recursion_limit": MOST_GRAPH_STEPS,
            "max_concurrency": _MOST_AT_ONCE,
        }
        is_under_way = run.is_resumed and self._saver.get_tuple(settings)
        state = None if is_under_way else graphs.first_state(skill, params, context.caller)
        try:
            is_one_step = isinstance(skill, YamlSkill) and len(skill.steps) == 1  # so only its last checkpoint matters
            graph = self._graphs[skill.name]
            final = graph.invoke(state, settings, context=context, durability="exit" if is_one_step else "sync")
            result, run.state[position] = graphs.outcome(skill, final)
        except Failure:
            raise
        except GraphRecursionError as error:
            raise Halt(Failure("step_budget", f"{skill.name} took over {MOST_GRAPH_STEPS} steps")) from error
        except sqlite3.Error as error:
            raise Halt(Failure("state_unavailable", f"cannot keep a checkpoint: {error}")) from error
        except Exception as error:
            if not isinstance(skill, PythonSkill):
                raise
            place = graphs.blame(error, skill.source)
            raise Failure("skill_failed", f"{place}: {type(error).__name__}: {str(error)[:300]}") from error
        return result
