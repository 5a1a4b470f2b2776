"""The release's `env` folder: a relocatable CPython, and the recipe's programs from conda-forge."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import rattler

from sealift import conda
from sealift.cache import Cache
from sealift.pack.payload import matcher
from sealift.python import layout
from sealift.recipe.targets import STAGING_ARCH, Target
from sealift_runtime.errors import UsageError

# Python brings these along for compiling, windows and line editing. They ship only if the recipe asks.
_UNNEEDED = re.compile(r"ld_impl_.*|libgomp|_openmp_mutex|libpython|tk|xorg-.*|readline")
_KEPT = re.compile(
    r"bin/python(3(\.\d\d|\.9)?)?|lib/lib(?!python)[^/]*\.so\.[\d.]+|lib/ossl-modules/.*|share/zoneinfo/.*"
    r"|ssl/(cacert\.pem|openssl\.cnf)|lib/python3\.(\d\d|9)/.*"
)
_DROPPED = re.compile(
    r".*/__pycache__/.*|lib/python3\.\d+/((test|idlelib|tkinter|turtledemo|ensurepip|config-[^/]*)/.*"
    r"|lib-dynload/(_tkinter|readline|_test|_ctypes_test|xx|_xxtest).*)"
)
_DEVELOPMENT = re.compile(r"(include|man|share/(man|doc|info)|lib/(pkgconfig|cmake))/.*|.*\.l?a|.*/__pycache__/.*")
_FOR_COMPILING = re.compile(r"include/python.*|(lib/gcc/|.*/sysroot/.*_nonshared).*")

# A moved interpreter has lost its certificates and time zones. This runs at each start.
_SITE_HOOK = (
    "import os, sys; os.environ.setdefault('SSL_CERT_FILE', sys.prefix + '/ssl/cacert.pem'); "
    "os.environ.setdefault('PYTHONTZPATH', sys.prefix + '/share/zoneinfo')\n"
)


def request(target: Target, *, python: bool, programs: list[str]) -> conda.Request:
    base = [f"python={target.python}", "libstdcxx", "tzdata", "ca-certificates"] if python else []
    return conda.Request(specs=base + programs, arch=target.arch, glibc=target.glibc)


def staging_request(shipped: conda.Environment) -> conda.Request:
    """An interpreter that runs here and writes the same bytecode as the shipped one."""
    if shipped.arch == STAGING_ARCH:
        return conda.for_staging(f"python=={shipped.version_of('python')}")
    return conda.for_staging(f"python={layout.minor(shipped.version_of('python'))}")


def shipped_packages(environment: conda.Environment, programs: list[str]) -> list[tuple[conda.Package, bool]]:
    """Each package that leaves files in the release, and whether it ships whole."""
    by_name = {package.name: package for package in environment.packages}
    whole, pending = set(), [_name(spec) for spec in programs]
    while pending:
        if (name := pending.pop()) in by_name and name not in whole and name != "python":
            whole.add(name)
            pending += by_name[name].depends
            pending += ["_openmp_mutex"] * (name == "libgomp")  # it holds the name that binaries ask for
    return [(p, p.name in whole) for p in environment.packages if p.name in whole or not _UNNEEDED.fullmatch(p.name)]


def lay_out(
    cache: Cache,
    environment: conda.Environment,
    programs: list[str],
    compiler: Callable[[], Path],
    only: dict[str, list[str]] | None = None,
) -> Path:
    """`only` has patterns for those of the programs that do not ship whole."""
    patterns = {_name(spec): each for spec, each in (only or {}).items()}
    has_python = any(package.name == "python" for package in environment.packages)
    compiles = any(package.name.startswith("gcc_impl") for package in environment.packages)

    def make(out: Path, work: Path) -> None:
        shutil.rmtree(work)
        conda.link(cache, environment, work)
        for package, whole in shipped_packages(environment, programs):
            record = json.loads(next(work.glob(f"conda-meta/{package.name}-{package.version}-*.json")).read_bytes())
            for path in _narrowed(list(_chosen(record["files"], whole, compiles)), package.name, patterns):
                _copy(work / path, out / path, launcher=has_python and path.startswith("bin/"))
            licences = Path(record["extracted_package_dir"], "info", "licenses")
            if licences.is_dir():
                shutil.copytree(licences, out / "share" / "licenses" / package.name, dirs_exist_ok=True)
        for dangling in [item for item in out.rglob("*") if item.is_symlink() and not item.exists()]:
            dangling.unlink()
        if has_python:
            site = out / layout.site_packages(environment.version_of("python"))
            site.mkdir(exist_ok=True)
            (site / "sealift.pth").write_text(_SITE_HOOK)
            layout.compile_tree(compiler(), out)

    doing = f"laying out {', '.join(['Python'] * has_python + programs)} for {environment.arch}"
    return cache.step(
        "interpreter", [conda.pins(environment), [*programs, *patterns.items()]], make, doing, fetches=True
    )


def _name(spec: str) -> str:
    return str(rattler.MatchSpec(spec).name.normalized)


def _narrowed(files: list[str], package: str, patterns: dict[str, list[str]]) -> list[str]:
    if package not in patterns:
        return files
    if idle := [each for each in patterns[package] if not any(map(matcher([each]).match, files))]:
        raise UsageError(f"`only` names files that {package} does not have", idle)
    return list(filter(matcher(patterns[package]).match, files))


def _chosen(files: list[str], whole: bool, compiles: bool) -> Iterator[str]:
    for path in files:
        is_run = not _DEVELOPMENT.fullmatch(path) if whole else _KEPT.fullmatch(path) and not _DROPPED.fullmatch(path)
        if is_run or (compiles and _FOR_COMPILING.fullmatch(path)):
            yield path


def _copy(source: Path, destination: Path, *, launcher: bool) -> None:
    if not os.path.lexists(source) or os.path.lexists(destination):
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination, follow_symlinks=False)
    if launcher and not source.is_symlink():
        destination.chmod(source.stat().st_mode | 0o200)
        destination.write_bytes(layout.with_launcher(source.read_bytes()))
