"""The links from the home folder to a release's downloads."""

import os

from sealift_runtime.service.home import HOME_FILES, link_files
from support import write


def test_a_start_leaves_a_right_link_in_place_and_replaces_any_other(tmp_path):
    home, old, new = (tmp_path / name for name in ("home", "old", "new"))
    home.mkdir()
    for release in (old, new):
        write(release / HOME_FILES / "cache/words", release.name)
    link_files(old, home)
    os.link(link := home / "cache/words", tmp_path / "same link", follow_symlinks=False)
    link_files(old, home)
    assert link.lstat().st_nlink == 2
    link_files(new, home)
    assert link.read_text() == "new"
