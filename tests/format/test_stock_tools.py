"""A bundle is an ordinary tar.gz."""

import io
import re
import tarfile

import pytest

from sealift_runtime.format import tar
from sealift_runtime.format.table import Entry
from support import REPOSITORY, Project, make_key, noise, run, snapshot, write


@pytest.fixture(scope="module")
def built(tmp_path_factory, key):
    project = Project(tmp_path_factory.mktemp("stock"), key)
    long = "/".join(["folder-" + "n" * 60] * 4)
    write(project.payload / long / "文件.txt", "far down")
    write(project.payload / '政策 "一" \\ $x.txt', "text\n" * 100_000)
    write(project.payload / "weights.bin", noise(9_000_001))
    write(project.payload / "empty", "")
    (project.payload / "nothing").mkdir()
    (project.payload / "shortcut").symlink_to(f"{long}/文件.txt")
    project.build()
    project.install()
    return project


@pytest.mark.parametrize("program", [["tar"], ["busybox", "tar"], ["bsdtar"]])
def test_each_tar_unpacks_what_the_runtime_installs(built, tmp_path, program):
    done = run(*program, "-xzf", built.bundle, "-C", tmp_path, env={"LC_ALL": "C.UTF-8"})
    assert done.stderr == ""
    assert snapshot(tmp_path) == snapshot(built.current)
    assert snapshot(built.payload).items() <= snapshot(tmp_path).items()


def test_python_reads_it_as_a_stream(built, tmp_path):
    with tarfile.open(built.bundle, "r|gz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert snapshot(tmp_path) == snapshot(built.current)


def test_gzip_and_md5sum_agree(built):
    run("gzip", "-t", built.bundle)
    assert run("md5sum", "-c", "config.yaml.md5", cwd=built.current).stdout == "config.yaml: OK\n"


def test_a_file_of_200_gb_has_a_header_that_every_tar_reads():
    header = tar.header(Entry("big", "file", size=200 * 10**9))
    with tarfile.open(fileobj=io.BytesIO(header + bytes(10240)), mode="r|") as archive:
        assert archive.next().size == 200 * 10**9
    for program in (["tar"], ["busybox", "tar"], ["bsdtar"]):
        assert "200000000000" in run(*program, "-tvf", "-", input=header + bytes(10240), code=None).stdout


def by_hand(built, folder, key, between=""):
    """Run the lines in the docs, with a chance to tamper once the bundle is unpacked."""
    lines = re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/verify-by-hand.md").read_text(), re.DOTALL)[1]
    (folder / "app.tar.gz").symlink_to(built.bundle)
    (folder / "release.pub").symlink_to(key.public)
    return run("sh", "-c", lines.replace("cd unpacked\n", f"cd unpacked\n{between}\n"), cwd=folder, code=None)


def test_the_documented_lines_verify_a_bundle(built, tmp_path, key):
    done = by_hand(built, tmp_path, key)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "all files match"), done.stderr


@pytest.mark.parametrize(
    "tampering",
    [
        "printf x | dd of=weights.bin bs=1 seek=5000000 conv=notrunc",
        "echo >> weights.bin",
        "echo >> config.yaml",
        "echo >> empty",
        "rm bin/run.sh",
        "touch nothing/extra",
        "ln -sf config.yaml shortcut",
        "echo >> .sealift/files.jsonl",
    ],
)
def test_the_documented_lines_catch_tampering(built, tmp_path, key, tampering):
    done = by_hand(built, tmp_path, key, tampering)
    assert done.returncode != 0
    assert "all files match" not in done.stdout


def test_the_documented_lines_refuse_another_key(built, tmp_path, key):
    assert by_hand(built, tmp_path, make_key(tmp_path / "other")).returncode != 0
