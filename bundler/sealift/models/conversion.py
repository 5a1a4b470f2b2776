"""Convert a model to GGUF, and quantize it."""

import shutil
from pathlib import Path

from sealift import conda, process
from sealift.cache import Cache, Make, OfflineError, digest, file_sha256
from sealift.engines.llama_cpp import Engine
from sealift.models import datasets
from sealift.models.model_source import Weights
from sealift_agent.model.encoder_settings import EncoderSettings
from sealift_runtime.console import say

NOT_IN_KIT = (
    "Give a GGUF file as the model's `source`. To convert safetensors, or to quantize the recipe's model again, "
    "ask the builders for a kit that was made with --converter."
)

SCRIPTS = Path(__file__).with_name("scripts")  # the converter's Python runs these

_CONVERTER = ("python=3.11", "pytorch-cpu", "transformers=4.57", "sentencepiece", "protobuf")
_GGUF = "model.gguf"
_IMATRIX = "imatrix.gguf"


def converter_request() -> conda.Request:
    return conda.for_staging(*_CONVERTER)


def install_converter(cache: Cache, pinned: conda.Environment) -> Path:
    return conda.install_tools(cache, pinned, "the model converter (PyTorch, about 350 MB)")


def environment(cache: Cache, home: Path) -> dict[str, str]:
    """PyTorch comes with no bytecode. What one run compiles is kept for the next, outside the converter's entry."""
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache.area("converter-bytecode"))}
    return process.CLEAN_ENV | bytecode | {"HOME": str(home), "HF_HUB_OFFLINE": "1"}


def convert(
    weights: Weights,
    title: str,
    engine: Engine,
    converter: conda.Environment,
    *,
    base: Weights | None = None,
    encoder: EncoderSettings | None = None,
) -> Weights:
    """With `base`, the weights are a LoRA adapter for it. With `encoder`, they are an embedding or reranking model."""
    wrapper = SCRIPTS / "convert_encoder.py"

    def make(out: Path, work: Path) -> None:
        shutil.rmtree(work)
        folder = work / "source" / title  # this name goes into the GGUF, so it must be the same on every host
        weights.linked_into(folder)
        arguments: list[str | Path] = [engine.source() / "convert_hf_to_gguf.py"]
        if base:
            base.linked_into(work / "base")
            arguments = [engine.source() / "convert_lora_to_gguf.py", "--base", work / "base", "--outtype", "f16"]
        elif encoder:
            arguments = [wrapper, engine.source(), str(encoder.passage_token_offset), "--no-lazy", "--outtype", "f16"]
        python = install_converter(engine.cache, converter) / "bin" / "python"
        say(f"converting {title} to GGUF")
        # transformers reads only the config and the tokenizer here, so it need not import PyTorch's compiler.
        env = environment(engine.cache, work) | {"USE_TORCH": "0"}
        process.run([python, "-s", *arguments, folder, "--outfile", out / _GGUF], f"converting {title}", env=env)

    key = [weights.identity, base and base.identity, title, engine.pinned.sha256, conda.pins(converter)]
    if encoder:
        key.append(f"{encoder.passage_token_offset} {file_sha256(wrapper)}")
    return _derived(engine.cache, "convert", key, make)


def importance_matrix(weights: Weights, name: str, given: Path, engine: Engine) -> Weights:
    """`given` is an importance matrix, or a text to compute one from."""
    with given.open("rb") as file:
        start = file.read(4)
    if start == b"GGUF" or given.suffix.lower() in (".dat", ".imatrix"):
        return Weights(file_sha256(given), lambda: {_IMATRIX: given})
    text = datasets.read(given)

    def make(out: Path, work: Path) -> None:
        model = weights.linked_into(work / "model")
        (work / "text.txt").write_text(text, "utf-8")
        command: list[str | Path] = [engine.tool("imatrix"), "-m", model, "-f", "text.txt", "-o", out / _IMATRIX]
        say(activity := f"computing the importance matrix of {name}")
        process.run([*command, "--no-ppl", *datasets.options()], activity, env=engine.tool_environment(), cwd=work)

    return _derived(engine.cache, "imatrix", [weights.identity, digest(text), engine.identity], make, _IMATRIX)


def quantize(weights: Weights, name: str, kind: str, imatrix: Weights | None, engine: Engine) -> Weights:
    def make(out: Path, work: Path) -> None:
        model = weights.linked_into(work / "model")
        options = ["--imatrix", imatrix.linked_into(work).name] if imatrix else []  # this name goes into the GGUF
        command: list[str | Path] = [engine.tool("quantize"), *options, model, out / _GGUF, kind]
        say(f"quantizing {name} to {kind}")
        process.run(command, f"quantizing {name}", cwd=work)

    key = [weights.identity, kind, imatrix and imatrix.identity, engine.identity]
    return _derived(engine.cache, "quantize", key, make)


def _derived(cache: Cache, kind: str, key: object, make: Make, name: str = _GGUF) -> Weights:
    def files() -> dict[str, Path]:
        try:
            return {name: cache.get_or_make(kind, key, make) / name}
        except OfflineError as error:
            if cache.kit:
                message = "the kit does not have the converter or the original weights that this model needs"
                raise OfflineError(message, remedy=NOT_IN_KIT) from error
            raise

    return Weights(digest(key), files)
