"""Run the commands as a user does, and make the files that users bring."""

import base64
import functools
import http.server
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

import fork_server

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
RUN_SH = '#!/bin/sh\necho "hello from $(pwd)"\nexit "$(cat status 2>/dev/null || echo 0)"\n'


class CommandResult(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def run(*command, code=0, env=None, input=None, **options):
    words, env = [str(word) for word in command], os.environ | (env or {})
    if fork_server.can_start(words, env) and input is None and options.keys() <= {"cwd", "timeout"}:
        done = fork_server.run(words, env, **options)
    else:
        stdin = {"stdin": subprocess.DEVNULL} if input is None else {"input": input}
        done = subprocess.run(words, capture_output=True, env=env, **stdin | options)
    ran = CommandResult(
        command, done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    )
    assert code is None or ran.returncode == code, ran.stdout + ran.stderr
    assert "Traceback" not in ran.stderr or "rehearsal failed" in ran.stderr or "cannot be built" in ran.stderr, (
        ran.stderr
    )
    return ran


def sealift(*arguments, **options):
    return run(PROGRAMS / "sealift", *arguments, **options)


def runtime(*arguments, **options):
    return run(PROGRAMS / "sealift-runtime", *arguments, **options)


def agent(*arguments, **options):
    return run(PROGRAMS / "sealift-agent", *arguments, **options)


def write(path, content, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
    path.chmod(mode)
    return path


def noise(length, seed=0):
    return random.Random(seed).randbytes(length)


def snapshot(folder, skip=(".sealift",)):
    """Each path's kind and content, and whether it is executable."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if name.parts[0] in skip:
            continue
        if path.is_symlink():
            found[str(name)] = "link", os.readlink(path)
        else:
            found[str(name)] = ("dir",) if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


class Key(NamedTuple):
    private: Path
    public: Path
    fingerprint: str


def make_key(folder, *options):
    made = sealift("keygen", "test", "--dir", folder, "--no-passphrase", "--json", *options).json
    return Key(Path(made["private_key"]), Path(made["public_key"]), made["fingerprint"])


def make_certificate(folder, address="127.0.0.1"):
    """A self-signed cert.pem, and its key.pem."""
    folder.mkdir(parents=True, exist_ok=True)
    subject = "-subj", "/CN=agent", "-addext", f"subjectAltName=IP:{address}"
    files = "-keyout", folder / "key.pem", "-out", folder / "cert.pem"
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject, *files)
    return folder / "cert.pem"


class Project:
    """A recipe's folder. It starts as the smallest recipe, and `more` adds to it."""

    def __init__(self, folder, key):
        self.folder, self.key = folder, key
        self.payload, self.recipe = folder / "payload", folder / "recipe.yaml"
        self.bundle, self.root = folder / "out" / "app.tar.gz", folder / "root"
        self.current = self.root / "current"
        write(self.payload / "bin/run.sh", RUN_SH, 0o755)
        write(folder / "config.yaml", "timeout: 30\n")
        self.describe()

    def describe(self, more="", *, start="[bin/run.sh]", name="app", version="1.0.0"):
        basics = f"name: {name}\nversion: {version}\nfiles:\n  - {{source: payload, dest: .}}\nconfig: config.yaml\n"
        write(self.recipe, f"{basics}start: {start}\n{textwrap.dedent(more)}")

    def build(self, *options, **how):
        return sealift("build", self.recipe, "--key", self.key.private, "-o", self.bundle, "--json", *options, **how)

    def lock(self, *options, **how):
        return sealift("lock", self.recipe, "--json", *options, **how)

    def install(self, **how):
        return runtime("install", self.bundle, "--root", self.root, "--trust", self.key.public, "--json", **how)

    def operate(self, verb, *options, **how):
        return runtime(verb, "--root", self.root, *options, **how)

    def deliver(self, *options):
        """Build, install and start. Returns what the application printed."""
        self.build(*options)
        self.install()
        return self.operate("start").stdout


def free_port():
    """A port that stays free: no other test process hands it out, and the kernel gives it to no client."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_own_ports()[0]))):
            return port


@functools.cache
def _own_ports():
    """A block below the kernel's own range, claimed by the name of a socket for as long as this process lives."""
    claim = socket.socket(socket.AF_UNIX)
    for first in range(10_000, 32_500, 250):
        with suppress(OSError):
            claim.bind(f"\0sealift tests, ports from {first}")
            return itertools.cycle(range(first, first + 250)), claim
    raise AssertionError("too many test processes are running: no block of ports is free")


@contextmanager
def http_server(folder, login=None):
    """Serve a folder on loopback, to those who give the `user:password` if there is one."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.send_error(401)
            return super().send_head()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextmanager
def serving(command, port):
    """Start an agent, and give its process and a client once it is healthy."""

    def is_healthy():
        assert process.poll() is None, "the agent ended"
        try:
            return client.get("/health").is_success
        except httpx.TransportError:
            return False

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client:
        words = [str(word) for word in command]
        can_fork = fork_server.can_start(words, os.environ)
        process = fork_server.Process(words, os.environ) if can_fork else subprocess.Popen(words)
        try:
            wait_for(is_healthy)
            yield process, client
        finally:
            process.terminate()
            process.wait(30)
