"""Find the ELF files of a release, and read each one. For files of the build cache, that is done only once."""

import os
import posixpath
import re
from typing import NamedTuple

from sealift.cache import Cache, file_sha256
from sealift.elf.binary import Binary
from sealift.pack.memo import Memo
from sealift.pack.payload import Member, Payload, Run

_SMALLEST_ELF = 52


class ElfFile(NamedTuple):
    path: str
    binary: Binary | None = None  # None if it is skipped, damaged, or of a kind that is never loaded
    damage: str | None = None
    library_sha256: str | None = None  # for the SBOM, which lists conda's libraries by their packages instead


def elf_files(payload: Payload, skipped: re.Pattern[str], cache: Cache | None) -> list[ElfFile]:
    return [found for run in payload.runs() for found in _of_run(run, skipped, Memo.of(run, cache, skipped.pattern))]


def read(path: str, member: Member) -> ElfFile:
    from sealift.elf import reader  # pyelftools is slow to import, and many builds read no binaries

    try:
        binary = reader.read(str(member.source))
    except ValueError as error:
        return ElfFile(path, damage=str(error))
    is_listed = binary and posixpath.basename(path).startswith("lib") and member.origin != "conda-forge"
    return ElfFile(path, binary, library_sha256=file_sha256(str(member.source)) if is_listed else None)


def is_elf(member: Member) -> bool:
    if not isinstance(member.source, str) or member.size < _SMALLEST_ELF:
        return False
    fd = os.open(member.source, os.O_RDONLY)
    try:
        return os.read(fd, 4) == b"\x7fELF"
    finally:
        os.close(fd)


def _of_run(run: Run, skipped: re.Pattern[str], memo: Memo | None) -> list[ElfFile]:
    if memo and (kept := memo.get("elf")):
        return [ElfFile(path, Binary(*binary) if binary else None, *rest) for path, binary, *rest in kept[0]]
    found = [
        ElfFile(path) if skipped.match(path) else read(path, member) for path, member in run.items() if is_elf(member)
    ]
    if memo:
        memo.put("elf", found)
    return found
