"""Parse, serialise and hash the JSON values that pass between callers, tools and the model."""

import hashlib
import json
import math
from datetime import UTC, datetime
from typing import Any

import pydantic_core

MAX_DEPTH = 64
_HOLDERS = (dict, list)


def parse(content: bytes | str) -> Any:
    """Raises ValueError for JSON that could not be serialised again: too deep, an infinity, or a lone surrogate."""
    text = content.removeprefix(b"\xef\xbb\xbf") if isinstance(content, bytes) else content
    level = [value := pydantic_core.from_json(text, allow_inf_nan=False)]
    for _ in range(MAX_DEPTH + 1):
        if math.inf in level or -math.inf in level:
            raise ValueError("a number is out of range")
        holders = [each for each in level if isinstance(each, _HOLDERS)]
        if not (level := [inner for each in holders for inner in (each.values() if isinstance(each, dict) else each)]):
            return value
    raise ValueError(f"the value is nested more than {MAX_DEPTH} levels deep")


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
