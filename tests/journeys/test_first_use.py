"""What libraries download on first use. Every download here is from a stand-in on loopback."""

import http.server
import json
import shutil
import ssl
import tarfile
import threading

import pytest

import sample_models
from doc_examples import OFFLINE
from sealift.cache import Cache
from support import PROGRAMS, http_server, run, sealift, write
from wheels import sha256, wheel

pytestmark = pytest.mark.slow

# Like a library: it fetches a word list into a cache in the home folder, unless it is there.
LAZY = """
    import pathlib, urllib.request

    def words(cache=pathlib.Path.home() / ".cache/lazy/词 list.txt"):
        if not cache.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            cache.write_bytes(urllib.request.urlopen("http://%s/words.txt").read())
        return cache.read_text()
"""
# Like an application: it also writes things that are its own, and that no site may get from staging.
APPLICATION = """
    import os, pathlib, secrets, lazy

    home = pathlib.Path.home()
    (home / "empty.db").write_text("the same on every run")
    print(lazy.words(), lazy.words(pathlib.Path(lazy.__file__).with_name("beside-the-code.txt")))
    (home / "cookie").write_text(secrets.token_hex())
    pathlib.Path(os.environ["SEALIFT_STATE_DIR"], "schema").write_text("1")
"""


@pytest.fixture
def site(tmp_path):
    """A download site. Returns its word list and its address."""
    words = write(tmp_path / "site/words.txt", f"sesame {tmp_path.name}")
    with http_server(words.parent) as address:
        yield words, address


def sbom_files(project):
    components = json.loads((project.current / ".sealift/sbom.cdx.json").read_text())["components"]
    return {
        each["properties"][0]["value"]: each["hashes"][0]["content"] for each in components if each["type"] == "file"
    }


def start_offline(project):
    return run(*OFFLINE, PROGRAMS / "sealift-runtime", "start", "--root", project.root).stdout


def forget_downloads(project):
    """As on another staging host: remove the cache's entry for what the lock pins."""
    (pins,) = json.loads((project.folder / "sealift.lock").read_text())["targets"].values()
    for digests in pins["fetched"].values():
        shutil.rmtree(Cache().find("prepared", {name: each for name, each in digests.items() if name}).parent)


