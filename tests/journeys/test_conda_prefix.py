"""Programs and libraries from conda-forge find their data, wherever the root is."""

import pytest

from support import run, runtime, write

pytestmark = pytest.mark.slow

MAIN = """
    import ctypes, multiprocessing, subprocess, sys

    def in_library(_=None):
        magic = ctypes.CDLL(sys.prefix + "/lib/libmagic.so.1")
        magic.magic_open.restype, magic.magic_buffer.restype = ctypes.c_void_p, ctypes.c_char_p
        cookie = ctypes.c_void_p(magic.magic_open(0x10))
        assert magic.magic_load(cookie, None) == 0
        return magic.magic_buffer(cookie, b"%PDF-1.4 x", 10).decode()

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # which passes descriptors 3 to 6 on
            in_worker = pool.apply_async(in_library).get(60)
        by_program = subprocess.check_output(["file", "-b", "--mime-type", "-"], input="%PDF-1.4 x", text=True, cwd="/")
        print(in_library(), in_worker, by_program.strip())
"""


def test_a_program_and_a_library_find_their_data_in_each_root(project, tmp_path):
    write(project.payload / "main.py", MAIN)
    project.describe("python: {}\nconda: [file]", start="[main.py]")
    assert project.deliver("--no-rehearsal").split() == ["application/pdf"] * 3
    project.operate("check")

    other = tmp_path / "another root's $HOME"
    runtime("install", project.bundle, "--root", other, "--trust", project.key.public)
    project.operate("uninstall", "--purge")
    (link := tmp_path / "file").symlink_to(other / "current/env/bin/file")
    assert run(link, "-b", "--mime-type", "-", input=b"%PDF-1.4 x").stdout == "application/pdf\n"
