"""What the rehearsal catches. Each address here is local to the rehearsal's own network namespace."""

import re
import sys

import pytest

from doc_examples import OFFLINE
from support import PROGRAMS, run, sealift, write
from wheels import wheel

pytestmark = pytest.mark.slow

SERVER = """
    import http.server, lazy

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            lazy.use()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    http.server.HTTPServer(("127.0.0.1", 8123), Handler).serve_forever()
"""
FETCH = """
    import contextlib, urllib.request

    def use():
        with contextlib.suppress(OSError):  # it even carries on without
            urllib.request.urlopen("http://{}/vocabulary")
"""


def server(project, library, more="", expect='{"n": 3.1, "text": "3.10"}'):
    wheel(project.folder / "wheels", "lazy", files={"lazy.py": library})
    write(project.payload / "server.py", SERVER)
    smoke = f"smoke: [{{url: 'http://127.0.0.1:8123/', json: {{n: 3.10, text: '3.10'}}, expect: '{expect}'}}]"
    python = "python: {requirements: [lazy], find_links: [wheels], no_index: true}"
    project.describe(f"{python}\n{smoke}\n{more}", start="[server.py]")


@pytest.mark.parametrize(
    ("place", "named", "rule"),
    [
        ("models.example.invalid", "looked up models.example.invalid", "*.example.invalid"),
        ("192.0.2.7:8080", "called 192.0.2.7 on port 8080", "192.0.2.0/24"),
        ("[2001:db8::7]", "called 2001:db8::7 on port 80", "2001:db8::7"),
    ],
)
def test_a_library_that_downloads_on_its_first_request(project, place, named, rule):
    server(project, FETCH.format(place))
    assert named in project.build(code=1).json["problems"]
    assert list(project.bundle.parent.iterdir()) == []
    server(project, FETCH.format(place), f"rehearsal: {{allow: ['{rule}']}}")
    assert project.build().json["rehearsal"]["status"] == "passed"


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("import forgotten", "No module named 'forgotten'"),
        ("def use(): open('/etc/os-release')", "gave no answer"),
        ("def use(): open('cache.bin', 'w')", 'set workdir: "${SEALIFT_STATE_DIR}"'),
    ],
)
def test_errors_that_appear_only_at_run_time_fail_the_build(project, library, message):
    server(project, library)
    assert message in project.build(code=1).stderr


def test_as_on_a_host_the_release_is_read_only_and_the_records_folder_is_not(project):
    write(project.payload / "bin/run.sh", '#!/bin/sh\n! touch cache && touch "$SEALIFT_RECORDS_DIR/started"', 0o755)
    project.describe("smoke: [{run: [bin/run.sh]}]")
    assert project.build().json["rehearsal"]["status"] == "passed"
    project.describe("smoke: [{run: [sh, -c, 'chmod u+w . && touch cache']}]")
    assert "extra: cache" in project.build(code=1).stderr


def test_an_edit_that_keeps_the_size_mode_and_time_of_a_file_is_found(project):
    write(project.payload / "data/deep/count", "1")
    edit = "f=data/deep/count; touch -r $f $HOME/t; chmod u+w $f; printf 2 > $f; chmod u-w $f; touch -r $HOME/t $f"
    project.describe(f"smoke: [{{run: [sh, -c, '{edit}']}}]")
    assert "changed: data/deep/count" in project.build(code=1).stderr


def test_a_failed_pack_starts_no_application(project, key):
    write(project.payload / "notes.txt", key.private.read_text())
    project.describe("smoke: [{run: [sh, -c, 'true']}]")
    errors = project.build(code=2).stderr
    assert "notes.txt holds a private key" in errors and "rehears" not in errors


def test_an_agent_on_the_sites_own_address_with_its_own_state_folder(project):
    write(project.folder / "config.yaml", "host: 192.0.2.10\nport: 9000\nstate_dir: /var/lib/agent")
    project.describe("agent: true", start="[]")
    assert project.build().json["rehearsal"]["status"] == "passed"
    write(project.folder / "config.yaml", "prot: 9000")
    assert "did you mean `port`?" in project.build(code=2).stderr


def test_a_wrong_answer_to_a_smoke_step_fails_the_build(project):
    server(project, "def use(): pass", expect="something else")
    assert "expected status 200 and the text 'something else'" in project.build(code=1).stderr


