"""Pack, verify, install and check, against the tools people use today. Writes are flushed within the time."""

import argparse
import os
from pathlib import Path

from race import TOP, WORK, race, shell

RECIPE = "name: bench\nversion: 1.0\nfiles: [{source: payload, dest: .}]\nstart: [/bin/true]\n"
REMOVE = "[ ! -e {0} ] || chmod -R u+w {0}; rm -rf {0}"


def prepare(payload):
    WORK.mkdir(parents=True, exist_ok=True)
    (WORK / "recipe.yaml").write_text(RECIPE)
    shell(REMOVE.format("payload") + "; rm -f bench.* minisign.*; sealift runtime -o runtime")
    shell("sealift keygen bench --dir . --no-passphrase; minisign -G -W -p minisign.pub -s minisign.key")
    if payload is None:
        shell(f"sealift build '{TOP}/benchmarks/payload' --key bench.key -o payload.tar.gz --no-rehearsal")
        shell("mkdir payload; tar -xzf payload.tar.gz -C payload --exclude=.sealift; rm payload.tar.gz")
    else:
        shell(f"cp -a '{payload.resolve()}' payload")
    shell("find payload -type l -delete")  # model_signing refuses links
    sizes = [path.stat().st_size for path in (WORK / "payload").rglob("*") if path.is_file()]
    weights = sum(path.stat().st_size for path in (WORK / "payload").rglob("*.gguf"))
    print(
        f"{sum(sizes) / 1e6:.0f} MB in {len(sizes)} files, {weights / sum(sizes):.0%} weights, {os.cpu_count()} cores"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payload", type=Path, help="a folder of your own to time with")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    prepare(arguments.payload)
    rounds = arguments.rounds

    zstd = "tar -cf - payload | zstd -qT0 > bench.zst"
    packers = {
        "sealift build": "sealift build recipe.yaml --key bench.key -o bench.tar.gz",
        "tar + zstd -T0 + minisign": f"{zstd}; minisign -Sm bench.zst -s minisign.key; sync",
        "cp -a": "cp -a payload copy; sync",
    }
    made = dict(zip(packers, ["bench.tar.gz", "bench.zst", "copy"], strict=True))
    race("Pack and sign", packers, rounds, lambda name: REMOVE.format(made[name]))
    gzip = "tar -czf bench.gz payload; sha256sum bench.gz > bench.sha256; sync"
    print(f"  {'tar.gz + sha256sum, once':<34}{shell(gzip)[0]:7.3f} s")
    ours, theirs = ((WORK / name).stat().st_size for name in ("bench.tar.gz", "bench.gz"))
    print(f"  size: {ours / 1e6:.1f} MB, {ours / theirs - 1:+.1%} against tar -czf")

    minisign = "minisign -qVm bench.zst -p minisign.pub"
    verifiers = {
        "sealift-runtime verify": "sealift-runtime verify bench.tar.gz --trust bench.pub",
        "minisign": minisign,
        "openssl dgst": "openssl dgst -sha256 bench.zst",
        "sha256sum": "sha256sum -c bench.sha256",
    }
    race("Verify", verifiers, rounds)

    installers = {
        "sealift-runtime install": "sealift-runtime install bench.tar.gz --root copy --trust bench.pub",
        "the same, from a pipe": "cat bench.tar.gz | sealift-runtime install - --root copy --trust bench.pub",
        "minisign + zstd + tar": f"{minisign}; mkdir copy; zstd -dc bench.zst | tar -xf - -C copy; sync",
        "sha256sum + tar.gz": "sha256sum -c bench.sha256; mkdir copy; tar -xzf bench.gz -C copy; sync",
        "cp -a": "cp -a payload copy; sync",
    }
    race("Verify and install", installers, rounds, lambda _: REMOVE.format("copy"))

    shell(f"{REMOVE.format('copy')}; {installers['sealift-runtime install']}")
    shell("model_signing sign key payload --private_key bench.key --signature bench.sig")
    checkers = {
        "sealift-runtime check": "sealift-runtime check --root copy",
        "model_signing verify": "model_signing verify key payload --public_key bench.pub --signature bench.sig",
    }
    race("Check before start", checkers, rounds)

    race("--version", {name: f"{name} --version" for name in ("sealift-runtime", "sealift", "sealift-agent")}, 20)
    shell(f"{REMOVE.format('copy')}; {REMOVE.format('payload')}; rm bench.*")


if __name__ == "__main__":
    main()
