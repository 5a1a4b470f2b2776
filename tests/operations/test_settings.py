import hashlib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sealift.recipe import reader
from sealift.service import settings
from sealift_runtime.errors import UsageError
from sealift_runtime.format.operation import PLAIN
from support import run, wait_for, write


def shown(service):
    return service.operate("config", "show", "--json").json


def test_a_setting_is_recorded_reloaded_and_carried_over_an_upgrade(service):
    pid = service.status()["pid"]
    for pair in ("limit=101", "limit=1e1", "limit=5\nevil: 1", "server.port=2", "limit"):
        service.operate("config", "set", pair, code=2)
    done = service.operate("config", "set", "limit=60", "--json", env={"SUDO_USER": "someone"}).json
    assert (service.starts("reloads"), service.status()["pid"]) == (["limit: 60  # 秒"], pid)
    entry = service.status()["history"][-1]
    assert entry["user"].startswith("someone as") and entry["changes"] == {"limit": [None, "60"]}
    assert entry["sha256"] == run("sha256sum", done["path"]).stdout.split()[0]
    run("md5sum", "-c", "config.yaml.md5", cwd=done["path"].removesuffix("config.yaml"))
    assert "+limit: 60  # 秒" in service.operate("config", "diff").stdout

    service.release("2", most=50)
    assert "at most 50" in service.install(code=2).stderr
    assert service.status()["pid"] == pid
    service.release("2")
    service.install()
    assert shown(service)["settings"]["limit"]["value"] == "60"
    service.operate("config", "unset", "limit")
    assert shown(service)["sha256"] == hashlib.sha256((service.folder / "config.yaml").read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("pair", "words"), [("limit=13", "unlucky"), ("limit=66", "application exited"), ("server.name=fatal", "status 8")]
)
def test_the_old_values_are_kept_when_the_new_ones_fail(service, pair, words):
    before = shown(service)
    assert words in service.operate("config", "set", pair, code=1).stderr
    assert shown(service) == before
    wait_for(lambda: service.status()["health"] == "well")


def test_an_editor_and_a_hand_edit(service, tmp_path):
    editor = write(
        tmp_path / "editor", '#!/bin/sh\nsed -i \'s/^# server.name = first/server.name = a: "b" #c/\' "$1"', 0o755
    )
    service.operate("config", "edit", env={"VISUAL": str(editor)})
    copy = service.root / shown(service)["path"]
    assert yaml.safe_load(copy.read_text())["server"] == {"name": 'a: "b" #c', "port": 1}
    assert len(service.starts()) == 2  # this key takes a restart

    service.operate("stop")
    copy.write_text(copy.read_text().replace("port: 1", "port: 2"))
    for command in (["start"], ["start", "--detach"], ["check"], ["config", "set", "limit=2"]):
        assert "config restore" in service.operate(*command, code=3).stderr
    assert "port: 2" in service.operate("config", "diff").stdout
    service.operate("config", "restore")
    service.operate("start", "--detach")


def located(tmp_path, config, spec="a.b: {type: text}", name="c.yaml", more="start: [/bin/true]"):
    write(tmp_path / name, config.encode())
    recipe = write(tmp_path / "recipe.yaml", f"name: x\nversion: 1\n{more}\nconfig: {name}\nsettings: {{{spec}}}")
    return PLAIN._replace(settings=settings.locate_all(reader.read(recipe)))


CONFIGS = [
    "a:\n  b: old\nz: 1\n",
    "\ufeff# 注释\r\na:\r\n  b: 'old'  # why\r\nz: 1",
    "a:\n  b: |\n    two\n    lines\n\nz: 1\n",
    "a:\n  b:\nz: 1\n",
    '{"a": {"b": "旧"}, "z": 1}',
]


@given(st.sampled_from(CONFIGS), st.text(max_size=12) | st.sampled_from(['"\nz: 2', "${X} \\ *a", "😀\t"]))
def test_any_text_stays_one_value_in_any_spelling_of_the_config(tmp_path, config, value):
    operation = located(tmp_path, config)
    if not operation.problems({"a.b": value}):
        changed = operation.apply(config.encode(), {"a.b": value})
        assert yaml.safe_load(changed) == {"a": {"b": value}, "z": 1}
        assert config[0] != "{" or json.loads(changed)["a"]["b"] == value


