"""Pack, verify, install and check, against the tools people use today. Writes are flushed within the time."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import inputs
from figures import TOP, Figure, record
from race import PROGRAMS, WORK, compare, forgetting, race, removing, shell

TARS = {"zstd": "zstd -qT0", "pigz": "pigz", "gzip": "gzip"}
SIGNED_TARS = [f"tar + {name} + minisign" for name in TARS]
FAST, UNFROZEN, PIPED = "ours with compression: fast", "ours not frozen", "ours from a pipe"
COLD = forgetting("$(ls -d payload copy bench.*)")
# sealift keeps the large files that it writes out of the cache, and its peers do not.
WARM = "find bench.pub $(ls -d bench.tar.gz copy/releases) -type f -size +255k -exec cat {} +"

PACK = {
    "sealift": "sealift build recipe.yaml --key bench.key -o bench.tar.gz",
    FAST: "sealift build fast.yaml --key bench.key -o bench.fast.tar.gz",
    **{
        title: f"tar -cf - payload/ | {program} > bench.{name}; minisign -Sm bench.{name} -s minisign.key; sync"
        for title, (name, program) in zip(SIGNED_TARS, TARS.items(), strict=True)
    },
    "cp -a": "cp -a payload/ copy; sync",
}
PACKED = dict(zip(PACK, ["bench.tar.gz", *(f"bench.{name}" for name in ("fast.tar.gz", *TARS)), "copy"], strict=True))
SIGN_ARCHIVE = "openssl dgst -sha256 -sign bench.key -out bench.der bench.zstd"
VERIFY = {
    "sealift": "sealift-runtime verify bench.tar.gz --trust bench.pub",
    UNFROZEN: f"'{PROGRAMS}/sealift-runtime' verify bench.tar.gz --trust bench.pub",
    "minisign": "minisign -qVm bench.zstd -p minisign.pub",
    "openssl": "openssl dgst -sha256 -verify bench.pub -signature bench.der bench.zstd",
    "cosign": "peers/bin/cosign verify-blob --key bench.pub --signature bench.der --insecure-ignore-tlog "
    "--offline bench.zstd",
    "cat": "cat bench.tar.gz",
}
INSTALL = {
    "sealift": "sealift-runtime install bench.tar.gz --root copy --trust bench.pub",
    UNFROZEN: f"'{PROGRAMS}/sealift-runtime' install bench.tar.gz --root copy --trust bench.pub",
    PIPED: "cat bench.tar.gz | sealift-runtime install - --root copy --trust bench.pub",
    **{
        title: f"minisign -qVm bench.{name} -p minisign.pub; mkdir copy; {name} -dc < bench.{name} | tar -xC copy; sync"
        for title, name in zip(SIGNED_TARS, TARS, strict=True)
    },
    "cp -a": PACK["cp -a"],
}
SIGN_FILES = "model_signing sign key payload/ --private_key bench.key --signature bench.sig"
CHECK = {
    "sealift": "sealift-runtime check --root copy",
    "model_signing": "model_signing verify key payload/ --public_key bench.pub --signature bench.sig",
}


def tiny(rounds, _):
    """A bundle of 1 MB."""
    inputs.small_files(250)
    _all_jobs(rounds)


def hello(rounds, _):
    """The files of recipes/hello."""
    inputs.built("recipes/hello")
    _all_jobs(rounds, once=SIGNED_TARS[2:])


def typical(rounds, _):
    """1.3 GB of wheels and weights."""
    inputs.built("benchmarks/payload")
    _all_jobs(rounds, once=SIGNED_TARS[1:])
    ours, theirs = ((WORK / name).stat().st_size for name in ("bench.tar.gz", "bench.gzip"))
    record(Figure("Size over gzip's", 100 * (ours / theirs - 1), "%", f"{ours / 1e6:.0f} MB", most=5))
    rate, files = _hashing_rate(), sum(path.stat().st_size for path in (WORK / "payload").rglob("*"))
    for job, length in (("the bundle", ours), ("its files", files)):
        record(Figure(f"The limit: SHA-256 of {job}", length / rate, "s", note="from memory, on every core"))


def cold(rounds, _):
    """The same, with nothing in the page cache."""
    inputs.built("benchmarks/payload")
    _all_jobs(rounds, never=[*SIGNED_TARS[1:], FAST, UNFROZEN], before=COLD)


def many(rounds, scale):
    """200,000 small files, and how the time grows from a tenth of them."""
    inputs.small_files(int(20_000 * scale))
    tenth = _ours_alone(3)
    inputs.small_files(int(200_000 * scale))
    found = _all_jobs(rounds, never=[*SIGNED_TARS[2:], UNFROZEN], once=[SIGNED_TARS[1], FAST, "model_signing", "cp -a"])
    _record_growth(tenth, found, most_megabytes=300)


def large(_, scale):
    """20 GB of weights, 10 GB in one file, and how the time grows from a tenth. From a cold cache, once each.

    The disk never holds more than two copies: each side unpacks the payload that the next step then takes.
    """
    inputs.weights(2e9 * scale)
    tenth = _ours_alone(1, COLD)
    inputs.weights(20e9 * scale)
    jobs = {"Pack and sign": PACK, "Verify": VERIFY, "Verify and install": INSTALL, "Check before start": CHECK}
    found = {job: {} for job in jobs}

    def once(job, *names):
        found[job] |= race(job, {name: jobs[job][name] for name in names}, 1, lambda _: COLD)

    once("Pack and sign", SIGNED_TARS[0])
    shell(f"rm -r payload; {SIGN_ARCHIVE}")
    once("Verify", "minisign", "openssl")
    once("Verify and install", SIGNED_TARS[0])
    shell("rm bench.zstd; mv copy/payload .; rmdir copy")
    once("Pack and sign", "cp -a")
    found["Verify and install"]["cp -a"] = found["Pack and sign"]["cp -a"]
    shell(f"rm -r copy; {SIGN_FILES}")
    once("Check before start", "model_signing")
    once("Pack and sign", "sealift")
    shell("rm -r payload")
    once("Verify", "sealift", "cat")
    once("Verify and install", "sealift")
    once("Check before start", "sealift")
    _record_ratios(found)
    _record_growth(tenth, found, most_megabytes=150)


def commands(rounds, _):
    """The other commands on the real hello bundle, which have no peer. The runtime's are also timed unfrozen."""
    build = f"sealift build '{TOP}/recipes/hello' --key bench.key -o bench.tar.gz"
    shell(f"sealift lock '{TOP}/recipes/hello'; sealift keygen second --dir . --no-passphrase")
    staging = {"sealift build, rehearsed": build, "sealift build": f"{build} --no-rehearsal"}
    staging |= {f"sealift {verb}": f"sealift {verb} '{TOP}/recipes/hello'" for verb in ("check", "lock")}
    staging |= {
        "sealift inspect": "sealift inspect bench.tar.gz",
        "sealift diff": "sealift diff bench.tar.gz bench.tar.gz",
        "sealift sign": "sealift sign bench.tar.gz --key second.key --detached second.sig",
        "sealift --version": "sealift --version",
    }
    for name, timing in race("On staging", staging, rounds).items():
        record(Figure(name, timing.seconds, "s", note=f"{timing.megabytes:.0f} MB"))
    shell(INSTALL["sealift"])
    for verb in ("--version", "probe", "status", "trust", "config show", "check", "prune"):
        line = f"sealift-runtime {verb} --root copy"
        frozen, unfrozen = race(verb, {"sealift": line, UNFROZEN: f"'{PROGRAMS}'/{line}"}, rounds).values()
        record(Figure(f"sealift-runtime {verb}", frozen.seconds, "s", note=f"not frozen {unfrozen.seconds:.2f} s"))


