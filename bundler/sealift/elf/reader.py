"""Read what the dynamic loader reads in a binary. Only segments are used, because sections can be stripped."""

from collections.abc import Iterator
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.common.utils import parse_cstring_from_stream, struct_parse
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import InterpSegment

from sealift.elf.binary import Binary

_ARCHES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_WEAK = 2
_64K = 1 << 16


class _Segments(ELFFile):
    """patchelf damages the section table of a Go program, which still runs."""

    def num_sections(self) -> int:
        return 0


def read(path: str) -> Binary | None:
    """None for an ELF file that is never loaded, such as an object file or GPU code. Raises ValueError."""
    try:
        with open(path, "rb") as stream:
            return _read(_Segments(stream))
    except (ELFError, AssertionError, OverflowError, TypeError, AttributeError, OSError) as error:
        raise ValueError(str(error)) from error


def _read(elf: ELFFile) -> Binary | None:
    if elf["e_type"] not in ("ET_EXEC", "ET_DYN") or elf["e_machine"] in ("EM_CUDA", "EM_AMDGPU", "EM_BPF"):
        return None
    arch = _ARCHES.get(elf["e_machine"], str(elf["e_machine"]).removeprefix("EM_").lower())
    segments = list(elf.iter_segments())
    # patchelf leaves an empty name in some libraries, such as opencv-python's Qt.
    loader = next((s.get_interp_name() or None for s in segments if isinstance(s, InterpSegment)), None)
    dynamic = next((s for s in segments if isinstance(s, DynamicSegment) and s["p_filesz"]), None)
    loaded = (s for s in segments if s["p_type"] == "PT_LOAD")
    fits_64k_pages = all(s["p_align"] % _64K == (s["p_vaddr"] - s["p_offset"]) % _64K == 0 for s in loaded)
    if dynamic is None:
        return Binary(arch, loader, [], [], True, {}, [], fits_64k_pages)
    tags: list[Any] = list(dynamic.iter_tags())
    runpaths = [tag.runpath for tag in tags if tag["d_tag"] == "DT_RUNPATH"]
    paths = runpaths or [tag.rpath for tag in tags if tag["d_tag"] == "DT_RPATH"]
    strings = dynamic.get_table_offset("DT_STRTAB")[1] or 0

    def text(offset: int) -> str:
        return (parse_cstring_from_stream(elf.stream, strings + offset) or b"").decode(errors="replace")

    def chain(layout: Any, offset: int | None, link: str) -> Iterator[tuple[Any, int]]:
        while offset:
            entry = struct_parse(layout, elf.stream, offset)
            yield entry, offset
            offset = offset + entry[link] if entry[link] else None

    structs = elf.structs
    needs = {
        text(need["vn_file"]): [
            text(version["vna_name"])
            for version, _ in chain(structs.Elf_Vernaux, at + need["vn_aux"], "vna_next")
            if not version["vna_flags"] & _WEAK
        ]
        for need, at in chain(structs.Elf_Verneed, dynamic.get_table_offset("DT_VERNEED")[1], "vn_next")
    }
    defined = [
        text(struct_parse(structs.Elf_Verdaux, elf.stream, at + definition["vd_aux"])["vda_name"])
        for definition, at in chain(structs.Elf_Verdef, dynamic.get_table_offset("DT_VERDEF")[1], "vd_next")
    ]
    needed = [tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"]
    return Binary(arch, loader, needed, ":".join(paths).split(":"), not runpaths, needs, defined, fits_64k_pages)
