import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealift.cache import Cache
from sealift_runtime.errors import SealiftError
from support import sealift, write


def make(out, _):
    time.sleep(0.05)
    (out / "result").write_text("made")


def runs_of(root, inputs=1, **how):
    cache = Cache(root, **how)
    assert (cache.step("kind", inputs, make, "making it", fetches=True) / "result").read_text() == "made"
    return len(cache.steps_run)


def test_a_step_runs_once_for_its_inputs_even_from_several_builds(tmp_path):
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(runs_of, [tmp_path] * 4)) == 1
    assert runs_of(tmp_path, inputs=2) == 1


def test_an_interrupted_step_keeps_its_scratch_and_never_counts_as_done(tmp_path):
    def interrupted(out, work):
        (out / "half").touch()
        (work / "progress").write_text("most of it")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).step("kind", 1, interrupted)
    out = Cache(tmp_path).step("kind", 1, lambda out, work: (work / "progress").rename(out / "resumed"))
    assert os.listdir(out) == ["resumed"]


def test_output_that_was_touched_is_made_again(tmp_path):
    (Cache(tmp_path).step("kind", 1, make) / "result").write_text("evil!")
    assert runs_of(tmp_path) == 1


def test_offline_names_the_step_that_is_missing(tmp_path):
    with pytest.raises(SealiftError, match="the next step is making it"):
        runs_of(tmp_path, offline=True)
    runs_of(tmp_path)
    assert runs_of(tmp_path, offline=True) == 0


def test_prune_takes_only_what_is_idle_and_ours(tmp_path):
    mine = write(tmp_path / "notes.txt", "not the cache's")
    old = Cache(tmp_path).step("old", 1, make)
    runs_of(tmp_path)
    os.utime(old.parent, (0, 0))
    assert sorted(sealift("cache", "--cache", tmp_path, "--json").json["kinds"]) == ["kind", "old"]
    assert list(sealift("cache", "prune", "--cache", tmp_path, "--json").json["kinds"]) == ["old"]
    assert list(sealift("cache", "prune", "--all", "--cache", tmp_path, "--json").json["kinds"]) == ["kind"]
    assert mine.exists()
