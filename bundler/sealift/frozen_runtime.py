"""Build sealift-runtime as a folder that needs no Python on the host, for the oldest supported glibc."""

import dataclasses
import importlib.metadata
import shutil
import sys
from pathlib import Path

from sealift import conda, process
from sealift.cache import Cache, file_sha256
from sealift.elf.audit import audit
from sealift.pack import output, writer
from sealift.pack.payload import Payload
from sealift.python import interpreter, layout, sealift_sources, uv
from sealift.recipe.targets import DEFAULT, Target
from sealift.signing.keys import Signer
from sealift_runtime import __version__, disk
from sealift_runtime.errors import UsageError
from sealift_runtime.format.documents import HostRequirements, Release
from sealift_runtime.root import PROGRAM as PROGRAM

CHECKSUMS = "SHA256SUMS"
_INTERNAL = "_internal"
_PACKAGE = "sealift_runtime"
_LIBRARIES = ("cryptography", "isal", "packaging", "pyyaml", "reed-solomon-leopard")
_UNUSED = ("asyncio", "bz2", "decimal", "http", "lzma", "multiprocessing", "setuptools", "ssl", "xml")
_OPTIONS = [
    *("--name", PROGRAM, "--strip", "--noupx", "--python-option=X utf8"),
    "--hidden-import=isal.igzip_lib",  # imported from C, where PyInstaller does not look
    "--additional-hooks-dir=hooks",
    f"--collect-data={_PACKAGE}",
    f"--collect-submodules={_PACKAGE}.cli",  # imported by name
    *(f"--exclude-module={name}" for name in _UNUSED),
]


def build(cache: Cache, arch: str) -> Path:
    target = dataclasses.replace(DEFAULT, arch=arch)
    libraries = library_requirements(cache)

    def make(out: Path, work: Path) -> None:
        shutil.rmtree(work)
        work.mkdir()
        if target.is_foreign:
            _assemble(cache, target, libraries, out, work)
        else:
            _freeze(cache, target, libraries, out, work)
        payload = Payload()
        payload.add_tree(".", out, "the runtime")
        audit(payload, target, shared_folder=None if target.is_foreign else _INTERNAL)
        files = sorted(path for path in out.rglob("*") if path.is_file())
        (out / CHECKSUMS).write_text("".join(f"{file_sha256(path)}  {path.relative_to(out)}\n" for path in files))

    key = [sealift_sources.source_digests(_PACKAGE), libraries, arch, _OPTIONS]
    return cache.get_or_make("runtime", key, make, f"freezing the runtime for {arch}")


def library_requirements(cache: Cache) -> list[str]:
    """The versions that this installation was tested with, or the last ones made for the old glibc."""
    if cache.kit:  # it carries the runtime that its staging host made
        return list(cache.kit.manifest["runtime_libraries"])
    return [f"{name}<={importlib.metadata.version(name)}" for name in _LIBRARIES]


def export(built: Path, destination: Path) -> None:
    """Copy the runtime into a folder that is empty, or that holds only an earlier runtime."""
    destination = destination.resolve()
    present = {path.name for path in destination.iterdir()} if destination.exists() else set()
    if others := present - {PROGRAM, CHECKSUMS, _INTERNAL}:
        remedy = "Give -o a new or empty folder."
        raise UsageError(f"{destination} holds files that are not part of a runtime", sorted(others), remedy=remedy)
    disk.remove_tree(destination / _INTERNAL)
    (destination / PROGRAM).unlink(missing_ok=True)
    shutil.copytree(built, destination, dirs_exist_ok=True)  # links become files, since FAT media have none


def pack(built: Path, arch: str, signer: Signer, destination: Path) -> str:
    """Write the runtime as a signed bundle, for hosts that already have one. Returns the release id."""

    def release(table_length: int, table_sha256: str) -> Release:
        needs = HostRequirements(arch, DEFAULT.glibc, executes=True)
        return Release(
            name=PROGRAM,
            version=__version__,
            start=[f"./{PROGRAM}"],
            env={},
            state_version=0,
            host=needs,
            config=None,
            contents={},
            table_length=table_length,
            table_sha256=table_sha256,
        )

    payload = Payload()
    payload.add_tree(".", built, "the runtime", public=True)
    with output.atomic_output(destination) as fd:
        return writer.write(fd, payload, writer.PackOptions(release, signer)).release_id


def _freeze(cache: Cache, target: Target, libraries: list[str], out: Path, work: Path) -> None:
    request = conda.Request(specs=[f"python={target.python}", "binutils"], arch=target.arch, glibc=target.glibc)
    prefix = conda.install_tools(cache, conda.solve_once(cache, request), "Python for the runtime")
    site = _install(cache, target, [*libraries, "pyinstaller"])
    sealift_sources.copy_source(_PACKAGE, work / "source")
    # PyInstaller's own hook for `inspect` imports it and `zipfile` at every start, to find source that is not shipped.
    (work / "hooks/rthooks").mkdir(parents=True)
    (work / "hooks/rthooks/nothing.py").touch()
    (work / "hooks/rthooks.dat").write_text(repr({"inspect": ["nothing.py"]}))
    env = process.CLEAN_ENV | {
        "PATH": f"{prefix}/bin:{process.CLEAN_ENV['PATH']}",
        "LD_LIBRARY_PATH": f"{prefix}/lib",  # or PyInstaller would collect this host's newer libgcc_s
        "PYTHONPATH": f"{work}/source:{site}",
        "HOME": str(work),
    }
    command: list[str | Path] = [prefix / "bin" / "python", "-s", "-m", "PyInstaller", *_OPTIONS]
    process.run([*command, f"source/{_PACKAGE}/__main__.py"], "freezing the runtime", env=env, cwd=work)
    (work / "dist" / PROGRAM).replace(out)


def _assemble(cache: Cache, target: Target, libraries: list[str], out: Path, work: Path) -> None:
    """PyInstaller cannot freeze for another architecture, so this runtime carries a plain interpreter."""
    shipped = conda.solve_once(cache, interpreter.request(target, python=True, programs=[]))
    staging = conda.install_tools(
        cache, conda.solve_once(cache, interpreter.staging_request(shipped)), "Python for staging"
    )
    prefix = out / _INTERNAL / layout.PREFIX
    site = prefix / layout.site_packages(target.python)
    shutil.copytree(interpreter.install(cache, shipped, [], lambda: staging / "bin" / "python"), prefix, symlinks=True)
    shutil.copytree(
        _install(cache, target, libraries), site, dirs_exist_ok=True, ignore=shutil.ignore_patterns("bin", ".lock")
    )
    sealift_sources.copy_source(_PACKAGE, site)
    layout.compile_tree(staging / "bin" / "python", prefix)
    launcher = layout.entry_script(f"{_PACKAGE}.cli", "main")
    (out / PROGRAM).write_bytes(launcher.replace(b"/python3", f"/{_INTERNAL}/{layout.PREFIX}/bin/python3".encode()))
    (out / PROGRAM).chmod(0o755)


def _install(cache: Cache, target: Target, requirements: list[str]) -> Path:
    def make(out: Path, work: Path) -> None:
        options = ["--python-version", target.python, "--python-platform", uv.platform(target), "--only-binary=:all:"]
        arguments: list[str | Path] = [
            "pip",
            "install",
            "--target",
            out,
            "--python",
            sys.executable,
            "--link-mode=copy",
        ]
        uv.Uv(cache, work).run([*arguments, *options, *requirements], "fetching the runtime's libraries")

    return cache.get_or_make(
        "runtime-libraries", [requirements, target.arch], make, "fetching the runtime's libraries", needs_network=True
    )
