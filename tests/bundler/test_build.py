import json
import os
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12

from sealift.policy import secrets
from sealift_runtime.format.table import MAX_CHUNK
from support import PROGRAMS, Project, noise, run, runtime, sealift, snapshot, wait_for, write


def test_the_starter_recipe_builds_as_its_comments_say(tmp_path):
    sealift("init", cwd=tmp_path)
    secret = {"SEALIFT_PASSPHRASE": "口令 one"}
    sealift("keygen", "release", cwd=tmp_path, env=secret)
    sealift("build", "recipe.yaml", "--key", "keys/release.key", "-o", "my-app.tar.gz", cwd=tmp_path, env=secret)
    runtime("install", "my-app.tar.gz", "--root", "root", "--trust", "keys/release.pub", cwd=tmp_path)
    assert "Your application's settings" in runtime("start", "--root", "root", cwd=tmp_path).stdout
    assert "already exists" in sealift("init", tmp_path, code=2).stderr


def test_folder_time_umask_and_cache_do_not_change_a_byte(project, tmp_path):
    write(project.payload / "weights", noise(6_000_000))
    first = project.build().json
    other = Project(tmp_path / "elsewhere", project.key)
    write(other.payload / "weights", noise(6_000_000), 0o600)
    os.utime(other.payload / "weights", (5, 5))
    second = other.build("--cache", tmp_path / "other cache", umask=0o077, env={"TZ": "Asia/Shanghai"}).json
    assert first["release_id"] == second["release_id"]
    assert project.bundle.read_bytes() == other.bundle.read_bytes()


def test_the_release_id_depends_on_neither_key_nor_compression(project, stranger):
    first = project.build().json["release_id"]
    project.key = stranger
    project.describe("compression: auto")
    assert project.build().json["release_id"] == first


def test_inspect(project, stranger):
    built = project.build().json
    shown = sealift("inspect", project.bundle, "--json").json
    assert (shown["name"], shown["version"], shown["release_id"]) == ("app", "1.0.0", built["release_id"])
    assert (shown["verified"], shown["vulnerabilities"]) == (False, {"status": "not scanned"})
    assert "not verified" in sealift("inspect", project.bundle).stdout
    assert sealift("inspect", project.bundle, "--trust", project.key.public, "--json").json["verified"]
    sealift("inspect", project.bundle, "--trust", stranger.public, code=3)


def test_the_path_of_each_file_in_the_release(project):
    for name in ("a.txt", "tree/keep", "tree/drop.log", "tree/.git/config", "tree/deep/drop.log"):
        write(project.folder / name, name)
    (project.folder / "tree/absolute").symlink_to(project.folder / "tree/keep")
    write(
        project.recipe,
        """
        name: app
        version: 1
        start: [/bin/true]
        files:
          - a.txt
          - {source: a.txt, dest: in/}
          - {source: a.txt, dest: as/b.txt}
          - {source: tree, exclude: ["*.log"]}
        """,
    )
    project.deliver()
    found = snapshot(project.current)
    assert sorted(set(found) - {"start.sh"}) == [
        "a.txt",
        "as",
        "as/b.txt",
        "in",
        "in/a.txt",
        "tree",
        "tree/absolute",
        "tree/deep",
        "tree/keep",
    ]
    assert found["tree/absolute"] == ("link", "keep")


def test_a_bundle_never_contains_the_previous_output(project):
    write(project.recipe, "name: app\nversion: 1\nfiles: [.]\nconfig: config.yaml\nstart: [payload/bin/run.sh]")
    project.bundle = project.folder / "app.tar.gz"
    assert project.build().json["release_id"] == project.build().json["release_id"]


def test_everything_that_cannot_be_shipped_is_listed(project):
    (project.payload / "out").symlink_to("../recipe.yaml")
    (project.payload / "broken").symlink_to("nowhere")
    os.mkfifo(project.payload / "pipe")
    write(project.payload / "config.yaml", "another")
    write(project.payload / os.fsdecode("文件".encode("gbk")), "x")
    problems = "\n".join(project.build(code=2).json["problems"])
    for cause in (
        "which is outside",
        "link is broken",
        "pipe or socket",
        "config.yaml: recipe.yaml:4 and `config`",
        "must be UTF-8",
    ):
        assert cause in problems


