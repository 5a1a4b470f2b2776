"""Python and the agent's dependencies: locking them, packing them, and putting them on a host with no network."""

import inputs
import peers
from figures import Peer, record
from race import WORK, compare, race, removing, shell
from sealift import conda
from sealift.python.sealift_sources import requirements_of

RECIPE = """
{name: bench, version: 1, target: rhel8, start: [python, -V], python: {requirements: requirements.in%s}}
"""
BUILD = "sealift build . --key bench.key -o bench.tar.gz --no-rehearsal"
DOWNLOADS = 8  # with uv's default of 50, a package mirror can stall for seconds, and the race is then a lottery


def _describe(more=""):
    (WORK / "requirements.in").write_text("\n".join(requirements_of(["agent"])))
    (WORK / "recipe.yaml").write_text(RECIPE % more)


def locking(rounds, _):
    """From empty caches, so the times follow the package mirror's speed."""
    _describe()
    peers.describe_package(
        "uv", "its makers' wheel, which sealift also calls", f"{DOWNLOADS} downloads at once, on both sides"
    )
    target = "-q --python-version 3.11 --python-platform x86_64-manylinux_2_28"
    lock = f"uv pip compile {target} --generate-hashes requirements.in -o requirements.txt"
    # uv cannot download without unpacking.
    fetch = f"uv pip install {target} --require-hashes --no-deps -r requirements.txt --target wheels"
    note = "sealift also locks Python itself, and looks for versions that the target holds back"
    compare("Lock", _from_empty_caches({"sealift": "sealift lock .", "uv": lock}, rounds), ["uv"], note=note)
    timings = _from_empty_caches({"sealift": BUILD, "uv": f"{lock}; {fetch}; sync"}, rounds)
    note = "sealift also fetches Python, compiles the modules, audits, packs and signs"
    compare("Lock and fetch", timings, ["uv"], note=note)


def pip_compile(rounds, _):
    _describe()
    peers.describe_package("pip-tools")
    peer = "pip-compile + pip download"
    rivals = {"sealift": BUILD, peer: "pip-compile -q --generate-hashes; pip download -qr requirements.txt -d wheels"}
    compare("Lock and fetch", _from_empty_caches(rivals, rounds), [peer], least=5, charted=False)


def _from_empty_caches(rivals, rounds):
    empty = f"export XDG_CACHE_HOME=$PWD/cache UV_CONCURRENT_DOWNLOADS={DOWNLOADS}"
    empty += "; unset SEALIFT_CACHE UV_CACHE_DIR PIP_CACHE_DIR"
    lines = {name: f"{empty}; {line}" for name, line in rivals.items()}
    return race("From empty caches", lines, rounds, lambda _: removing("cache wheels *.lock *.toml requirements.txt"))


def environments(rounds, _):
    """The same wheels for all. pip and uv are given their interpreter; everyone ends with compiled modules."""
    _describe(", wheelhouse: wheels")
    shell(f"{BUILD}; tar -xzf bench.tar.gz wheels")
    _describe()
    python = conda.solve_once(inputs.CACHE, conda.for_staging("python=3.11"))
    conda.link(inputs.CACHE, python, WORK / "env")
    offline = "-q --no-index --no-deps --find-links wheels -r wheels/requirements.txt"
    uv = f"uv pip install --no-cache --compile-bytecode {offline} --python"
    shell(f"{uv} env/bin/python --link-mode=copy; sealift lock .")  # conda-pack spoils a tar that has hard links

    tools, signer = conda.solve_once(inputs.CACHE, conda.for_staging("conda-pack", "python=3.11")), peers.signer()
    (WORK / "peers").symlink_to(conda.install_tools(inputs.CACHE, tools, "conda-pack"))
    record(Peer("conda-pack", f"conda-forge {tools.version_of('conda-pack')}; {peers.CORES} threads"))
    shell(BUILD)
    packers = {
        "sealift": BUILD,
        "conda-pack": "peers/bin/python peers/bin/conda-pack -q -p env -j -1 -o env.tar.gz; "
        f"{signer.sign.format('env.tar.gz')}; sync",
    }
    made = {"sealift": "bench.tar.gz", "conda-pack": "env.tar.gz"}
    timings = race("Pack an environment", packers, rounds, lambda name: removing(made[name]))
    compare("Pack an environment again", timings, ["conda-pack"], least=2, note="with cached segments")

    venv = "env/bin/python -m venv --without-pip copy"
    installers = {
        "sealift": "sealift-runtime install bench.tar.gz --root copy --trust bench.pub",
        "conda-pack": f"{signer.verify.format('env.tar.gz')}; mkdir copy; tar -xzf env.tar.gz -C copy; "
        "copy/bin/python copy/bin/conda-unpack; sync",
        "uv": f"{venv}; {uv} copy/bin/python; sync",
        "pip": f"{venv}; pip --python copy/bin/python install {offline}; sync",
        "uv, not compiling": f"{venv}; {uv.replace('--compile-bytecode', '')} copy/bin/python; sync",
    }
    timings = race("Install an environment", installers, rounds, lambda _: removing("copy"))
    compare("Install an environment", timings, ["conda-pack", "uv", "pip"], least=2, beside=["uv, not compiling"])
