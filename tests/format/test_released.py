"""Bundles that releases wrote. They are never made again: each must open whole in every later version."""

from pathlib import Path

from support import runtime

RELEASED = Path(__file__).with_name("released")


def test_format_1(tmp_path):
    root = "--root", tmp_path
    runtime("install", RELEASED / "format-1.tar.gz", *root, "--trust", RELEASED / "format-1.pub")
    assert runtime("start", *root).stdout.endswith("with this config:\n# Your application's settings.\n")
    assert (tmp_path / "current/link").read_text() == "文件\n"


def test_a_delta_of_format_1_that_carries_a_root_on_volumes_with_one_lost(tmp_path):
    root = "--root", tmp_path
    runtime("install", RELEASED / "format-1.tar.gz", *root, "--trust", RELEASED / "format-1.pub")
    assert runtime("install", RELEASED / "format-1-volumes", *root, "--json").json["volumes"]["missing"] == [2]
    assert runtime("check", *root, "--json").json["version"] == "2.0.0"
    assert runtime("trust", *root, "--json").json["version"] == 1
