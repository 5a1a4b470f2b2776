"""Add, remove and list users."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sealift_agent.commands.setting import Outcome, operator, settle_in


def add(arguments: argparse.Namespace) -> Outcome:
    with _changing_users(arguments, "user:add", roles=arguments.role) as users:
        token = users.add(arguments.name, arguments.role)
    return {"name": arguments.name, "roles": arguments.role, "token": token}, token


def remove(arguments: argparse.Namespace) -> Outcome:
    with _changing_users(arguments, "user:remove") as users:
        users.remove(arguments.name)
    return {"name": arguments.name}, f"removed {arguments.name}"


def show(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.database import Database
    from sealift_agent.users import Users

    rows = Users(Database(settle_in(arguments))).listed()
    listed = [{"name": row.name, "roles": row.roles.split(), "known_by": row.known_by} for row in rows]
    return {"users": listed}, "\n".join(f"{row.name:<24} {row.known_by:<9} {row.roles}" for row in rows)


@contextmanager
def _changing_users(arguments: argparse.Namespace, step: str, **facts: Any) -> Iterator[Any]:
    from sealift_agent.audit.log import AuditLog
    from sealift_agent.database import Database
    from sealift_agent.users import Users

    by, settings = operator(), settle_in(arguments)
    users, audit, status = Users(Database(settings)), AuditLog(settings), "error"
    facts["name"] = arguments.name
    audit.record(step, "intent", None, by, **facts)
    try:
        yield users
        status = "success"
    finally:
        audit.try_to_record(step, status, None, by, **facts)
