"""Interpreters, compilers and programs from conda-forge. They are solved once, then installed from exact pins."""

import asyncio
import functools
import os
import sys
import threading
import time
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import rattler
from pydantic import BaseModel
from rattler import exceptions
from rattler.package import BuildString

from sealift.cache import Cache
from sealift.network.settings import CA_REMEDY
from sealift.recipe.targets import STAGING_ARCH
from sealift.sbom.components import Component
from sealift_runtime.errors import SealiftError, UsageError
from sealift_runtime.preflight.probe import probe

CHANNEL_VARIABLE = "SEALIFT_CONDA_FORGE"  # the URL of a mirror
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}

# The prefix of packages that need none. It reveals no staging folder, and on a host only root could create it.
_BUILD_PREFIX = "/opt/sealift/env"

_Result = TypeVar("_Result")


class Package(BaseModel):
    name: str
    version: str
    build: str
    subdir: str
    file_name: str
    sha256: str
    noarch_python: bool
    depends: list[str]  # names only
    licence: str | None
    size: int | None = None  # of the download

    @property
    def component(self) -> Component:
        return Component("conda", self.name, self.version, self.licence, self.sha256)


class Request(BaseModel):
    specs: list[str]
    arch: str
    glibc: str


class Environment(Request):
    packages: list[Package]

    def version_of(self, name: str) -> str:
        return next(package.version for package in self.packages if package.name == name)


def for_staging(*specs: str) -> Request:
    return Request(specs=list(specs), arch=STAGING_ARCH, glibc=probe().glibc)


def solve(cache: Cache, request: Request, constraints: Sequence[str] = ()) -> Environment:
    """A constraint limits the version of a package, and does not add it."""
    cache.require_network(f"solving {', '.join(request.specs)}")
    virtual_packages = {"__glibc": request.glibc, "__linux": "3.10", "__unix": "0"}
    try:
        records = _run(
            rattler.solve(
                [_channel()],
                request.specs,
                constraints=constraints,
                gateway=_gateway(cache),
                platforms=[rattler.Subdir(SUBDIRS[request.arch]), "noarch"],
                virtual_packages=[
                    rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), BuildString("0"))
                    for name, version in virtual_packages.items()
                ],
            )
        )
    except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
        wanted = f"{', '.join(request.specs)} for {request.arch} with glibc {request.glibc}"
        if isinstance(error, exceptions.InvalidMatchSpecError):
            remedy = "Write each package as `name`, `name=1.2` or `name>=1.2`."
        else:
            remedy = "Check each name and version on conda-forge. A recent version may need a newer glibc."
        raise UsageError(f"conda-forge cannot supply {wanted}", str(error).splitlines()[:20], remedy=remedy) from error
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise _download_error(error) from error
    packages = [
        Package(
            name=record.name.normalized,
            version=str(record.version),
            build=str(record.build),
            subdir=record.subdir,
            file_name=record.file_name,
            sha256=(record.sha256 or b"").hex(),
            noarch_python=record.noarch.python,
            depends=[spec.split()[0].partition("[")[0] for spec in record.depends],
            licence=record.license,
            size=record.size,
        )
        for record in sorted(records, key=lambda record: record.name.normalized)
    ]
    return Environment(**request.model_dump(), packages=packages)


def link(cache: Cache, environment: Environment, prefix: Path, runs_at: str | None = None) -> None:
    """Install into `prefix`, with `runs_at` written into the files.

    The files are hard links into the package cache: replace them, never edit them.
    """
    try:
        _run(
            rattler.install(
                [_record(package) for package in environment.packages],
                prefix,
                cache_dir=cache.area("conda-packages"),
                platform=rattler.Subdir(SUBDIRS[environment.arch]),
                execute_link_scripts=False,
                show_progress=False,
                client=rattler.Client.default_client(),
                alternative_target_prefix=runs_at or _BUILD_PREFIX,
            )
        )
    except exceptions.InstallerError as error:
        raise _download_error(error) from error


def install_tools(cache: Cache, environment: Environment, what: str) -> Path:
    """Install programs that run on the staging host, and return their prefix."""
    return cache.get_or_make(
        "tools",
        [pins(environment), _BUILD_PREFIX],
        lambda out, _: link(cache, environment, out),
        f"installing {what}",
        needs_network=True,
    )


def solve_once(cache: Cache, request: Request) -> Environment:
    """Solve, and keep the result in the cache. This is for tools that are in no lock, since no release has them."""

    def make(out: Path, _: Path) -> None:
        (out / "solved.json").write_text(solve(cache, request).model_dump_json())

    solved = cache.get_or_make("solved", request.model_dump(), make)
    return Environment.model_validate_json((solved / "solved.json").read_bytes())


def pins(environment: Environment) -> list[str]:
    return [package.sha256 for package in environment.packages]


def _run(call: Coroutine[Any, Any, _Result]) -> _Result:
    """rattler's own thread hands over the result. If Python exits while that thread is in it, the process aborts."""
    try:
        return asyncio.run(call)
    finally:
        for _ in range(2000):
            if sys._current_frames().keys() <= {thread.ident for thread in threading.enumerate()}:
                break
            time.sleep(0.001)


@functools.cache  # it keeps the channel's index in memory, which takes a second to read
def _gateway(cache: Cache) -> rattler.Gateway:
    return rattler.Gateway(cache_dir=cache.area("conda-index"), client=rattler.Client.default_client())


def _channel() -> rattler.Channel:
    return rattler.Channel(os.environ.get(CHANNEL_VARIABLE, "conda-forge"))


def _record(package: Package) -> rattler.RepoDataRecord:
    record = rattler.PackageRecord(
        package.name,
        package.version,
        BuildString(package.build),
        0,
        package.subdir,
        noarch="python" if package.noarch_python else None,
        depends=package.depends,
        sha256=bytes.fromhex(package.sha256),
    )
    base = _channel().base_url.rstrip("/")
    return rattler.RepoDataRecord(record, package.file_name, f"{base}/{package.subdir}/{package.file_name}", base)


def _download_error(error: Exception) -> SealiftError:
    remedy = f"Check the network and HTTPS_PROXY, or set {CHANNEL_VARIABLE} to the URL of a mirror."
    if "certificate" in str(error):
        remedy = CA_REMEDY
    return SealiftError("cannot download from conda-forge", str(error).splitlines()[:10], remedy=remedy)
