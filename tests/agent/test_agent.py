import socket

import pytest

from sealift_agent import __version__, config
from sealift_agent.errors import UsageError
from sealift_runtime import __version__ as distribution_version
from support import PROGRAMS, agent, free_port, serving, write


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    port = free_port()
    path = write(tmp_path_factory.mktemp("代理") / "config.yaml", f"port: {port}\nmax_input_size_bytes: 1000\n")
    with serving([PROGRAMS / "sealift-agent", "serve", "--config", path], port) as (_, client):
        printed = agent("user", "add", "张三", "--role", "user", "--config", path).stdout
        yield client, {"Authorization": f"Bearer {printed.strip()}"}, path


def test_health_needs_no_token(running):
    health = running[0].get("/health").json()
    assert health | {"timestamp": ""} == {
        "status": "ok",
        "timestamp": "",
        "model_loaded": False,
        "tools_count": 0,
        "state_db_ok": True,
    }


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic abc"])
def test_everything_else_does(running, header):
    response = running[0].post("/invoke", json={"input": "hi"}, headers={"Authorization": header})
    assert (response.status_code, response.json()["error_code"]) == (401, "unauthorized")


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b'{"input": "hi"}', 503, "no_model"),
        (b'\xef\xbb\xbf{"input": {"a": 1}}', 503, "no_model"),
        (b"{", 422, "invalid_request"),
        (b'{"input": ""}', 422, "invalid_request"),
        (b'{"input": "\\ud800"}', 422, "invalid_request"),
        (b'{"inptu": "hi"}', 422, "invalid_request"),
        (b'{"input":' + b"[" * 900, 422, "invalid_request"),
        (b"x" * 1001, 413, "input_too_large"),
    ],
    ids=range(8),
)
def test_each_refusal_is_structured(running, body, status, code):
    client, token, _ = running
    response = client.post("/invoke", content=body, headers=token)
    assert (response.status_code, response.json()["status"], response.json()["error_code"]) == (status, "error", code)


def test_there_are_no_pages_that_load_from_outside(running):
    assert [running[0].get(page).json()["error_code"] for page in ("/docs", "/redoc")] == ["not_found"] * 2


def test_tokens_are_stored_hashed_and_names_are_unique(running):
    _, token, path = running
    files = list(path.with_name("state").iterdir())
    assert files and all(file.stat().st_mode & 0o077 == 0 for file in files)
    assert not any(token["Authorization"].split()[1].encode() in file.read_bytes() for file in files)
    assert "already exists" in agent("user", "add", "张三", "--role", "admin", "--config", path, code=2).stderr


def test_what_stops_a_start_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        path = write(tmp_path / "config.yaml", f"port: {taken.getsockname()[1]}")
        assert "already in use" in agent("serve", "--config", path, code=1).stderr
    write(path, f"port: {free_port()}\nmodel_path: chat.gguf")
    assert "chat.gguf is not a file" in agent("serve", "--config", path, code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(tmp_path, encoding):
    text = "port: 08080\r\nlog_level: INFO\r\nsystem_prompt: 3.10\r\nmodel_path: 模型/a b.gguf\r\nlog_path:\r\n"
    loaded = config.load(write(tmp_path / "config.yaml", text.encode(encoding)))
    assert (loaded.port, loaded.log_level, loaded.system_prompt, loaded.log_path) == (8080, "info", "3.10", None)
    assert (loaded.model_path, loaded.state_dir) == (tmp_path / "模型/a b.gguf", tmp_path / "state")


def test_config_errors_come_with_lines(tmp_path):
    with pytest.raises(UsageError, match=r"(?s):2: port: .*:1: model_pth: unknown key; the nearest is `model_path`"):
        config.load(write(tmp_path / "config.yaml", "model_pth: x\nport: 99999\n"))


def test_an_installed_agent_keeps_its_state_outside_the_release(project):
    write(project.folder / "config.yaml", "port: 8000")
    write(project.payload / "inside.yaml", "state_dir: state")
    project.deliver()
    agent("user", "add", "a", "--role", "user", "--config", project.current / "config.yaml")
    assert (project.root / "state/state.db").exists()
    refusal = agent("user", "add", "a", "--role", "user", "--config", project.current / "inside.yaml", code=2)
    assert "inside the release" in refusal.stderr
    project.operate("check")


def test_the_agent_has_the_distributions_version():
    assert __version__ == distribution_version