@pytest.mark.parametrize(
    ("config", "spec", "more", "words"),
    [
        ("a: {b: [1]}", "a.b: {type: text}", "start: [x]", "no single value"),
        ("a: &x 5\nb: *x", "b: {type: integer}", "start: [x]", "alias|change others"),
        ("a: 500", "a: {type: integer, max: 100}", "start: [x]", "at most 100"),
        ("a: 5", "a: {type: integer, maxi: 100}", "start: [x]", "did you mean `max`"),
        ("", "workers: {type: integer, min: 0}", "agent: true", "would refuse 0"),
        ("", "workers: {type: integer, restart: false}", "agent: true", "works only for these keys"),
        ("", "model_path: {type: text}", "agent: true", "because they are signed"),
        ("", "approval_workflow_url: {type: url}", "agent: true", "because they are signed"),
        ("", "tools.pay.roles: {type: list}", "agent: true", "because it is signed"),
        ("", "prot: {min: 1024}", "agent: true", "did you mean `port`"),
        ("", "erp_url: {type: url}", "agent: true", "no tool uses"),
        ("", "port: {hosts: [a]}", "agent: true", "do not suit"),
        ("", "port: {min: 9000}", "agent: true", "at least 9000"),
        ("", "port: {restart: false}", "agent: true", "works only for these keys"),
        ("a: 5", "a: {max: 9}", "start: [x]", "and a `type`"),
    ],
)
def test_a_setting_that_could_not_work_fails_on_staging(tmp_path, config, spec, more, words):
    with pytest.raises(UsageError, match=words):
        located(tmp_path, config, spec, more=more)


def test_a_recipe_narrows_and_fixes_the_agents_default_settings(tmp_path):
    tools = """
        - {name: pay, endpoint: "https://erp.test.example/pay", system: erp, secret_headers: {X-Key: /etc/key}}
        - {name: find, endpoint: "${crm}/find", timeout: 5}
        - {name: rows, sql: SELECT 1, database: "postgresql://db.test.example/a"}
        - {name: notes, file: write, folder: "${state_dir}/notes"}
    """
    write(tmp_path / "tools.yaml", tools)
    crm = "crm: {type: url, required: true}"
    offered = located(tmp_path, "port: 8100", crm, more="agent: true").settings
    assert {"host", "tls_key_path", "database_password", "jwt_roles", "schedules", "audit_syslog"} < offered.keys()
    assert {"tools.pay.secret_headers.X-Key", "systems.erp.rate_limit", "tools.rows.password"} < offered.keys()
    assert not offered.keys() & {"tools.find.endpoint", "tools.notes.folder", "approval_workflow_url", "approval_ttl"}
    signed = [offered[key].signed for key in ("port", "tools.find.timeout", "audit_retention_days")]
    assert signed == ["8100", "5", "180"]

    bounds = f"{crm}, port: {{min: 8000}}, 'tools.*': {{hosts: ['*.example']}}, 'jwt_*': fixed, host: fixed"
    narrowed = located(tmp_path, "port: 8100", bounds, more="agent: true")
    given = {"port": "80", "tools.pay.endpoint": "https://evil.test/", "tools.rows.database": "postgresql://a/b"}
    assert narrowed.problems(given | {"host": "::", "jwt_issuer": "x"}).keys() == {*given, "host", "jwt_issuer"}
    assert not narrowed.problems({"port": "9000", "tools.pay.endpoint": "https://erp.example/pay"})
    only = located(tmp_path, "", f"port: {{}}, '*': fixed, {crm}", more="agent: true")
    assert only.settings.keys() == {"port", "crm"}


def test_values_that_a_rollback_left_behind_return_with_the_next_upgrade(project):
    def install(version, settings):
        project.describe(f"settings: {{{settings}}}", start="[/usr/bin/env]", version=version)
        project.build()
        project.install()

    mode = "mode: {type: text, env: MODE}"
    with_erp = f"{mode}, erp: {{type: text, env: ERP, default: test}}, key: {{type: secret, env: KEY}}"
    install("1", mode)
    install("2", with_erp)
    project.operate("config", "set", "mode=on", "erp=production", f"key=@{write(project.folder / 'key', 'hidden')}")
    project.operate("rollback")
    project.operate("config", "unset", "mode")
    install("3", with_erp)
    variables = project.operate("start").stdout.splitlines()
    assert {"ERP=production", "KEY=hidden"} < set(variables) and "MODE=on" not in variables


def test_a_json_config_may_be_indented_with_tabs(tmp_path):
    config = json.dumps({"a": {"b": "old"}, "z": 1}, indent="\t")
    changed = located(tmp_path, config, name="c.json").apply(config.encode(), {"a.b": "new"})
    assert changed.decode() == config.replace("old", "new")


def test_only_the_settings_that_share_a_value_are_refused(tmp_path):
    with pytest.raises(UsageError) as refusal:
        located(tmp_path, "a: &x 5\nb: *x\nc: 1", "a: {type: integer}, b: {type: integer}, c: {type: integer}")
    assert [problem.split(": ")[1] for problem in refusal.value.problems] == ["settings.a", "settings.b"]
