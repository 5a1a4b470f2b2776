"""A site's values in the config and the tools, the checks of its systems, and what operators' own tools get."""

import base64
import json
import signal
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import on_postgres
from sealift_agent import config, release
from sealift_agent.site_values import SiteValues
from sealift_agent.tools import site_keys
from support import free_port, wait_for, write


def with_values(site, text, *words, **how):
    return site.command(*words, "--values", write(site.folder / "site.yaml", text), **how)


def test_values_reach_a_tool_as_text(site, backend):
    site.tool("ask", 'endpoint: "${erp}/${desk}/ask", read_only: true, secret_headers: {X-Key: "${erp_key}"}')
    site.tool("echo", """command: [sh, -c, 'printf %s "$1"', sh, "${desk}"], read_only: true, output: text""")
    assert "${erp} is not a setting" in site.problems()
    write(site.folder / "key.txt", "key-of-the-site\r\n")
    values = f"erp: {backend.url}/\ndesk: '../a?b=$(id) ${{erp}}'\nerp_key: {{file: key.txt}}"
    with_values(site, values, "tool", "ask")
    (request,) = backend.requests
    assert (request.path, request.query) == ("/..%2Fa%3Fb%3D%24%28id%29%20%24%7Berp%7D/ask", "")
    assert request.headers["X-Key"] == "key-of-the-site"
    assert with_values(site, values, "tool", "echo", "--json").json["result"] == "../a?b=$(id) ${erp}"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("""command: [sh, -c, "echo ${desk}"]""", "could run as code"),
        ("""command: ["${desk}"]""", "code must be signed"),
        ("""command: [echo, "${key}"]""", "is a secret"),
    ],
)
def test_a_value_never_becomes_code_or_a_public_argument(site, keys, words):
    site.tool("bad", keys)
    assert words in with_values(site, "desk: a\nkey: {file: key.txt}", "check", code=2).stderr


@given(st.text(min_size=1))
def test_no_value_changes_a_signed_key_or_a_section_that_another_tool_shares(value):
    signed = {"roles": "${x}", "approval": "${x}", "sql": "${x}", "input_schema": {"const": "${x}"}}
    shared = {"A": "${x}", "B": "$${x}", "C": "${other}"}
    tool, _ = site_keys.with_site_values(signed | {"env": shared}, SiteValues({}, {"x": value}))
    assert tool == signed | {"env": {"A": value, "B": "${x}", "C": "${other}"}} and shared["A"] == "${x}"


def test_an_open_address_needs_tls_or_a_proxy(site):
    refusal = with_values(site, "host: 0.0.0.0", "check-settings", code=2).stderr
    assert "the site's values: host: other hosts can reach 0.0.0.0" in refusal
    assert "for TLS" in with_values(site, "tls_cert_path: /a\ntls_key_path: /b", "check-settings", code=2).stderr
    with_values(site, "host: 0.0.0.0\nbehind_tls_proxy: true", "check-settings")
    with_values(site, "host: '::1'", "check-settings")


@on_postgres
def test_each_system_is_asked_and_a_sites_model_server_keeps_the_signed_name(site, backend):
    def statuses(values, code):
        found = with_values(site, values, "check-connections", "--json", code=code).json["findings"]
        return {each["subject"]: each["status"] for each in found}

    site.configure("model_endpoints: {url: 'http://127.0.0.1:9/v1', model: qwen}")
    site.tool("ask", "endpoint: 'http://127.0.0.1:9/ask'")
    backend.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": {"content": "Hi"}}]}
    write(site.folder / "key.txt", "not-the-password")
    good = f"model_endpoints: [{backend.url}/v1]\nmodel_api_key: {{file: key.txt}}\ntools.ask.endpoint: {backend.url}"
    assert statuses(good, 0) == {"model": "ok", "tool ask": "ok", "database": "ok"}
    (request,) = backend.requests
    assert (request.json["model"], request.headers["Authorization"]) == ("qwen", "Bearer not-the-password")
    wrong = f"model_endpoints: [{backend.url}/not-a-model]\ndatabase_password: {{file: key.txt}}"
    assert statuses(wrong, 1) == {"model": "failed", "tool ask": "failed", "database": "failed"}


