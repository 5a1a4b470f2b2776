"""Build, pack, verify, install and upgrade, against signed tar and zstd. Writes are flushed within the time."""

import inputs
import peers
from figures import Figure, attempt, record, record_median, record_ratio
from inputs import BUILD
from race import PROGRAMS, WORK, compare, forgetting, race, removing, shell

OURS, ZSTD, DIGESTS = "sealift", "tar + zstd", "openssl dgst"
UNPACKING = "sealift --no-activate"  # to activate the agent, the runtime also has it validate the site's settings
PACK = "sealift build recipe.yaml --key bench.key -o plain.tar.gz"
INSTALL = "sealift-runtime install {} --root copy --trust bench.pub"
REHEARSED_BEFORE = 15.7  # seconds that a rehearsed build of hello took on 2 cores, before segments were cached

# sealift keeps the large files that it writes out of the page cache, and its peers do not.
WARM = "find bench.pub $(ls -d *.tar.gz copy/releases) -type f -size +255k -exec cat {} +"
COLD = forgetting("$(ls -d payload copy bench.* plain.*)")


def start(rounds, _):
    inputs.small_files(250)
    shell(PACK)
    lines = {"The runtime's start": "sealift-runtime --version", "Verify 1 MB": _verifiers("plain.tar.gz")[OURS]}
    for job, timing in race("The frozen runtime", lines, rounds).items():
        record_median(job, timing.rounds, "s", most=0.1)


def hello(rounds, _):
    inputs.built("recipes/hello")
    _rebuild(rounds, "config.yaml", rehearsed_within=round(REHEARSED_BEFORE / 3, 2))
    _first_pack(rounds, least=1.5)
    _first_build(rounds)
    _size(most=12)
    _receive(rounds, "bench.tar.gz", verify=1.3, install=2, edited="config.yaml", is_agent=True)
    _upgrade(rounds)


def torch(rounds, _):
    inputs.built("corpus/sentence-transformers")
    _rebuild(rounds, "app.py")
    _first_pack(rounds, least=1.5)
    _first_build(rounds)
    _size(most=12)
    _receive(rounds, "bench.tar.gz", verify=1.3, install=2, edited="app.py")


def weights(rounds, _):
    inputs.built("benchmarks/weights")
    _first_pack(rounds, least=2)
    shell("rm -f plain.tar.gz")
    _receive(rounds, "bench.tar.gz", verify=1.7, install=2, is_agent=True)
    _upgrade(rounds)


def many(rounds, scale):
    inputs.small_files(int(200_000 * scale))
    _first_pack(rounds, least=1, most_megabytes=300)
    _receive(rounds, "plain.tar.gz", verify=1, install=1, check=1)


def cold(rounds, _):
    inputs.built("benchmarks/weights")
    _first_pack(rounds, before=COLD)
    _receive(rounds, "plain.tar.gz", before=COLD)


def large(rounds, scale):
    """From a cold cache. The disk never holds more than two copies, so each round makes its input again."""
    jobs = {
        "First pack": {OURS: PACK, ZSTD: _zstd_pack()},
        "Verify": _verifiers("plain.tar.gz"),
        "Install": _installers("plain.tar.gz"),
    }
    seconds, peaks = {job: {name: [] for name in rivals} for job, rivals in jobs.items()}, []
    for _ in range(rounds):
        for is_ours in (True, False):
            inputs.noise(20e9 * scale)
            for job, rivals in jobs.items():
                name = next(name for name in rivals if (name == OURS) == is_ours)
                timing = race(job, {name: rivals[name]}, 1, lambda _: COLD)[name]
                seconds[job][name] += timing.rounds
                peaks += [timing.megabytes] if is_ours and job != "First pack" else []
                shell(removing("payload"))
            shell(removing("copy plain.tar.gz bench.zstd"))
    for job, rivals in seconds.items():
        record_ratio(job, rivals.pop(OURS), rivals)
    record(Figure("The runtime's peak memory", max(peaks), "MB", most=150))


