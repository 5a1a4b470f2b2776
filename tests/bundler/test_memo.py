"""What a build keeps about the cache's files never changes what it writes, or what it refuses."""

import os
import random
import shutil

import pytest

import in_process
from sealift.cache import Cache
from sealift.elf import audit, reader
from sealift.pack.content import ContentReader
from sealift.pack.payload import Payload
from sealift.recipe.targets import Target
from sealift_runtime.errors import SealiftError, UnfitError, UsageError
from support import noise, write

WHEEL = {"lib/a.py": "a = 1\n" * 900, "lib/100%s.py": "b", "lib/empty": "", "lib/text": "words " * 90_000}
MODEL = {"weights": noise(600_000)}


class Builds:
    def __init__(self, folder, key):
        self.root, self.own, self.key = folder / "cache", folder / "own", key
        write(self.own / "lib/app.py", "the engineer's own")

    def payload(self, entries):
        cache, payload = Cache(self.root), Payload()
        payload.add_tree(".", self.own, "the recipe")
        for name, files in entries.items():
            tree = cache.get_or_make(name, 1, lambda out, _, files=files: [write(out / p, c) for p, c in files.items()])
            payload.add_cached_tree(".", tree, name, cache)
        return payload, cache

    def pack(self, entries=None, **options):
        payload, cache = self.payload(entries or {"wheel": WHEEL, "model": MODEL})
        return in_process.pack_payload(payload, self.key, **{"cache": cache} | options)

    def memos(self):
        return sorted(self.root.glob("*/segments-*/*"))


@pytest.fixture
def builds(tmp_path, key):
    return Builds(tmp_path, key)


@pytest.mark.parametrize("fast", [True, False])
def test_a_second_build_hashes_only_the_engineers_files_and_writes_the_same_bytes(builds, fast, monkeypatch):
    builds.pack(fast=not fast)
    first, hashed, fill = builds.pack(fast=fast), [], ContentReader.fill

    def counted(*arguments):
        content, findings = fill(*arguments)
        hashed.extend(findings.digests)
        return content, findings

    monkeypatch.setattr(ContentReader, "fill", counted)
    assert builds.pack(fast=fast) == first
    assert len(hashed) == 1
    assert builds.pack(fast=fast, cache=None) == first
    assert in_process.read(first, builds.key, deep=True).table.get("lib/100%s.py").size == 1


def test_the_cache_gets_no_copy_of_a_model_or_of_the_engineers_files(builds):
    write(builds.own / "private", noise(100_000))
    builds.pack()
    assert 0 < sum(path.stat().st_size for path in builds.memos()) < 20_000


def test_no_sequence_of_edits_and_damage_changes_the_bundle(builds):
    choose = random.Random(0)

    def edit_own_file_but_not_its_time_or_size():
        os.utime(write(builds.own / "lib/app.py", choose.randbytes(9).hex()), (5, 5))

    def add_own_file_among_the_wheels():
        write(builds.own / "lib" / choose.choice("0bcfz"), "new")

    def change_a_mode_in_the_cache():
        next(builds.root.glob("*/wheel-*/out/lib/a.py")).chmod(choose.choice([0o644, 0o755]))

    def make_an_entry_again_with_other_content():
        shutil.rmtree(next(builds.root.glob("*/wheel-*")))
        builds.payload({"wheel": WHEEL | {"lib/100%s.py": choose.choice("cdefg")}})

    def damage_every_memo():
        for path in builds.memos():
            content = bytearray(path.read_bytes() or b"?")
            content[at := choose.randrange(len(content))] ^= 1
            path.write_bytes(choose.choice([content, content[:at], b"", bytes(len(content))]))

    def let_a_model_decay():
        status = (path := next(builds.root.glob("*/model-*/out/weights"))).stat()
        path.write_bytes(choose.randbytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    changes = [edit_own_file_but_not_its_time_or_size, add_own_file_among_the_wheels, change_a_mode_in_the_cache]
    changes += [make_an_entry_again_with_other_content, damage_every_memo, let_a_model_decay]
    builds.pack()
    for change in choose.sample(changes, 24, counts=[4] * 6):
        change()
        assert builds.pack() == builds.pack(cache=None), change.__name__


def test_a_secret_in_a_cached_file_is_refused_every_time(builds):
    entries = {"wheel": {"lib/test.key": builds.key.private.read_text(), "lib/b.py": "login = 'hunter2'"}}
    builds.pack(entries, allowed_keys=["test.key"])
    with pytest.raises(UsageError) as refusal:
        builds.pack(entries)
    assert refusal.value.problems == ["lib/test.key holds a private key"]
    with pytest.raises(UsageError) as refusal:
        builds.pack(entries, allowed_keys=["test.key"], passwords=[b"hunter2"])
    assert refusal.value.problems == ["lib/b.py holds the password of a package index"]


def test_a_second_audit_reads_no_binary_and_still_judges_each_target(builds, monkeypatch):
    with open("/bin/true", "rb") as file:
        payload, cache = builds.payload({"program": {"libtrue": file.read()}})
    assert audit.audit(payload, Target("new", glibc="2.99"), ["libtrue"], cache=cache).skipped == ["libtrue"]
    first = audit.audit(payload, Target("new", glibc="2.99"), cache=cache)
    assert list(first.libraries) == first.binaries == ["libtrue"]
    monkeypatch.delattr(reader, "read")
    assert audit.audit(payload, Target("new", glibc="2.99"), cache=cache) == first
    with pytest.raises(UnfitError):
        audit.audit(payload, Target("old", glibc="2.17"), cache=cache)


def test_a_file_that_changes_during_the_build_is_refused(builds):
    for size in (10, 600_000):
        write(builds.own / "data", noise(size))
        payload, _ = builds.payload({})
        os.utime(builds.own / "data", (5, 5))
        with pytest.raises(SealiftError, match="data changed while it was being packed"):
            in_process.pack_payload(payload, builds.key)