def _hashing_rate():
    """Bytes a second, at the best of five."""
    block, count, seconds = bytes(4 << 20), 128, []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for _ in range(5):
            started = time.perf_counter()
            list(pool.map(hashlib.sha256, [block] * count))
            seconds.append(time.perf_counter() - started)
    return len(block) * count / min(seconds)


def _all_jobs(rounds, *, once=(), never=(), before=WARM):
    """Rivals that are far behind run only `once`."""

    def job(title, rivals, reset):
        timings = race(title, {k: v for k, v in rivals.items() if k not in (*once, *never)}, rounds, reset)
        slow = {name: line for name, line in rivals.items() if name in once}
        found[title] = timings | (race(f"{title}, once", slow, 1, reset) if slow else {})

    found = {}
    job("Pack and sign", PACK, lambda name: f"{removing(PACKED[name])}; {before}")
    shell(SIGN_ARCHIVE)
    job("Verify", VERIFY, lambda _: before)
    job("Verify and install", INSTALL, lambda _: f"{removing('copy')}; {before}")
    shell(f"{removing('copy')}; {INSTALL['sealift']}; {SIGN_FILES}")
    job("Check before start", CHECK, lambda _: before)
    _record_ratios(found)
    return found


def _ours_alone(rounds, before=WARM):
    jobs = {"Pack and sign": PACK, "Verify and install": INSTALL, "Check before start": CHECK}
    resets = dict(zip(jobs, ["rm -f bench.tar.gz", removing("copy"), ":"], strict=True))
    found = {
        job: race(f"{job}, a tenth", {"sealift": rivals["sealift"]}, rounds, lambda _, j=job: f"{resets[j]}; {before}")
        for job, rivals in jobs.items()
    }
    shell(removing("payload", "copy", "bench.tar.gz"))
    return found


def _record_ratios(found):
    compare("Pack and sign", found["Pack and sign"], SIGNED_TARS, least=2, beside=[FAST, "cp -a"])
    compare("Verify", found["Verify"], ["minisign"], least=2, beside=[UNFROZEN, "cat"])
    compare("Verify, by SHA-256", found["Verify"], ["openssl", "cosign"], least=1.6)
    compare("Verify and install", found["Verify and install"], SIGNED_TARS, least=2, beside=[UNFROZEN, PIPED, "cp -a"])
    compare("Check before start", found["Check before start"], ["model_signing"], least=5)


def _record_growth(tenth, whole, most_megabytes):
    for job, timings in tenth.items():
        small, big = timings["sealift"].seconds, whole[job]["sealift"].seconds
        record(Figure(f"{job}: ten times the size", big / small, "x", f"{small:.2f} to {big:.2f} s", most=12))
    packing, *others = (timings["sealift"].megabytes for timings in whole.values())
    record(
        Figure("The runtime's peak memory", max(others), "MB", most=most_megabytes, note=f"packing {packing:.0f} MB")
    )
