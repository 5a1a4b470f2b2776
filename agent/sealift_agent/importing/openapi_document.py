"""Read a Swagger 2 or OpenAPI 3 file, as JSON or YAML. Nothing that it refers to is fetched."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

import yaml

from sealift_agent import documents
from sealift_agent.errors import UsageError
from sealift_agent.importing.drafts import UnsupportedError
from sealift_agent.importing.input_schemas import unresolved
from sealift_agent.schema_drafts import resolve
from sealift_agent.schemas import Json

MAX_BYTES = 64 << 20
_MAX_VALUES = 3_000_000  # counted after aliases are expanded
_MAX_DEPTH = 100
_MAX_REFERENCES = 20  # in a chain
_METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace")
_SWAGGER_SEPARATORS = {"csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|"}
_SEPARATORS = {"form": ",", "simple": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_FORM = "application/x-www-form-urlencoded"


class Parameter(NamedTuple):
    name: str
    place: str  # path, query, header or cookie
    schema: Json
    is_required: bool
    style: str
    separator: str | None  # of a list's items, if they are sent as one value


class Body(NamedTuple):
    schemas: dict[str, Json]  # by media type
    is_required: bool
    separators: dict[str, str]


class Operation:
    """One method of one path. It reads the same for both versions of the format."""

    def __init__(self, document: "OpenApiDocument", path: str, method: str, of_path: Json) -> None:
        self._document, self._of_path, self._own = document, of_path, as_map(of_path[method])
        self.path, self.method = path, method.upper()
        self.id = str(self._own.get("operationId") or "")
        self.tags = [str(tag) for tag in as_list(self._own.get("tags"))]
        self.summary, self.description = (self._own.get(key) or of_path.get(key) for key in ("summary", "description"))
        self.is_deprecated = is_true(self._own.get("deprecated"))
        self.own_server = _first_server(self._own) or _first_server(of_path)

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def parameters(self) -> list[Parameter]:
        return [self._parameter(each) for each in self._raw_parameters if each.get("in") not in ("body", "formData")]

    @property
    def body(self) -> Body | None:
        if "requestBody" in self._own:
            body = self._document.follow(self._own["requestBody"])
            schemas = {name: as_map(as_map(each).get("schema")) for name, each in as_map(body.get("content")).items()}
            return Body(schemas, is_true(body.get("required")), {}) if schemas else None
        media_types = [str(each) for each in as_list(self._inherited("consumes"))]
        if whole := next((each for each in self._raw_parameters if each.get("in") == "body"), None):
            schemas = dict.fromkeys(media_types or ["application/json"], as_map(whole.get("schema")))
            return Body(schemas, is_true(whole.get("required")), {})
        if not (fields := [self._parameter(each) for each in self._raw_parameters if each.get("in") == "formData"]):
            return None
        required = [field.name for field in fields if field.is_required]
        schema = {"properties": {field.name: field.schema for field in fields}, "required": required}
        has_a_file = any(field.schema.get("type") == "file" for field in fields)
        is_multipart = has_a_file or ("multipart/form-data" in media_types and _FORM not in media_types)
        separators = {field.name: field.separator for field in fields if field.separator}
        return Body({"multipart/form-data" if is_multipart else _FORM: schema}, bool(required), separators)

    @property
    def answers(self) -> dict[str, Json]:
        """The schemas of its successful answers, by media type."""
        found: dict[str, Json] = {}
        for status, raw in as_map(self._own.get("responses")).items():
            with suppress(UnsupportedError):  # a tool can work without knowing its answer
                answer = self._document.follow(raw) if status.startswith("2") else {}
                found |= {
                    name: as_map(as_map(each).get("schema")) for name, each in as_map(answer.get("content")).items()
                }
                if "schema" in answer:
                    found |= dict.fromkeys(
                        map(str, as_list(self._inherited("produces")) or ["*/*"]), as_map(answer["schema"])
                    )
        return found

    @property
    def security(self) -> list[list[Json]]:
        """The ways to authenticate. Each is a list of schemes that are needed together."""
        content = self._document.content
        known = as_map(content.get("securityDefinitions") or as_map(content.get("components")).get("securitySchemes"))
        ways = as_list(self._inherited("security"))
        return [[self._document.follow(known.get(name)) for name in as_map(way)] for way in ways]

    @property
    def _raw_parameters(self) -> list[Json]:
        listed = map(
            self._document.follow, as_list(self._of_path.get("parameters")) + as_list(self._own.get("parameters"))
        )
        return list({(str(each.get("name")), str(each.get("in"))): each for each in listed}.values())

    def _parameter(self, raw: Json) -> Parameter:
        place = str(raw.get("in"))
        style = str(raw.get("style") or ("form" if place == "query" else "simple"))
        if "content" in raw:
            style, schema = "json", as_map(as_map(next(iter(as_map(raw["content"]).values()), None)).get("schema"))
        elif "schema" in raw:
            schema = as_map(raw["schema"])
        else:
            not_of_the_schema = ("name", "in", "required", "collectionFormat", "allowEmptyValue", "style", "explode")
            schema = {key: value for key, value in raw.items() if key not in not_of_the_schema}
        if self._document.is_swagger:
            separator = _SWAGGER_SEPARATORS.get(str(raw.get("collectionFormat", "csv")))
        else:
            separator = (
                None if place == "query" and is_true(raw.get("explode", style == "form")) else _SEPARATORS.get(style)
            )
        if self._document.follow(schema).get("type") not in ("array", ["array", "null"]):
            separator = None
        if raw.get("description"):
            schema = schema | {"description": raw["description"]}
        return Parameter(
            str(raw.get("name")), place, schema, place == "path" or is_true(raw.get("required")), style, separator
        )

    def _inherited(self, key: str) -> Any:
        return self._own.get(key, self._document.content.get(key))


class OpenApiDocument:
    def __init__(self, path: Path) -> None:
        self.content = as_map(_read(path))
        version = str(self.content.get("swagger") or self.content.get("openapi") or "")
        if not re.match(r"[23](\.|$)", version):
            raise UsageError(f"{path} is not a Swagger 2 or OpenAPI 3 file: it has no such `swagger` or `openapi` key.")
        self.is_swagger = version.startswith("2")
        self.title = str(as_map(self.content.get("info")).get("title") or "")

    @property
    def server(self) -> str:
        """It may be only a path, or empty."""
        content = self.content
        if not self.is_swagger:
            return _first_server(content) or ""
        scheme = "http" if as_list(content.get("schemes")) == ["http"] else "https"
        return (f"{scheme}://{content['host']}" if content.get("host") else "") + str(content.get("basePath") or "")

    def base_url(self, given: str | None) -> str:
        """An address with no path at all keeps the file's own path, such as /api/v1."""
        try:
            if given and (given.startswith("${") or urlsplit(given).path):
                return given.rstrip("/")
            own = urlsplit(self.server)
        except ValueError as error:
            raise UsageError(f"The system's address is not valid: {error}. Give it with --url.") from error
        if given:
            return f"{given}/{own.path.strip('/')}".rstrip("/")
        if own.scheme not in ("http", "https") or not own.netloc or "{" in self.server:
            raise UsageError(
                "The file does not give the system's address. Give it with --url, such as --url http://10.0.0.5."
            )
        return self.server.rstrip("/")

    @property
    def paths(self) -> Json:
        return {path: item for path, item in as_map(self.content.get("paths")).items() if not path.startswith("x-")}

    def operations(self, path: str) -> Iterator[Operation]:
        item = self.follow(self.paths[path])
        return (Operation(self, path, method, item) for method in item if method in _METHODS)

    def follow(self, value: Any) -> Json:
        """The object itself, if it is given as a `$ref`."""
        found = as_map(value)
        for _ in range(_MAX_REFERENCES):
            if not isinstance(reference := found.get("$ref"), str):
                return found
            if (target := resolve(self.content, reference)) is None:
                raise unresolved(reference)
            found = as_map(target) | {key: each for key, each in found.items() if key != "$ref"}
        raise UnsupportedError(f"{found['$ref']} refers to itself")


