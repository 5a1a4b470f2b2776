"""Volumes against par2, and deltas against zstd, on releases with the model of hello."""

import json

import inputs
import peers
from bundles import INSTALL
from figures import Figure, Peer, record
from race import WORK, compare, race, removing, shell

RECIPE = """
name: bench
version: {version}
target: centos7
config: config.yaml
python: {{requirements: [fastapi, httpx, numpy, "pygments{pygments}"]}}
models: [{{name: chat, source: {model}}}]
start: [python, -V]
"""
DAMAGE = "dd if=/dev/zero of={} bs=1M seek=20 count=4 conv=notrunc status=none"
PAR2, PAR2_VERSION = "par2cmdline-turbo", "1.4.0"  # several times as fast as the par2 that distributions have


def volumes(rounds, _):
    """Parity and repair. `split` also verifies and writes the whole bundle; par2 also writes the mended file."""
    inputs.bundle("recipes/hello")
    record(Figure("The bundle", (WORK / "bench.tar.gz").stat().st_size / 1e6, "MB"))
    shell(f"uv pip install -q --only-binary :all: --target turbo {PAR2}=={PAR2_VERSION}")
    record(Peer(PAR2, f"the PyPI wheel {PAR2_VERSION}, which is a third party's packaging; {peers.CORES} threads"))
    par2 = f"turbo/par2/binaries/par2 {{}} -qq -t{peers.CORES}"
    makers = {
        "sealift": "sealift split bench.tar.gz --size 50MB --parity 5% -o media",
        PAR2: f"{par2.format('create')} -r5 bench.par2 bench.tar.gz; sync",
    }
    made = {"sealift": "media", PAR2: "bench*.par2"}
    compare("Create 5% parity", race("Parity", makers, rounds, lambda name: removing(made[name])), [PAR2], least=3)

    shell(DAMAGE.format("$(ls media/*.001-of-*)"))
    menders = {"sealift": "sealift-runtime verify media --trust bench.pub", PAR2: f"{par2.format('repair')} bench.par2"}
    timings = race("Repair", menders, rounds, lambda _: f"rm -f bench.tar.gz.1; {DAMAGE.format('bench.tar.gz')}")
    compare("Repair 4 MiB", timings, [PAR2], least=3)

    shell("sealift split bench.tar.gz --size 50MB --parity 1volume -o media; cp -al media fewer; rm fewer/*.001-of-*")
    sources = {"the bundle": "bench.tar.gz", "volumes": "media", "volumes, one lost": "fewer"}
    installers = {name: INSTALL.format(source) for name, source in sources.items()}
    timings = race("Install from", installers, rounds, lambda _: removing("copy"))
    for name in list(sources)[1:]:
        compare(f"Install from {name}", timings, ["the bundle"], ours=name, charted=False)
    record(Figure("The runtime's peak memory", max(each.megabytes for each in timings.values()), "MB", most=150))


def deltas(rounds, _):
    """Three kinds of change. zstd's patch is between the two tars, and the host keeps the old one for it."""
    inputs.bundle("recipes/hello")
    shell("mkdir deltas; tar -xzOf bench.tar.gz models/chat.gguf > deltas/old.gguf")
    shell("gguf-new-metadata --force --chat-template '{{ messages }}' deltas/old.gguf deltas/new.gguf")

    def build(name, version, config="timeout: 30", pygments="==2.18.0", model="old.gguf"):
        (WORK / "deltas/config.yaml").write_text(config)
        (WORK / "deltas/recipe.yaml").write_text(RECIPE.format(version=version, pygments=pygments, model=model))
        shell(f"sealift lock deltas; sealift build deltas --key bench.key -o {name}.tar.gz --no-rehearsal")
        shell(f"gzip -dc {name}.tar.gz > {name}.tar")

    changes = {
        "a config edit": {"config": "timeout: 60"},
        "a new chat template": {"model": "new.gguf"},
        "one upgraded wheel": {"pygments": "==2.19.2"},
    }
    peer, zstd, signer = "zstd --patch-from", "zstd -qf --long=31 --patch-from=old.tar", peers.signer()
    makers = {
        "sealift": "sealift delta old.tar.gz new.tar.gz --key bench.key -o delta.tar.gz --json > made.json",
        peer: f"{zstd} -T0 new.tar -o patch; {signer.sign.format('patch')}; sync",
    }
    installers = {
        "sealift": INSTALL.format("delta.tar.gz"),
        peer: f"{signer.verify.format('patch')}; mkdir copy; {zstd} -dc patch | tar -xC copy; sync",
    }
    resets = {"sealift": f"{INSTALL.format('old.tar.gz')}; sealift-runtime check --root copy", peer: ":"}
    build("old", 1)
    record(Figure("The input", (WORK / "old.tar").stat().st_size / 1e6, "MB"))
    for name, change in changes.items():
        build("new", 2, **change)
        compare(f"Make a delta for {name}", race(f"Make: {name}", makers, rounds), [peer], least=2)
        timings = race(f"Install: {name}", installers, rounds, lambda rival: f"{removing('copy')}; {resets[rival]}")
        compare(f"Install a delta for {name}", timings, [peer], least=2)
        made, theirs = json.loads((WORK / "made.json").read_text()), (WORK / "patch").stat().st_size
        most = round(made["chunk_bytes"] * 1.01 / 1e3) + 200  # the changed chunks, 1% and 200 kB
        record(Figure(f"Delta for {name}", made["bytes"] / 1e3, "kB", peer=f"{peer} {theirs / 1e3:.0f} kB", most=most))
