"""Volumes against par2, and deltas against zstd, on the typical payload."""

import json

import inputs
from bundles import PACK
from figures import Figure, record
from race import WORK, compare, race, removing, shell

RECIPE = """
name: bench
version: {version}
target: centos7
config: config.yaml
python: {{requirements: [fastapi, httpx, numpy, pandas, "pygments{pygments}", sympy]}}
models:
  - {{name: q8, source: ../payload/models/q8.gguf}}
  - {{name: q5, source: ../payload/models/q5.gguf}}
  - {{name: q4, source: {model}}}
start: [python, -V]
"""
DAMAGE = "dd if=/dev/zero of={} bs=1M seek=100 count=40 conv=notrunc status=none"
INSTALL = "sealift-runtime install {} --root copy --trust bench.pub"


def volumes(rounds, _):
    """Parity and repair. `split` also verifies and writes the whole bundle; par2 also writes the mended file."""
    inputs.built("benchmarks/payload")
    shell(f"{PACK['sealift']}; rm -r payload")
    makers = {
        "sealift": "sealift split bench.tar.gz --size 300MB --parity 5% -o media",
        "par2": "par2 create -qq -r5 bench.par2 bench.tar.gz; sync",
    }
    made = {"sealift": "media", "par2": "bench*.par2"}
    compare("Create 5% parity", race("Parity", makers, rounds, lambda name: removing(made[name])), ["par2"], least=3)

    shell(DAMAGE.format("$(ls media/*.001-of-*)"))
    menders = {"sealift": "sealift-runtime verify media --trust bench.pub", "par2": "par2 repair -qq bench.par2"}
    timings = race("Repair", menders, rounds, lambda _: f"rm -f bench.tar.gz.1; {DAMAGE.format('bench.tar.gz')}")
    compare("Repair 40 MiB", timings, ["par2"], least=3)

    shell("sealift split bench.tar.gz --size 300MB --parity 1volume -o media; cp -al media fewer; rm fewer/*.001-of-*")
    sources = {"the bundle": "bench.tar.gz", "volumes": "media", "volumes, one lost": "fewer"}
    installers = {name: INSTALL.format(source) for name, source in sources.items()}
    timings = race("Install from", installers, 3, lambda _: removing("copy"))
    for name in list(sources)[1:]:
        compare(f"Install from {name}", timings, ["the bundle"], ours=name)
    record(Figure("The runtime's peak memory", max(each.megabytes for each in timings.values()), "MB", most=150))


def deltas(rounds, _):
    """Three kinds of change. zstd's patch is between the two tars, and the host keeps the old one for it."""
    inputs.built("benchmarks/payload")
    (folder := WORK / "deltas").mkdir()

    def build(name, version, config="timeout: 30", pygments="==2.18.0", model="../payload/models/q4.gguf"):
        (folder / "config.yaml").write_text(config)
        (folder / "recipe.yaml").write_text(RECIPE.format(version=version, pygments=pygments, model=model))
        shell(f"sealift lock deltas; sealift build deltas --key bench.key -o {name}.tar.gz --no-rehearsal")
        shell(f"pigz -dc {name}.tar.gz > {name}.tar")

    shell("gguf-new-metadata --force --chat-template '{{ messages }}' payload/models/q4.gguf deltas/new.gguf")
    changes = {
        "a config edit": {"config": "timeout: 60"},
        "a new chat template": {"model": "new.gguf"},
        "one upgraded wheel": {"pygments": "==2.19.2"},
    }
    peer, zstd = "zstd --patch-from", "zstd -qf --long=31 --patch-from=old.tar"
    makers = {
        "sealift": "sealift delta old.tar.gz new.tar.gz --key bench.key -o delta.tar.gz --json > made.json",
        peer: f"{zstd} -T0 new.tar -o patch; minisign -Sm patch -s minisign.key; sync",
    }
    installers = {
        "sealift": INSTALL.format("delta.tar.gz"),
        peer: f"minisign -qVm patch -p minisign.pub; mkdir copy; {zstd} -dc patch | tar -xC copy; sync",
    }
    resets = {"sealift": f"{INSTALL.format('old.tar.gz')}; sealift-runtime check --root copy", peer: ":"}
    build("old", 1)
    for name, change in changes.items():
        build("new", 2, **change)
        compare(f"Make a delta for {name}", race(f"Make: {name}", makers, rounds), [peer], least=2)
        timings = race(f"Install: {name}", installers, rounds, lambda rival: f"{removing('copy')}; {resets[rival]}")
        compare(f"Install a delta for {name}", timings, [peer], least=2)
        made, theirs = json.loads((WORK / "made.json").read_text()), (WORK / "patch").stat().st_size
        most = round(made["chunk_bytes"] * 1.01 / 1e3) + 200  # the changed chunks, 1% and 200 kB
        record(Figure(f"Delta for {name}", made["bytes"] / 1e3, "kB", peer=f"{peer} {theirs / 1e3:.0f} kB", most=most))
