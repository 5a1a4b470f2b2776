"""The locked Python packages, and the agent, unpacked into the release's `env` folder."""

import dataclasses
import functools
import posixpath
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from sealift import conda_prefix, python
from sealift.cache import file_sha256
from sealift.network import client
from sealift.pack.payload import Payload
from sealift.python import interpreter, layout, shared_files, source_builds, wheels
from sealift.python.import_advice import ImportAdviser
from sealift.python.requirements import Requirements
from sealift.python.uv import Package
from sealift.sbom.components import Component
from sealift.steps.base import BuildContext, Contribution
from sealift_runtime import __version__
from sealift_runtime.console import say

# debugpy injects this into another process, which only `debugpy --pid` does. It is built for a recent glibc.
_NEVER_LOADED = ["debugpy/_vendored/pydevd/pydevd_attach_to_process/*.so"]
# A wheel for every platform may have a folder of binaries for each processor.
_PROCESSOR_FOLDERS = {
    "x86_64": ["x86_64", "amd64", "x64"],
    "aarch64": ["aarch64", "arm64"],
    "": ["i686", "ia32", "armv7l"],
}


class _Wheel(NamedTuple):
    file: Path
    sha256: str
    tree: Path
    component: Component
    public: bool


def run(context: BuildContext) -> list[Contribution]:
    locked = context.locked
    version = locked.pins.environments["env"].version_of("python")
    environments = [_Environment(context, each, version) for each in locked.lock.all_requirements]
    main, *separate = environments
    parts = [each.contribution() for each in environments]
    if folder := main.requirements.section.wheelhouse:
        parts += [each.wheelhouse(Path(folder)) for each in environments]
    if context.recipe.agent:
        parts.append(_agent(context, version))
    parts.append(_commands_on_the_path(separate, [context.release, *parts]))
    held_back = list(dict.fromkeys(line for each in environments for line in each.pins.held_back))
    for line in held_back:
        say(f"held back by the target: {line}")
    count = sum(len(each.wheels) for each in environments)
    say(f"added Python {version} and {count} {'wheel' if count == 1 else 'wheels'}")
    others = [name for arch, names in _PROCESSOR_FOLDERS.items() if arch != context.target.arch for name in names]
    never_loaded = _NEVER_LOADED + [f"site-packages/*[/_-]{name}/*" for name in others]
    return [*parts, Contribution(contents={"held_back": held_back}, never_loaded=never_loaded)]


