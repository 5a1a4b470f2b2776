"""The lock files: pylock.toml pins the Python packages, and sealift.lock pins everything else that is downloaded."""

import dataclasses
import functools
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomli_w
from packaging.pylock import Pylock, PylockValidationError
from pydantic import BaseModel

from sealift import conda, toolchain
from sealift.cache import Cache, digest, file_sha256
from sealift.engines import cuda, llama_cpp, vllm
from sealift.engines.llama_cpp import EnginePin
from sealift.models import catalog, conversion, hub_source
from sealift.node import npm
from sealift.node import project as node_project
from sealift.python import interpreter, layout, project_locks, source_builds
from sealift.python.conda_side import CondaSide
from sealift.python.locker import Locker, PackagePins
from sealift.python.requirements import Requirements
from sealift.python.uv import Package, Uv
from sealift.recipe import targets
from sealift.recipe.reader import RecipeFile
from sealift.recipe.targets import Target
from sealift_runtime import disk
from sealift_runtime.console import say
from sealift_runtime.errors import UsageError

ONLY_TARGET = "*"


class Pins(PackagePins, BaseModel):
    """One target's part of sealift.lock."""

    inputs: dict[str, str] = {}  # a digest of each part of the recipe that the pins depend on
    projects: dict[str, str] = {}  # a digest of each project folder's metadata
    project_locks: dict[str, str] | None = None  # a digest of each one; None in a lock from before they were followed
    python_environments: dict[str, PackagePins] = {}
    added_conda: list[str] = []  # what stands in for wheels that cannot be had, such as a CPU build of torch
    llama_cpp: EnginePin | None = None
    models: dict[str, hub_source.HubPin] = {}
    environments: dict[str, conda.Environment] = {}
    npm: dict[str, Any] = {}  # a package-lock.json, if the project has none of its own
    fetched: dict[str, dict[str, str]] = {}  # for each source that only a build can ask, the digests of what it gave

    def of_python(self, environment: str | None) -> PackagePins:
        return self.python_environments.get(environment, PackagePins()) if environment else self

    def on_top_of(self, base: "Pins") -> "Pins":
        """With the pins of `base` for whatever these lack."""
        merged = {name: getattr(base, name) | getattr(self, name) for name in ("built", "models", "environments")}
        return self.model_copy(update=merged | {"llama_cpp": self.llama_cpp or base.llama_cpp})


class _LockFile(BaseModel):
    format: Literal[1] = 1
    targets: dict[str, Pins] = {}


class Locked(NamedTuple):
    pins: Pins
    packages: list[Package]


