"""The nine steps that every call passes, whether a skill, the model or an MCP client makes it."""

import asyncio
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from sealift_agent import metrics, values
from sealift_agent.audit.log import AuditLog
from sealift_agent.config import Config
from sealift_agent.database import Database
from sealift_agent.errors import Failure, Fault, Unreached, data_of
from sealift_agent.run import Result, Run
from sealift_agent.schemas import Json
from sealift_agent.tools import paths
from sealift_agent.tools.breaker import Breaker
from sealift_agent.tools.cache import Cache
from sealift_agent.tools.escalation import Escalations
from sealift_agent.tools.kinds import Call
from sealift_agent.tools.limits import Limits
from sealift_agent.tools.spec import FileTool, SqlTool, Tool
from sealift_agent.tools.toolbox import Toolbox

_FIRST_PAUSE = 0.2  # before a retry; it doubles


class Gateway:
    def __init__(self, tools: dict[str, Tool], config: Config, database: Database, audit: AuditLog) -> None:
        self.tools, self.toolbox, self._audit = tools, Toolbox(tools, config), audit
        self.cache = Cache(config) if any(tool.cache_ttl for tool in tools.values()) else None
        self._breakers = {name: Breaker(tool, database) for name, tool in tools.items()}
        self._escalations = Escalations(config)
        systems = defaultdict(list)
        for tool in tools.values():
            systems[tool.system or tool.name].append(tool)
        self._limits = {system: Limits(members) for system, members in systems.items()}

    def call(self, run: Run, position: str, name: str, arguments: Json) -> Result:
        return run.once(position, f"tool:{name}", arguments, lambda: self._audited(run, position, name, arguments))

    def _audited(self, run: Run, position: str, name: str, arguments: Json) -> Result:
        """Step 9, whatever the outcome."""
        tool, started = self.tools[name], time.monotonic()
        facts = {"tool_version": tool.version} | self._sensitive(tool, "input", arguments)
        result: Result = {"status": "interrupted"}
        try:
            result = {"status": "success", "data": self._pass(run, position, tool, arguments, facts)}
            facts |= self._sensitive(tool, "output", result["data"])
        except Failure as failure:
            result, facts["error_code"] = failure.body, failure.code
        finally:
            status = "degraded" if facts.get("fallback_after") and "data" in result else result["status"]
            metrics.TOOL_CALLS.labels(name, facts.get("error_code", status)).observe(time.monotonic() - started)
            try:
                run.audit(f"tool:{name}", status, started, arguments, result.get("data"), **facts)
            except Failure as failure:
                result = result if run.journal[position].writes else failure.body  # what is done is not denied
        return result

    def _pass(self, run: Run, position: str, tool: Tool, given: Json, facts: Json) -> Any:
        run.user.require_one_of(tool.roles, tool.name)  # 1
        arguments, files = _validated(tool, given, run.config)  # 2
        cache, limit = self.cache if tool.cache_ttl else None, run.config.max_input_size_bytes
        contents = paths.content_digests(files, limit) if cache else []
        if tool.needs_approval:  # 3
            raise Failure("approval_required", f"{tool.name} needs an approval, which this agent cannot ask for")
        if run.journal[position].writes and not tool.is_repeatable:
            raise Failure("outcome_unknown", f"the agent stopped while calling {tool.name}; see whether it took effect")
        if cache and (
            hit := cache.get(key := values.digest([tool.digest, arguments, contents, run.user]).encode())
        ):  # 4
            data, facts["cache_hits"] = hit
        else:
            try:
                with self._breakers[tool.name].admitting():  # 5
                    data = self._attempts(run, position, tool, arguments, facts)
            except Fault as fault:
                return self._fall_back(run, position, tool, given, fault, facts)
            # Not if a file, or a link to it, changed under the call.
            if cache and contents == paths.content_digests(_validated(tool, given, run.config)[1], limit):
                cache.put(key, data, tool.cache_ttl)
        if isinstance(tool, SqlTool) and isinstance(data, dict) and data.get("truncated"):
            run.lack(position, tool.name, Failure("truncated", f"there are more than {tool.max_rows} rows (max_rows)"))
        return data

    def _attempts(self, run: Run, position: str, tool: Tool, arguments: Json, facts: Json) -> Any:
        call = Call(arguments, *run.user, run.task_id, values.digest([run.task_id, position])[:32])
        retries, was_reached = tool.max_retries * tool.is_repeatable, False
        for attempt in range(retries + 1):
            try:
                with self._limits[tool.system or tool.name].entered(run.brake, tool.timeout):  # 6
                    if not tool.read_only:
                        run.audit(f"tool:{tool.name}", "intent", 0, arguments, **facts)
                        run.intend(position)
                    data = _shaped(tool, run.wait(self._execute(tool, call)))  # 7, 8
                break
            except Fault as fault:
                was_reached |= not isinstance(fault, Unreached)
                if attempt == retries:
                    self._escalations.count(tool.name, fault.code, run.task_id)
                    if isinstance(fault, Unreached):
                        self.toolbox.mark(tool.name, fault)
                    raise Fault(fault.code, fault.message) if was_reached else fault from fault
            facts["retries"] = attempt + 1
            run.brake.check(_FIRST_PAUSE * 2**attempt)
        self._escalations.count(tool.name, None, run.task_id)
        self.toolbox.mark(tool.name, None)
        return data

    async def _execute(self, tool: Tool, call: Call) -> Any:
        try:
            async with asyncio.timeout(tool.timeout):
                return await self.toolbox.kinds[tool.name].call(call)
        except TimeoutError as error:
            raise Fault("timeout", f"{tool.name} gave no answer in {tool.timeout:g} s") from error
        except Failure:
            raise
        except Exception as error:  # it may have come after the effect, so it is treated as any other fault
            raise Fault("tool_failed", f"{tool.name} failed with {type(error).__name__}") from error

    def _fall_back(self, run: Run, position: str, tool: Tool, given: Json, fault: Fault, facts: Json) -> Any:
        if not (tool.read_only or isinstance(fault, Unreached)):  # so neither a fallback nor the caller acts again
            raise Failure(fault.code, f"{fault.message}; it may have taken effect", retryable=tool.idempotent)
        if tool.fallback is None:
            raise fault
        facts["fallback_after"] = fault.code
        other = tool.fallback.tool
        data = _allowed(tool, data_of(self.call(run, f"{position}/f", other, given))) if other else tool.fallback.value
        run.lack(position, tool.name, Failure(fault.code, f"{fault.message}; its fallback answered"))
        return data

    def _sensitive(self, tool: Tool, side: str, value: Any) -> Json:
        schema = tool.takes if side == "input" else tool.gives
        fields = [
            {"field": ".".join(str(key) if isinstance(key, int) or key in schema.names else "*" for key in at)}
            | ({"hash": self._audit.keyed_hash(part)} if level == "HIGH" else {"length": len(values.as_text(part))})
            for at, part, level in schema.fields(value, "audit_level")
            if level != "LOW"
        ]
        return {"AUDIT": True, f"{side}_fields": fields[:1000]} if fields else {}


