import os
import shutil
import signal
import subprocess

import pytest

from support import PROGRAMS, Project, noise, run, runtime, wait_for, write


@pytest.fixture(scope="module")
def pristine(tmp_path_factory, key):
    project = Project(tmp_path_factory.mktemp("pristine"), key)
    write(project.payload / "weights", noise(5_000_000))
    write(project.payload / "empty", "")
    (project.payload / "latest").symlink_to("weights")
    project.build()
    project.install()
    return project.root


@pytest.fixture
def root(pristine, tmp_path):
    """A copy, which also shows that a root can be moved."""
    copy = shutil.copytree(pristine, tmp_path / "root", symlinks=True)
    run("chmod", "-R", "u+w", copy)
    return copy


CHANGES = {
    "touch .sealift/segments.txt": "extra: .sealift/segments.txt",
    "printf x | dd of=weights bs=1 seek=4500000 conv=notrunc": "changed: weights",
    "echo >> weights": "changed: weights (5000001 bytes",
    "echo >> empty": "changed: empty",
    "echo 'timeout: 99' > config.yaml; md5sum config.yaml > config.yaml.md5": "changed: config.yaml (SHA-256",
    "rm config.yaml": "missing: config.yaml",
    "rm -r bin": "missing: bin/run.sh",
    "touch bin/extra.so": "extra: bin/extra.so",
    "mkdir -p a/b; touch a/b/c": "extra: a/b/c",
    "touch .sealift/extra": "extra: .sealift/extra",
    "touch \"$(printf 'a\\033b\\377')\"": "extra: a\\x1bb\\xff",
    "ln -sf empty latest": "changed: latest",
    "cp weights ../copy; ln -sf ../copy weights": "changed: weights (a link",
    "mv bin ../bin; ln -s ../bin bin": "changed: bin (a link",
    "rm config.yaml; mkfifo config.yaml": "changed: config.yaml",
    "chmod -x bin/run.sh": "changed: bin/run.sh (mode",
    "chmod u+s bin/run.sh": "changed: bin/run.sh (mode",
    "chmod o+w bin": "changed: bin (others",
    "echo >> .sealift/files.jsonl": "changed: .sealift/files.jsonl",
    'sed -i \'s/payload":"e/payload":"f/\' .sealift/release.dsse.json': ".sealift/release.dsse.json",
    "rm .sealift/release.dsse.json": "missing: .sealift/release.dsse.json",
    "rm ../../trust/keys.pem": "holds no keys",
    "ln -sfn /tmp ../../current": "should be a link to a folder in",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_stops_the_start_and_is_named(root, change):
    run("sh", "-c", change, cwd=(root / "current").resolve())
    refusal = runtime("start", "--root", root, code=3)
    assert CHANGES[change] in refusal.stderr
    assert refusal.stdout == ""


def test_all_problems_are_listed_at_once(root):
    runtime("check", "--root", root)
    run("sh", "-c", "rm empty; touch new; echo >> bin/run.sh", cwd=root / "current")
    problems = runtime("check", "--root", root, "--json", code=3).json["problems"]
    assert [problem.split(" (")[0] for problem in problems] == ["changed: bin/run.sh", "missing: empty", "extra: new"]


def test_start_runs_in_the_release_and_passes_on_its_status(project):
    write(project.payload / "status", "7")
    project.build()
    project.install()
    assert project.operate("start", code=7).stdout == f"hello from {project.current.resolve()}\n"


def test_the_environment_is_clean_and_arguments_stay_text(project):
    write(project.payload / "bin/run.sh", '#!/bin/sh\necho "$1"; env; grep SigIgn /proc/self/status\n', 0o755)
    project.describe("env: {LEVEL: 3.10}", start="[bin/run.sh, '$(id) `id`; 你好']")
    project.build()
    project.install()
    lines = project.operate("start", env={"PYTHONPATH": "/x", "LLAMA_ARG_TOOLS": "all"}).stdout.splitlines()
    assert lines[0] == "$(id) `id`; 你好"
    assert {"LEVEL=3.10", f"SEALIFT_STATE_DIR={project.root}/state"} <= set(lines)
    assert not any(line.startswith(("PYTHONPATH", "LLAMA")) for line in lines)
    assert not int(lines[-1].split()[1], 16) & 1 << signal.SIGPIPE - 1


def test_status_knows_the_running_process_and_a_second_start_is_refused(project):
    write(project.payload / "bin/run.sh", "#!/bin/sh\necho up\nexec sleep 60\n", 0o755)
    project.build()
    project.install()
    command = [PROGRAMS / "sealift-runtime", "start", "--root", project.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"up\n"
            assert project.operate("status", "--json").json["pid"] == process.pid
            assert "already running" in project.operate("start", code=1).stderr
        finally:
            os.kill(process.pid, signal.SIGTERM)
    wait_for(lambda: not project.operate("status", "--json").json["running"])