def test_no_privilege_is_needed_and_the_home_is_empty(project):
    project.describe(
        """smoke: [{run: [sh, -c, 'test -z "$(ls "$HOME" | grep -v run.lock)" && ! command -v python3']}]"""
    )
    build = PROGRAMS / "sealift", "build", project.recipe, "--key", project.key.private, "-o", project.bundle, "--json"
    assert run("unshare", "--map-user=1000", "--map-group=1000", *build).json["rehearsal"]["status"] == "passed"


def test_the_application_is_an_ordinary_user_unless_the_recipe_says_root(project):
    def user_check():
        return project.build().json["checks"].get("rehearsal as an ordinary user", {}).get("result")

    write(project.payload / "bin/run.sh", '#!/bin/sh\nid -un > "$HOME/$1" && exec sleep 60', 0o755)
    recipe = """
        processes: [{name: db, start: [bin/run.sh, db], health: {run: [sh, -c, 'test -s "$HOME/db"']}}]
        health: {run: [sh, -c, 'test -s "$HOME/main"']}
        smoke: [{run: [/bin/cat, '${SEALIFT_STATE_DIR}/db', '${SEALIFT_STATE_DIR}/main'], expect: "%s"}]
        rehearsal: {as_root: %s}
    """
    project.describe(recipe % (r"app\napp", "false"), start="[bin/run.sh, main]")
    assert user_check() is None
    project.describe(
        recipe % (r"nobody\nroot", "true"), start="[bin/run.sh, main]"
    )  # as on a host where root starts it
    assert user_check() == "not run"


@pytest.mark.parametrize(("target", "glibc"), [("rhel8", "2.28"), ("debian12", "2.34"), ("ubuntu24.04", "2.39")])
def test_each_packaged_glibc_can_be_rehearsed_on(project, target, glibc):
    smoke = f"smoke: [{{run: [/lib64/libc.so.6], expect: 'version {glibc}'}}]"
    project.describe(f"target: {target}\n{smoke}")
    assert project.build().json["rehearsal"]["glibc"] == glibc


def test_a_rehearsal_that_asks_nothing_does_not_read_as_passed(project):
    project.describe("rehearsal: {required: true}")
    assert "requires a rehearsal" in project.build("--no-rehearsal", code=1).stderr
    assert project.build().json["rehearsal"]["status"] == "started only"
    assert re.search(r"not run +rehearsal +started only", sealift("inspect", project.bundle).stdout)
    assert project.install().json["rehearsal"]["status"] == "started only"


def build_without_namespaces(project, before="true", code=0):
    """As in a CI container: no user namespaces or capabilities. The test has its own network, with only loopback."""
    if not (project.folder / "sealift.lock").exists():
        project.build("--no-rehearsal")  # which downloads all that the build needs, except the runtime
        project.bundle.unlink()
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && setpriv --bounding-set=-all --inh-caps=-all "$@"'
    build = PROGRAMS / "sealift", "build", project.recipe, "--key", project.key.private, "-o", project.bundle, "--json"
    return run(*OFFLINE, "sh", "-c", f"{before} && {forbid}", "sh", *build, code=code).json


def test_without_namespaces_a_broken_application_is_still_caught(project, frozen):
    write(project.payload / "bin/run.sh", "#!/bin/sh\nsleep 0.5\nexit 7", 0o755)
    project.describe("smoke: [{run: [sh, -c, 'true']}]")
    assert "exited with status 7" in build_without_namespaces(project, code=1)["error"]
    assert not project.bundle.exists()


def test_without_namespaces_the_bundle_records_which_kind_of_rehearsal_ran(project, frozen):
    server(project, "import socket\ndef use(): socket.socket(type=socket.SOCK_DGRAM).connect(('192.0.2.7', 9))")
    built = build_without_namespaces(project)
    assert (built["rehearsal"]["status"], built["rehearsal"]["isolation"]) == ("passed", "seccomp")
    shown = sealift("inspect", project.bundle, "--trust", project.key.public, "--json").json
    assert shown["checks"]["rehearsal on the target's glibc"]["result"] == "not run"
    assert shown["release_id"] == project.build("--no-rehearsal").json["release_id"]