def commands(rounds, _):
    """The commands that have no peer, on hello. The runtime's are also timed unfrozen."""
    inputs.bundle("recipes/hello")
    shell(f"sealift keygen second --dir . --no-passphrase; {INSTALL.format('bench.tar.gz')}")
    staging = {
        "sealift check": "sealift check app",
        "sealift lock": "sealift lock app",
        "sealift inspect": "sealift inspect bench.tar.gz",
        "sealift diff": "sealift diff bench.tar.gz bench.tar.gz",
        "sealift sign": "sealift sign bench.tar.gz --key second.key --detached second.sig",
        "sealift --version": "sealift --version",
    }
    for name, timing in race("On staging", staging, rounds).items():
        record_median(name, timing.rounds, "s", note=f"{timing.megabytes:.0f} MB")
    for verb in ("probe", "status", "trust", "config show", "prune"):
        line = f"sealift-runtime {verb} --root copy"
        frozen, unfrozen = race(verb, {"frozen": line, "not frozen": f"'{PROGRAMS}'/{line}"}, rounds).values()
        record_median(f"sealift-runtime {verb}", frozen.rounds, "s", note=f"not frozen {unfrozen.seconds:.2f} s")


def _zstd_pack():
    return f"tar -cf - payload | zstd -qT0 > bench.zstd; {peers.signer().sign.format('bench.zstd')}; sync"


def _verifiers(bundle):
    ours, signer = f"sealift-runtime verify {bundle} --trust bench.pub", peers.signer()
    return {OURS: ours, signer.name: signer.verify.format("bench.zstd")}


def _installers(bundle, *, is_agent=False):
    """The whole install is last, so that it stays on the disk."""
    unpack = f"{peers.signer().verify.format('bench.zstd')}; mkdir copy; zstd -dc bench.zstd | tar -xC copy; sync"
    beside = {UNPACKING: f"{INSTALL.format(bundle)} --no-activate"} if is_agent else {}
    return {ZSTD: unpack, **beside, OURS: INSTALL.format(bundle)}


def _compete(job, rivals, rounds, reset, **options):
    """Race, and record the ratio to the fastest of the others."""
    timings = race(job, rivals, rounds, reset)
    others = rivals.keys() - {OURS, UNPACKING}
    compare(job, timings, others, **options)
    if UNPACKING in rivals:
        compare(f"{job}, not activated", timings, others, ours=UNPACKING, charted=False)
    return timings[OURS]


def _rebuild(rounds, file, rehearsed_within=None):
    """Before every run, the file gets a line that no build has seen."""

    def edit(name):
        if name == ZSTD:
            return f"cp app/{file} payload/{file}; rm -f bench.zstd"
        return f"date '+# edited at %s.%N' >> app/{file}; rm -f bench.tar.gz"

    with attempt(job := "Build again after an edit"):
        _compete(job, {OURS: f"{BUILD} --no-rehearsal", ZSTD: _zstd_pack()}, rounds, edit, least=3)
    with attempt(job := "Build again, with its rehearsal"):
        # A host that cannot rehearse only warns, and the time would then be of something else.
        rehearsed = f"{BUILD} 2> said || {{ cat said >&2; exit 1; }}; ! grep 'not rehearsed' said >&2"
        record_median(job, race(job, {OURS: rehearsed}, rounds, edit)[OURS].rounds, "s", most=rehearsed_within)


def _first_pack(rounds, *, least=None, most_megabytes=None, before=":"):
    """Both sides pack the same folder. sealift caches nothing of a recipe's own files."""
    made = {OURS: "plain.tar.gz", ZSTD: "bench.zstd"}
    with attempt(job := "First pack"):
        rivals = {OURS: PACK, ZSTD: _zstd_pack()}
        timing = _compete(job, rivals, rounds, lambda name: f"rm -f {made[name]}; {before}", least=least)
        record(Figure("Packing's peak memory", timing.megabytes, "MB", most=most_megabytes))


