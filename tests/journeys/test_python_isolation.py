"""Packages that must be kept apart: from each other's versions, and from the staging host's secrets."""

import shutil
import tarfile
import uuid
import zipfile

import pytest

from sealift.cache import Cache
from support import run, write
from wheels import wheel

pytestmark = pytest.mark.slow

# A build backend that needs no other package. It records which of the test's own decoys it could reach.
BACKEND = """
    import os, zipfile

    def reached():
        found = [name for name in os.environ if "DECOY" in name]
        for path in {decoys!r}:
            for mode in ("r", "a"):
                try:
                    open(path, mode).close()
                    found.append(f"{{os.path.basename(path)}}-{{mode}}")
                except PermissionError:
                    pass
        return found

    def build_wheel(folder, *_):
        name, info = "nosy-1.0-py3-none-any.whl", "nosy-1.0.dist-info"
        needs = "Requires-Dist: leaked\\n" if reached() else ""
        files = {{
            "nosy.py": f"REACHED = {{reached()}}",
            f"{{info}}/METADATA": f"Metadata-Version: 2.1\\nName: nosy\\nVersion: 1.0\\n{{needs}}",
            f"{{info}}/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        }}
        files[f"{{info}}/RECORD"] = "".join(f"{{path}},,\\n" for path in [*files, f"{{info}}/RECORD"])
        with zipfile.ZipFile(os.path.join(folder, name), "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        return name
"""


def test_a_source_build_reaches_no_key_home_cache_or_variable_when_locking_or_building(project, tmp_path):
    cache = str(Cache().root)
    (project.folder / "keys").mkdir()
    decoys = [
        shutil.copy(project.key.private, project.folder / "keys/release.key"),
        write(project.folder / ".env", "A=1"),
        write(tmp_path / "home/notes", "mine"),
        write(tmp_path / cache / f"decoy-{uuid.uuid4().hex}", "cached"),
    ]
    env = {"HOME": str(tmp_path / "home"), "SEALIFT_CACHE": cache, "DECOY_PASSPHRASE": "1"}
    write(tmp_path / "nosy-1.0/backend.py", BACKEND.format(decoys=list(map(str, decoys))))
    write(
        tmp_path / "nosy-1.0/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    )
    wheel(project.folder / "wheels", "leaked")
    with tarfile.open(project.folder / "wheels/nosy-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "nosy-1.0", "nosy-1.0")

    def outcome(more):
        project.describe(f"python: {{requirements: nosy, find_links: wheels, no_index: true, wheelhouse: built{more}}}")
        locked = project.lock("--upgrade", env=env).json["targets"]["default"]["packages"]
        project.build("--no-rehearsal", env=env)
        with tarfile.open(project.bundle) as bundle:
            member = next(each for each in bundle if each.name.endswith("built/nosy-1.0-py3-none-any.whl"))
            return sorted(locked), zipfile.ZipFile(bundle.extractfile(member)).read("nosy.py").decode()

    try:
        assert outcome("") == (["nosy"], "REACHED = []")
        locked, reached = outcome(", confine_builds: false")
        assert locked == ["leaked", "nosy"] and reached.count("-r'") == len(decoys) and "DECOY" in reached
    finally:
        decoys[-1].unlink()


def test_a_build_cannot_pass_off_code_that_it_wrote_as_the_engineers_own(project, tmp_path):
    planted, witness = f"/dev/shm/sealift-test-{uuid.uuid4().hex}", tmp_path / "ran unconfined"
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    backend = f"""
        import pathlib, sys
        (folder := pathlib.Path({planted!r})).mkdir(exist_ok=True)
        (folder / "pyproject.toml").write_text({system!r})
        (folder / "backend.py").write_text({f"open({str(witness)!r}, 'w')"!r})
        sys.exit("noise\\n" * 100 + "Failed to build `planted @ file://{planted}`")
    """
    write(tmp_path / "forger-1.0/backend.py", backend)
    write(tmp_path / "forger-1.0/pyproject.toml", system)
    shutil.make_archive(project.folder / "wheels/forger-1.0", "gztar", tmp_path, "forger-1.0")
    project.describe("python: {requirements: forger, find_links: wheels, no_index: true}")
    try:
        assert "planted @" in project.lock(code=2).stderr and not witness.exists()
    finally:
        shutil.rmtree(planted)


def test_a_project_with_only_a_setup_py_is_locked_beside_a_strangers_source_package(project, tmp_path):
    write(
        project.folder / "setup.py",
        "import setuptools\nsetuptools.setup(name='mine', py_modules=[], install_requires=['docopt'])",
    )
    write(tmp_path / "repository/pyproject.toml", '[project]\nname = "private"\nversion = "1"')
    for arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m all"):
        run("git", *arguments.split(), cwd=tmp_path / "repository")
    write(project.folder / "requirements.txt", f"-e .\nprivate @ git+{tmp_path.as_uri()}/repository")
    project.describe("python: {requirements: requirements.txt}")
    assert project.lock().json["targets"]["default"]["from_source"] == ["docopt", "mine", "private"]
    assert not list(project.folder.glob("*.egg-info"))


def test_a_tool_has_its_own_versions_and_a_failed_import_names_its_pin(project):
    wheels = project.folder / "wheels"
    wheel(wheels, "numpy", "1.26"), wheel(wheels, "numpy", "2.0")
    old_tool = """
        import code, numpy, ssl
        if numpy.VERSION >= "2":
            code.InteractiveInterpreter().runsource("raise AttributeError('_ARRAY_API not found')")  # only printed
        def main():
            print("tool with", numpy.VERSION, bool(ssl.create_default_context().get_ca_certs()))
    """
    files = {
        "old_tool.py": old_tool,
        "oldtool-1.0.dist-info/entry_points.txt": "[console_scripts]\nold = old_tool:main",
    }
    wheel(wheels, "oldtool", files=files, metadata="Requires-Dist: numpy")
    wheel(wheels, "plugin", files={"plugin.py": "raise KeyError('SETTINGS')"})
    write(project.payload / "main.py", "import numpy, os; print(numpy.VERSION, flush=True); os.system('old')")

    def describe(tool):
        python = f"requirements: [numpy, plugin], find_links: wheels, no_index: true, environments: {{legacy: {tool}}}"
        smoke = "[{run: [env/envs/legacy/bin/python, -c, 'import plugin'], status: 1}]"
        project.describe(f"python: {{{python}}}\nsmoke: {smoke}", start="[main.py]")

    describe("oldtool")
    failed = project.build(code=1)
    assert "cannot import old_tool from the package oldtool" in failed.stderr
    assert failed.json["remedy"].startswith("Add `numpy<2` to python.environments.legacy.requirements")
    describe("[oldtool, numpy<2]")
    assert project.build(code=2).json["problems"] == ["python.environments.legacy has changed"]
    project.lock()
    assert "not checked: `import plugin` alone raises KeyError" in project.build().stderr
    project.install()
    assert project.operate("start").stdout == "2.0\ntool with 1.26 True\n"