REACH_OUT = """
    import contextlib, os, socket, time

    def use():
        udp = lambda: socket.socket(type=socket.SOCK_DGRAM)
        connected = udp()
        connected.connect(("192.0.2.4", 8125))
        for attempt in (
            lambda: socket.getaddrinfo("models.example.invalid", 443),
            lambda: socket.getaddrinfo("erp.allowed.invalid", 443),
            lambda: socket.create_connection(("192.0.2.1", 443)),
            lambda: socket.create_connection(("198.51.100.1", 443)),
            lambda: udp().sendto(b"x", ("192.0.2.2", 123)),
            lambda: udp().sendmsg([b"x"], [], 0, ("192.0.2.3", 123)),
            lambda: os.write(connected.fileno(), b"x"),
        ):
            with contextlib.suppress(OSError):
                attempt()
"""


def test_without_namespaces_each_use_of_the_network_is_still_named(project, frozen):
    server(project, REACH_OUT, "rehearsal: {allow: ['*.allowed.invalid', 198.51.100.0/24]}")
    problems = build_without_namespaces(project, code=1)["problems"]
    assert [line for line in problems if not line.startswith("| ")] == [
        "looked up models.example.invalid",
        "called 192.0.2.1 on port 443",
        "called 192.0.2.2 on port 123",
        "called 192.0.2.3 on port 123",
        "called 192.0.2.4 on port 8125",
    ]


def test_without_namespaces_no_other_server_answers_and_no_process_is_left(project, frozen, tmp_path):
    daemon = f"setsid sh -c 'while sleep 0.1; do touch {tmp_path}/alive; done' &"
    write(project.payload / "bin/run.sh", f"#!/bin/sh\n{daemon}\nexec sleep 60", 0o755)
    project.describe("rehearsal: {ready: 'http://127.0.0.1:8123/', timeout: 2}")
    other_server = f"({sys.executable} -m http.server -b 127.0.0.1 -d {tmp_path} 8123 > /dev/null 2>&1 &)"
    after = f"trap 'rm {tmp_path}/alive || exit 9; sleep 0.5' EXIT"
    failed = build_without_namespaces(project, before=f"{other_server} && {after}", code=1)
    assert "did not answer 200" in failed["error"] and not (tmp_path / "alive").exists()


def test_without_namespaces_an_agent_is_rehearsed_unless_it_would_write_outside_its_root(project, frozen):
    write(project.folder / "config.yaml", "port: 8000")
    project.describe("agent: true", start="[]")
    assert build_without_namespaces(project)["rehearsal"]["status"] == "passed"
    write(project.folder / "config.yaml", f"state_dir: {project.folder.parent}/elsewhere")
    assert "elsewhere, outside its install root" in build_without_namespaces(project)["rehearsal"]["reason"]


def test_an_agents_tools_and_skills_are_shipped_checked_and_shown(project):
    tls = "tls_cert_path: /etc/agent/cert.pem\ntls_key_path: ${state_dir}/key.pem"
    write(project.folder / "config.yaml", f"tools_config_path: site/tools.yaml\n{tls}")
    tool = "- {name: look, description: a, endpoint: 'https://erp.example/a', secret_headers: {Authorization: %s}}"
    write(project.folder / "site/tools.yaml", tool % "/etc/agent/token")
    skill = write(project.folder / "skills/s/skill.yaml", "name: s\ndescription: a\nsteps:\n- tool: lok")
    project.describe(
        "agent: true\nsmoke: [{url: 'https://127.0.0.1:8000/health', expect: 'tools_count\":1'}]", start="[]"
    )
    assert f"{skill}:4: steps.tool: there is no tool lok" in project.build("--no-rehearsal", code=2).stderr

    write(skill, skill.read_text().replace("lok", "look"))
    assert project.build().json["rehearsal"]["status"] == "passed"
    assert list(sealift("inspect", project.bundle, "--json").json["tools"]) == ["look"]

    write(project.folder / "skills/p/SKILL.md", "---\nname: p\ndescription: a\n---")
    write(project.folder / "skills/p/graph.py", "import pytest")
    assert "graph.py:1: ModuleNotFoundError" in project.build(code=1).stderr

    write(project.payload / "token", "abc")
    write(project.folder / "site/tools.yaml", tool % "token")
    assert "a secret must not be in the release" in project.build(code=2).stderr
    write(project.folder / "site/tools.yaml", "- {name: look, description: a, command: [a], secret_env: {A: token}}")
    assert "a secret must not be in the release" in project.build(code=2).stderr
