"""Serve, and move the state that is served from."""

import argparse

from sealift_agent.commands.setting import Outcome, operator, settle_in


def serve(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent.api import server

    server.serve(settle_in(arguments), arguments.config)
    return {}, ""


def move_state(arguments: argparse.Namespace) -> Outcome:
    from sealift_agent import moving
    from sealift_agent.audit.log import AuditLog
    from sealift_agent.tasks.instance import be_the_only_one

    by, settings = operator(), settle_in(arguments)
    be_the_only_one(settings)
    moved = moving.move(settings)
    AuditLog(settings).try_to_record("state:move", "success", None, by, rows=moved)
    counts = ", ".join(f"{count} {table}" for table, count in moved.items() if count)
    return {"rows": moved}, f"moved to PostgreSQL: {counts or 'nothing'}"