class Lock:
    def __init__(self, source: RecipeFile, target: Target, cache: Cache) -> None:
        self._source, self._recipe, self._target, self._cache = source, source.recipe, target, cache
        self.requirements = Requirements.read(source)
        separate = [Requirements.read(source, name) for name in self.requirements.section.environments]
        self.all_requirements = [self.requirements, *separate] if source.recipe.has_python else []
        self.programs = source.recipe.conda_packages
        if source.recipe.engine and source.recipe.engine.name == "vllm":
            other_cuda = vllm.constraints(target.cuda or "")
            self.requirements.require(vllm.requirement(source.recipe.engine), wheel_only=True, constraints=other_cuda)
            for name in vllm.optional_requirements(source.recipe.engine):
                self.requirements.require(name, wheel_only=True)
            self.programs += vllm.programs(target)
        elif source.recipe.engine_name == llama_cpp.CARRIER:
            self.requirements.require(f"{llama_cpp.CARRIER}=={llama_cpp.VERSION}")
        overlay = [source.path.stem] if source.recipe.extends else []  # an overlay has its own lock files
        self.path = source.folder / ".".join(["sealift", *overlay, "lock"])
        is_only = [own.name for own in targets.of_recipe(source)] == [target.name]
        # A single target's pins are stored without its name, so that changing the target makes them stale.
        self._key = ONLY_TARGET if is_only else target.name
        self._suffix = overlay if is_only else [*overlay, target.name]
        self.pylock = self.pylock_of(self.requirements)

    def pylock_of(self, requirements: Requirements) -> Path:
        """The name gives way to a file that belongs to the project."""

        def named(*words: str) -> Path:
            suffix = "-".join(words).replace(".", "_")
            return self._source.folder / (f"pylock.{suffix}.toml" if suffix else "pylock.toml")

        words = [*self._suffix, *(["env", requirements.environment] if requirements.environment else [])]
        usual, own = named(*words), named(*words, "sealift")
        is_followed = any(lock.path == usual.resolve() for each in self.all_requirements for lock in each.project_locks)
        return own if is_followed or (usual.is_file() and not project_locks.is_written_by_sealift(usual)) else usual

    def uv(self, requirements: Requirements | None = None) -> Uv:
        requirements, offline = requirements or self.requirements, self._cache.offline
        section = requirements.section
        return Uv(
            self._cache,
            self._source.folder,
            requirements.uv_variables(offline=offline),
            no_index=section.no_index,
            constraints=requirements.constraints,
            locked=self.packages(requirements) if offline else (),
            readable=[*requirements.files, *requirements.local_paths] if section.confine_builds else None,
        )

    def packages(self, requirements: Requirements) -> list[Package]:
        """What the environment's pylock.toml has, whether or not it is stale."""
        if not (self._recipe.has_python and (path := self.pylock_of(requirements)).exists()):
            return []
        try:
            return list(_packages_in(path.read_text("utf-8-sig")))
        except (ValueError, PylockValidationError) as error:
            raise self._unreadable(path, error) from error

    def is_python_locked(self, pins: Pins) -> bool:
        now = self._fingerprints()
        return all(pins.inputs.get(each.key) == now[each.key] for each in self.all_requirements)

    def peek(self) -> Locked:
        """Read the lock even if it is stale. If there is none, the result is empty and nothing is written."""
        pins = self._read().targets.get(self._key, Pins())
        return Locked(pins, self.packages(self.requirements) if self.is_python_locked(pins) else [])

    def current(self) -> Locked:
        """Read the lock, or create it if there is none. A stale lock is an error."""
        pins = self._read().targets.get(self._key)
        if pins is None:
            return self.update(upgrade=False)
        changes = [f"{part} has changed" for part, now in self._fingerprints().items() if pins.inputs.get(part) != now]
        changes += [f"{path} has changed" for path, was in pins.projects.items() if self._project_digest(path) != was]
        changes += [
            f"{path.name} is missing" for path in map(self.pylock_of, self.all_requirements) if not path.exists()
        ]
        followed = self._project_lock_digests()
        if pins.project_locks is not None:
            changes += sorted({f"{path} has changed" for path, _ in followed.items() ^ pins.project_locks.items()})
        elif followed and not changes:
            say(f"warning: this lock ignores {', '.join(followed)}. To ship those versions, run `{self._command()}`.")
        if changes:
            raise UsageError(
                f"{self.path} is stale: it no longer matches the recipe",
                changes,
                remedy=f"To update it, run `{self._command()}`.",
            )
        return Locked(pins, self.packages(self.requirements))

    def update(self, *, upgrade: bool) -> Locked:
        """Pin what has changed and keep the other pins, or with `upgrade` take the newest of everything."""
        say(f"locking {self._recipe.name} for {self._target.arch}, glibc {self._target.glibc}")
        try:
            old = self._read().targets.get(self._key, Pins())
            kept = {each.key: self.packages(each) for each in self.all_requirements}
        except UsageError:
            if not upgrade:
                raise
        if upgrade:
            old, kept = Pins(), {}
        if self._cache.kit:
            old = old.on_top_of(Pins.model_validate(self._cache.kit.pins(self._target.name)))
        recipe, packages = self._recipe, {}
        pins = Pins(inputs=self._fingerprints(), fetched=old.fetched, project_locks=self._project_lock_digests())

        def solve(role: str, request: conda.Request) -> conda.Environment:
            before = old.environments.get(role)
            if before and self._cache.offline and role != "env":  # keep tools that another staging host locked
                request = request.model_copy(update={"glibc": before.glibc})
            same = before and conda.Request(**before.model_dump()) == request
            pins.environments[role] = before if before and same else conda.solve(self._cache, request)
            return pins.environments[role]

        for model in recipe.models:
            if model.source.startswith("hf:"):
                pins.models[model.source] = old.models.get(model.source) or hub_source.pin(self._cache, model.source)
        converts = any(catalog.needs_converter(self._source, model, pins.models) for model in recipe.models)
        if recipe.has_python or recipe.conda:

            def solve_shipped(programs: list[str]) -> conda.Environment:
                return solve("env", interpreter.request(self._target, python=recipe.has_python, programs=programs))

            shipped = CondaSide(self._cache, self.programs, solve_shipped, old.added_conda if recipe.has_python else [])
            packages = {
                each.key: self._resolve(each, shipped, pins, old, kept.get(each.key, []))
                for each in self.all_requirements
            }
            pins.environments["env"], pins.added_conda = shipped.environment, shipped.added
            if any(package.name == "python" for package in shipped.environment.packages):
                solve("staging-python", interpreter.staging_request(shipped.environment))
        if recipe.node and (wanted := node_project.read(self._source)).has_packages:
            staging_node = solve("staging-node", npm.staging_request(pins.environments["env"]))
            if old.npm and old.inputs.get("node") == pins.inputs["node"]:
                pins.npm = old.npm
            elif not wanted.lock:
                pins.npm = npm.Npm(self._cache, staging_node, wanted, self._target.arch).resolve(old.npm)
        if converts:
            if self._cache.kit and "converter" not in old.environments:
                self._cache.require_network("the converter from safetensors to GGUF", conversion.NOT_IN_KIT)
            solve("converter", conversion.converter_request())
        if recipe.engine_name == "llama.cpp" and self._target.cuda:
            solve("cuda", cuda.request(self._target))
        if recipe.engine_name == "llama.cpp" and self._target.is_foreign:
            solve("cross-compiler", toolchain.cross_request(self._target))
        if recipe.engine_name == "llama.cpp" or converts or any(model.quantize for model in recipe.models):
            pins.llama_cpp = old.llama_cpp or llama_cpp.pin(dataclasses.replace(self.uv(), no_index=False))
        built = [pin for each in (pins, *pins.python_environments.values()) for pin in each.built.values()]
        if pins.llama_cpp or any(pin.native for pin in built):
            solve("compiler", toolchain.native_request(self._target))

        self._write(pins, packages)
        return Locked(pins, packages.get(self.requirements.key, []))

    def record_fetched(self, source: str, digests: dict[str, str]) -> None:
        """Pin what a source gave. `sealift lock --upgrade` forgets it."""
        pins = self._read().targets[self._key]
        pins.fetched[source] = digests
        self._write_pins(pins)

    def _resolve(
        self, requirements: Requirements, shipped: CondaSide, pins: Pins, old: Pins, kept: list[Package]
    ) -> list[Package]:
        """Returns one environment's packages, and adds the rest of its pins to `pins`."""
        name = requirements.environment
        packages, found = kept, old.of_python(name)
        if not (self._cache.offline and self._is_resolved_remotely(requirements, pins, old, kept)):
            target = dataclasses.replace(self._target, python=shipped.environment.version_of("python"))
            uv = functools.partial(self.uv, requirements)
            packages, found = Locker(self._cache, requirements, uv, target, kept, None if name else shipped).lock(found)
        unbuilt = {package["name"] for package in packages if not source_builds.is_wheel(package)}
        if name:
            pins.python_environments[name] = found
        else:
            pins.held_back, pins.built = (
                found.held_back,
                {key: pin for key, pin in found.built.items() if key in unbuilt},
            )
        folders = [package["directory"]["path"] for package in packages if "directory" in package]
        pins.projects |= {folder: self._project_digest(folder) for folder in folders}
        return packages

    def _is_resolved_remotely(self, requirements: Requirements, pins: Pins, old: Pins, kept: list[Package]) -> bool:
        """Whether the same requirements are locked already, with no local file or folder that may have changed."""
        is_same = all(old.inputs.get(part) == pins.inputs[part] for part in ("the target", requirements.key, "conda"))
        has_local = any("directory" in p or "path" in (source_builds.file_of(p) or {}) for p in kept)
        return is_same and (old.project_locks or {}) == pins.project_locks and bool(kept) and not has_local

    def _project_lock_digests(self) -> dict[str, str]:
        digests: dict[str, str] = {}
        for lock in (lock for each in self.all_requirements for lock in each.project_locks):
            path = os.path.relpath(lock.path, self._source.folder.resolve())
            digests[path] = digest([digests.get(path), lock.digest()])
        return digests

    def _fingerprints(self) -> dict[str, str]:
        recipe, target = self._recipe, self._target
        models = [  # a hub model's files are not known yet, so what the recipe asks for stands in for them
            (m.source, catalog.may_convert(recipe, m), bool(m.quantize))
            if m.source.startswith("hf:")
            else ("", catalog.needs_converter(self._source, m, {}), bool(m.quantize))
            for m in recipe.models
        ]
        return {
            "the target": digest([target.arch, target.glibc, target.python, target.cuda]),
            "the staging host's architecture": digest(targets.STAGING_ARCH),
            "python": digest([recipe.has_python, self.requirements.fingerprint()]),
            **{each.key: each.fingerprint() for each in self.all_requirements if each.environment},
            "conda": digest(recipe.conda_packages),
            "models": digest(sorted(models)),
            "engine": digest(recipe.engine_name),
            **({"node": digest(node_project.read(self._source).fingerprint)} if recipe.node else {}),
        }

    def _project_digest(self, folder: str) -> str:
        files = [self._source.folder / folder / name for name in source_builds.PROJECT_FILES]
        return digest([file_sha256(path) if path.exists() else None for path in files])

    def _command(self) -> str:
        extra = ["--target", self._target.name] if self._key != ONLY_TARGET else []
        return shlex.join(["sealift", "lock", str(self._source.path), *extra])

    def _read(self) -> _LockFile:
        try:
            return (
                _LockFile.model_validate_json(self.path.read_text("utf-8-sig")) if self.path.exists() else _LockFile()
            )
        except ValueError as error:
            raise self._unreadable(self.path, error) from error

    def _unreadable(self, path: Path, cause: object) -> UsageError:
        remedy = f"Restore it from version control, or replace it by running `{self._command()} --upgrade`."
        return UsageError(
            f"{path} is not a lock file that this version of sealift can read",
            str(cause).splitlines()[:3],
            remedy=remedy,
        )

    def _write(self, pins: Pins, packages: dict[str, list[Package]]) -> None:
        for each in self.all_requirements:
            python = f"=={layout.minor(pins.environments['env'].version_of('python'))}.*"
            head = {"lock-version": "1.0", "created-by": "sealift", "requires-python": python}
            disk.write_file(self.pylock_of(each), tomli_w.dumps(head | {"packages": packages[each.key]}).encode())
        self._write_pins(pins)

    def _write_pins(self, pins: Pins) -> None:
        with disk.locked(self._cache.area("locks") / digest(self.path), f"another writer of {self.path}"):
            try:
                whole = self._read()
            except UsageError:  # only under --upgrade
                whole = _LockFile()
            whole.targets = dict(sorted((whole.targets | {self._key: pins}).items()))
            disk.write_file(self.path, whole.model_dump_json(indent=1).encode() + b"\n")


@functools.cache
def _packages_in(pylock: str) -> tuple[Package, ...]:
    document = tomllib.loads(pylock)
    Pylock.from_dict(document)
    return tuple(document["packages"])
