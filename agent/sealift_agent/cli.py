"""The `sealift-agent` command."""

import argparse
import json
import sys
from pathlib import Path

from sealift_agent import __version__
from sealift_agent.errors import AgentError


def serve(arguments: argparse.Namespace) -> None:
    """Answer requests until stopped."""
    from sealift_agent import config

    settings = config.load(arguments.config)
    try:
        from sealift_agent import server
    except ModuleNotFoundError as error:
        raise AgentError(f"{error.name} is not installed; install sealift with its `agent` extra") from error
    server.serve(settings, arguments.config)


def add_user(arguments: argparse.Namespace) -> None:
    """Add a user and print their token, which cannot be shown again."""
    from sealift_agent import config
    from sealift_agent.users import Users

    token = Users(config.load(arguments.config)).add(arguments.name, arguments.role)
    facts = {"ok": True, "name": arguments.name, "roles": arguments.role, "token": token}
    print(json.dumps(facts) if arguments.json else token)


def main() -> None:
    parser = argparse.ArgumentParser(prog="sealift-agent", description="An agent for a host with no internet.")
    parser.add_argument("--version", action="version", version=f"sealift-agent {__version__}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    serving = verbs.add_parser("serve", help=serve.__doc__)
    user_verbs = verbs.add_parser("user", help="Manage users.").add_subparsers(required=True, metavar="COMMAND")
    adding = user_verbs.add_parser("add", help=add_user.__doc__)
    adding.add_argument("name")
    adding.add_argument("--role", action="append", required=True, help="user, approver, auditor, admin or your own")
    for verb, handler in ((serving, serve), (adding, add_user)):
        verb.add_argument("--config", type=Path, required=True, metavar="FILE")
        verb.add_argument("--json", action="store_true", help="print the result as JSON")
        verb.set_defaults(handler=handler)

    arguments = parser.parse_args()
    try:
        arguments.handler(arguments)
    except (AgentError, OSError) as error:
        code = error.exit_code if isinstance(error, AgentError) else 1
        print(f"error: {error}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"ok": False, "exit_code": code, "error": str(error)}))
        sys.exit(code)
    except KeyboardInterrupt:
        pass  # Ctrl-C is how `serve` is stopped
