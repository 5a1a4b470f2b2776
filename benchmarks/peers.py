"""The tools that people use today, and how each one was built."""

import os
import platform
import re
import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from figures import Peer, record
from race import ENV, race, shell

CORES = len(os.sched_getaffinity(0))


class Signer(NamedTuple):
    name: str
    sign: str  # a line, with {0} for the file
    verify: str


SIGNERS = [
    Signer(
        "openssl",
        "openssl dgst -sha256 -sign bench.key -out {0}.der {0}",
        "openssl dgst -sha256 -verify bench.pub -signature {0}.der {0}",
    ),
    Signer("minisign", "minisign -Sm {0} -s minisign.key", "minisign -qVm {0} -p minisign.pub"),
]


@cache
def signer():
    """The faster one on this machine. That is openssl where the processor has SHA extensions."""
    shell("head -c 200M /dev/zero > zeros")
    timings = race("Sign 200 MiB", {each.name: each.sign.format("zeros") for each in SIGNERS}, 3)
    shell("rm zeros*")
    return min(SIGNERS, key=lambda each: timings[each.name].seconds)


def describe_program(name, *facts):
    path = Path(shutil.which(name, path=ENV["PATH"])).resolve()
    # dpkg lists some programs under /bin, which is now a link to /usr/bin.
    owner = _output(f"dpkg-query -S '{path}' '{str(path).removeprefix('/usr')}' 2> /dev/null").partition(":")[0]
    if owner:
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
        source = f"{system} package {owner} " + _output(f"dpkg-query -Wf '${{Version}}' {owner}")
    else:
        source = f"{path}, " + _output(f"{{ '{path}' --version || '{path}' version || '{path}' -v; }} 2> /dev/null")
    record(Peer(name, "; ".join([source.splitlines()[0], *facts])))


def describe_package(name, *facts):
    record(Peer(name, "; ".join([f"PyPI {version(name)}", *facts])))


def describe_zstd_route():
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processor)
    has_sha = bool(re.search(r"\b(sha_ni|sha2)\b", processor))
    facts = [
        model[1] if model else platform.machine(),
        f"{CORES} cores",
        f"{'has' if has_sha else 'no'} SHA extensions",
    ]
    record(Peer("(the machine)", "; ".join(facts)))
    threads = re.search(r"--threads=(\d+)|$", _output("zstd -T0 -vvc < /dev/null 2>&1 > /dev/null"))[1]
    describe_program("zstd", "its default level", f"-T0 gives {threads or 'an unknown number of'} threads")
    describe_program("tar")
    describe_program("gzip", "its default level", "only for the size")
    describe_program("openssl", "one thread", _openssl_hashing(), _role("openssl"))
    describe_program("minisign", "one thread", "BLAKE2b", _role("minisign"))


def _role(name):
    return "the faster signer here, so every peer uses it" if signer().name == name else "the slower signer here"


@cache
def _openssl_hashing():
    rate = float(_output("openssl speed -mr -seconds 1 -bytes 65536 -evp sha256 2> /dev/null").rpartition(":")[2])
    # The bit for SHA-256 among the features that OpenSSL has detected, on x86-64 and on Arm.
    settings = _output("openssl info -cpusettings")
    x86, arm = re.search(r"ia32cap=\w+:(\w+)", settings), re.search(r"armcap=(\w+)", settings)
    uses_sha = (x86 and int(x86[1], 16) >> 29 & 1) or (arm and int(arm[1], 16) >> 4 & 1)
    return f"SHA-256 at {rate / 1e9:.1f} GB/s, {'with' if uses_sha else 'without'} SHA extensions"


def _output(line):
    return subprocess.run(line, shell=True, env=ENV, stdout=subprocess.PIPE, text=True).stdout.strip()
