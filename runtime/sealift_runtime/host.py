"""What this host offers, and whether that is enough for a release."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sealift_runtime.console import size
from sealift_runtime.errors import UnfitError
from sealift_runtime.format.documents import Needs
from sealift_runtime.format.table import Entry

SPARE_BYTES = 1 << 20  # the signed documents, the pinned keys and growing folders


_LIBRARY_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/lib/{arch}-linux-gnu")


class Host(NamedTuple):
    arch: str
    glibc: str
    cpu_flags: list[str]
    libraries: list[str]


def probe() -> Host:
    arch = os.uname().machine
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return Host(arch, glibc, _cpu_flags(), _libraries(arch))


def _cpu_flags() -> list[str]:
    with open("/proc/cpuinfo") as lines:
        return next((sorted(line.split()[2:]) for line in lines if line.startswith(("flags", "Features"))), [])


def _libraries(arch: str) -> list[str]:
    """The names that the dynamic loader can find: those in its cache and in its own folders."""
    names: list[str] = []
    with suppress(FileNotFoundError):
        names += re.findall(r"/([^/\0]+)(?=\0)", Path("/etc/ld.so.cache").read_text("latin-1"))
    for folder in _LIBRARY_FOLDERS:
        with suppress(OSError):
            names += os.listdir(folder.format(arch=arch))
    return sorted({name for name in names if re.fullmatch(r"[\w.+-]+\.so[\w.]*", name, re.ASCII)})


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def require_fit(needs: Needs, host: Host) -> None:
    problems = []
    if needs.arch and needs.arch != host.arch:
        problems.append(f"needs {needs.arch}, the host is {host.arch}")
    if needs.glibc and version_tuple(needs.glibc) > version_tuple(host.glibc):
        problems.append(f"needs glibc {needs.glibc}, the host has {host.glibc}")
    if lacking := [flag for flag in needs.cpu_flags if flag not in host.cpu_flags]:
        problems.append(f"needs a processor with {', '.join(lacking)}")
    problems += [f"needs {name}, which is not installed" for name in needs.libraries if name not in host.libraries]
    if problems:
        raise UnfitError(
            "the release cannot run on this host",
            problems,
            remedy="Send back the output of `sealift-runtime probe --json`, and have it built for that target.",
        )


def require_space(folder: Path, entries: list[Entry], table_length: int) -> None:
    disk = os.statvfs(folder)
    block = disk.f_frsize
    blocks = sum(-(-entry.size // block) if entry.type == "file" else 1 for entry in entries)
    needed, free = blocks * block + table_length + SPARE_BYTES, disk.f_bavail * block
    problems = []
    if needed > free:
        problems.append(f"needs {size(needed)}, {size(free)} is free")
    if disk.f_files and len(entries) + 8 > disk.f_favail:  # some file systems have no fixed number
        problems.append(f"needs {len(entries) + 8} inodes, {disk.f_favail} are free")
    if problems:
        raise UnfitError(f"not enough space in {folder}", problems, remedy="Free some space, or choose another --root.")
