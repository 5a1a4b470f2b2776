"""JSON Schema for tools and skills. An unknown keyword is an error, and `$ref` cannot point outside the schema."""

import functools
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from sealift_agent.documents import Location, Numeral, Problem
from sealift_agent.errors import Failure, nearest
from sealift_agent.schema_drafts import modernise, transform

if TYPE_CHECKING:
    from jsonschema import ValidationError

Json = dict[str, Any]

_RENAMED = {"max_length": "maxLength", "min_length": "minLength"}
_COMBINING = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas"}
_ANY_VALUE = object()
_OWN_FORMATS = ("path", "file", "folder", "text")
PATH_NAME = re.compile(r"(.*_)?paths?")
_FOLDER_NAME = re.compile(r"(.*_)?(dir|directory|folder|repo|repository)_paths?")


class Schema:
    def __init__(self, source: Json, *, closed: bool = False, detect_paths: bool = False) -> None:
        """`closed` refuses unlisted fields at any depth. `detect_paths` treats `*_path` fields as paths."""
        from sealift_agent import schema_validation  # 0.04 s

        self._is_closed = closed
        self.problems: list[Problem] = []
        self.names: set[str | int] = set()  # of its fields, at any depth
        self._keywords: set[str] = set()  # the keywords that it uses, at any depth
        source = modernise(source)
        self._detect_paths, self._definitions = detect_paths, source.get("$defs")
        self.json: Json = transform(source, self._normalised)
        if closed and "properties" in self.json and not self.json.keys() & _COMBINING:
            self.json.setdefault("additionalProperties", False)  # so that a model or an MCP client sees it too
        self.problems += schema_validation.problems(self.json)
        self.problems += [] if self.problems else self._endless_references()
        self._validator = schema_validation.validator(self.json)

    @property
    def properties(self) -> Json:
        return dict(self.json.get("properties", {}))

    @functools.cached_property
    def public(self) -> Json:
        """For a model or an MCP client: standard keywords only."""
        return strip_keywords(self.json, {"audit_level"})

    @functools.cached_property
    def _defaults(self) -> Json:
        """Generated schemas often give an optional text the default null. That only means that it may be absent."""
        fields = {key: each for key, each in self.properties.items() if isinstance(each, dict) and "default" in each}
        return {
            key: each["default"]
            for key, each in fields.items()
            if each["default"] is not None or self._matches(None, each)
        }

    def lists(self, name: str) -> bool:
        """Whether any branch names this field of the top level."""
        return any(_lists(branch, name) for branch in self._branches([self.json]))

    def may_have(self, name: str) -> bool:
        """Whether some valid value could have this field at its top level."""
        branches = self._branches([self.json])
        return not (self._is_closed and _lists_fields(branches)) or any(_allows(branch, name) for branch in branches)

    def violations(self, value: Any) -> Iterator["ValidationError"]:
        """Each keyword that the value breaks, for a caller that words its own messages."""
        yield from self._validator.iter_errors(value)

    def errors(self, value: Any) -> Iterator[Problem]:
        is_valid = True
        for error in self._validator.iter_errors(value):
            at, wanted, is_valid = tuple(error.absolute_path), str(error.validator_value)[:200], False
            names_fields = error.validator in ("required", "additionalProperties", "dependentRequired")
            yield at, error.message[:200] if names_fields else f"expected {error.validator} {wanted}"
        if is_valid and self._is_closed:
            yield from self._unlisted(value, [self.json], ())

    def error_text(self, value: Any) -> str:
        """Empty if the value is valid. It never quotes the value."""
        found = islice(self.errors(value), 5)
        return "; ".join(f"{'.'.join(map(str, at))[:100]}: {reason}" if at else reason for at, reason in found)

    def validate(self, given: Json, name: str) -> Json:
        """Returns the arguments with their defaults. Raises `Failure` if they are not valid."""
        arguments = self._defaults | given
        if error_text := self.error_text(arguments):
            raise Failure("invalid_arguments", f"Invalid arguments for {name}: {error_text}")
        return arguments

    def fields(self, value: Any, keyword: str) -> Iterator[tuple[Location, Any, Any]]:
        """For each part of the value that the keyword may apply to: its location, the part, and the keyword's value."""

        def search(part: Any, schemas: list[Any], at: Location) -> Iterator[tuple[Location, Any, Any]]:
            branches = self._branches(schemas)
            yield from ((at, part, branch[keyword]) for branch in branches if keyword in branch)
            for key, inner in _children(branches, part):
                yield from search(part[key], inner, (*at, key))

        return search(value, [self.json], ()) if keyword in self._keywords else iter(())

    def _unlisted(self, value: Any, schemas: list[Any], at: Location) -> Iterator[Problem]:
        """Find the unlisted fields of a valid value. Only the branches that the value matches can list a field."""
        matching = self._branches(schemas, value)
        if isinstance(value, dict) and _lists_fields(self._branches(schemas)):
            conditions = [branch["if"] for branch in matching if "if" in branch and self._matches(value, branch["if"])]
            listing = matching + self._branches(conditions, value)
            for name in value:
                if not any(_allows(branch, name) for branch in listing):
                    yield at, f"the schema does not list the field {name[:100]!r}"
        for key, inner in _children(matching, value):
            if isinstance(value[key], dict | list):
                yield from self._unlisted(value[key], inner, (*at, key))

    def _branches(self, schemas: list[Any], value: Any = _ANY_VALUE) -> list[Json]:
        """These schemas, and all that they combine with. Given a value, only those that apply to it."""
        found: dict[int, Json] = {}
        pending = list(schemas)
        while pending:
            if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += self._combined_with(schema, value)
        return list(found.values())

    def _combined_with(self, schema: Json, value: Any) -> Iterator[Any]:
        yield from schema.get("allOf", ())
        if "$ref" in schema:
            yield self.json["$defs"][schema["$ref"].removeprefix("#/$defs/")]
        choices, dependent = [*schema.get("anyOf", ()), *schema.get("oneOf", ())], schema.get("dependentSchemas", {})
        if value is _ANY_VALUE:
            yield from (*choices, schema.get("then"), schema.get("else"), *dependent.values())
            return
        yield from (choice for choice in choices if self._matches(value, choice))
        yield from (inner for name, inner in dependent.items() if isinstance(value, dict) and name in value)
        if "if" in schema:
            yield schema.get("then" if self._matches(value, schema["if"]) else "else")

    def _endless_references(self) -> list[Problem]:
        """A definition may contain itself in a field or an item, but it cannot be itself."""
        return [
            (("$defs", name), "this definition refers to itself without end")
            for name, definition in self.json.get("$defs", {}).items()
            if isinstance(definition, dict)
            and any(each is definition for each in self._branches(list(self._combined_with(definition, _ANY_VALUE))))
        ]

    def _matches(self, value: Any, part_of_the_schema: Any) -> bool:
        return bool(self._validator.evolve(schema=part_of_the_schema).is_valid(value))

    def _normalised(self, source: Json, at: Location) -> Json:
        from sealift_agent.schema_validation import ANNOTATIONS, KEYWORDS

        schema = {_RENAMED.get(key, key): value for key, value in source.items()}
        for key, value in schema.items():
            if key not in KEYWORDS:
                self.problems.append(((*at, key), f"unknown keyword; {nearest(key, KEYWORDS)}"))
            elif isinstance(value, Numeral) and (key not in ANNOTATIONS | {"const"} or schema.get("type") == "number"):
                schema[key] = value.number
        if isinstance(choices := schema.get("enum"), list) and schema.get("type") in ("number", "integer"):
            schema["enum"] = [each.number if isinstance(each, Numeral) else each for each in choices]
        elif isinstance(choices, list) and schema.get("type") == "string":
            schema["enum"] = [str(each) if type(each) in (int, float) else each for each in choices]
        if schema.get("audit_level", "LOW") not in ("HIGH", "MEDIUM", "LOW"):
            self.problems.append(((*at, "audit_level"), "expected HIGH, MEDIUM or LOW"))
        defined = [f"#/$defs/{name}" for name in self._definitions] if isinstance(self._definitions, dict) else []
        if "$ref" in schema and schema["$ref"] not in defined:
            self.problems.append(((*at, "$ref"), "expected a place in this schema, such as #/$defs/NAME"))
        if at[-2:-1] == ("properties",):
            self.names.add(at[-1])
            if self._detect_paths and PATH_NAME.fullmatch(str(at[-1])):
                schema.setdefault("format", "folder" if _FOLDER_NAME.fullmatch(str(at[-1])) else "path")
        self._keywords.update(schema)
        return schema


