"""An agent imports only the libraries that it uses. A bundle has only those extras, and the start is mostly imports."""

import sys

import pytest

from support import run, write

OPTIONAL = ("numpy", "pymysql", "oracledb", "dmPython", "ldap3", "authlib", "pypdfium2", "selectolax")
LOAD = """
import importlib, sys
sys.modules |= dict.fromkeys(sys.argv[1:])
commands = ("serve", "check", "check_settings", "check_connections", "importing")
for name in ("service", "api.app", *(f"commands.{each}" for each in commands)):
    importlib.import_module(f"sealift_agent.{name}")
"""


def test_the_server_and_the_commands_load_without_them():
    run(sys.executable, "-c", LOAD, *OPTIONAL)


def test_a_plain_agent_does_not_import_what_only_skills_or_the_server_need(site):
    imports = site.command("check", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "sealift_agent.skills.catalog" in imports
    assert not {"jsonschema", "langgraph", "sqlalchemy", "fastapi", "dbos", "rich"} & set(imports)


@pytest.mark.parametrize(("library", "command"), [("langgraph", "check"), ("langgraph", "serve"), ("mcp", "serve")])
def test_a_rehearsal_finds_a_broken_library_that_is_imported_late(site, tmp_path, library, command):
    site.skill("greet", "steps: [{format: Hello}]")
    write(tmp_path / f"broken/{library}.py", "import a_lost_dependency")
    env = {"PYTHONPATH": str(tmp_path / "broken"), "SEALIFT_REHEARSAL": "1"}
    assert "a_lost_dependency" in site.command(command, env=env, code=1, timeout=120).stderr
    assert not site.audit()  # so it never took work, and was never healthy


def test_a_python_skill_can_use_the_parts_of_libraries_that_the_agent_leaves_out(site):
    code = """
        from typing import Any, TypedDict
        import email_validator
        from langgraph.graph import StateGraph
        from langgraph_sdk import get_client

        graph = StateGraph(TypedDict("State", {"user": Any, "result": Any}))
        graph.add_node("name", lambda _: {"result": get_client.__name__}).set_entry_point("name")
    """
    site.python_skill("name", "", code)
    assert site.command("run", "name", "--json", env={"NOT_FORKED": "1"}).json["result"] == "get_client"
