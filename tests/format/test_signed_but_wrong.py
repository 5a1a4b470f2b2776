"""A good signature does not excuse a bad bundle."""

import struct
import zlib

import pytest

import reference_writer
from in_process import read
from reference_writer import file, folder, link
from sealift_runtime.errors import DamagedError, MalformedError, UnfitError, UntrustedError
from support import runtime, snapshot, write

DIGEST = "0" * 64


def test_a_bundle_written_from_the_format_document_installs(tmp_path, key):
    members = [folder("a"), file('a/é "q" \\', b"text"), file("empty", b""), link("l", "a")]
    bundle = write(tmp_path / "b.tar.gz", reference_writer.bundle([key], members))
    runtime("install", bundle, "--root", tmp_path / "root", "--trust", key.public)
    assert snapshot(tmp_path / "root/current") == {
        "a": ("dir",),
        'a/é "q" \\': (b"text", False),
        "empty": (b"", False),
        "l": ("link", "a"),
    }
    runtime("check", "--root", tmp_path / "root")


UNSAFE = {
    "parent": [file("../outside")],
    "parent, inside": [folder("a"), file("a/../../outside")],
    "absolute": [file("/outside")],
    "dot": [folder(".")],
    "empty part": [folder("a"), file("a//b")],
    "empty": [file("")],
    "no parent": [file("a/b")],
    "twice": [file("a"), file("a")],
    "out of order": [file("b"), file("a")],
    "under a link": [folder("a"), link("l", "a"), file("l/b")],
    "under a file": [file("a"), file("a/b")],
    "absolute link": [link("l", "/etc")],
    "climbing link": [folder("a"), link("a/l", "../..")],
    "link through a link": [folder("a"), link("a/top", ".."), link("l", "a/top/..")],
    "reserved": [file(".sealift/release.dsse.json")],
    "reserved folder": [link(".sealift", "a")],
    "control character": [file("a\x1b[2Jb")],
    "long name": [file("a" * 256)],
    "setuid": [file("a", mode="4755")],
    "device": [({"path": "a", "type": "char"}, b"")],
    "huge chunk": [file("a", chunks=[[2**62, DIGEST]])],
    "negative chunk": [file("a", chunks=[[-1, DIGEST]])],
    "more than the segments hold": [file("a", chunks=[[4 << 20, DIGEST]] * 500)],
}


@pytest.mark.parametrize("case", UNSAFE)
def test_unsafe_entries_are_refused(key, case):
    with pytest.raises(MalformedError):
        read(reference_writer.bundle([key], UNSAFE[case]), key, deep=True)


def test_an_unsafe_bundle_is_named_and_writes_nothing(tmp_path, key):
    bundle = write(tmp_path / "b.tar.gz", reference_writer.bundle([key], UNSAFE["parent"]))
    refusal = runtime("install", bundle, "--root", tmp_path / "root", "--trust", key.public, code=3)
    assert "../outside" in refusal.stderr
    assert list(tmp_path.iterdir()) == [bundle]


ABSURD = {
    "table length": {"release": {"table_length": 2**60}},
    "table longer than the bundle": {"release": {"table_length": 200 << 20}},
    "table digest": {"release": {"table_sha256": DIGEST}},
    "segment count": {"packing": {"segment_count": 2**40}},
    "segment length": {"edit_list": lambda text: text.replace("deflate 000", "deflate 999")},
    "version as a path": {"release": {"version": "../../x"}},
    "no command": {"release": {"start": []}},
    "NUL in the command": {"release": {"start": ["a\0b"]}},
    "variable name": {"release": {"env": {"A=B": "c"}}},
    "repeated key": {"edit_release": lambda text: text[:-1] + b',"name":"other"}'},
    "deep nesting": {"edit_release": lambda _: b"[" * 100_000},
}


@pytest.mark.parametrize("case", ABSURD)
def test_absurd_documents_are_refused(key, case):
    with pytest.raises(MalformedError):
        read(reference_writer.bundle([key], [file("a")], **ABSURD[case]), key, deep=case == "table digest")


def stored(length, final=False):
    return struct.pack("<BHH", final, length, length ^ 0xFFFF)


DISAGREEMENTS = {
    "tar has another name": {"in_tar": [file("../a", b"good")]},
    "tar has another mode": {"in_tar": [file("a", b"good", mode="755")]},
    "tar has other content": {"in_tar": [file("a", b"evil")]},
    "tar has one more file": {"in_tar": [file("a", b"good"), file("b")]},
    "a final block": {"deflate_body": lambda body: zlib.compress(body, wbits=-15)},
    "an open stored block": {"deflate_body": lambda body: stored(len(body) + 21, final=True) + body},
    "half a block header": {"deflate_body": lambda body: reference_writer.deflate(body) + b"\x00\x15"},
    "no flush": {"deflate_body": lambda body: reference_writer.deflate(body)[:-4]},
    "a bomb": {"deflate_body": lambda body: reference_writer.deflate(body + bytes(100 << 20))},
    "not deflate": {"deflate_body": lambda body: b"\xff" * 50},
    "a look back past its start": {
        "deflate_body": lambda body: (c := zlib.compressobj(wbits=-15, zdict=body)).compress(body) + c.flush(2)
    },
}


@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_stock_tar_can_never_see_something_else(key, case):
    with pytest.raises(MalformedError):
        read(reference_writer.bundle([key], [file("a", b"good")], **DISAGREEMENTS[case]), key, deep=True)


@pytest.mark.parametrize("wrong", ["md5", "sha256", "path"])
def test_both_config_digests_are_checked(tmp_path, key, wrong):
    config = {"path": "c", "sha256": reference_writer.sha256(b"x"), "md5": "9dd4e461268c8034f5c8564e155c67a6"}
    read(reference_writer.bundle([key], [file("c")], release={"config": config}), key, deep=True)
    config[wrong] = "0" * len(config[wrong])
    with pytest.raises(MalformedError, match="config"):
        read(reference_writer.bundle([key], [file("c")], release={"config": config}), key, deep=True)


@pytest.mark.parametrize("document", ["release", "packing"])
@pytest.mark.parametrize(("change", "named"), [({"format": 2}, "format 2"), ({"requires": ["teleport"]}, "teleport")])
def test_what_must_be_understood_is_refused_by_name(key, document, change, named):
    with pytest.raises(UnfitError, match=named):
        read(reference_writer.bundle([key], [file("a")], **{document: change}), key)


def test_unknown_members_are_ignored(key):
    assert (
        read(reference_writer.bundle([key], [file("a")], release={"later": 1}, packing={"later": 1}), key).release.name
        == "app"
    )


def test_any_one_trusted_signer_among_several_is_enough(key, stranger):
    data = reference_writer.bundle([stranger, key], [file("a")])
    assert read(data, key).signers == [key.fingerprint]
    assert read(data, stranger).signers == [stranger.fingerprint]


def test_the_packing_needs_a_trusted_signature_and_the_right_release(key, stranger):
    with pytest.raises(UntrustedError, match="packing"):
        read(reference_writer.bundle([key], [file("a")], packing_keys=[stranger]), key)
    with pytest.raises(DamagedError, match="come from different bundles"):
        read(reference_writer.bundle([key], [file("a")], packing={"release_id": DIGEST}), key)


def test_a_stranger_cannot_borrow_a_trusted_fingerprint(key, stranger):
    with pytest.raises(DamagedError, match="does not match its signature"):
        read(reference_writer.bundle([stranger._replace(fingerprint=key.fingerprint)], [file("a")]), key)
