"""Turn a model's published files into what the release carries: converted to GGUF, then quantized."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sealift import conda, tools
from sealift.cache import Cache, Make, digest, file_sha256
from sealift.engine import Engine
from sealift.models import hub
from sealift_runtime.console import say
from sealift_runtime.errors import UsageError

_CONVERTER = ("python=3.11", "pytorch-cpu", "transformers=4.57", "sentencepiece", "protobuf")


def converter_request() -> conda.Request:
    return conda.for_staging(*_CONVERTER)


@dataclass(frozen=True)
class Weights:
    """Files that are fetched or made only if a later step turns out to need them."""

    identity: str
    is_gguf: bool
    files: Callable[[], list[Path]]


def from_hub(cache: Cache, pinned: hub.HubPin) -> Weights:
    is_gguf = any(name.endswith(".gguf") for name in pinned.files)
    return Weights(digest(pinned.model_dump()["files"]), is_gguf, lambda: sorted(hub.fetch(cache, pinned).iterdir()))


def local_files(path: Path) -> list[Path]:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise UsageError(f"{path} is not a GGUF file", remedy="For safetensors, name the model's folder.")
        return [path]
    files = sorted(item for item in path.iterdir() if hub.MODEL_FILE.fullmatch(item.name) and not item.is_dir())
    if not any(item.suffix == ".safetensors" for item in files):
        raise UsageError(f"{path} has no safetensors weights", remedy="Pickled weights are never loaded.")
    return files


def from_disk(cache: Cache, path: Path) -> Weights:
    files = local_files(path)

    def make(out: Path, _: Path) -> None:
        named = {file.name if path.is_dir() else "": file_sha256(file) for file in files}
        (out / "digest").write_text(digest(named))

    stamps = [(file, (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
    identity = (cache.step("model-digest", stamps, make, f"hashing {path}") / "digest").read_text()
    return Weights(identity, path.is_file(), lambda: files)


def convert(cache: Cache, weights: Weights, name: str, engine: Engine, converter: conda.Environment) -> Weights:
    def make(out: Path, work: Path) -> None:
        shutil.rmtree(work)
        folder = work / "source" / name  # this name goes into the GGUF, so it cannot be an accident of the host
        folder.mkdir(parents=True)
        for file in weights.files():
            (folder / file.name).symlink_to(file.resolve())
        python = conda.tools(cache, converter, "the model converter (PyTorch, about 350 MB)") / "bin" / "python"
        script = engine.source() / "convert_hf_to_gguf.py"
        say(f"converting {name} to GGUF")
        env = tools.BARE_ENV | {"HOME": str(work), "HF_HUB_OFFLINE": "1"}
        tools.run([python, "-s", script, folder, "--outfile", out / "model.gguf"], f"converting {name}", env=env)

    key = [weights.identity, name, engine.identity, conda.pins(converter)]
    return _derived(cache, "convert", key, make)


def quantize(cache: Cache, weights: Weights, name: str, kind: str, engine: Engine) -> Weights:
    def make(out: Path, _: Path) -> None:
        command: list[str | Path] = [engine.quantizer(), weights.files()[0].resolve(), out / "model.gguf", kind]
        say(f"quantizing {name} to {kind}")
        tools.run(command, f"quantizing {name}")

    return _derived(cache, "quantize", [weights.identity, kind, engine.identity], make)


def _derived(cache: Cache, kind: str, key: object, make: Make) -> Weights:
    return Weights(digest(key), True, lambda: [cache.step(kind, key, make) / "model.gguf"])