def test_a_timeout_changes_at_a_reload_and_a_failed_task_is_logged(site):
    site.configure("log_path: agent.log")
    site.program("slow", "time.sleep(1)", "read_only: true, timeout: 0.2, input_schema: {properties: {who: {}}}")
    assert site.start().call("slow", who="Zhang Wei")["error_code"] == "timeout"
    log = (site.folder / "agent.log").read_text()
    assert "error_code=timeout" in log and "Zhang" not in log
    write(site.folder / "tools.yaml", (site.folder / "tools.yaml").read_text().replace("0.2", "60"))
    site.process.send_signal(signal.SIGHUP)
    wait_for(lambda: any(line.get("changed") == ["tools.slow.timeout"] for line in site.audit()))
    time.sleep(0.1)
    assert site.call("slow")["status"] == "success"


@pytest.mark.parametrize("is_behind_proxy", [False, True])
def test_audit_lines_have_the_clients_address(site, backend, is_behind_proxy):
    site.configure(f"behind_tls_proxy: {is_behind_proxy}")
    site.tool("pay", f"endpoint: '{backend.url}/pay'")
    site.skill("pay", "steps: [{tool: pay}]")
    site.start()
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.7")) as client:
        headers = site.as_user() | {"X-Forwarded-For": "6.6.6.6, 10.1.2.3"}
        asked = client.post(site.http.base_url.join("/execute"), json={"skill_name": "pay"}, headers=headers).json()
    site.decide(asked["approval_id"])
    site.outcome(asked["task_id"])
    lines = [line for line in site.audit(asked) if "client" in line]
    assert [(line["user"], line["client"], line.get("forwarded_for")) for line in lines] == [
        ("ann", "127.0.0.7", "10.1.2.3" if is_behind_proxy else None),
        ("boss", "127.0.0.1", None),
    ]


@contextmanager
def rsyslog(folder, port):
    rules = f"""
        global(workDirectory="{folder}")
        module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")
        module(load="imudp") input(type="imudp" address="127.0.0.1" port="{port}")
        module(load="imuxsock" SysSock.Use="off") input(type="imuxsock" Socket="{folder}/log")
        template(name="fields" type="string" string="%syslogfacility% %app-name% %msg%\\n")
        action(type="omfile" file="{folder}/received" template="fields")
    """
    with subprocess.Popen(["/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", write(folder / "conf", rules)]) as server:
        try:
            wait_for((folder / "log").exists)
            yield folder / "received"
        finally:
            server.terminate()


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "udp://127.0.0.1:{port}", "unix://{folder}/log"])
def test_syslog_gets_every_line_once(site, tmp_path_factory, address):
    folder, port = tmp_path_factory.mktemp("log"), free_port()
    site.configure(f"audit_syslog: {address.format(port=port, folder=folder)}")
    if not address.startswith("udp"):  # these lines are written while the server is down
        site.start().stop()
    with rsyslog(folder, port) as received:
        site.start().as_user("张伟")
        wait_for(lambda: received.exists() and len(received.read_text().splitlines()) >= len(site.audit()))
        fields = [line.split(None, 2) for line in received.read_text().splitlines()]
        assert [json.loads(message) for *_, message in fields] == site.audit()
        assert {(facility, name) for facility, name, _ in fields} == {("13", "sealift-agent")}


def test_a_release_takes_only_its_signed_settings_and_not_from_a_folder_that_the_service_can_write(tmp_path):
    signed = json.dumps({"operation": {"settings": {"port": {"type": "integer", "signed": "8000"}}}})
    write(tmp_path / "releases/1" / release.MARK, json.dumps({"payload": base64.b64encode(signed.encode()).decode()}))
    path = write(tmp_path / "releases/1/config.yaml", "")
    write(tmp_path / "run/config/1/.site-values.json", '{"port": 1, "workers": 9}')
    write(tmp_path / "config/1/.site-values.json", '{"port": 2}')
    in_a_container = config.load(path)
    assert (in_a_container.port, in_a_container.workers) == (1, 4)
    write(tmp_path / "history.jsonl", "")
    assert config.load(path).port == 2


def test_a_values_file_may_group_a_tools_keys_as_at_a_site(tmp_path):
    text = "tools: {ask: {timeout: 5, secret_headers: {X-Key: {file: key.txt}}}}\ncollection_folders: {a: /b}"
    assert SiteValues.from_file(write(tmp_path / "site.yaml", text), tmp_path).overrides == {
        "tools.ask.timeout": 5,
        "tools.ask.secret_headers.X-Key": str(tmp_path / "key.txt"),
        "collection_folders": {"a": "/b"},
    }
