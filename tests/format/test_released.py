"""Bundles that releases wrote. They are never made again: each must open whole in every later version."""

from pathlib import Path

from support import run, runtime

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


def test_a_root_of_format_1_starts_goes_back_and_goes_on(tmp_path):
    """It has a trust root, detached signatures, a site's setting, state, a snapshot and a staged release."""
    run("tar", "-xpf", RELEASED / "format-1-root.tar.gz", "-C", tmp_path)
    root = "--root", tmp_path
    assert runtime("start", *root).stdout.splitlines() == ["1.0.0 limit: 45", *["2.0.0 limit: 45"] * 2]
    runtime("rollback", "--restore-state", *root)
    assert runtime("start", *root).stdout.splitlines() == ["1.0.0 limit: 45"] * 2
    assert runtime("trust", *root, "--json").json["version_floor"] == "2.0.0"
    runtime("activate", *root)
    assert runtime("start", *root).stdout.endswith("3.0.0 limit: 45\n")
    actions = [entry["action"] for entry in runtime("status", *root, "--json").json["history"]]
    assert actions[-3:] == ["stage", "rollback", "activate"]


def test_a_root_of_0_3_0_keeps_its_site_values_and_its_setup(tmp_path):
    """Its two releases share files, and have a setup step, an address and a secret."""
    run("tar", "-xpf", RELEASED / "root-0.3.0.tar.gz", "-C", tmp_path)
    root = "--root", tmp_path
    assert runtime("start", *root).stdout == "https://erp.example [redacted] 1 set-up 2.0.0\n"
    runtime("rollback", *root)
    assert runtime("start", *root).stdout == "https://erp.example [redacted] 1 set-up 1.0.0\n"
