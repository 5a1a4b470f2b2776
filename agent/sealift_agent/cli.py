"""The `sealift-agent` command."""

import argparse
import gc
import json
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any, NoReturn

from sealift_agent import __version__
from sealift_agent.errors import AgentError, Failure


def _utf8(word: str) -> str:
    word.encode()  # raises ValueError for bytes that were not UTF-8
    return word


def _add_command(group: Any, name: str, handler: str, description: str, *positionals: str) -> argparse.ArgumentParser:
    """`handler` names a function in `commands/`. It is imported only if this command is run."""
    command: argparse.ArgumentParser = group.add_parser(name, help=description, description=description)
    for positional in positionals:
        command.add_argument(positional, type=Path if positional == "file" else _utf8, metavar=positional.upper())
    command.add_argument("--config", type=Path, required=True, metavar="FILE", help="the agent's config.yaml")
    command.add_argument("--values", type=Path, metavar="FILE", help="a site's values, to try them before a build")
    command.add_argument("--json", action="store_true", help="print the result as JSON")
    command.set_defaults(handler=handler)
    return command


def _add_group(commands: Any, name: str, description: str) -> Any:
    group = commands.add_parser(name, help=description, description=description)
    return group.add_subparsers(required=True, metavar="COMMAND")


def _add_run_commands(commands: Any) -> None:
    run = _add_command(commands, "run", "run:run_skill", "Run one skill, without the server.", "name")
    tool = _add_command(commands, "tool", "run:call_tool", "Call one tool, without the server.", "name")
    evaluate = _add_command(commands, "eval", "run:evaluate", "Measure a skill's accuracy on labelled cases.", "file")
    for command in (run, tool, evaluate):
        command.add_argument(
            "--role", action="append", type=_utf8, help="run with this role (repeatable; default: user)"
        )
    for command in (run, tool):
        command.add_argument("--params", default="{}", metavar="JSON", help="a JSON object, or - to read it from stdin")


def _add_user_commands(commands: Any) -> None:
    group = _add_group(commands, "user", "Add, change and remove users.")
    add = _add_command(group, "add", "users:add", "Add a user and print their token. It cannot be shown again.", "name")
    rotate = "Give a user a new token and print it. The old token stops working."
    rotate_token = _add_command(group, "rotate-token", "users:rotate_token", rotate, "name")
    set_email = 'Set the mail address for a user\'s notices. Give "" for none.'
    _add_command(group, "set-email", "users:set_email", set_email, "name", "address")
    set_roles = _add_command(group, "set-roles", "users:set_roles", "Replace all of a user's roles.", "name")
    remove = "Remove a user. Their token stops working, and their unfinished tasks are cancelled."
    _add_command(group, "remove", "users:remove", remove, "name")
    _add_command(group, "list", "users:list_all", "List the users and their roles.")
    for command in (add, set_roles):
        roles = "user, approver, auditor, admin, or a role of your own (repeatable)"
        command.add_argument("--role", action="append", type=_utf8, required=True, help=roles)
    add.add_argument("--email", type=_utf8, metavar="ADDRESS", help="where the user's notices are sent")
    add.add_argument("--days", type=float, help="the token expires after this many days (default: never)")
    rotate_token.add_argument("--days", type=float, help="the token's lifetime, or 0 for no limit (default: as before)")


def _add_correction_commands(commands: Any) -> None:
    group = _add_group(commands, "correction", "Teach a classifier the labels of more texts.")
    for name, handler, description, positionals in (
        ("add", "add", "Give one text its label.", ("text", "label")),
        ("import", "import_file", "Add each labelled text of a CSV, JSON lines or YAML file.", ("file",)),
        ("list", "list_all", "List a classifier's corrections.", ()),
        ("remove", "remove", "Remove a correction.", ("id",)),
    ):
        command = _add_command(group, name, f"corrections:{handler}", description, "classifier", *positionals)
        command.add_argument("--role", action="append", type=_utf8, required=True, help="a role in `corrected_by`")


def _add_audit_commands(commands: Any) -> None:
    group = _add_group(commands, "audit", "Read and verify the audit log.")
    verify = _add_command(
        group, "verify", "audit:verify", "Check that no line of the audit log was changed or removed."
    )
    head = "Verify the audit log, then print its last line's number and hash. Keep that on another host."
    for command in (verify, _add_command(group, "head", "audit:head", head)):
        saved = "a saved output of `audit head`, which the log must match (repeatable)"
        command.add_argument("--head", type=Path, action="append", default=[], metavar="FILE", help=saved)
    _add_command(group, "trace", "audit:trace", "Show the audit lines of one task.", "id")
    _add_command(group, "snapshot", "audit:snapshot", "Show a task's input, output, variables and timings.", "id")


