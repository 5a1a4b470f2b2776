"""A seeded, quick round of what explore.py does at length, and each input with which that has found a fault."""

import gzip
import re
import signal
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz_targets import ODD_WORDS, WORD
from fuzz_user_files import PARSERS
from sealift_runtime.format.volume import Layout

FOUND = [  # a parser, a part of its first example, and what once broke it in that part's place
    ("nvidia_smi", "23028", "9" * 5000),
    ("recipe", "0x1f", "0x_"),
    ("recipe", "true", "!!bool x"),
    ("recipe", "hf:o/r", "~nobody-x"),
    ("recipe", "hf:o/r", "a" * 400),
    ("recipe", "2.5", '"\\ud800"'),
    ("recipe", "{a:", '{"\\ud800":'),
    ("requirements", ":p@", ":[]@"),
    ("requirements", "other.txt", "\x00"),
    ("typed_host_code", "8.6", "9" * 5000),
    ("host_json", "17179869184", "9" * 400),
    ("host_json", "8.6", "9" * 5000),
    ("host_json", "8.6", "\\ud800"),
    ("safetensors_header", "32", "9" * 400),
    ("model_config", '"hidden_size": 32', '"hidden_size": -99999999'),
    ("site_values", "~/data", "~nobody-x/data"),
    ("site_values", "secret.txt", '"\\0"'),
    ("site_values", "文 a", "\\U99999999"),
    ("recipe", "2.5", '"\\U99999999"'),
    ("config_set", "~/data", "~nobody-x"),
    ("application_config", "title", "[[]]"),
    ("pyproject", '["six>=1"]', "0"),
    ("pyproject", '"b"', "0"),
    ("pyproject", '["hatchling"]', "[" * 2000),
    ("python_lock", '"a"', "[]"),
    ("python_lock", '"https://r.example"', "1"),
    ("pdf_page", "20 200 Td", f"{'9' * 38}. 0 0 {'9' * 38}. 20 200 Tm"),
    ("mcp_schema", "^(", "(" * 2000),
    ("signing_keys", "[", "[" * 2000),
]


@contextmanager
def at_most(seconds):
    """Of processor time, for what takes a hundredth of that or else hours."""
    previous = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it is still running"))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@pytest.mark.parametrize("name", PARSERS)
def test_each_example_is_accepted(name):
    attempt, examples = PARSERS[name]
    assert all(map(attempt, examples))


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=30)
@given(choose=st.data())
def test_a_changed_example_is_understood_or_refused(name, choose):
    attempt, examples = PARSERS[name]
    data = choose.draw(st.sampled_from(examples))
    for _ in range(choose.draw(st.integers(1, 3))):
        start, end = choose.draw(st.sampled_from([word.span() for word in re.finditer(WORD, data)] or [(0, 0)]))
        data = data[:start] + choose.draw(st.sampled_from(ODD_WORDS) | st.binary(max_size=4)) + data[end:]
    attempt(data)


@pytest.mark.parametrize(("name", "old", "new"), FOUND, ids=lambda value: repr(value)[:30])
def test_what_was_found_once(name, old, new):
    attempt, (example, *_) = PARSERS[name]
    assert old.encode() in example
    attempt(example.replace(old.encode(), new.encode(), 1))


@pytest.mark.parametrize("name", ["chat_template", "skill_template", "requirements"])
@pytest.mark.parametrize("opening", [b"{{a", b"{#", b'{{\\"', b"a"])
def test_a_megabyte_that_never_closes_ends(name, opening):
    """A pattern that starts again at each opening is quadratic."""
    with at_most(30):
        PARSERS[name][0](opening * (1_000_000 // len(opening)))


@pytest.mark.parametrize(
    ("name", "old", "repeated"),
    [
        ("compose_file", b"5000", b":"),
        ("env_file", b"v", b" "),
        ("cited_answer", b"limit", b" "),
        ("cited_answer", b"limit", b"9"),
        ("html_document", b"<div>", b"<font>"),
    ],
)
def test_a_long_run_of_one_symbol_ends(name, old, repeated):
    attempt, (example, *_) = PARSERS[name]
    with at_most(10):
        attempt(example.replace(old, repeated * (200_000 // len(repeated)) + b"a", 1))


@pytest.mark.parametrize(("number", "per_volume"), [(1, 1 << 27), (1, 1 << 28), (257, (1 << 20) - 1)])
def test_a_small_file_whose_label_claims_terabytes_is_soon_refused(number, per_volume):
    layout = Layout("0" * 64, "app", "1", 1 << 42, 32 << 10, 1 << 20, 200, 56, per_volume, 1)
    with at_most(30):
        assert not PARSERS["volume_content"][0](layout.label(number) + bytes(100_000))


def test_a_certificate_whose_name_is_not_text_is_reported():
    attempt, (example,) = PARSERS["certificate"]
    assert attempt(example.replace(b"agent", b"\xffgent"))


def test_an_image_archive_with_a_wrong_checksum_is_refused():
    attempt, (plain, _) = PARSERS["image_archive"]
    assert not attempt(gzip.compress(plain[:2048])[:-8] + bytes(8))
