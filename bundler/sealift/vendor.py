"""Add what the lock pins to a payload: the interpreter, the wheels, the engine and the models."""

import dataclasses
import email.parser
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
from sealift.review import licences
from sealift.review.components import Component
from sealift_runtime import __version__
from sealift_runtime.console import say

# Wheels often carry these by mistake, and then collide. Nothing imports them, so the first copy is kept.
_STRAY = re.compile(r".*/site-packages/((tests?|docs?|examples?)/.*|(README|LICEN[CS]E|CHANGE|NOTICE|AUTHORS)[^/]*)")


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

    def python_version(self) -> str:
        return self._environments["env"].version_of("python")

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
        version = self.python_version()
        target = dataclasses.replace(self._target, python=version)
        builder = sources.Sources(self._cache, self._lock.inputs, self._lock.uv, target)
        built = {
            package["name"]: builder.build(
                package, self._pins.built[package["name"]], self._environments, self._staging_python
            )
            for package in self._packages
            if package["name"] in self._pins.built
        }

        def prepare_wheel(package: Package) -> tuple[Path, str, Path]:
            place = sources.place_of(package) or {}
            wheel = built.get(package["name"]) or builder.file(place)
            sha256 = file_sha256(wheel) if package["name"] in built else place["hashes"]["sha256"]
            return wheel, sha256, wheels.lay_out(self._cache, wheel, sha256, version, self._staging_python)

        with ThreadPoolExecutor(download.PARALLEL) as pool:
            prepared = list(pool.map(prepare_wheel, self._packages))
        listed, wheelhouse = [], self._lock.inputs.section.wheelhouse
        for package, (wheel, sha256, tree) in zip(self._packages, prepared, strict=True):
            metadata = email.parser.BytesHeaderParser().parsebytes(
                next(tree.glob("lib/*/*/*.dist-info/METADATA")).read_bytes()
            )
            name, found_version = package["name"], str(metadata["Version"])
            place = sources.place_of(package) or {}
            public = place.get("url", "").startswith("https://files.pythonhosted.org/")
            self._payload.add_tree(layout.PREFIX, tree, f"the wheel {name}", public=public, yielding=_STRAY)
            locked = place.get("hashes", {}).get("sha256")  # of the source, for what was built here
            self.components.append(Component("pypi", name, found_version, licences.of_wheel(metadata), locked))
            if wheelhouse:
                self._payload.add_file(f"{Path(wheelhouse, wheel.name)}", wheel, "python.wheelhouse", public=public)
                listed.append(f"{name}=={found_version} --hash=sha256:{sha256}\n")
        if wheelhouse:
            self._payload.add_bytes(
                f"{Path(wheelhouse, 'requirements.txt')}", "".join(listed).encode(), "python.wheelhouse"
            )
        if self._recipe.agent:
            self._payload.add_tree(
                layout.PREFIX, wheels.lay_out_agent(self._cache, version, self._staging_python), "the agent"
            )
            self.components.append(Component("program", "sealift-agent", __version__, "Apache-2.0"))
        for line in self.held_back:
            say(f"held back by the target: {line}")
        say(f"vendored {len(self._packages)} wheels for Python {version}")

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
