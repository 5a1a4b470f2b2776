"""Validate a tool beyond its schema: against the files, the config and the other tools."""

import os
import re
from collections.abc import Iterator

from sealift_agent.config import Config, is_in_a_release
from sealift_agent.documents import Problem
from sealift_agent.errors import nearest
from sealift_agent.tools import http_check, private
from sealift_agent.tools.spec import CALLER, FileTool, HttpTool, KnowledgeTool, SqlTool, Tool

_SHARED_LIMITS = {"rate_limit", "burst", "max_concurrency"}


def problems(tool: Tool, tools: dict[str, Tool], config: Config) -> Iterator[Problem]:
    for key, schema in (("input_schema", tool.arguments_schema), ("output_schema", tool.result_schema)):
        yield from (((key, *at), message) for at, message in schema.problems)
    if tool.arguments_schema.problems:
        return
    if tool.arguments_schema.json["type"] != "object":
        yield ("input_schema", "type"), "expected object"
    if tool.cache_ttl and not tool.read_only:
        yield ("cache_ttl",), "only a tool with `read_only: true` can be cached"
    if tool.program and "/" in tool.program and not tool.program.startswith(("/", "env/")):
        path = config.folder / tool.program
        if not (path.is_file() and os.access(path, os.X_OK)):
            yield (), f"{tool.program} is not an executable file. Relative paths start at the config's folder."
    is_interpreted = re.fullmatch(r"python[\d.]*|(ba)?sh", tool.program or "")
    for script in tool.argv[1:2] if is_interpreted else ():
        if not script.startswith(("-", "/", "env/")) and not (config.folder / script).exists():
            yield (), f"{script} does not exist. Relative paths start at the config's folder."
    yield from _limit_problems(tool, tools)
    yield from _fallback_problems(tool, tools)
    if isinstance(tool, HttpTool):
        yield from http_check.problems(tool)
        for key, names in http_check.named_fields(tool).items():
            yield from _unknown_fields(tool, key, names)
    elif isinstance(tool, SqlTool):
        yield from _sql_problems(tool)
    elif isinstance(tool, FileTool):
        yield from _file_problems(tool, config)
    elif isinstance(tool, KnowledgeTool):
        for name in sorted(set(tool.knowledge) - config.collections.keys()):
            yield ("knowledge",), f"the config has no collection {name}; {nearest(name, config.collections)}"


def _limit_problems(tool: Tool, tools: dict[str, Tool]) -> Iterator[Problem]:
    if not tool.system:
        return
    for key in _SHARED_LIMITS & tool.model_fields_set:
        value = getattr(tool, key)
        for other in tools.values():
            if other.system == tool.system and getattr(other, key) != value and key in other.model_fields_set:
                conflict = f'{tool.name} and {other.name} set different {key} values for the system "{tool.system}".'
                yield (key,), f"{conflict} Give them the same one."


def _fallback_problems(tool: Tool, tools: dict[str, Tool]) -> Iterator[Problem]:
    if tool.fallback is None or (name := tool.fallback.tool) is None:
        return
    if name not in tools:
        yield ("fallback",), f"there is no tool {name}; {nearest(name, tools)}"
    elif isinstance(tools[name], KnowledgeTool):
        yield ("fallback",), f"{name} cannot be a fallback, because a document's text could then cause a tool call"
    elif (second := tools[name].fallback) and second.tool:
        yield ("fallback",), f"{name} has a fallback tool of its own, and fallbacks cannot be chained"
    elif tool.read_only and not tools[name].read_only:
        yield ("fallback",), f"{name} is not read_only. The fallback of a read_only tool must be read_only too."


def _sql_problems(tool: SqlTool) -> Iterator[Problem]:
    yield from _unknown_fields(tool, "sql", [name for name in tool.statement.parameters if name != CALLER])
    if tool.read_only and (problem := tool.statement.read_only_problem):
        yield ("sql",), problem


def _unknown_fields(tool: Tool, key: str, used: list[str]) -> Iterator[Problem]:
    for name in dict.fromkeys(used):
        if name not in tool.arguments_schema.properties:
            yield (key,), f"input_schema has no field {name}; {nearest(name, tool.arguments_schema.properties)}"


def _file_problems(tool: FileTool, config: Config) -> Iterator[Problem]:
    own = private.state_paths(config)
    if any(path.is_relative_to(tool.folder) or tool.folder.is_relative_to(path) for path in own):
        yield ("folder",), "it overlaps the agent's own files. Use a separate folder, such as ${state_dir}/reports."
    elif tool.file == "write" and is_in_a_release(tool.folder, config.folder):
        yield ("folder",), "it is inside the release, which is read-only. Start the path with ${state_dir}/ instead."
    needed = ["path", "content"] if tool.file == "write" else ["path"]
    for name in needed:
        field = tool.arguments_schema.properties.get(name)
        if (
            name not in tool.arguments_schema.json.get("required", ())
            or not isinstance(field, dict)
            or field.get("type") != "string"
        ):
            yield ("input_schema",), f"the schema of this file tool must list `{name}` as a required string"
