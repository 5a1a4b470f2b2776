"""The gate for an embedding or reranking model: the engine must give the vectors or scores that the original gives."""

import json
import math
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from sealift import conda, process
from sealift.cache import file_sha256
from sealift.engines.llama_cpp import Engine
from sealift.models import conversion, datasets, staging_server
from sealift.models.model_source import Weights
from sealift.models.quality import Figures
from sealift.recipe.keys.models import Model
from sealift.recipe.reader import RecipeFile
from sealift_agent.model.encoder_settings import EncoderSettings, Purpose
from sealift_runtime.console import say

_SAMPLES = Path(__file__).with_name("encoder_samples.txt")  # each query is followed by its passage
_SCRIPT = conversion.SCRIPTS / "run_original.py"
_MAX_LINES = 100  # of the recipe's own text
_MARGIN = 8  # tokens, for the special ones


class Original(NamedTuple):
    weights: Weights
    converter: conda.Environment | None  # PyTorch runs safetensors. Without it, the weights are an unquantized GGUF.


class FidelityGate:
    def __init__(self, source: RecipeFile, model: Model) -> None:
        assert model.purpose != "chat"
        self._purpose: Purpose = model.purpose
        self._name, self._limits = model.name, model.quality
        own = datasets.read(source.locate(model.quality.text)) if model.quality.text else ""
        own_lines = [line.strip() for line in own.splitlines() if line.strip()][:_MAX_LINES]
        self._lines = [*datasets.read(_SAMPLES).splitlines(), *own_lines]

    def measure(self, original: Original, shipped: Weights, settings: EncoderSettings, engine: Engine) -> Figures:
        if not self._limits.measure:
            return {"status": "not measured"}
        inputs = self._inputs(settings)

        def compare(out: Path, work: Path) -> None:
            if original.converter:
                expected = self._with_pytorch(original.weights, original.converter, inputs, engine)
            else:
                expected = self._with_engine(original.weights, inputs, settings, engine, work / "original")
            found = self._with_engine(shipped, inputs, settings, engine, work / "shipped")
            is_embedding = self._purpose == "embedding"
            figures = _compare_vectors(expected, found) if is_embedding else _compare_scores(expected, found)
            (out / "figures.json").write_text(json.dumps(figures))

        key = [original.weights.identity, shipped.identity, inputs, settings.model_dump(), engine.identity]
        measured = json.loads((engine.cache.get_or_make("fidelity", key, compare) / "figures.json").read_text())
        return {
            "status": "passed" if measured["similarity"] >= self._limits.min_similarity else "failed",
            "compared_with": "the original in PyTorch" if original.converter else "the unquantized GGUF file",
            "samples": len(inputs),
            "min_similarity": self._limits.min_similarity,
            **measured,
        }

    def _inputs(self, settings: EncoderSettings) -> list[Any]:
        """Texts, or pairs of each line with the next two. A token has a byte or more, so each fits the window."""
        max_bytes = (settings.window - _MARGIN) // (1 if self._purpose == "embedding" else 2)
        texts = [line.encode()[:max_bytes].decode(errors="ignore") for line in self._lines]
        if self._purpose == "embedding":
            return texts
        return [[texts[at], passage] for at in range(0, len(texts), 2) for passage in texts[at + 1 : at + 4 : 2]]

    def _with_pytorch(self, weights: Weights, converter: conda.Environment, inputs: list[Any], engine: Engine) -> Any:
        def make(out: Path, work: Path) -> None:
            weights.linked_into(work / "model")
            (work / "inputs.json").write_text(json.dumps(inputs))
            python = conversion.install_converter(engine.cache, converter) / "bin" / "python"
            files = [work / "model", work / "inputs.json", out / "outputs.json"]
            say(activity := f"running the original {self._name} in PyTorch")
            env = conversion.environment(engine.cache, work)
            process.run([python, "-s", _SCRIPT, self._purpose, *files], activity, env=env)

        key = [weights.identity, self._purpose, inputs, conda.pins(converter), file_sha256(_SCRIPT)]
        return json.loads((engine.cache.get_or_make("original-outputs", key, make) / "outputs.json").read_text())

    def _with_engine(
        self, weights: Weights, inputs: list[Any], settings: EncoderSettings, engine: Engine, work: Path
    ) -> list[Any]:
        """With the options and the requests that the agent uses."""
        model, options = weights.linked_into(work), settings.engine_options(self._purpose)
        with staging_server.started(engine, model, options, f"running {self._name} in the engine") as post:
            if self._purpose == "embedding":
                return [each["embedding"] for each in post("/v1/embeddings", {"input": inputs})["data"]]
            return [_score(post, query, passage, settings) for query, passage in inputs]


def _score(post: staging_server.Post, query: str, passage: str, settings: EncoderSettings) -> Any:
    if not settings.passage_token_offset:
        return post("/v1/rerank", {"query": query, "documents": [passage]})["results"][0]["relevance_score"]
    tokens = [post("/tokenize", {"content": text, "add_special": True})["tokens"] for text in (query, passage)]
    return post("/v1/embeddings", settings.pair_request(tokens[0], tokens[1:]))["data"][0]["embedding"][0]


def _compare_vectors(expected: list[Any], found: list[Any]) -> Figures:
    cosines = [_cosine(first, second) for first, second in zip(expected, found, strict=True)]
    return {"measure": "lowest cosine", "similarity": round(min(cosines), 4)}


def _compare_scores(expected: list[Any], found: list[Any]) -> Figures:
    """Only the order of scores matters, so the measure is their correlation."""
    is_valid = None not in found and len(set(found)) > 1 and len(set(expected)) > 1
    correlation = statistics.correlation(expected, found) if is_valid else 0
    return {"measure": "correlation of scores", "similarity": round(correlation, 4)}


def _cosine(first: list[Any], second: list[Any]) -> float:
    """A broken model gives another length, or NaN, which the engine writes as null."""
    if len(first) != len(second) or None in second or not (lengths := math.hypot(*first) * math.hypot(*second)):
        return 0
    return float(sum(a * b for a, b in zip(first, second, strict=True)) / lengths)
