"""Make another system's schema one that the agent accepts, and note what that loses."""

import re
from typing import Any

from sealift_agent.documents import Location
from sealift_agent.importing.drafts import UnsupportedError
from sealift_agent.schema_drafts import modernise, transform
from sealift_agent.schema_validation import KEYWORDS
from sealift_agent.schemas import PATH_NAME, Json

_HOST_FORMATS = ("path", "folder", "file")


def acceptable(schema: Json, notes: list[str], *, is_remote: bool) -> Json:
    """It takes a schema from `modernise`. A remote system's `path` is no file on this host."""

    def change(part: Json, at: Location) -> Json:
        kept = {key: value for key, value in part.items() if key in KEYWORDS}
        notes.extend(f"the agent does not enforce the keyword {key}" for key in part if key not in kept)
        if isinstance(reference := kept.get("$ref"), str) and not reference.startswith("#/$defs/"):
            raise unresolved(reference)
        if "pattern" in kept and not _is_a_pattern(kept["pattern"]):
            notes.append(f"the agent cannot read the pattern {kept.pop('pattern')}, and does not enforce it")
        is_named_like_a_path = at[-2:-1] == ("properties",) and PATH_NAME.fullmatch(str(at[-1]))
        if is_remote and (kept.get("format") in _HOST_FORMATS or (is_named_like_a_path and "format" not in kept)):
            kept["format"] = "text"
        return kept

    return dict(transform(schema, change))


def of_mcp_tool(schema: Json, notes: list[str], *, is_remote: bool) -> Json:
    return acceptable(modernise(schema), notes, is_remote=is_remote)


def unresolved(reference: str) -> UnsupportedError:
    if reference.startswith("#"):
        return UnsupportedError(f"it refers to {reference}, which does not exist")
    return UnsupportedError(f"it refers to another file, {reference}. Join the files first, as `redocly bundle` does.")


def _is_a_pattern(pattern: Any) -> bool:
    try:
        return bool(re.compile(pattern, re.ASCII))
    except (re.error, TypeError, ValueError, OverflowError, RecursionError):
        return False
