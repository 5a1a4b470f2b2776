"""sealift's own packages, taken from this installation's files and never from an index."""

import importlib.metadata
import importlib.util
import shutil
from pathlib import Path

from packaging.requirements import Requirement

from sealift import listing
from sealift.cache import file_sha256

_PACKAGES = ("sealift", "sealift_runtime", "sealift_agent")


def requirements_of(extras: list[str]) -> list[str]:
    declared = map(Requirement, importlib.metadata.requires("sealift") or [])
    needed = (r for r in declared for extra in extras if r.marker and r.marker.evaluate({"extra": extra}))
    return sorted({f"{r.name}{r.specifier}" for r in needed})


def bundler_requirements() -> list[str]:
    """No newer than the versions that this installation runs with."""
    declared = map(Requirement, importlib.metadata.requires("sealift") or [])
    return sorted(
        f"{r.name}{r.specifier & f'<={importlib.metadata.version(r.name)}'}" for r in declared if not r.marker
    )


def distribution_digests() -> list[object]:
    return [_metadata(), *map(source_digests, _PACKAGES)]


def copy_distribution(site_packages: Path) -> None:
    for package in _PACKAGES:
        copy_source(package, site_packages)
    (info := site_packages / f"sealift-{importlib.metadata.version('sealift')}.dist-info").mkdir()
    (info / "METADATA").write_text(_metadata(), "utf-8")


def source_digests(package: str) -> dict[str, str]:
    found = listing.walk(str(_folder(package)), skip=lambda entry, _: entry.name == "__pycache__")
    return {relative: file_sha256(entry.path) for relative, entry in found if entry.is_file()}


def copy_source(package: str, into: Path) -> None:
    for name in source_digests(package):
        (into / package / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_folder(package) / name, into / package / name)


def _metadata() -> str:
    return importlib.metadata.distribution("sealift").read_text("METADATA") or ""


def _folder(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f"{package} is part of the sealift distribution"
    return Path(spec.origin).parent
