"""Resolve each binary's libraries and symbol versions as the target's dynamic loader would."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sealift.cache import Cache
from sealift.elf import baseline, inventory
from sealift.elf.binary import Binary
from sealift.elf.providers import CONDA_PACKAGES
from sealift.pack.payload import Payload, matcher
from sealift.python import layout
from sealift.recipe.targets import Target
from sealift_runtime.errors import UnfitError
from sealift_runtime.format.documents import HostRequirements
from sealift_runtime.preflight.host import version_tuple

_INTERPRETER_LIBRARIES = f"{layout.PREFIX}/lib"
_MAX_LISTED = 50


class AuditResult(NamedTuple):
    requirements: HostRequirements
    binaries: list[str]
    skipped: list[str]
    libraries: dict[str, str]  # the digest of each library that the SBOM lists

    def record(self) -> dict[str, Any]:
        if not self.skipped:
            return {"status": "passed", "binaries": len(self.binaries)}
        skipped = {"skipped": self.skipped[:_MAX_LISTED], "skipped_count": len(self.skipped)}
        return {"status": "waived", "binaries": len(self.binaries), **skipped}


def audit(
    payload: Payload,
    target: Target,
    skip: Iterable[str] = (),
    shared_folder: str | None = None,
    cache: Cache | None = None,
) -> AuditResult:
    """Raises, naming every binary that would not load. `shared_folder` is on the library path of all binaries."""
    skipped = matcher(skip)
    files = inventory.elf_files(payload, skipped, cache)
    auditor = _Auditor(payload, target, shared_folder, {each.path: each.binary for each in files if each.binary})
    damaged = [f"{each.path}: a damaged ELF file ({each.damage})" for each in files if each.damage is not None]
    findings: dict[tuple[str, str], list[str]] = {}  # the binaries of one origin that have the same problem
    for path, binary in auditor.binaries.items():
        for problem in dict.fromkeys(auditor.problems_of(path, binary)):
            findings.setdefault((payload.members[path].origin, problem), []).append(path)
    if damaged or findings:
        raise UnfitError(
            f"some binaries would not load on {target.arch} with glibc {target.glibc}",
            damaged + [_describe(found, *finding) for finding, found in findings.items()],
            remedy=_remedy(sorted(auditor.conda_packages)),
        )
    libraries, executes = tuple(sorted(auditor.host_libraries)), bool(auditor.binaries)
    requirements = HostRequirements(target.arch, auditor.glibc, libraries=libraries, executes=executes)
    digests = {each.path: each.library_sha256 for each in files if each.library_sha256}
    return AuditResult(requirements, list(auditor.binaries), [e.path for e in files if skipped.match(e.path)], digests)


def requirements_of(payload: Payload, path: str) -> HostRequirements:
    """What one program needs of a host. This is all that is read for a recipe with no target."""
    if not inventory.is_elf(member := payload.members[path]):
        return HostRequirements()
    _, binary, damage, _ = inventory.read(path, member)
    if damage is not None:
        raise UnfitError(f"{path} is a damaged ELF file ({damage})", remedy="Copy or build it again.")
    if binary is None:
        return HostRequirements()
    glibcs = [
        _glibc_of(name) for names in binary.versions_needed.values() for name in names if name.startswith("GLIBC_")
    ]
    return HostRequirements(binary.arch, max(glibcs, key=version_tuple, default=None))


def _describe(paths: list[str], origin: str, problem: str) -> str:
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"{paths[0]}{others} ({origin}): {problem}"


def _remedy(conda_packages: list[str]) -> str:
    first = "Ship a build that was made for this target, or add a missing library under `conda`."
    if conda_packages:
        first = f"Add `conda: [{', '.join(conda_packages)}]` to the recipe, and run `sealift lock`."
    return (
        f"{first} List a library that the host has under target.libraries, "
        "and a binary that is never loaded under policy.skip_audit."
    )


class _Auditor:
    def __init__(
        self, payload: Payload, target: Target, shared_folder: str | None, binaries: dict[str, Binary]
    ) -> None:
        self._target, self._shared_folder = target, shared_folder
        self._in_wheels = {
            posixpath.basename(path): path for path in payload.members if "/site-packages/" in path and ".so" in path
        }
        self._resolve = functools.cache(payload.resolve)
        self._inherited_rpaths: dict[str, set[str]] = {}
        self.binaries = binaries
        self.host_libraries: set[str] = set()
        self.conda_packages: set[str] = set()  # that have the missing libraries
        self.glibc: str | None = None
        self._inherit_rpaths()

    def _inherit_rpaths(self) -> None:
        pending = list(self.binaries)
        while pending:  # a binary's RPATH also applies to every library that it loads, directly or not
            path = pending.pop()
            binary = self.binaries[path]
            folders = set(self._inherited_rpaths.get(path, ()))
            if binary.inherits_path:
                folders.update(_own_folders(path, binary))
            for found in (self._find(path, binary, name) for name in binary.needed):
                if found in self.binaries and not folders <= self._inherited_rpaths.setdefault(found, set()):
                    self._inherited_rpaths[found] |= folders
                    pending.append(found)

    def problems_of(self, path: str, binary: Binary) -> Iterator[str]:
        target = self._target
        if binary.arch != target.arch:
            yield f"built for {binary.arch}"
            return
        if binary.loader not in (None, baseline.LOADERS[target.arch]):
            yield f"needs the loader {binary.loader}"
            return
        if target.may_have_64k_pages and not binary.fits_64k_pages:
            yield "is not aligned for the 64 KiB pages of Kylin and RHEL on Arm; link it with -z max-page-size=65536"
        for name in binary.needed:
            versions = binary.versions_needed.get(name, [])
            if name in baseline.GLIBC_LIBRARIES:
                yield from self._glibc_problems(versions)
            elif found := self._find(path, binary, name):
                if (library := self.binaries.get(found)) and library.versions_defined:
                    missing = [version for version in versions if version not in library.versions_defined]
                    yield from (f"needs {version}, which {found} lacks" for version in missing)
            elif target.cuda and name in baseline.DRIVER_LIBRARIES:
                continue
            elif name in target.libraries or (name in baseline.BASE_LIBRARIES and not target.probed):
                self.host_libraries.add(name)
                yield from self._base_library_problems(name, versions)
            else:
                hint = ""
                if (package := CONDA_PACKAGES.get(name)) and (binary.inherits_path or _searches_env(path, binary)):
                    self.conda_packages.add(package)
                    hint = f"; the conda package {package} has it"
                yield f"needs {name}, which is not on its library path in the bundle, and is not on the target{hint}"

    def _glibc_problems(self, versions: list[str]) -> Iterator[str]:
        for version in versions:
            self.glibc = max(filter(None, [self.glibc, _glibc_of(version)]), key=version_tuple)
        newest = max(versions, key=lambda version: version_tuple(_glibc_of(version)), default=None)
        if newest and version_tuple(_glibc_of(newest)) > version_tuple(self._target.glibc):
            yield f"needs {newest}, and the target has glibc {self._target.glibc}"

    def _base_library_problems(self, name: str, versions: list[str]) -> Iterator[str]:
        newest = baseline.newest_symbols(self._target) if name in baseline.BASE_LIBRARIES else {}
        for version in versions:
            family, _, number = version.rpartition("_")
            if family in newest and version_tuple(number) > version_tuple(newest[family]):
                yield f"needs {version}, and the target's {name} is only sure to have {family}_{newest[family]}"

    def _find(self, path: str, binary: Binary, name: str) -> str | None:
        folders = _own_folders(path, binary)
        if binary.inherits_path:
            folders += sorted(self._inherited_rpaths.get(path, ()))
            if binary.loader is None and self._resolve(f"{layout.PREFIX}/bin/python3"):
                folders.append(_INTERPRETER_LIBRARIES)
        if self._shared_folder:
            folders.append(self._shared_folder)
        places = [posixpath.join(folder, name) for folder in folders]
        if "/site-packages/" in path and name in self._in_wheels:
            places.append(self._in_wheels[name])  # packages load their own libraries first; the rehearsal tests that
        return next(filter(None, map(self._resolve, places)), None)


def _own_folders(path: str, binary: Binary) -> list[str]:
    """The binary's RPATH or RUNPATH. Only the entries under $ORIGIN still work on another host."""
    origin = posixpath.dirname(path) or "."
    found = (re.fullmatch(r"\$\{?ORIGIN\}?(/.*)?", entry) for entry in binary.search_path)
    return [origin + (match[1] or "") for match in found if match]


def _searches_env(path: str, binary: Binary) -> bool:
    return _INTERPRETER_LIBRARIES in map(posixpath.normpath, _own_folders(path, binary))


def _glibc_of(version: str) -> str:
    number = re.fullmatch(r"GLIBC_(\d+\.\d+)[\d.]*", version)
    return number[1] if number else baseline.NAMED_VERSIONS.get(version, baseline.UNKNOWN_NAMED_VERSION)