def as_map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def is_true(value: Any) -> bool:
    """Files that are written by hand also have "true" in quotes, and `yes`."""
    return value is True or (isinstance(value, str) and value.lower() in ("true", "yes"))


def _first_server(holder: Json) -> str | None:
    server = as_map(next(iter(as_list(holder.get("servers"))), None))
    url = str(server.get("url") or "")
    for name, variable in as_map(server.get("variables")).items():
        url = url.replace(f"{{{name}}}", str(as_map(variable).get("default", f"{{{name}}}")))
    return url or None


class _Loader(yaml.CSafeLoader):
    """OpenAPI asks for YAML 1.2, in which `no`, `12:30` and `2026-01-31` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]{0,99})",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. If it is an address, download the file first."
        ) from error
    try:
        if len(source) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return _as_json(_parse(source.decode(json.detect_encoding(source)).lstrip("\ufeff")), iter(range(_MAX_VALUES)))
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        raise documents.syntax_error(error, source, path) from error
    except (ValueError, LookupError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as JSON or YAML: {' '.join(str(error).split())}") from error


def _parse(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return json.loads(text, strict=False)
    depth = 0
    for event in yaml.parse(text, _Loader):  # the loader itself would overflow the C stack
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
    return yaml.load(text, _Loader)


def _as_json(value: Any, budget: Iterator[int], depth: int = 0) -> Any:
    """Keys such as 200 become text, and so do values that JSON does not have."""
    if depth > _MAX_DEPTH or next(budget, None) is None:
        raise ValueError(f"it has more than {_MAX_VALUES} values, or more than {_MAX_DEPTH} levels")
    if isinstance(value, dict):
        return {str(key): _as_json(each, budget, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_json(each, budget, depth + 1) for each in value]
    is_json = isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)