@pytest.mark.parametrize(
    ("content", "mode", "start", "message"),
    [
        ("#!/bin/sh\n", 0o644, "[bin/run.sh]", "not executable"),
        ("#!/bin/sh\r\ntrue\r\n", 0o755, "[bin/run.sh]", "Windows line endings"),
        ("\ufeff#!/bin/sh\n", 0o755, "[bin/run.sh]", "no BOM"),
        ("", 0o755, "[bin/rnu.sh]", "bin/rnu.sh is not in the release"),
        ("", 0o755, "[python, main.py]", "Add a `python` section"),
    ],
)
def test_a_start_command_that_cannot_run_fails_on_staging(project, content, mode, start, message):
    write(project.payload / "bin/run.sh", content.encode(), mode)
    project.describe(start=start)
    refusal = project.build(code=2).stderr
    assert message in refusal and "recipe.yaml:6: start" in refusal


def private_keys():
    curve, large = ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 2048)
    locked = serialization.BestAvailableEncryption(b"secret")
    for key in (curve, large):
        for protection in (NoEncryption(), locked):
            yield key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, protection)
            yield key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, protection)
            yield key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, protection)
        yield key.private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    yield ed25519.Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    yield pkcs12.serialize_key_and_certificates(b"x", curve, None, None, locked)
    pem = curve.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    yield json.dumps({"private_key": pem}).encode()
    yield ("key: |\n  " + pem.replace("\n", "\r\n  ")).encode()
    yield pem.encode("utf-16")


def test_private_keys_are_known_by_content(key):
    assert [data for data in private_keys() if not secrets.find(data, [], at_start=True)] == []
    harmless = [key.public.read_bytes(), b'START = b"-----BEGIN PRIVATE KEY-----"\nEND = None', noise(5000)]
    assert [data for data in harmless if secrets.find(data, [], at_start=True)] == []


def test_a_private_key_is_never_shipped_and_the_old_bundle_stays(project):
    project.build()
    before, pem = snapshot(project.bundle.parent), project.key.private.read_bytes()
    write(project.payload / "notes.txt", pem)
    write(project.payload / "backup.tar", noise(MAX_CHUNK - 20) + pem)
    write(project.folder / "config.yaml", pem)
    problems = project.build(code=2).json["problems"]
    assert problems == [f"{name} holds a private key" for name in ("backup.tar", "config.yaml", "notes.txt")]
    assert snapshot(project.bundle.parent) == before
    project.describe("policy: {allow_private_keys: ['*.tar', config.yaml, notes.txt]}")
    project.build()


def test_a_killed_build_leaves_no_file(project):
    with (project.payload / "large").open("wb") as file:
        file.truncate(20 << 30)
    project.bundle.parent.mkdir()
    command = [PROGRAMS / "sealift", "build", project.recipe, "--key", project.key.private, "-o", project.bundle]
    with subprocess.Popen(command) as process:
        wait_for(lambda: str(project.bundle.parent) in run("ls", "-lN", f"/proc/{process.pid}/fd", code=None).stdout)
        process.kill()
    assert list(project.bundle.parent.iterdir()) == []


def test_several_targets_give_several_bundles(project):
    project.describe("target: [centos7, rhel9-aarch64]")
    paths = [bundle["path"] for bundle in project.build().json["bundles"]]
    assert [os.path.basename(path) for path in paths] == ["app-centos7.tar.gz", "app-rhel9-aarch64.tar.gz"]
    assert [sealift("inspect", path, "--json").json["host"]["arch"] for path in paths] == ["x86_64", "aarch64"]


def test_a_bundle_of_source_code_is_within_5_percent_of_gzip(project):
    shutil.copytree(os.path.dirname(json.__file__) + "/../asyncio", project.payload / "code")
    shutil.copy(os.path.realpath(shutil.which("bash")), project.payload)
    project.build()
    rival = subprocess.run(["tar", "-czf", "-", "-C", project.payload, "."], capture_output=True)
    assert project.bundle.stat().st_size <= 1.05 * len(rival.stdout)
