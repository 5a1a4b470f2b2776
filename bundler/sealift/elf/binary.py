"""What the dynamic loader reads in a binary."""

from typing import NamedTuple


class Binary(NamedTuple):
    arch: str
    loader: str | None
    needed: list[str]
    search_path: list[str]
    inherits_path: bool  # a RUNPATH turns off the RPATHs of the programs that load it
    versions_needed: dict[str, list[str]]
    versions_defined: list[str]
    fits_64k_pages: bool
