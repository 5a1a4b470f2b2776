"""The one YAML reader, for recipes, configs, tools and skills. Each problem is reported with its file and line."""

import re
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from sealift_agent.errors import UsageError, nearest

MAX_BYTES = 4 << 20
MAX_VALUES = 500_000  # counted after aliases are expanded
MAX_DEPTH = 48

Location = tuple[str | int, ...]  # the keys and list indexes that lead to a value
Problem = tuple[Location, str]
Model = TypeVar("Model", bound=BaseModel)

_NUMBER = re.compile(r"-?[0-9]{1,40}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_TOO_DEEP = f"the file is nested more than {MAX_DEPTH} levels deep"
_EXPECTED_TYPES = {  # by pydantic's name for the error
    "list_type": "a list, such as [a, b]",
    "model_type": "keys and values",
    "dict_type": "keys and values",
    "string_type": "text",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
    "float_parsing": "a number, such as 0.05",
}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


class Unquoted(str):
    """A scalar that was written without quotes, so it may stand for a number or a boolean."""


class Numeral(str):
    """An unquoted `3.10` or `007`. A number would lose its zeros, so it stays text until a schema asks for one."""

    @property
    def number(self) -> int | float:
        return int(self) if self.lstrip("-").isdigit() else float(self)


class Position(NamedTuple):
    path: Path
    line: int


class Diagnostic(NamedTuple):
    """One problem in a file."""

    position: Position
    key: str  # such as target.glibc; empty when the problem is not about one key
    message: str

    def __str__(self) -> str:
        place = f"{self.position.path}:{self.position.line}" if self.position.line else self.position.path
        return f"{place}: {self.key}: {self.message}" if self.key else f"{place}: {self.message}"


class DocumentError(UsageError):
    """A file cannot be read, is not YAML, or does not match its schema."""

    def __init__(self, path: Path, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(diagnostics)
        super().__init__(f"{path} is not valid", map(str, self.diagnostics))


@dataclass(frozen=True)
class Document:
    path: Path
    raw: Any  # every scalar is still text, exactly as it was typed
    positions: dict[Location, Position]

    @classmethod
    def load(cls, path: Path, *, front_matter: bool = False) -> Self:
        """With `front_matter`, read only what is between the `---` lines at the top of a Markdown file."""
        try:
            with path.open("rb") as file:
                source = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        return cls.parse(source, path, front_matter=front_matter)

    @classmethod
    def parse(cls, source: bytes, path: Path, *, front_matter: bool = False) -> Self:
        parser = _Parser(source, path)
        return cls(path, parser.parse(front_matter=front_matter), parser.positions)

    @cached_property
    def content(self) -> Any:
        return with_types(self.raw)

    def set_origin(self, locations: Iterable[Location], origin: str) -> None:
        """The values at these locations come from somewhere else, so no problem with them names a line."""
        for location in locations:
            for inner in [each for each in self.positions if each[: len(location)] == location]:
                del self.positions[inner]
            self.positions[location] = Position(Path(origin), 0)

    def diagnose(self, problems: Iterable[Problem], within: Location = ()) -> list[Diagnostic]:
        """Find the line of each problem. The problems' locations are relative to `within`."""
        diagnostics = []
        for inner, message in problems:
            location = (*within, *inner)
            written: Location = ()
            for part in location:  # a shorthand has no line for the list or the key that it stands for
                if (*written, part) in self.positions:
                    written = (*written, part)
            key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
            diagnostics.append(Diagnostic(self.positions.get(written, Position(self.path, 1)), key, message))
        return diagnostics

    def error(self, problems: Iterable[Problem], within: Location = ()) -> DocumentError:
        return DocumentError(self.path, self.diagnose(problems, within))

    def validate(self, model: type[Model], value: Any, within: Location = (), context: Any = None) -> Model:
        """Validate `value`, which is the part of this document at `within`, and report every problem at once."""
        try:
            return model.model_validate(value, context=context)
        except ValidationError as invalid:
            raise self.error([(each["loc"], _explain(each, model)) for each in invalid.errors()], within) from invalid


def with_types(raw: Any) -> Any:
    """Turn unquoted scalars into booleans and numbers. `no` stays a word, and `3.10` becomes a `Numeral`."""
    if isinstance(raw, dict):
        return {key: with_types(value) for key, value in raw.items()}
    if isinstance(raw, list):
        return [with_types(item) for item in raw]
    if not isinstance(raw, Unquoted):
        return raw
    if raw.lower() in ("true", "false"):
        return raw.lower() == "true"
    if not _NUMBER.fullmatch(raw):
        return str(raw)
    numeral = Numeral(raw)
    return numeral.number if repr(numeral.number) == raw else numeral


class _Parser:
    def __init__(self, source: bytes, path: Path) -> None:
        self._source, self._path = source, path
        self.positions: dict[Location, Position] = {}

    def parse(self, *, front_matter: bool) -> Any:
        if len(self._source) > MAX_BYTES:
            raise self._error(1, f"the file is larger than {MAX_BYTES} bytes")
        try:
            first, second = self._compose(front_matter=front_matter)
        except yaml.MarkedYAMLError as error:
            raise syntax_error(error, self._source, self._path) from error
        except (ValueError, OverflowError) as error:
            raise self._error(1, "a \\U escape names no character. Put a Windows path in single quotes.") from error
        except yaml.YAMLError as error:
            raise self._error(
                1, f"the file is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8."
            ) from error
        except RecursionError as error:
            raise self._error(1, _TOO_DEEP) from error
        if second and second.value:
            raise self._error(_line(second), "a second YAML document starts here. Remove the `---` line above it.")
        return self._convert(first, ()) if first else None

    def _compose(self, *, front_matter: bool) -> tuple[yaml.Node | None, yaml.Node | None]:
        """The first two documents. PyYAML's own parser is several times slower, but explains an error better."""

        def compose(loader: Any) -> tuple[yaml.Node | None, yaml.Node | None]:
            documents = yaml.compose_all(self._source, loader)
            return next(documents, None), None if front_matter else next(documents, None)

        if yaml.__with_libyaml__:
            with suppress(yaml.YAMLError):
                return compose(_fast_loader())
        return compose(yaml.SafeLoader)

    def _convert(self, node: yaml.Node, location: Location) -> Any:
        self.positions.setdefault(location, Position(self._path, _line(node)))
        if len(location) > MAX_DEPTH:
            raise self._error(_line(node), _TOO_DEEP)
        if len(self.positions) > MAX_VALUES:
            raise self._error(_line(node), f"the file has more than {MAX_VALUES} values, with its aliases expanded")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, location)
        assert isinstance(node, yaml.ScalarNode)
        if node.tag.endswith(":null"):
            return None
        return self._text(node) if node.style else Unquoted(self._text(node))

    def _convert_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                advice = 'Put quotes around text that starts with { or [, as in "{{name}}".'
                raise self._error(_line(key_node), f"expected a plain key. {advice}")
            key = self._text(key_node)
            if earlier := self.positions.get((*location, key)):
                raise self._error(_line(key_node), f"`{key}` is given twice, here and on line {earlier.line}")
            self.positions[(*location, key)] = Position(self._path, _line(key_node))
            value = self._convert(value_node, (*location, key))
            if key_node.tag.endswith(":merge") and isinstance(value, dict):
                merged = value
            else:
                mapping[key] = value
        return merged | mapping

    def _text(self, node: yaml.ScalarNode) -> str:
        """JSON writes an emoji or a rare character as two escapes, which PyYAML does not join."""
        try:
            return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16")) if node.style else str(node.value)
        except UnicodeError as error:
            message = "this text has half of a pair of surrogate escapes (\\uD800 to \\uDFFF). Write the character."
            raise self._error(_line(node), message) from error

    def _error(self, line: int, message: str) -> DocumentError:
        return DocumentError(self._path, [Diagnostic(Position(self._path, line), "", message)])


def syntax_error(error: yaml.MarkedYAMLError, source: bytes, path: Path) -> DocumentError:
    """Also for the readers of other programs' YAML files. It quotes no line, which could hold a secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"invalid YAML: {error.problem}"
    if error.context_mark:
        message += f" ({error.context}, line {error.context_mark.line + 1})"
    if "'\\t'" in str(error.problem) or re.match(rb" *\t", b"".join(source.splitlines()[line - 1 : line])):
        message += ". Indent with spaces, not tabs."
    elif hint := _lookalike_hint(source, line):
        message += f". {hint}"
    return DocumentError(path, [Diagnostic(Position(path, line), "", message)])


def _lookalike_hint(source: bytes, line: int) -> str | None:
    """Web pages and Chinese input methods insert characters that only look like a space or a colon."""
    lines = source.decode(errors="replace").split("\n")
    for number in range(min(line, len(lines)), max(line - 3, 0), -1):
        if found := re.match(r"[ -]*+[\w.-]*+:?([\xa0\u3000：])", lines[number - 1]):
            character = "a full-width colon" if found[1] == "：" else "a non-breaking or full-width space"
            return f"Line {number} has {character}: replace it with the ASCII character."
    return None


@cache
def _fast_loader() -> type:
    class Loader(yaml.composer.Composer, yaml.CSafeLoader):  # the composer in C would crash on a deeply nested file
        def __init__(self, source: bytes) -> None:
            yaml.CSafeLoader.__init__(self, source)
            yaml.composer.Composer.__init__(self)

    return Loader


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    location, kind, found = error["loc"], error["type"], error["input"]
    if kind == "extra_forbidden":
        return f"unknown key; {nearest(location[-1], _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return "this key is required"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"unknown value {found!r:.60}; {nearest(found, choices)}"
    if kind in _EXPECTED_TYPES:
        return f"expected {_EXPECTED_TYPES[kind]}, found {found!r:.60}"
    return error["msg"].removeprefix("Value error, ")


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    """The keys that the section at `location` accepts."""
    is_map_key = False
    for part in location:
        if is_map_key or part not in model.model_fields:
            is_map_key = False
            continue
        annotation = model.model_fields[str(part)].annotation
        is_map_key = typing.get_origin(annotation) is dict
        model = next(_models_in(annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