def test_capture_mends_a_failed_rehearsal_and_ships_only_the_downloads(project, site):
    words, address = site
    wheel(project.folder / "wheels", "lazy", files={"lazy.py": LAZY % address})
    write(project.payload / "app.py", APPLICATION)
    python = "python: {requirements: [lazy], find_links: [wheels], no_index: true}"
    project.describe(f"{python}\nsmoke: [{{run: [app.py], expect: sesame}}]", start="[app.py]")
    project.recipe.write_bytes(project.recipe.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert "--capture" in project.build(code=1).stderr

    assert "differ on each run: ~/cookie" in project.build("--capture").stderr
    assert b"}]\r\ncapture: true" in project.recipe.read_bytes()
    project.install()
    shipped = sbom_files(project)
    assert [path.rpartition("/")[2] for path in shipped] == ["词 list.txt", "beside-the-code.txt"]
    assert set(shipped.values()) == {sha256(words)}
    assert start_offline(project) == f"{words.read_text()} {words.read_text()}\n"


# bash can make a request by itself, so these releases need no Python.
FETCH = """#!/usr/bin/env bash
exec 3<> /dev/tcp/%s && printf 'GET /words.txt HTTP/1.0\\r\\n\\r\\n' >&3
mkdir -p "${1%%/*}" && sed '1,/^\\r$/d' <&3 > "$1"
echo "$RANDOM$RANDOM" > "$HOME/fetch.log"
"""


def describe_prepare(project, address, place, version="1.0.0"):
    write(project.payload / "fetch.sh", FETCH % address.replace(":", "/"), 0o755)
    prepare = f"prepare: [{{run: [./fetch.sh, '${{HOME}}/{place}'], licence: MIT}}]\npolicy: {{deny_licences: [GPL-*]}}"
    project.describe(prepare, start=f"[sh, -c, 'cat \"$HOME/{place}\"']", version=version)


def test_prepare_is_pinned_and_a_rebuild_needs_no_network(project, site):
    words, address = site
    describe_prepare(project, address, "data/words")
    first, original = project.build().json["release_id"], words.read_text()
    assert sha256(words) in (project.folder / "sealift.lock").read_text()
    words.write_text("something else")
    assert project.build("--offline").json["release_id"] == first

    forget_downloads(project)
    assert "needs the network" in project.build("--offline", code=1).stderr
    assert project.build(code=3).json["problems"] == ["changed: .sealift/home/data/words"]
    words.write_text(original)
    assert project.build().json["release_id"] == first


def test_each_release_finds_its_own_files_in_the_home_folder(project, site):
    words, address = site
    describe_prepare(project, address, "data/old")
    assert project.deliver() == (original := words.read_text())
    words.write_text("newer")
    describe_prepare(project, address, "data/new", version="2.0.0")
    assert project.deliver() == "newer"
    assert [path.name for path in (project.root / "state/data").iterdir()] == ["new"]
    project.operate("rollback")
    assert project.operate("start").stdout == original

    (link := project.root / "state/data/old").unlink()
    link.write_text("the operator's own")
    assert project.operate("start").stdout == "the operator's own"


@pytest.mark.parametrize(
    ("script", "code", "message"),
    [
        ("echo no such corpus >&2; exit 4", 1, "no such corpus"),
        ("sed -i s/hello/bye/ bin/run.sh", 2, "replaced while downloading"),
        ('echo "machine a password b" > "$HOME/.netrc"', 2, "usually holds credentials"),
        ('ln -s /etc/passwd "$HOME/users"', 2, "outside the release"),
        ('echo x > "$TMPDIR/weights"', 0, "they are not shipped: weights"),
    ],
)
def test_what_prepare_cannot_ship_is_named(project, script, code, message):
    project.describe(f"prepare: [[sh, -c, {json.dumps(script)}]]")
    assert message in project.build(code=code).stderr


def test_prepare_without_user_namespaces(project, site, frozen):
    words, address = site
    describe_prepare(project, address, "data/words")
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && setpriv --bounding-set=-all --inh-caps=-all "$@"'
    build = PROGRAMS / "sealift", "build", project.recipe, "--key", project.key.private, "-o", project.bundle
    run("unshare", "--map-root-user", "sh", "-c", forbid, "sh", *build)
    project.install()
    assert start_offline(project) == words.read_text()


def test_a_model_is_found_by_its_hub_name_with_no_second_copy(project, tmp_path):
    sample_models.save_folder(tmp_path / "hub")
    sample_models.save_gguf(tmp_path / "hub/q4/m.gguf")
    code = """
        import os
        from huggingface_hub import hf_hub_download, snapshot_download
        print(os.path.realpath(hf_hub_download("o/r", "q4/m.gguf", revision="v1")))
        print(os.path.realpath(snapshot_download("o/r") + "/config.json"))
        print(os.environ["HF_HUB_DISABLE_TELEMETRY"], os.environ["DO_NOT_TRACK"])
    """
    write(project.payload / "app.py", code)
    recipe = """
        python: {requirements: [huggingface_hub]}
        models: [{name: whole, source: 'hf:o/r'}, {name: small, source: 'hf:o/r/q4/m.gguf@v1'}]
        env: {DO_NOT_TRACK: 'the recipe decides'}
    """
    project.describe(recipe, start="[app.py]")
    with sample_models.hub(tmp_path / "hub") as hub:
        assert "has no `smoke` steps" in project.build(env=hub.env).stderr
    project.install()
    models = project.current.resolve() / "models"
    expected = [f"{models}/small.gguf", f"{models}/whole/config.json", "1 the recipe decides"]
    assert start_offline(project).splitlines() == expected


def test_files_from_urls_are_checked_listed_and_cached(project, site):
    words, address = site
    tool = write(words.with_name("工具.sh"), f"#!/bin/sh\ncat data/words.txt # {words}")
    with tarfile.open(archive := words.with_name("data.tar.gz"), "w:gz") as opened:
        opened.add(words, "data-1.0/words.txt")
    recipe = f"""
        name: app
        version: 1.0.0
        files:
          - {{source: "http://{address}/工具.sh?a=1", sha256: {sha256(tool)}, dest: bin/, executable: true}}
          - {{source: "http://{address}/data.tar.gz", sha256: DIGEST, dest: data, unpack: true}}
        start: [bin/工具.sh]
    """
    write(project.recipe, recipe.replace("sha256: DIGEST, ", ""))
    assert "recipe.yaml:6: files: a URL needs its `sha256`" in project.build(code=2).stderr
    write(project.recipe, recipe.replace("DIGEST", "0" * 64))
    assert sha256(archive) in project.build(code=3).stderr
    write(project.recipe, recipe.replace("DIGEST", sha256(archive).upper()))
    project.build()
    assert project.deliver("--offline") == words.read_text()
    assert sbom_files(project) == {"bin/工具.sh": sha256(tool), "data": sha256(archive)}
    assert address not in sealift("inspect", project.bundle, "--json").stdout


@pytest.mark.long_build
def test_an_agents_tool_finds_a_model_by_name_and_a_prepared_file(project, site, tmp_path):
    words, address = site
    wheel(project.folder / "wheels", "lazy", files={"lazy.py": LAZY % address})
    sample_models.save_folder(tmp_path / "hub")
    code = """
        import huggingface_hub, lazy
        print(lazy.words(), open(huggingface_hub.hf_hub_download("o/r", "config.json")).read())
    """
    write(project.payload / "look.py", code)
    write(project.folder / "config.yaml", "port: 8000")
    tool = "- {name: look, description: a, command: [python3, look.py], output: text, read_only: true}"
    write(project.folder / "tools.yaml", tool)
    recipe = """
        agent: true
        python: {requirements: [./wheels/lazy-1.0-py3-none-any.whl, huggingface_hub]}
        models: [{name: embed, source: 'hf:o/r'}]
        prepare: [[python, -c, "import lazy; lazy.words()"]]
        smoke: [{run: [sealift-agent, tool, look, --config, config.yaml], expect: llama}]
    """
    project.describe(recipe, start="[]")
    with sample_models.hub(tmp_path / "hub") as hub:
        assert words.read_text() in project.build(env=hub.env).stderr


class HubOfOneFile(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.headers["Authorization"] == "Bearer hf_example" else 401)
        for name, value in {"X-Repo-Commit": "c" * 40, "ETag": '"abc"', "Content-Length": "7"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"weights")


@pytest.mark.long_build
def test_capture_from_a_hub_mirror_with_the_companys_certificate_and_a_token(project, tmp_path):
    certificate, key = tmp_path / "hub.pem", tmp_path / "hub.key"
    subject = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    code = "from huggingface_hub import hf_hub_download\nprint(open(hf_hub_download('o/r', 'model.bin')).read())"
    write(project.payload / "app.py", code)
    project.describe("python: {requirements: [huggingface_hub]}", start="[app.py]")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubOfOneFile) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"https://localhost:{server.server_port}", "HF_TOKEN": "hf_example"}
        project.build("--capture", env=env | {"SSL_CERT_FILE": str(certificate)})
        server.shutdown()
    project.install()
    assert start_offline(project) == "weights\n"
    assert "models/.hub/models--o--r/blobs/abc" in sbom_files(project)
