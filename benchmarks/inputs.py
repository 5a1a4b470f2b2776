"""The programs, keys and payloads that the benchmarks work with. Each payload becomes the folder `payload`."""

import json
import os
import random
import struct
import sysconfig
from pathlib import Path

from figures import TOP, Figure, record
from race import WORK, shell
from sealift.cache import Cache
from sealift_runtime.console import size

CACHE = Cache()
BUILD = "sealift build app --key bench.key -o bench.tar.gz"


def prepare():
    """Keys, the frozen runtime, and a recipe that has only the files of `payload`."""
    (WORK / "recipe.yaml").write_text(
        "{name: bench, version: 1, files: [{source: payload, dest: .}], start: [/bin/true]}"
    )
    shell("sealift runtime -o runtime; sealift keygen bench --dir . --no-passphrase")
    shell("minisign -G -W -p minisign.pub -s minisign.key")


def bundle(recipe):
    """Build a copy of a real recipe, `app`, with the default compression. A lock left beside it may be stale."""
    shell(f"cp -r '{TOP / recipe}' app; rm -f app/sealift*.lock app/pylock*.toml")
    shell(f"sed -i /^compression:/d app/recipe.yaml; {BUILD} --no-rehearsal")


def built(recipe):
    """A real recipe's bundle, and the files that it installs."""
    bundle(recipe)
    shell("mkdir payload; tar -xzf bench.tar.gz -C payload --exclude=.sealift; rm payload/start.sh")
    _describe()


def small_files(count):
    """Pieces of Python's own source, of 100 bytes to 8 kB, a hundred to a folder."""
    choose = random.Random(0)
    text = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    for number in range(count):
        path = WORK / f"payload/package_{number // 2000}/part_{number // 100}/module_{number}.py"
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        start = choose.randrange(len(text) - 8000)
        path.write_bytes(text[start : start + choose.randrange(100, 8000)])
    _describe()


def noise(total):
    """Noise, which packs as quantized weights do, in tensors of 32 MiB. Half of it is one file."""
    (WORK / "payload").mkdir()
    for number, share in enumerate([1 / 2, *[1 / 10] * 5]):
        length, tensor = int(total * share), 32 << 20
        header = {
            f"t{start}": {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}
            for start in range(0, length, tensor)
            for end in [min(start + tensor, length)]
        }
        path, text = WORK / f"payload/model-{number}.safetensors", json.dumps(header).encode()
        path.write_bytes(struct.pack("<Q", len(text)) + text)
        shell(f"head -c {length} /dev/zero | openssl enc -aes-128-ctr -K {number:032} -iv {0:032} >> '{path}'")
    _describe()


def _describe():
    sizes = [Path(folder, name).lstat().st_size for folder, _, names in os.walk(WORK / "payload") for name in names]
    note = f"{len(sizes):,} files, the largest {size(max(sizes))}"
    record(Figure("The input", sum(sizes) / 1e6, "MB", note=note))
