"""The rules of the benchmarks' table and chart. Nothing is timed here."""

import importlib
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.fixture
def figures(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    module = importlib.import_module("figures")
    monkeypatch.setattr(module, "FILE", tmp_path / "figures.jsonl")
    return module


def test_a_ratio_is_against_the_fastest_peer_with_the_range_of_its_rounds(figures):
    figures.record_ratio("time", [1, 2, 2], {"slow": [9, 9, 9], "fast": [3, 3, 2]}, least=2)
    figures.record_ratio("rate", [6, 6, 6], {"slow": [1, 1, 1], "fast": [2, 3, 3]}, rate=True, least=2)
    assert [(each.value, each.rival, each.rounds, each.outcome) for each in figures.load()] == [
        (1.5, "fast", [3, 1.5, 1], "MISSED"),
        (2, "fast", [3, 2, 2], "met"),
    ]


def test_two_rounds_or_a_failure_never_meet_a_target(figures):
    with figures.attempt("broken"):
        sys.exit("the disk is full")
    figures.record_ratio("hasty", [1, 1], {"peer": [9, 9]}, least=2)
    assert [each.outcome for each in figures.load()] == ["NOT MEASURED", "TOO FEW ROUNDS"]
    assert "the disk is full" in figures.table(figures.load())


def test_the_chart_tells_losses_from_wins_and_leaves_out_too_few_rounds(figures):
    for job, ours in {"win & more": [1, 1, 1], "loss": [4, 4, 5], "hasty": [1]}.items():
        figures.record_ratio(job, ours, {"peer": [2] * len(ours)})
    svg = ElementTree.fromstring(importlib.import_module("chart").draw(figures.load(), {}))
    bars = [each.get("class") for each in svg if each.get("height") == "14"]
    assert bars == ["faster", "slower"]
    assert "0.50x" in list(svg.itertext())
