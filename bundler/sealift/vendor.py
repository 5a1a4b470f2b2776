"""Add what the lock pins to a payload: the interpreter, the wheels, the engine and the models."""

import dataclasses
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from sealift import conda, download
from sealift.cache import Cache, file_sha256
from sealift.engine import Engine
from sealift.lock import Lock
from sealift.models import prepare
from sealift.pack.payload import Payload
from sealift.python import interpreter, layout, sources, wheels
from sealift.python.uv import Package
from sealift.recipe.reader import RecipeFile
from sealift.recipe.schema import Model
from sealift.recipe.targets import Target
from sealift.review.components import Component
from sealift_runtime import __version__
from sealift_runtime.console import say

# Wheels often carry these by mistake, and then collide. Nothing imports them, so the first copy is kept.
_STRAY = re.compile(r".*/site-packages/((tests?|docs?|examples?)/.*|(README|LICEN[CS]E|CHANGE|NOTICE|AUTHORS)[^/]*)")


class _Wheel(NamedTuple):
    file: Path
    sha256: str
    tree: Path
    component: Component
    public: bool


class Vendor:
    def __init__(self, source: RecipeFile, target: Target, cache: Cache, payload: Payload) -> None:
        self._source, self._recipe, self._target = source, source.recipe, target
        self._cache, self._payload = cache, payload
        self._lock = Lock(source, target, cache)
        self._pins, self._packages = self._lock.current()
        self._environments = self._pins.environments
        self._one_at_a_time = threading.Lock()
        self.components: list[Component] = []
        self.held_back = self._pins.held_back
        self.passwords = self._lock.inputs.passwords()

    def add_all(self) -> None:
        if "env" in self._environments:
            self._add_environment()
        if self._recipe.has_python:
            self._add_wheels()
        if self._recipe.engine:
            self._add_engine()
        for model in self._recipe.models:
            self._add_model(model)

    def _staging_python(self) -> Path:
        with self._one_at_a_time:
            return (
                conda.tools(self._cache, self._environments["staging-python"], "Python for staging") / "bin" / "python"
            )

    def _add_environment(self) -> None:
        environment, programs = self._environments["env"], self._recipe.conda
        tree = interpreter.lay_out(self._cache, environment, programs, self._staging_python)
        self._payload.add_tree(layout.PREFIX, tree, "conda-forge", public=True)
        for package, _ in interpreter.shipped_packages(environment, programs):
            self.components.append(Component("conda", package.name, package.version, package.licence, package.sha256))

    def _add_wheels(self) -> None:
        inputs, version = self._lock.inputs, self._environments["env"].version_of("python")
        fetcher = sources.Sources(self._cache, inputs, self._lock.uv, dataclasses.replace(self._target, python=version))
        built = {  # one at a time, since each takes every core
            package["name"]: fetcher.build(package, pin, self._environments, self._staging_python)
            for package in self._packages
            if (pin := self._pins.built.get(package["name"]))
        }

        def prepare_wheel(package: Package) -> _Wheel:
            place = sources.place_of(package) or {}
            locked = place.get("hashes", {}).get("sha256")  # of the source, for what is built here
            file = built.get(package["name"]) or fetcher.file(place)
            sha256 = file_sha256(file) if package["name"] in built else locked
            tree = wheels.lay_out(self._cache, file, sha256, version, self._staging_python)
            public = "url" in place and not inputs.has_own_index()
            return _Wheel(file, sha256, tree, wheels.describe(tree, package["name"], locked), public)

        with ThreadPoolExecutor(download.PARALLEL) as pool:
            prepared = list(pool.map(prepare_wheel, self._packages))
        for wheel in prepared:
            origin = f"the wheel {wheel.component.name}"
            self._payload.add_tree(layout.PREFIX, wheel.tree, origin, public=wheel.public, yielding=_STRAY)
            self.components.append(wheel.component)
        if inputs.section.wheelhouse:
            self._add_wheelhouse(Path(inputs.section.wheelhouse), prepared)
        if self._recipe.agent:
            agent = wheels.lay_out_agent(self._cache, version, self._staging_python)
            self._payload.add_tree(layout.PREFIX, agent, "the agent")
            self.components.append(Component("program", "sealift-agent", __version__, "Apache-2.0"))
        for line in self.held_back:
            say(f"held back by the target: {line}")
        say(f"vendored Python {version} and {len(prepared)} wheel{'s' * (len(prepared) != 1)}")

    def _add_wheelhouse(self, folder: Path, prepared: list[_Wheel]) -> None:
        origin, lines = "python.wheelhouse", []
        for wheel in prepared:
            self._payload.add_file(str(folder / wheel.file.name), wheel.file, origin)
            lines.append(f"{wheel.component.name}=={wheel.component.version} --hash=sha256:{wheel.sha256}\n")
        self._payload.add_bytes(str(folder / "requirements.txt"), "".join(lines).encode(), origin)

    def _engine(self) -> Engine:
        assert self._pins.llama_cpp, "the lock pins it for each recipe that needs it"
        return Engine(self._cache, self._pins.llama_cpp, self._environments["compiler"], self._lock.inputs.logins())

    def _add_engine(self) -> None:
        engine = self._engine()
        for path in engine.files(self._target.cpu):
            self._payload.add_file(f"engine/{path.name}", path, "the engine", public=True)
        self.components.append(Component("program", "llama.cpp", engine.pinned.version, "MIT", engine.pinned.sha256))
        for package in engine.compiler.packages:
            if package.name in ("libstdcxx", "libgcc"):
                self.components.append(
                    Component("conda", package.name, package.version, package.licence, package.sha256)
                )

    def _add_model(self, model: Model) -> None:
        if pinned := self._pins.models.get(model.source):
            weights = prepare.from_hub(self._cache, pinned)
            component = Component("huggingface", pinned.repo, pinned.commit, pinned.licence)
        else:
            weights = prepare.from_disk(self._cache, self._source.locate(model.source))
            component = Component("model", model.name, weights.identity[:12], None)
        if not weights.is_gguf and (self._recipe.engine or model.quantize):
            title = component.name.rpartition("/")[2]
            weights = prepare.convert(self._cache, weights, title, self._engine(), self._environments["converter"])
        if model.quantize:
            weights = prepare.quantize(self._cache, weights, model.name, model.quantize, self._engine())
        place = f"models/{model.name}.gguf" if weights.is_gguf else f"models/{model.name}"
        for path in weights.files():
            self._payload.add_file(
                place if weights.is_gguf else f"{place}/{path.name}", path, f"the model {model.name}"
            )
        self.components.append(component._replace(path=place, quantization=model.quantize))
