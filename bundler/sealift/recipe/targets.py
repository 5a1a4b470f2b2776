"""The hosts that a recipe is built for: presets, explicit values and probed hosts."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from sealift.recipe.reader import Location, RecipeFile, nearest
from sealift.recipe.schema import Arch, TargetSpec
from sealift_runtime.errors import UsageError
from sealift_runtime.host import version_tuple

OLDEST_GLIBC = "2.17"
DEFAULT_PYTHON = "3.11"
STAGING_ARCH = os.uname().machine

PRESETS = {  # each one's glibc; NAME is x86-64, and NAME-aarch64 is Arm
    "centos7": "2.17",
    "rhel7": "2.17",
    "rhel8": "2.28",
    "rhel9": "2.34",
    "ubuntu20.04": "2.31",
    "ubuntu22.04": "2.35",
    "ubuntu24.04": "2.39",
    "debian12": "2.36",
    "kylin-v10": "2.28",
    "openeuler": "2.28",
    "openeuler20.03": "2.28",
    "openeuler22.03": "2.34",
    "openeuler24.03": "2.38",
}

_V2 = ("cx16", "popcnt", "sse4_1", "sse4_2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
CPU_FLAGS = {"x86-64": (), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


@dataclass(frozen=True)
class Target:
    name: str
    arch: str = STAGING_ARCH
    glibc: str = OLDEST_GLIBC
    python: str = DEFAULT_PYTHON
    cpu: str | None = None
    libraries: tuple[str, ...] = ()
    probed: bool = False  # then `libraries` is all that the host has

    @property
    def is_foreign(self) -> bool:
        return self.arch != STAGING_ARCH

    def newest_within(self, glibcs: list[str]) -> str:
        """The newest of these glibc versions whose programs run on this target."""
        return max((g for g in glibcs if version_tuple(g) <= version_tuple(self.glibc)), key=version_tuple)


DEFAULT = Target("default")


class _ProbedHost(BaseModel):
    arch: Arch
    glibc: str
    cpu_flags: list[str] = []
    libraries: list[str] = []


def of_recipe(source: RecipeFile) -> list[Target]:
    targets = []
    for index, spec in enumerate(source.recipe.target):
        at: Location = ("target", index)
        try:
            targets.append(resolve(spec, source.folder))
        except UsageError as error:
            raise source.error([(at, error.message)], error.remedy) from error
        if targets[-1].name in (target.name for target in targets[:-1]):
            raise source.error([(at, f"two targets are called {targets[-1].name}; give one a `name`")])
    return targets or [DEFAULT]


def select(source: RecipeFile, names: list[str]) -> list[Target]:
    """The targets named on the command line: the recipe's own, or further presets and probed hosts."""
    own = {target.name: target for target in of_recipe(source)}
    python = next(iter(own.values())).python
    others = {name: TargetSpec(base=name, python=python) for name in names if name not in own}
    chosen = [own.get(name) or resolve(others[name], Path.cwd()) for name in dict.fromkeys(names)]
    return chosen or list(own.values())


def resolve(spec: TargetSpec, folder: Path) -> Target:
    base = _base(spec.base, folder) if spec.base else DEFAULT
    arch, glibc = spec.arch or base.arch, spec.glibc or base.glibc
    if spec.cpu and arch != "x86_64":
        raise UsageError(f"`cpu: {spec.cpu}` does not describe an {arch} processor")
    name = base.name if spec.base else f"glibc{glibc}"
    if arch != base.arch or not spec.base:
        name += f"-{arch}"
    return Target(
        name=spec.name or name,
        arch=arch,
        glibc=glibc,
        python=spec.python or DEFAULT_PYTHON,
        cpu=spec.cpu or base.cpu,
        libraries=tuple(sorted({*base.libraries, *spec.libraries})),
        probed=base.probed,
    )


def _base(text: str, folder: Path) -> Target:
    if text.lower().endswith(".json"):
        return _probed(folder / text)
    preset = text.lower().removesuffix("-aarch64").removesuffix("-x86_64")
    if preset not in PRESETS:
        raise UsageError(f"unknown target {text!r}; {nearest(preset, PRESETS)}")
    return Target(text.lower(), "aarch64" if text.lower().endswith("-aarch64") else "x86_64", PRESETS[preset])


def _probed(path: Path) -> Target:
    remedy = "On the host, run `sealift-runtime probe --json > host.json`."
    try:
        host = _ProbedHost.model_validate(json.loads(path.read_bytes()))
        TargetSpec(glibc=host.glibc)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", remedy=remedy) from error
    except ValidationError as error:
        causes = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise UsageError(f"{path} does not describe a supported host: {causes}", remedy=remedy) from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}", remedy=remedy) from error
    levels = [level for level, flags in CPU_FLAGS.items() if set(flags) <= set(host.cpu_flags)]
    cpu = levels[-1] if host.cpu_flags and host.arch == "x86_64" else None
    name = re.sub(r"[^\w.-]", "-", path.stem)
    return Target(name, host.arch, host.glibc, cpu=cpu, libraries=tuple(host.libraries), probed=bool(host.libraries))
