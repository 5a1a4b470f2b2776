"""Which of a repository's or folder's files make up a model, told from their names. Never pickles, never code."""

import posixpath
import re
from collections.abc import Collection

from sealift_runtime.errors import UsageError

SIGNATURE = "model.sig"
TOKENIZER = re.compile(r"(tokenizer|tekken|vocab)\.json|vocab\.txt|[^/]*\.(model|tiktoken)")

_WEIGHTS = re.compile(r"(?i).*\.(gguf|safetensors|onnx)")
_PICKLE = re.compile(r"(?i).*\.(bin|pt|pth|ckpt|pkl|pickle|joblib)")
_SHARD = re.compile(r"(.*-)(\d{5})(-of-(\d{5})\.\w+)")
_IN_FOLDER = re.compile(r"(\d+_\w+/)?[^./][^/]*\.(safetensors|json|txt|model|tiktoken|jinja)")  # 1_Pooling/config.json
_NOTICE = re.compile(r"README\.md|(LICENSE|NOTICE)[^/]*")
# One named file may lie among anything, so it brings only these.
_BESIDE_ONNX = re.compile(
    r"((\w+_)?config|tokenizer|vocab|special_tokens_map|added_tokens)\.json|(vocab|merges)\.txt"
    r"|(tokenizer|spiece|sentencepiece\.bpe)\.model"
)
_NO_PICKLES = "Loading a pickle runs its code. Use a copy of the model in safetensors, GGUF or ONNX."


def format_of(names: Collection[str]) -> str:
    return next(name.rpartition(".")[2].lower() for name in names if _WEIGHTS.fullmatch(name))


def weights(names: Collection[str]) -> list[str]:
    return sorted(name for name in names if _WEIGHTS.fullmatch(name))


def select(offered: Collection[str], wanted: str | None, label: str) -> list[str]:
    """The file called `wanted` with what belongs to it, or else the one model among the offered files."""
    if wanted is None:
        chosen = [name for name in offered if _IN_FOLDER.fullmatch(name) or _NOTICE.fullmatch(name)]
        if any(name.startswith("model") for name in weights(chosen)):  # some publish the same weights twice
            chosen = [name for name in chosen if not name.startswith("consolidated")]
        if weights(chosen):
            return _whole(sorted(chosen), offered, label)
        wanted = _the_only_one(offered, label)
    if _PICKLE.fullmatch(wanted):
        raise UsageError(f"{label} is pickled weights", remedy=_NO_PICKLES)
    if wanted not in offered or not _WEIGHTS.fullmatch(wanted) or format_of([wanted]) == "safetensors":
        raise UsageError(
            f"{label}: expected a GGUF or ONNX file that is there, found {wanted}",
            (f"there is {name}" for name in weights(offered)),
            remedy="For safetensors, name the model's folder or repository.",
        )
    if format_of([wanted]) == "gguf":
        return _whole([wanted], offered, label)
    near = {posixpath.dirname(wanted), ""}
    return sorted(
        name
        for name in offered
        if re.fullmatch(rf"{re.escape(wanted)}([._]data(_\d+)?|\.json)?", name)
        or (posixpath.dirname(name) in near and _BESIDE_ONNX.fullmatch(posixpath.basename(name)))
    )


def _the_only_one(offered: Collection[str], label: str) -> str:
    found = [name for name in weights(offered) if not name.lower().endswith(".safetensors")]
    firsts = sorted({_shards(name)[0]: name for name in reversed(found)}.values())
    if len(firsts) == 1:
        return firsts[0]
    if firsts:
        raise UsageError(f"{label} holds several models", firsts, remedy="Add the one file's name to `source`.")
    if pickles := sorted(filter(_PICKLE.fullmatch, offered)):
        raise UsageError(f"{label} has only pickled weights", pickles, remedy=_NO_PICKLES)
    raise UsageError(f"{label} has no safetensors, GGUF or ONNX weights")


def _shards(name: str) -> list[str]:
    if not (found := _SHARD.fullmatch(name)):
        return [name]
    first = min(int(found[2]), 1)  # a few models count from 0
    return [f"{found[1]}{number:05}{found[3]}" for number in range(first, max(int(found[4]), int(found[2])) + 1)]


def _whole(chosen: list[str], offered: Collection[str], label: str) -> list[str]:
    sets = {re.sub(r"\d{5}(?=-of-)", "", name): name for name in reversed(chosen)}
    names = sorted({*chosen, *(shard for name in sets.values() for shard in _shards(name))})
    if missing := [f"missing: {name}" for name in names if name not in offered]:
        raise UsageError(f"{label} is not complete", missing, remedy="Fetch or copy the model again.")
    return names
