"""A backup is consistent while the application runs, and a restore never rewinds records."""

import sqlite3
import sys
from contextlib import closing

import pytest

from sealift_runtime import programs
from sealift_runtime.backup import create
from services import Service
from support import run, runtime, wait_for, write

# Two databases, each of which gets every transfer. The state's is written first.
BANK = """
import os, sqlite3
databases = [sqlite3.connect(os.environ[name] + "/bank.db") for name in ("SEALIFT_STATE_DIR", "SEALIFT_RECORDS_DIR")]
for db in databases:
    db.executescript("pragma journal_mode=wal; pragma synchronous=off; create table if not exists transfer (note)")
open(os.environ["SEALIFT_RUN_DIR"] + "/heartbeat", "w").close()
while True:
    for db in databases:
        db.execute("insert into transfer values (randomblob(50))")
        db.commit()
"""
KILLED_IN_A_PAUSE = """
import os, pathlib, sys
from sealift_runtime.root import Root
from sealift_runtime.service import pause, run_lock
root = Root(pathlib.Path(sys.argv[1]))
with pause.paused(root, run_lock.leader(root)):
    os._exit(9)
"""


def transfers(folder):
    with closing(sqlite3.connect(folder / "bank.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return db.execute("select count(*) from transfer").fetchone()[0]


@pytest.fixture
def second(app, tmp_path):
    """The same application on another host."""
    made = Service(tmp_path / "second", app.key)
    yield made
    made.operate("stop", code=None)


def test_a_busy_application_is_backed_up_at_one_moment_and_keeps_running(app, tmp_path):
    write(app.payload / "bank.py", BANK)
    app.describe("health: {heartbeat: true}", start=f"['{sys.executable}', bank.py]")
    app.build()
    app.install()
    pid = app.operate("start", "--detach", "--json").json["pid"]
    for number in range(3):
        backup = tmp_path / f"{number}.tar.gz"
        assert app.operate("backup", "-o", backup, "--json").json["paused_seconds"]
        runtime("restore", backup, "--root", copy := tmp_path / str(number))
        assert 0 <= transfers(copy / "state") - transfers(copy / "records") <= 1
    assert transfers(tmp_path / "2/state") > transfers(tmp_path / "0/state") and app.status()["pid"] == pid
    assert backup.stat().st_mode & 0o077 == 0 and "already exists" in app.operate("backup", "-o", backup, code=2).stderr


@pytest.mark.parametrize("order", [("restore", "install"), ("install", "restore")])
def test_a_new_host_gets_the_state_the_settings_the_secrets_and_the_trust(service, second, tmp_path, order):
    old = service.bundle
    service.operate("install", service.release("2", more="  password: {type: secret, env: PASSWORD}"))
    service.operate("config", "set", "limit=7", "password", input=b"S3cr3t\n")
    service.operate("backup", "-o", backup := tmp_path / "backup.tar.gz")
    trust = ["--trust", service.key.public] if order[0] == "install" else []
    for verb in order:
        second.operate(verb, *([backup] if verb == "restore" else [service.bundle, *trust]))
    second.operate("start", "--detach")
    assert second.starts() == [*service.starts(), "good 2"]
    assert second.operate("config", "show", "--json").json["settings"]["limit"]["value"] == "7"
    assert [path.read_text() for path in (second.root / "secrets").iterdir()] == ["S3cr3t"]
    assert "is below 2" in second.operate("install", old, code=3).stderr
    assert "already running" in second.operate("restore", backup, code=1).stderr


def test_a_restore_keeps_newer_records_and_the_state_that_it_replaces(service, second, tmp_path):
    def records(host):
        return (host.root / "records/starts").read_text().count("\n")

    service.operate("backup", "-o", first := tmp_path / "first.tar.gz")
    second.operate("restore", first)
    second.operate("install", service.bundle)
    for host in (service, second, second):
        host.operate("stop")
        host.operate("start", "--detach")
        host.operate("stop")
    second.operate("backup", "-o", later := tmp_path / "later.tar.gz")
    for host, count in ((service, 2), (second, 3)):
        assert "records are newer" in host.operate("restore", first).stderr
        assert (len(host.starts()), records(host)) == (1, count)
        assert next(host.root.glob("snapshots/*/starts")).read_text().count("\n") == count

    assert "had records of its own" in service.operate("restore", later).stderr  # moving back to the first host
    assert (records(service), len(list(service.root.glob("records-before-*/starts")))) == (3, 1)


def test_a_wrong_or_damaged_backup_changes_nothing(service, project, tmp_path):
    service.operate("stop")
    service.operate("backup", "-o", backup := tmp_path / "backup.tar.gz")
    cut = write(tmp_path / "cut.tar.gz", backup.read_bytes()[:-20])
    assert "cannot be unpacked" in service.operate("restore", cut, code=3).stderr
    assert "is not a backup" in service.operate("restore", service.bundle, code=2).stderr
    assert (service.starts(), service.status()["snapshots"]) == (["good 1"], [])
    project.root = tmp_path / "other"
    project.describe(name="other")
    project.build()
    project.install()
    assert "holds other" in project.operate("restore", backup, code=3).stderr


def test_the_application_resumes_when_a_backup_is_killed_during_its_pause(service):
    run(sys.executable, "-c", KILLED_IN_A_PAUSE, service.root, code=9)
    beat = (service.root / "run/heartbeat").stat().st_mtime_ns
    wait_for(lambda: (service.root / "run/heartbeat").stat().st_mtime_ns != beat)
    assert service.starts() == ["good 1"]


def test_a_full_disk_is_reported_and_not_the_broken_pipe_that_follows():
    with (
        open("/dev/full", "wb") as full,
        pytest.raises(OSError, match="No space"),
        create._compressing(full.fileno()) as pipe,
    ):
        programs.run(["head", "-c", "9000000", "/dev/urandom"], "it failed", stdout=pipe)