def strip_keywords(schema: Json, keywords: set[str]) -> Json:
    """A copy of the schema without these keywords, and without the agent's own formats."""

    def kept(part: Json, _: Location) -> Json:
        return {k: v for k, v in part.items() if k not in keywords and not (k == "format" and v in _OWN_FORMATS)}

    return dict(transform(schema, kept))


def _lists_fields(branches: list[Json]) -> bool:
    """An object whose schema lists no fields at all, as in `{type: object}`, may have any."""
    return any("properties" in branch or "patternProperties" in branch for branch in branches)


def _lists(schema: Json, name: str) -> bool:
    return name in schema.get("properties", ()) or name in schema.get("required", ())


def _allows(schema: Json, name: str) -> bool:
    takes_others = schema.get("additionalProperties", False) is not False
    return takes_others or _lists(schema, name) or any(re.search(p, name) for p in schema.get("patternProperties", ()))


def _children(branches: list[Json], value: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each key or index of the value that the branches describe, with its schemas."""
    if isinstance(value, dict):
        keys: Iterable[Any] = value
    elif isinstance(value, list) and any("items" in branch or "prefixItems" in branch for branch in branches):
        keys = range(len(value))
    else:
        return
    for key in keys:
        if inner := [each for branch in branches for each in _schemas_at(branch, key) if isinstance(each, dict)]:
            yield key, inner


def _schemas_at(schema: Json, key: str | int) -> list[Any]:
    if isinstance(key, int):
        first = schema.get("prefixItems", [])
        return [first[key] if key < len(first) else schema.get("items")]
    matching = [inner for pattern, inner in schema.get("patternProperties", {}).items() if re.search(pattern, key)]
    named = [schema["properties"][key]] if key in schema.get("properties", {}) else []
    return named + matching or [schema.get("additionalProperties")]
