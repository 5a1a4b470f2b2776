"""An upgrade from a full bundle links the files that are installed already, and never takes a bad one."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from sealift_runtime import disk
from support import PROGRAMS, Project, noise, run, runtime, sealift, snapshot, wait_for, write

WEIGHTS = noise(9_000_000)  # three chunks
MODULES = 600  # enough for worker processes


@pytest.fixture(scope="module")
def built(tmp_path_factory, key):
    project = Project(tmp_path_factory.mktemp("built"), key)
    write(project.payload / "weights", WEIGHTS)
    write(project.payload / "one chunk", noise(2_000_000, 1))
    write(project.payload / "tool", "#!/bin/sh\n")
    write(project.payload / '旧 "name"', "moves")
    for number in range(MODULES):
        write(project.payload / f"lib/{number}.py", f"number = {number}\n" * 20)
    project.old = project.bundle
    project.build()
    (project.payload / '旧 "name"').rename(project.payload / "lib/新 name")
    (project.payload / "tool").chmod(0o755)
    write(project.payload / "lib/7.py", "changed")
    project.bundle = project.folder / "new.tar.gz"
    project.describe(version="2.0")
    project.build()
    return project


@pytest.fixture
def site(built, tmp_path):
    """A root with the first release. `install` then upgrades it."""
    site = Project(tmp_path, built.key)
    site.bundle, site.payload = built.old, built.payload
    site.before = Path(site.install().json["folder"])
    site.bundle = built.bundle
    return site


def edit_in_place(path, offset=0):
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"edit")
    path.chmod(0o444)


def assert_is_the_signed_release(site):
    assert snapshot(site.current, (".sealift", "config.yaml", "config.yaml.md5", "start.sh")) == snapshot(site.payload)
    assert site.operate("check", "--json").json["version"] == "2.0"


def shared(site):
    inodes = {path.lstat().st_ino for path in site.before.rglob("*")}
    files = (path for path in site.current.rglob("*") if path.lstat().st_ino in inodes)
    return {str(path.relative_to(site.current)) for path in files}


def test_equal_files_are_stored_once_and_each_release_stands_without_the_other(site):
    site.install()
    assert_is_the_signed_release(site)
    linked = shared(site)
    assert {"weights", "one chunk", "lib/新 name", "bin/run.sh", "lib/0.py"} < linked and len(linked) > MODULES
    assert not linked & {"config.yaml", "config.yaml.md5", "tool", "lib/7.py"}
    assert site.operate("rollback", "--json").json["folder"] == str(site.before)
    site.operate("rollback", "--to", "2.0")
    disk.remove_tree(site.before)
    assert_is_the_signed_release(site)


@pytest.mark.parametrize("source", ["a file", "a pipe", "volumes"])
def test_no_changed_file_of_the_old_release_reaches_the_new_one(site, tmp_path, source):
    old = site.before
    (old / "lib").chmod(0o755)
    edit_in_place(old / "weights", 5_000_000)
    edit_in_place(old / "one chunk")
    edit_in_place(old / "lib/1.py")
    (old / "lib/2.py").unlink()
    (old / "lib/3.py").chmod(0o666)
    edit_in_place(old / "lib/4.py", (old / "lib/4.py").stat().st_size)
    (old / "lib/5.py").rename(tmp_path / "outside")
    (old / "lib/5.py").symlink_to(tmp_path / "outside")
    if os.geteuid() == 0:
        os.chown(old / "lib/6.py", 12345, 12345)  # that user could change it later
    else:
        (old / "lib/6.py").chmod(0o644)
    (old / "lib/8.py").chmod(0o555)
    (old / "lib/9.py").unlink()
    os.mkfifo(old / "lib/9.py", 0o444)
    edited = (old / "weights").read_bytes()

    if source == "volumes":
        sealift("split", site.bundle, "--size", "4MB", "--parity", "1volume", "-o", tmp_path / "media")
        sorted((tmp_path / "media").glob("*"), key=lambda path: path.stat().st_size)[-1].unlink()
    given = {"a file": site.bundle, "a pipe": "-", "volumes": tmp_path / "media"}[source]
    done = site.operate("install", given, input=site.bundle.read_bytes() if given == "-" else None)

    assert_is_the_signed_release(site)
    linked = shared(site)
    assert "lib/0.py" in linked and not linked & {"weights", "one chunk", *(f"lib/{n}.py" for n in range(1, 10))}
    assert f"warning: weights in {old.name} is not as it was signed" in done.stderr
    assert (old / "weights").read_bytes() == edited


def test_damage_to_the_bundle_is_refused_even_where_its_bytes_are_not_needed(site):
    whole, before = site.bundle.read_bytes(), snapshot(site.root)
    in_weights = whole.index(WEIGHTS[5_000_000:5_000_020])
    in_small_files = whole.index(noise(2_000_000, 1)[:20]) - 1000
    for at in (in_weights, in_small_files):
        damaged = write(site.folder / "damaged.tar.gz", whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert "these bytes hold" in site.operate("install", damaged, code=3).stderr
    assert snapshot(site.root) == before


def test_a_repair_mends_every_release_that_shared_the_damaged_file(site):
    damaged = Path(site.install().json["folder"])
    edit_in_place(damaged / "weights", 8_999_000)
    edit_in_place(damaged / "lib/新 name")
    site.operate("rollback", code=3)
    assert f"also repaired weights in {site.before.name}" in site.operate("repair", site.bundle).stderr
    assert_is_the_signed_release(site)
    assert {"weights", "one chunk", "lib/新 name"} < shared(site)
    assert (damaged / "lib/新 name").read_text() == "edits"
    site.operate("rollback")
    assert site.operate("prune", "--keep", "1", "--json").json["removed"] == [damaged.name]
    site.operate("check")


def test_an_upgrade_needs_space_only_for_what_changed_unless_the_old_file_is_damaged(built, tmp_path):
    script = """
        mount -t tmpfs -o size=17m none "$0" && cd "$0" && "$1" install "$2" --root r --trust "$4" || exit 9
        printf edit | dd of=r/current/weights conv=notrunc status=none
        "$1" install "$3" --root r; echo "damaged: $?, $(ls -A r/releases | wc -l)"
        dd if="$5" of=r/current/weights conv=notrunc status=none
        "$1" install "$3" --root r && "$1" check --root r
    """
    files = PROGRAMS / "sealift-runtime", built.old, built.bundle, built.key.public, built.payload / "weights"
    done = run("unshare", "-rm", "sh", "-c", script, tmp_path, *files)
    assert "damaged: 4, 1" in done.stdout and "filled up" in done.stderr and "intact: app 2.0" in done.stdout


def test_a_user_with_no_privilege_upgrades_and_repairs(built, tmp_path):
    def operate(*arguments):
        user = "unshare", "--map-user=1000", "--map-group=1000"
        run(*user, PROGRAMS / "sealift-runtime", *arguments, "--root", tmp_path / "root")

    operate("install", built.old, "--trust", built.key.public)
    operate("install", built.bundle)
    edit_in_place(tmp_path / "root/current/weights")
    operate("repair", built.bundle)
    operate("rollback")


def workers_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@contextmanager
def held_upgrade(site):
    """The warning about an edited file holds a worker, because its standard error is a full pipe."""
    edit_in_place(site.before / "lib/1.py")
    reader, writer = os.pipe()
    os.write(writer, bytes(1 << 16))
    command = [PROGRAMS / "sealift-runtime", "install", site.bundle, "--root", site.root]
    with subprocess.Popen(command, stderr=writer) as process, open(reader, "rb") as errors:
        os.close(writer)
        wait_for((site.root / "releases/.staging/lib/0.py").exists)
        yield process
        process.errors = errors.read()  # to its end, which comes only when every worker has gone


@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL", "a killed worker"])
def test_an_interrupted_upgrade_leaves_no_worker_and_the_old_release_as_it_was(site, how):
    with held_upgrade(site) as process:
        before = snapshot(site.before)
        if how == "a killed worker":
            for pid in workers_of(process):
                with suppress(ProcessLookupError):  # the install has ended the others
                    os.kill(pid, signal.SIGKILL)
        else:
            process.send_signal(getattr(signal, how))
    said = {"SIGTERM": b"interrupted", "SIGKILL": b"", "a killed worker": b"a worker process was killed"}[how]
    assert process.returncode != 0 and said in process.errors and b"Traceback" not in process.errors
    assert (site.root / "releases/.staging").exists() == (how == "SIGKILL")
    assert (site.current.resolve(), snapshot(site.before)) == (site.before, before)
    runtime("install", site.bundle, "--root", site.root)
    assert_is_the_signed_release(site)