def _add_document_commands(commands: Any) -> None:
    group = _add_group(commands, "documents", "Manage the documents of the collections.")
    add = _add_command(group, "add", "documents:add", "Copy files or folders into a collection.", "collection")
    add.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    _add_command(group, "remove", "documents:remove", "Remove a document from a collection.", "collection", "name")
    _add_command(group, "list", "documents:list_all", "List the documents, and why any of them cannot be read.")
    _add_command(group, "sync", "documents:sync", "Index the watched folders now, and list what cannot be read.")


def _add_import_commands(commands: Any) -> None:
    group = _add_group(commands, "import", "Write tools for review. Those that may write need an approval.")
    openapi = group.add_parser("openapi", help="From a Swagger 2 or OpenAPI 3 file, in JSON or YAML.")
    openapi.add_argument("file", type=Path, metavar="FILE")
    openapi.add_argument("--url", type=_utf8, help="the system's address, or a setting such as '${erp_url}'")
    mcp = group.add_parser("mcp", help="From an MCP server.")
    mcp.add_argument("server", nargs="+", type=_utf8, metavar="SERVER", help="its URL, or -- and its command")
    mcp.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help="for a command (repeatable)")
    mcp.add_argument("--network", action="store_true", help="let the command use the network")
    mcp.add_argument("--ca-file", metavar="FILE", help="the CA certificates of the URL")
    for command, handler in ((openapi, "importing:from_openapi"), (mcp, "importing:from_mcp")):
        only = "a name, tag or path to import; * matches anything (repeatable)"
        command.add_argument("--only", action="append", default=[], metavar="PATTERN", help=only)
        secret = "a header, or a command's variable, and the file with its value (repeatable)"
        command.add_argument("--secret", action="append", default=[], metavar="NAME=FILE", help=secret)
        command.add_argument("--user-token", choices=("forward", "exchange"), help="call with each user's own token")
        command.add_argument("--token-audience", metavar="NAME", help="the system's name at the identity provider")
        command.add_argument("--role", action="append", type=_utf8, help="who may call the tools (repeatable)")
        command.add_argument("--system", type=_utf8, metavar="NAME", help="a name under which the tools share limits")
        command.add_argument("--config", type=Path, metavar="FILE", help="an agent, so that its tools' names stay free")
        command.add_argument("--output", "-o", type=Path, metavar="FILE", help="a new file (default: standard output)")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(handler=handler)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sealift-agent", description="An AI agent for a network with no internet.")
    parser.add_argument("--version", action="version", version=f"sealift-agent {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_command(commands, "serve", "serve:serve", "Start the server, and answer requests until it is stopped.")
    _add_command(commands, "check", "check:check", "Validate the config, tools and skills.")
    _add_command(commands, "check-settings", "check_settings:check_settings", "Validate the site's values.")
    connections = "Check that the database, the model servers and the tools' systems answer."
    _add_command(commands, "check-connections", "check_connections:check_connections", connections)
    _add_run_commands(commands)
    _add_import_commands(commands)
    _add_user_commands(commands)
    _add_document_commands(commands)
    _add_correction_commands(commands)
    state = _add_group(commands, "state", "Manage the agent's database.")
    _add_command(
        state, "move", "state:move", "Move the state from SQLite to the PostgreSQL database at `database_url`."
    )
    _add_audit_commands(commands)
    return parser


def main() -> None:
    gc.set_threshold(500_000)  # the imports make that many objects, and nearly all of them stay
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # looking for them reads the metadata of every package
    arguments = _parser().parse_args()

    def fail(message: str, exit_code: int) -> NoReturn:
        print(f"error: {message}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"ok": False, "exit_code": exit_code, "error": message}))
        sys.exit(exit_code)

    try:
        result, text = pkgutil.resolve_name(f"sealift_agent.commands.{arguments.handler}")(arguments)
    except (AgentError, Failure, OSError) as error:
        fail(str(error), error.exit_code if isinstance(error, AgentError) else 1)
    except ModuleNotFoundError as error:
        fail(f"The package {error.name} is not installed. Install sealift with its `agent` extra.", 1)
    except KeyboardInterrupt:
        sys.exit(0 if arguments.handler == "serve:serve" else 130)
    result = {"ok": True} | result
    print(json.dumps(result, default=repr) if arguments.json else text)
    gc.freeze()  # or Python would search all of them for garbage while it exits
    sys.exit(0 if result["ok"] else 1)