def _validated(tool: Tool, given: Json, config: Config) -> tuple[Json, list[Path]]:
    """The final arguments, and the files that they name."""
    arguments = tool.takes.admit(given, tool.name)
    if isinstance(tool, FileTool):
        return arguments, [paths.inside(tool.folder, arguments["path"])]
    return paths.admit(tool.takes, arguments, config)


def _shaped(tool: Tool, data: Any) -> Any:
    if complaint := tool.gives.complaint(data):
        raise Fault("invalid_output", f"the answer of {tool.name} does not fit its output_schema: {complaint}")
    return _allowed(tool, data)


def _allowed(tool: Tool, data: Any) -> Any:
    def only(value: Any, wanted: list[list[str]]) -> Any:
        if [] in wanted or value is None:
            return value
        if isinstance(value, list):
            return [only(each, wanted) for each in value]
        if not isinstance(value, dict):
            raise Fault("invalid_output", f"the answer of {tool.name} has no fields to choose output_fields from")
        inner = {key: [rest for first, *rest in wanted if first == key] for key in value}
        return {key: only(value[key], inner[key]) for key in value if inner[key]}

    if tool.output_fields is None:
        return data
    wanted = [name.split(".") for name in tool.output_fields]
    if isinstance(tool, SqlTool) and isinstance(data, dict) and "rows" in data:
        return data | {"rows": only(data["rows"], wanted)}
    return only(data, wanted)
