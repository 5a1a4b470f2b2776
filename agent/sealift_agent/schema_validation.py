"""The agent's use of the jsonschema library. Only an agent that has a schema imports it."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.protocols import Validator
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

from sealift_agent.documents import Problem
from sealift_agent.schema_drafts import HOLD_NAMED_SCHEMAS, HOLD_ONE_SCHEMA

ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment", "audit_level"}
_UNSUPPORTED = {"$dynamicRef", "unevaluatedItems", "unevaluatedProperties"}  # `Schema.fields` would miss them
KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    *ANNOTATIONS,
    *HOLD_NAMED_SCHEMAS,
    *HOLD_ONE_SCHEMA,
    "minContains",
    "maxContains",
} - _UNSUPPORTED
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """With JSON Schema's meaning. In Python, `$` also matches before a newline, and `\\d` matches non-ASCII digits."""
    strict = re.sub(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$", lambda found: found[1] or r"\Z", pattern)
    return re.compile(strict, re.ASCII)


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _compiled(pattern).search(value):
        yield ValidationError("does not match")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def validator(schema: dict[str, Any]) -> Validator:
    made: Validator = _Validator(schema, format_checker=_FORMATS)
    return made


def problems(schema: dict[str, Any]) -> list[Problem]:
    """Where the schema itself is not valid."""
    return list({tuple(error.absolute_path): error.message for error in _meta_validator().iter_errors(schema)}.items())


@functools.cache
def _meta_validator() -> Validator:
    """The standard's meta-schema with its parts merged. Following their references would take most of the time."""
    whole: dict[str, Any] = dict(Draft202012Validator.META_SCHEMA)
    parts = [whole, *(REGISTRY.contents(urljoin(whole["$id"], each["$ref"])) for each in whole["allOf"])]
    merged = {"type": whole["type"]} | {
        key: {name: schema for part in parts for name, schema in part.get(key, {}).items()}
        for key in ("properties", "$defs")
    }
    text = re.sub(r'"meta/\w+#', '"#', json.dumps(merged)).replace('"$dynamicRef": "#meta"', '"$ref": "#"')
    return Draft202012Validator(json.loads(text), format_checker=FormatChecker(["regex"]))