def _first_build(rounds):
    """The real recipe, with its steps and its audit, after its compressed segments have left the cache."""
    entries = inputs.CACHE.root / "sealift-steps"
    forget = f"flock '{entries}/.lock' find '{entries}' -maxdepth 1 -name 'segments*' -exec rm -r {{}} +"
    resets = {OURS: f"rm -f bench.tar.gz; {forget}", ZSTD: "rm -f bench.zstd"}
    with attempt(job := "Build with no cached segments"):
        _compete(job, {OURS: f"{BUILD} --no-rehearsal", ZSTD: _zstd_pack()}, rounds, resets.get)


def _size(most):
    with attempt(job := "Size over tar -czf"):
        shell("tar -czf - payload | wc -c > gzip.bytes")
        ours, zstd = ((WORK / name).stat().st_size / 1e6 for name in ("bench.tar.gz", "bench.zstd"))
        gzip = int((WORK / "gzip.bytes").read_text()) / 1e6
        sizes = f"{ours:.0f} MB", f"tar -czf {gzip:.0f} MB"
        record(Figure(job, 100 * (ours / gzip - 1), "%", *sizes, most=most, note=f"{ZSTD} {zstd:.0f} MB"))


def _receive(rounds, bundle, *, verify=None, install=None, check=None, edited=None, is_agent=False, before=WARM):
    """The jobs across the gap, each with its target."""
    with attempt(job := "Verify"):
        _compete(job, _verifiers(bundle), rounds, lambda _: before, least=verify)
    with attempt(job := "Install"):
        installers = _installers(bundle, is_agent=is_agent)
        timing = _compete(job, installers, rounds, lambda _: f"{removing('copy')}; {before}", least=install)
        record(Figure("Installing's peak memory", timing.megabytes, "MB"))
        if edited:
            shell(f"cmp app/{edited} copy/current/{edited}")
    with attempt(job := "Check installed files"):
        signer, digest = peers.signer(), "stdbuf -oL openssl dgst -sha256 -r"
        digests = f"find payload -type f -print0 | xargs -0 -P{peers.CORES} -n500 {digest} | LC_ALL=C sort"
        shell(f"{digests} > digests; {signer.sign.format('digests')}")
        theirs = f"{signer.verify.format('digests')}; {digests} | cmp - digests"
        rivals = {OURS: "sealift-runtime check --root copy", DIGESTS: theirs}
        _compete(job, rivals, rounds, lambda _: before, least=check, note="a signed list of digests, on every core")


def _upgrade(rounds):
    """The next version has an edited config and the same model. The peer can only unpack it beside the old one."""
    disk_used = "du -sB1 copy | cut -f1"

    def reset(name):
        old = ":" if name == ZSTD else f"{INSTALL.format('old.tar.gz')}; {disk_used} > before; {WARM}"
        return f"{removing('copy')}; {old}"

    with attempt(job := "Upgrade with the same model"):
        shell("mv bench.tar.gz old.tar.gz; sed -i 's/^version: .*/version: 2.0.0/' app/recipe.yaml")
        shell(f"echo '# the next version' >> app/config.yaml; {BUILD} --no-rehearsal")
        _compete(job, _installers("bench.tar.gz", is_agent=True), rounds, reset, least=4)
        shell(f"{disk_used} > after; du -sB1 payload | cut -f1 > whole; cmp app/config.yaml copy/current/config.yaml")
        before, after, whole = (int((WORK / name).read_text()) / 1e6 for name in ("before", "after", "whole"))
        record(Figure("Upgrade: extra disk", after - before, "MB", peer=f"{ZSTD} {whole:,.0f} MB"))
        models = {path.stat().st_ino for path in WORK.glob("copy/releases/*/models/*.gguf")}
        record(Figure("Upgrade: copies of the model on disk", len(models) or None, "", most=1))
