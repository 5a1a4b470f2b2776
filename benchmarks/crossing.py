"""Volumes against par2, and the size of deltas, on the payload of bundles.py."""

import argparse
import json

from bundles import REMOVE, prepare
from race import WORK, race, shell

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


def volumes(rounds):
    shell("sealift build recipe.yaml --key bench.key -o bench.tar.gz")
    makers = {
        "sealift split": "sealift split bench.tar.gz --size 300MB --parity 5% -o media",
        "par2 create (parity only)": "par2 create -qq -r5 bench.par2 bench.tar.gz; sync",
    }
    race("Create 5% parity", makers, rounds, lambda name: "rm -rf media" if "split" in name else "rm -f bench*.par2")

    shell(DAMAGE.format("$(ls media/*.vol | head -1)"))
    menders = {
        "sealift-runtime verify": "sealift-runtime verify media --trust bench.pub 2> log",
        "par2 repair": "par2 repair -qq bench.par2",
    }
    race("Repair 40 MiB", menders, rounds, lambda _: f"rm -f bench.tar.gz.1; {DAMAGE.format('bench.tar.gz')}")

    shell("sealift split bench.tar.gz --size 300MB --parity 1volume -o media; cp -al media fewer; rm fewer/*.001-of-*")
    install = "sealift-runtime install {} --root copy --trust bench.pub 2> log"
    sources = {"the bundle": "bench.tar.gz", "its volumes": "media", "with one volume lost": "fewer"}
    race(
        "Install from",
        {name: install.format(s) for name, s in sources.items()},
        rounds,
        lambda _: REMOVE.format("copy"),
    )
    shell(f"rm -rf media fewer bench*.par2 bench.tar.gz*; {REMOVE.format('copy')}")


def deltas():
    (folder := WORK / "deltas").mkdir(exist_ok=True)

    def build(name, version, config="timeout: 30", pygments="==2.18.0", model="../payload/models/q4.gguf"):
        (folder / "config.yaml").write_text(config)
        (folder / "recipe.yaml").write_text(RECIPE.format(version=version, pygments=pygments, model=model))
        shell(f"sealift lock deltas 2> log; sealift build deltas --key bench.key -o {name} --no-rehearsal 2> log")

    shell("gguf-new-metadata --force --chat-template '{{ messages }}' payload/models/q4.gguf deltas/new.gguf 2> log")
    changes = {
        "a config edit": {"config": "timeout: 60"},
        "a new chat template in a GGUF": {"model": "new.gguf"},
        "one upgraded wheel": {"pygments": "==2.19.2"},
    }
    build("old.tar.gz", 1)
    install = "sealift-runtime install {} --root copy --trust bench.pub"
    print(f"\n{'Delta for':<34}{'changed chunks':>16}{'delta':>12}{'make':>9}{'install':>9}")
    for name, change in changes.items():
        build("new.tar.gz", 2, **change)
        shell(f"{REMOVE.format('copy')}; {install.format('old.tar.gz')}")
        making, _ = shell("sealift delta old.tar.gz new.tar.gz --key bench.key -o delta.tar.gz --json > made.json")
        installing, _ = shell(install.format("delta.tar.gz"))
        made = json.loads((WORK / "made.json").read_text())
        sizes = f"{made['chunk_bytes'] / 1e3:13.0f} kB{made['bytes'] / 1e3:9.0f} kB"
        print(f"  {name:<32}{sizes}{making:7.1f} s{installing:7.1f} s", flush=True)
    shell(f"rm -r deltas old.tar.gz new.tar.gz delta.tar.gz; {REMOVE.format('copy')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    prepare(None)
    volumes(rounds)
    deltas()
    shell(REMOVE.format("payload"))


if __name__ == "__main__":
    main()
