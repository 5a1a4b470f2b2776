"""What each command does. Each returns its facts, and the same as text."""

import argparse
import asyncio
import json
import logging
import logging.handlers
import os
import pwd
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealift_agent import config, values
from sealift_agent.audit import chain
from sealift_agent.config import Config
from sealift_agent.errors import AgentError, TamperedError, UsageError

if TYPE_CHECKING:
    from sealift_agent.requests import Request

Outcome = tuple[dict[str, Any], str]

# By which the libraries would send traces, or connect elsewhere than the config says.
_FOREIGN = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "DBOS_", "OTEL_", "PG", "PROMETHEUS_", "SSLKEYLOGFILE")


def serve(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.api import server

    server.serve(_settle_in(arguments), arguments.config)
    return {}, ""


def check(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.skills import graphs
    from sealift_agent.skills.catalog import Catalog
    from sealift_agent.tools.toolbox import Toolbox

    catalog, problems = Catalog(settings := config.load(arguments.config)), []
    for skill in catalog.skills.values():
        try:
            graphs.build(skill, catalog).compile()
        except UsageError as error:
            problems.append(str(error))
    if settings.jwt_keys_path and settings.jwt_keys_path.exists():  # or else it is the site's to put there
        from sealift_agent.api import provider

        provider.keys(settings.jwt_keys_path)
    local = {name: tool for name, tool in catalog.tools.items() if tool.program}  # the site's systems are left alone
    with tempfile.TemporaryDirectory() as scratch:
        toolbox = Toolbox(local, settings.model_copy(update={"state_dir": Path(scratch)}))
        logging.disable()
        asyncio.run(toolbox.probe())
    down = {name: trouble for name, trouble in toolbox.troubles.items() if trouble}
    problems += [
        f"{settings.tools_config_path}: {name}: {down[name]}" for name in down if down[name].code == "schema_changed"
    ]
    if problems:
        raise UsageError("\n  ".join(["the tools and skills have problems", *problems]))
    held = [name for name, tool in catalog.tools.items() if tool.needs_approval]
    text = f"{len(catalog.tools)} tools and {len(catalog.skills)} skills agree with the config"
    text += "".join(f"\nwarning: {name} does not start here: {trouble}" for name, trouble in down.items())
    text += f"\nthese need an approval: {', '.join(held)}" * bool(held)
    return {
        "tools": list(catalog.tools),
        "skills": list(catalog.skills),
        "need_approval": held,
        "down": list(down),
    }, text


def add_user(arguments: argparse.Namespace) -> Outcome:
    with _changing_users(arguments, "user:add", roles=arguments.role) as users:
        token = users.add(arguments.name, arguments.role)
    return {"name": arguments.name, "roles": arguments.role, "token": token}, token


def remove_user(arguments: argparse.Namespace) -> Outcome:
    with _changing_users(arguments, "user:remove") as users:
        users.remove(arguments.name)
    return {"name": arguments.name}, f"removed {arguments.name}"


def list_users(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.database import Database
    from sealift_agent.users import Users

    rows = Users(Database(_settle_in(arguments))).listed()
    listed = [{"name": row.name, "roles": row.roles.split(), "known_by": row.known_by} for row in rows]
    return {"users": listed}, "\n".join(f"{row.name:<24} {row.known_by:<9} {row.roles}" for row in rows)


def move_state(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent import moving
    from sealift_agent.audit.log import AuditLog
    from sealift_agent.tasks.instance import be_the_only_one

    operator, settings = _operator(), _settle_in(arguments)
    be_the_only_one(settings)
    moved = moving.move(settings)
    AuditLog(settings).try_to_record("state:move", "success", None, operator, rows=moved)
    counts = ", ".join(f"{count} {table}" for table, count in moved.items() if count)
    return {"rows": moved}, f"moved to PostgreSQL: {counts or 'nothing'}"


def run(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.requests import Execution

    return _once(arguments, Execution.model_construct(skill_name=arguments.name, params=_params(arguments)))


def tool(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.requests import ToolCall

    return _once(arguments, ToolCall.model_construct(tool=arguments.name, arguments=_params(arguments)))


def evaluate(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent import evaluation

    cases = evaluation.read(arguments.file)
    with _performer(arguments) as perform:
        facts = evaluation.score(cases, perform)
    wrong = [
        f"case {w['case']}: expected {values.dump(w['expected'])}, found {values.dump(w['found'])}"
        for w in facts["wrong"]
    ]
    return facts, "\n".join([*wrong, evaluation.summary(facts)])


def verify(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.audit import log

    last, problems = log.verify(settings := config.load(arguments.config), arguments.head)
    if not last.seq and not problems:
        raise AgentError(f"there is no audit log in {settings.audit_log_path}")
    if problems:
        more = [f"and {len(problems) - 50} more"] * (len(problems) > 50)
        raise TamperedError("\n  ".join(["the audit log is not whole", *problems[:50], *more]))
    return {"seq": last.seq, "hash": last.hash}, f"the audit log is whole, up to line {last.seq} ({last.hash})"


def head(arguments: argparse.Namespace) -> Outcome:
    facts, _ = verify(arguments)
    return facts, values.dump(facts)


def trace(arguments: argparse.Namespace) -> Outcome:
    wanted = b'"trace_id":%s' % values.dump(arguments.id).encode()
    found = [
        (where, line) for where, line in chain.lines(config.load(arguments.config).audit_log_path) if wanted in line
    ]
    if edited := [where for where, line in found if not chain.unseal(line)]:
        raise TamperedError("\n  ".join(["lines of this trace were edited", *edited]))
    if not (steps := [json.loads(line) for _, line in found]):
        raise AgentError(f"the audit log has no trace {arguments.id}")
    layout = "{time}  {user}  {step_name:<32} {status:<11} {duration_ms:>9} ms {output_size_bytes:>8} B"
    extras = ("error_code", "fallback_after", "cache_hits", "retries", "reason")
    lines = [
        layout.format(**step) + "".join(f"  {k}={values.dump(step[k])}" for k in extras if k in step) for step in steps
    ]
    return {"steps": steps}, "\n".join(lines)


def snapshot(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.audit.log import AuditLog
    from sealift_agent.audit.snapshots import Snapshots
    from sealift_agent.database import Database

    operator, settings = _operator(), _settle_in(arguments)
    if (parts := Snapshots(settings.snapshot_dir, Database(settings)).read(arguments.id)) is None:
        raise AgentError(f"{settings.snapshot_dir} has no snapshot {arguments.id}")
    AuditLog(settings).record("snapshot:read", "success", arguments.id, operator)
    return parts, json.dumps(parts, ensure_ascii=False, indent=2, default=repr)


def _params(arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        given = values.parse(sys.stdin.buffer.read() if arguments.params == "-" else os.fsencode(arguments.params))
    except ValueError as error:
        raise UsageError(f"--params is not JSON: {error}") from error
    if not isinstance(given, dict):
        raise UsageError("""--params is not an object, such as '{"ticket_id": "T-1"}'""")
    return given


def _once(arguments: argparse.Namespace, request: "Request") -> Outcome:
    with _performer(arguments) as perform:
        answer = perform(request)
    return {"ok": answer["status"] in ("success", "degraded")} | answer, json.dumps(
        answer, ensure_ascii=False, indent=2
    )


@contextmanager
def _performer(arguments: argparse.Namespace) -> Iterator[Callable[["Request"], dict[str, Any]]]:
    """Tasks run here as in the server, with the same gateway, audit lines and snapshots, but with no queue."""
    from sealift_agent.agent import Agent
    from sealift_agent.run import Brake
    from sealift_agent.users import User

    user = User(_operator(), arguments.role or ["user"])
    agent = Agent(_settle_in(arguments))

    def perform(request: "Request") -> dict[str, Any]:
        run = agent.new_run(uuid.uuid4().hex, user, Brake())
        run.audit("task:accepted", "success", 0, request.model_dump())
        answer = agent.perform(run, request, time.time())
        agent.forget(run.task_id)
        return answer

    try:
        yield perform
    finally:
        agent.loop.cancel_all()


@contextmanager
def _changing_users(arguments: argparse.Namespace, step: str, **facts: Any) -> Iterator[Any]:
    from sealift_agent.audit.log import AuditLog
    from sealift_agent.database import Database
    from sealift_agent.users import Users

    operator, settings = _operator(), _settle_in(arguments)
    users, audit, status = Users(Database(settings)), AuditLog(settings), "error"
    facts["name"] = arguments.name
    audit.record(step, "intent", None, operator, **facts)
    try:
        yield users
        status = "success"
    finally:
        audit.try_to_record(step, status, None, operator, **facts)


def _operator() -> str:
    """No user's name has a colon, so nobody at a shell passes for one."""
    return f"shell:{os.environ.get('SUDO_USER') or os.environ.get('USER') or os.getuid()}"


def _settle_in(arguments: argparse.Namespace) -> Config:
    """Load the config, and become a process that may write the state."""
    settings = config.load(arguments.config)
    for name in [name for name in os.environ if name.startswith(_FOREIGN)]:
        del os.environ[name]
    os.umask(0o077)
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    owner = settings.state_dir.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:  # a file that root made there would shut the service out
        groups = [os.getgrouplist(each.pw_name, each.pw_gid) for each in pwd.getpwall() if each.pw_uid == owner.st_uid]
        os.setgroups(groups[0] if groups else [])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    _start_logging(settings, is_serving=arguments.handler == "serve")
    return settings


def _start_logging(settings: Config, *, is_serving: bool) -> None:
    """The libraries log only their errors, since at other levels some of them log data."""
    handler: logging.Handler = logging.StreamHandler()
    if settings.log_path and is_serving:
        settings.log_path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.handlers.WatchedFileHandler(settings.log_path, encoding="utf-8")
    logging.basicConfig(level="ERROR", format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("sealift_agent").setLevel(settings.log_level.upper() if is_serving else "WARNING")
    logging.getLogger("mcp").setLevel("CRITICAL")
