"""Node applications, with the real Node and npm, from tiny packages in a registry on loopback."""

import base64
import hashlib
import io
import json
import tarfile

import pytest

from support import http_server, write
from wheels import NEW_GLIBC, compiled

pytestmark = pytest.mark.slow


class Registry:
    def __init__(self, folder, address):
        self.folder, self.url, self.versions = folder, f"http://{address}", {}

    def publish(self, name, version, files=None, **fields):
        """Returns the package's entry for a lock file."""
        manifest = {"name": name, "version": version, "license": "MIT", **fields}
        contents = {"package.json": json.dumps(manifest), "index.js": f"module.exports = '{version}'"} | (files or {})
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, content in contents.items():
                data = content.encode() if isinstance(content, str) else content
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
        tarball = write(self.folder / f"{integrity[7:20].encode().hex()}.tgz", packed.getvalue())
        dist = {"tarball": f"{self.url}/{tarball.name}", "integrity": integrity}
        self.versions.setdefault(name, {})[version] = manifest | {"dist": dist}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": self.versions[name]}
        write(self.folder / name, json.dumps(listing))
        return {"version": version, "integrity": integrity}


@pytest.fixture
def registry(tmp_path, monkeypatch):
    with http_server(tmp_path / "registry") as address:
        monkeypatch.setenv("npm_config_registry", f"http://{address}")
        monkeypatch.setenv("npm_config_prefer_online", "true")
        yield Registry(tmp_path / "registry", address)


def test_packages_are_locked_for_the_target_and_no_script_runs(project, registry, tmp_path):
    marker, unloadable = tmp_path / "a script ran", compiled(NEW_GLIBC, "-shared")
    registry.publish("@tools/word", "1.0.0")
    for name, cpu in (("fast-linux-x64", "x64"), ("fast-linux-x64-musl", "x64"), ("fast-linux-arm64", "arm64")):
        registry.publish(name, "1.0.0", os=["linux"], cpu=[cpu])
    registry.publish(
        "server",
        "1.0.0",
        {
            "cli.js": "#!/usr/bin/env node\nconsole.log(require('@tools/word'))",
            "prebuilds/linux-ia32/a.node": unloadable,
        },
        bin={"serve": "cli.js"},
        scripts={"postinstall": f"touch '{marker}'"},
        dependencies={"@tools/word": "^1"},
        optionalDependencies=dict.fromkeys(("fast-linux-x64", "fast-linux-x64-musl", "fast-linux-arm64"), "1"),
    )
    project.describe("node: {packages: server, version: 22}\ntarget: rhel8", start="[serve]")
    project.lock()
    assert registry.url not in (project.folder / "sealift.lock").read_text()
    registry.publish("@tools/word", "1.1.0")
    assert "were not run: server" in project.build("--no-rehearsal").stderr
    assert not marker.exists()
    project.install()
    assert project.operate("start").stdout == "1.0.0\n"
    assert not (project.current / "env/lib/node_modules").exists()
    assert not (project.current / "node_modules/server/prebuilds/linux-ia32").exists()
    sbom = json.loads((project.current / ".sealift/sbom.cdx.json").read_text())
    assert sorted(each["purl"] for each in sbom["components"] if "pkg:npm" in each["purl"]) == [
        "pkg:npm/%40tools/word@1.0.0",
        "pkg:npm/fast-linux-x64@1.0.0",
        "pkg:npm/server@1.0.0",
    ]


def test_a_projects_own_lock_is_what_ships(project, registry):
    def describe(lock_entry, wanted="^1"):
        manifest = {"dependencies": {"word": wanted}, "devDependencies": {"linter": "1"}}
        entries = {"": manifest, "node_modules/word": lock_entry, "node_modules/linter": linter | {"dev": True}}
        write(project.folder / "package.json", "\ufeff" + json.dumps(manifest, indent=1).replace("\n", "\r\n"))
        write(project.folder / "package-lock.json", json.dumps({"lockfileVersion": 3, "packages": entries}))

    tested, newest, linter = (
        registry.publish(*each) for each in (("word", "1.0.0"), ("word", "1.1.0"), ("linter", "1.0.0"))
    )
    advisory = {"id": "GHSA-1", "affected": [{"package": {"ecosystem": "npm", "name": "word"}, "versions": ["1.0.0"]}]}
    write(project.folder / "osv.json", json.dumps(advisory))
    keys = "node: {project: ., version: 22}\ntarget: rhel8\npolicy: {vulnerabilities: osv.json}"
    project.describe(keys)
    describe(tested)
    assert "word 1.0.0: GHSA-1" in project.build(code=2).stderr
    describe(tested, wanted="^1.1")
    assert "does not match package.json" in project.build(code=2).stderr
    describe(newest | {"integrity": "sha512-" + "A" * 86 + "=="})
    assert "not the one that was locked" in project.build(code=2).stderr