class _Environment:
    """The main environment, or one of python.environments: a virtual environment on the same interpreter."""

    def __init__(self, context: BuildContext, requirements: Requirements, version: str) -> None:
        self._context, self.requirements, self._name = context, requirements, requirements.environment
        self._target = dataclasses.replace(context.target, python=version)
        self._uv = functools.partial(context.locked.lock.uv, requirements)
        self.prefix = f"{layout.ENVIRONMENTS}/{self._name}" if self._name else layout.PREFIX
        self._site = f"{self.prefix}/{layout.site_packages(version)}"
        self.pins = context.locked.pins.of_python(self._name)
        self.wheels = self._install(context.locked.lock.packages(requirements))

    def contribution(self) -> Contribution:
        result = Contribution(passwords=self.requirements.passwords())
        files = {name: Payload() for name in self.wheels}
        for name, wheel in self.wheels.items():
            files[name].add_cached_tree(
                self.prefix, wheel.tree, f"the wheel {name}", self._context.cache, public=wheel.public
            )
        shared_files.settle(files, self._context.release.files, self.requirements)
        for name, wheel in self.wheels.items():
            result.merge(Contribution(files[name], [wheel.component]))
        if self._name:
            self._add_interpreter(result.files)
        skipped = set(map(canonicalize_name, self.requirements.section.skip_import))
        if names := sorted(self.requirements.direct - skipped):
            probe = Path(python.__file__).with_name("import_probe.py").read_text()
            result.probes.append(
                [f"{self.prefix}/bin/python3", *layout.FLAGS, "-X", "faulthandler", "-c", probe, *names]
            )
        result.advisers.append(self._adviser())
        return result

    def commands(self) -> list[str]:
        """The scripts of the packages that the recipe names."""
        named = (wheel for name, wheel in self.wheels.items() if name in self.requirements.direct)
        return [script.name for wheel in named for script in sorted(wheel.tree.glob("bin/*")) if script.is_file()]

    def wheelhouse(self, top: Path) -> Contribution:
        folder, origin, files, lines = top / (self._name or ""), "python.wheelhouse", Payload(), []
        for name, wheel in self.wheels.items():
            files.add_file(str(folder / wheel.file.name), wheel.file, origin)
            lines.append(f"{name}=={wheel.component.version} --hash=sha256:{wheel.sha256}\n")
        files.add_bytes(str(folder / "requirements.txt"), "".join(lines).encode(), origin)
        return Contribution(files)

    def _install(self, packages: list[Package]) -> dict[str, _Wheel]:
        cache, locked = self._context.cache, self._context.locked
        builder = source_builds.SourceBuilder(cache, self.requirements, self._uv, self._target)
        built = {  # one at a time, because each build uses every core
            package["name"]: builder.build(package, pin, locked.pins.environments, locked.staging_python)
            for package in packages
            if (pin := self.pins.built.get(package["name"]))
        }
        has_private_index = self.requirements.has_private_index()

        def install(package: Package) -> tuple[str, _Wheel]:
            name, pinned_file = package["name"], source_builds.file_of(package) or {}
            pinned_sha256 = pinned_file.get("hashes", {}).get("sha256")  # for a built wheel, that of its source
            file = built.get(name) or builder.fetch(pinned_file)
            sha256 = file_sha256(file) if name in built else pinned_sha256
            tree = wheels.install(cache, file, sha256, self._target.python, locked.staging_python)
            public = "url" in pinned_file and not has_private_index
            return name, _Wheel(file, sha256, tree, wheels.describe(tree, name, pinned_sha256), public)

        with ThreadPoolExecutor(client.PARALLEL) as pool:
            return dict(pool.map(install, packages))

    def _add_interpreter(self, files: Payload) -> None:
        """With no `home` in pyvenv.cfg, Python follows the link to find its standard library, from any root."""
        origin, real = self.requirements.key, posixpath.relpath(f"{layout.PREFIX}/bin/python3", f"{self.prefix}/bin")
        files.add_bytes(f"{self.prefix}/pyvenv.cfg", b"include-system-site-packages = false\n", origin)
        files.add_bytes(
            f"{self._site}/sealift.pth", interpreter.SITE_HOOK.replace("sys.prefix", "sys.base_prefix").encode(), origin
        )
        files.add_bytes(f"{self._site}/sealift-release.pth", layout.SCRIPT_FOLDER_FIRST.encode(), origin)
        if self._context.release.files.resolve(
            f"{layout.PREFIX}/{layout.site_packages(self._target.python)}/../{conda_prefix.PYTHON_HOOK}.py"
        ):
            files.add_bytes(
                f"{self._site}/sealift-conda-prefix.pth", f"import {conda_prefix.PYTHON_HOOK}\n".encode(), origin
            )
        for name in ("python", "python3"):
            files.add_link(f"{self.prefix}/bin/{name}", real, origin)

    def _adviser(self) -> ImportAdviser:
        modules = (
            (entry, name) for name, wheel in self.wheels.items() for entry in wheel.tree.glob("lib/*/site-packages/*")
        )
        return ImportAdviser(
            key=self.requirements.key,
            site_packages=self._site,
            versions={name: wheel.component.version for name, wheel in self.wheels.items()},
            owners={entry.name.partition(".")[0]: name for entry, name in modules},
            held_back=self.pins.held_back,
            uv=self._uv,
            target=self._target,
        )


def _commands_on_the_path(separate: list[_Environment], parts: list[Contribution]) -> Contribution:
    """A link in env/bin for each command of a separate environment, so that tools.yaml can give its bare name."""
    result = Contribution()
    for environment in separate:
        for command in environment.commands():
            link, script = f"{layout.PREFIX}/bin/{command}", f"{environment.prefix}/bin/{command}"
            if any(link in part.files.members for part in (*parts, result)):
                say(f"{command} is already in {layout.PREFIX}/bin, so run this environment's as {script}")
            else:
                result.files.add_link(
                    link, posixpath.relpath(script, posixpath.dirname(link)), environment.requirements.key
                )
    return result


def _agent(context: BuildContext, version: str) -> Contribution:
    result = Contribution(components=[Component("program", "sealift-agent", __version__, "Apache-2.0")])
    tree = wheels.install_agent(context.cache, version, context.locked.staging_python)
    result.files.add_cached_tree(layout.PREFIX, tree, "the agent", context.cache)
    return result
