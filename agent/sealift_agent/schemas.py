"""JSON Schema as tools and skills write it: no keyword is silently ignored, and none reaches outside the file."""

import functools
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators

from sealift_agent.documents import Location, Numeral, Problem
from sealift_agent.errors import Failure, nearest

Json = dict[str, Any]

_RENAMED = {"max_length": "maxLength", "min_length": "minLength"}
_NOTES = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema", "audit_level"}
_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_LISTED = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SINGLE = {"items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"}
_UNFOLLOWED = {"$dynamicRef", "unevaluatedItems", "unevaluatedProperties"}  # `Schema.fields` would miss them
_KEYWORDS = {*Draft202012Validator.VALIDATORS, *_NOTES, *_NAMED, *_SINGLE, "minContains", "maxContains"} - _UNFOLLOWED
_OWN_FORMATS = ("path", "text")
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """As the standard means it. Python's `$` would let a newline through, and its `\\d` any script's digits."""
    strict = re.sub(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$", lambda found: found[1] or r"\Z", pattern)
    return re.compile(strict, re.ASCII)


def _pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _compiled(pattern).search(value):
        yield ValidationError("does not match")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


class Schema:
    def __init__(self, written: Json, *, closed: bool = False, marks_paths: bool = False) -> None:
        """`closed` refuses fields that it does not list. `marks_paths` takes `path` and `*_path` fields for paths."""
        self.problems: list[Problem] = []
        self.names: set[str | int] = set()  # of fields, at any depth. Any other key in a value is the caller's data.
        self._marks_paths, self._definitions = marks_paths, written.get("$defs")
        self.json: Json = _rewritten(written, self._normalised)
        if closed and "properties" in self.json and not self.json.keys() & {"allOf", "anyOf", "oneOf", "$ref", "if"}:
            self.json.setdefault("additionalProperties", False)
        meta = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=FormatChecker(["regex"]))
        self.problems += {tuple(e.absolute_path): e.message for e in meta.iter_errors(self.json)}.items()
        self._validator = _Validator(self.json, format_checker=_FORMATS)

    @property
    def properties(self) -> Json:
        return dict(self.json.get("properties", {}))

    @functools.cached_property
    def public(self) -> Json:
        """For a model or an MCP client: standard keywords only."""
        return without(self.json, {"audit_level"})

    def complaints(self, value: Any) -> Iterator[Problem]:
        for error in self._validator.iter_errors(value):
            at, wanted = tuple(error.absolute_path), str(error.validator_value)[:200]
            names_fields = error.validator in ("required", "additionalProperties", "dependentRequired")
            yield at, error.message[:200] if names_fields else f"expected {error.validator} {wanted}"

    def complaint(self, value: Any) -> str:
        """Empty if the value is valid. It never quotes the value."""
        found = islice(self.complaints(value), 5)
        return "; ".join(f"{'.'.join(map(str, at))[:100]}: {why}" if at else why for at, why in found)

    def admit(self, given: Json, name: str) -> Json:
        """Valid arguments, with the defaults filled in."""
        fields = self.properties.items()
        arguments = {
            key: each["default"] for key, each in fields if isinstance(each, dict) and "default" in each
        } | given
        if complaint := self.complaint(arguments):
            raise Failure("invalid_arguments", f"{name}: {complaint}")
        return arguments

    def fields(self, value: Any, keyword: str) -> Iterator[tuple[Location, Any, Any]]:
        """Each part of the value that this keyword may apply to: where it is, the part, and the keyword's value."""
        pending: list[tuple[Location, Any, Any]] = [((), value, self.json)]
        seen = set()
        while pending:
            at, part, schema = pending.pop()
            if not isinstance(schema, dict) or (at, id(schema)) in seen:
                continue
            seen.add((at, id(schema)))
            if keyword in schema:
                yield at, part, schema[keyword]
            pending += [(at, part, other) for other in self._alongside(schema)]
            pending += [((*at, key), part[key], inner) for key, inner in _within(schema, part)]

    def _alongside(self, schema: Json) -> Iterator[Any]:
        for keyword in ("allOf", "anyOf", "oneOf"):
            yield from schema.get(keyword, ())
        yield from (schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values())
        if "$ref" in schema:
            yield self.json["$defs"][schema["$ref"].removeprefix("#/$defs/")]

    def _normalised(self, written: Json, at: Location) -> Json:
        schema = {_RENAMED.get(key, key): value for key, value in written.items()}
        for key, value in schema.items():
            if key not in _KEYWORDS:
                self.problems.append(((*at, key), f"unknown keyword; {nearest(key, _KEYWORDS)}"))
            elif isinstance(value, Numeral) and (key not in _NOTES | {"const"} or schema.get("type") == "number"):
                schema[key] = value.number
        if isinstance(choices := schema.get("enum"), list) and schema.get("type") in ("number", "integer"):
            schema["enum"] = [each.number if isinstance(each, Numeral) else each for each in choices]
        elif isinstance(choices, list) and schema.get("type") == "string":
            schema["enum"] = [str(each) if type(each) in (int, float) else each for each in choices]
        if schema.get("audit_level", "LOW") not in ("HIGH", "MEDIUM", "LOW"):
            self.problems.append(((*at, "audit_level"), "expected HIGH, MEDIUM or LOW"))
        defined = [f"#/$defs/{name}" for name in self._definitions] if isinstance(self._definitions, dict) else []
        if "$ref" in schema and schema["$ref"] not in defined:
            self.problems.append(((*at, "$ref"), "expected #/$defs/NAME, for a NAME in this schema's $defs"))
        if at[-2:-1] == ("properties",):
            self.names.add(at[-1])
            if self._marks_paths and re.fullmatch(r"(.*_)?paths?", str(at[-1])):
                schema.setdefault("format", "path")
        return schema


def without(schema: Json, keywords: set[str]) -> Json:
    """With neither these keywords nor the formats that only the gateway knows."""

    def kept(part: Json, _: Location) -> Json:
        return {k: v for k, v in part.items() if k not in keywords and not (k == "format" and v in _OWN_FORMATS)}

    return dict(_rewritten(schema, kept))


def _rewritten(schema: Any, change: Callable[[Json, Location], Json], at: Location = ()) -> Any:
    if not isinstance(schema, dict):
        return schema
    changed = change(schema, at)
    for key, value in changed.items():
        if key in _NAMED and isinstance(value, dict):
            changed[key] = {name: _rewritten(inner, change, (*at, key, name)) for name, inner in value.items()}
        elif key in _LISTED and isinstance(value, list):
            changed[key] = [_rewritten(inner, change, (*at, key, index)) for index, inner in enumerate(value)]
        elif key in _SINGLE:
            changed[key] = _rewritten(value, change, (*at, key))
    return changed


def _within(schema: Json, value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, list):
        first = schema.get("prefixItems", [])
        yield from ((n, first[n] if n < len(first) else schema.get("items")) for n in range(len(value)))
    for key in value if isinstance(value, dict) else ():
        matching = [inner for pattern, inner in schema.get("patternProperties", {}).items() if re.search(pattern, key)]
        named = [schema["properties"][key]] if key in schema.get("properties", {}) else []
        yield from ((key, inner) for inner in named + matching or [schema.get("additionalProperties")])
