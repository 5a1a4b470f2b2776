"""The `sealift-agent` command."""

import argparse
import json
import pkgutil
import sys
from pathlib import Path
from typing import Any, NoReturn

from sealift_agent import __version__
from sealift_agent.errors import AgentError, Failure


def _text(word: str) -> str:
    word.encode()  # which refuses bytes that were not UTF-8
    return word


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sealift-agent", description="An agent for a host with no internet.")
    parser.add_argument("--version", action="version", version=f"sealift-agent {__version__}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(group: Any, name: str, handler: str, purpose: str, *words: str) -> argparse.ArgumentParser:
        verb: argparse.ArgumentParser = group.add_parser(name, help=purpose, description=purpose)
        for word in words:
            verb.add_argument(word, type=Path if word == "file" else _text, metavar=word.upper())
        verb.add_argument("--config", type=Path, required=True, metavar="FILE")
        verb.add_argument("--json", action="store_true", help="print the result as JSON")
        verb.set_defaults(handler=handler)
        return verb

    def family(name: str, purpose: str) -> Any:
        return verbs.add_parser(name, help=purpose).add_subparsers(required=True, metavar="COMMAND")

    add(verbs, "serve", "serving:serve", "Answer requests until stopped.")
    add(verbs, "check", "trying:check", "Hold the config, the tools and the skills against each other.")
    trials = [
        add(verbs, "run", "trying:run", "Run one skill, without the server.", "name"),
        add(verbs, "tool", "trying:tool", "Call one tool, without the server.", "name"),
        add(verbs, "eval", "trying:evaluate", "Score a skill on labelled cases.", "file"),
    ]
    for verb in trials:
        verb.add_argument("--role", action="append", type=_text, help="act with this role; default: user")
    for verb in trials[:2]:
        verb.add_argument("--params", default="{}", metavar="JSON", help="an object, or - to read it from stdin")

    users = family("user", "Manage users.")
    adding = add(users, "add", "users:add", "Add a user and print their token, which cannot be shown again.", "name")
    adding.add_argument(
        "--role", action="append", type=_text, required=True, help="user, approver, auditor, admin or your own"
    )
    add(users, "remove", "users:remove", "Remove a user. Their token and their waiting tasks stop working.", "name")
    add(users, "list", "users:show", "Show each user's roles, and whether a token or the provider names them.")

    state = family("state", "Manage the state.")
    add(state, "move", "serving:move_state", "Move the SQLite state to `database_url`, whole.")

    audit = family("audit", "Read and verify the audit log.")
    for verb in (
        add(audit, "verify", "auditing:verify", "Find an edit, a gap or a cut end."),
        add(audit, "head", "auditing:head", "Verify, then print the head, to be kept on another host."),
    ):
        verb.add_argument("--head", type=Path, action="append", default=[], metavar="FILE", help="an earlier head")
    add(audit, "trace", "auditing:trace", "Show each step of one task.", "id")
    add(audit, "snapshot", "auditing:snapshot", "Show a task's input, output, state and timings.", "id")
    return parser


def main() -> None:
    arguments = _parser().parse_args()

    def fail(message: str, code: int) -> NoReturn:
        print(f"error: {message}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"ok": False, "exit_code": code, "error": message}))
        sys.exit(code)

    try:
        facts, text = pkgutil.resolve_name(f"sealift_agent.commands.{arguments.handler}")(arguments)
    except (AgentError, Failure, OSError) as error:
        fail(str(error), error.exit_code if isinstance(error, AgentError) else 1)
    except ModuleNotFoundError as error:
        fail(f"{error.name} is not installed; install sealift with its `agent` extra", 1)
    except KeyboardInterrupt:
        sys.exit(0 if arguments.handler == "serving:serve" else 130)
    facts = {"ok": True} | facts
    print(json.dumps(facts, default=repr) if arguments.json else text)
    sys.exit(not facts["ok"])
