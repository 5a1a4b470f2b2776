"""The YAML files that a site writes, read so that each problem has a file and a line."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from sealift_agent.errors import UsageError, nearest

MAX_BYTES = 4 << 20
MAX_VALUES = 500_000  # with aliases written out
MAX_DEPTH = 48

Location = tuple[str | int, ...]
Problem = tuple[Location, str]
Model = TypeVar("Model", bound=BaseModel)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Numeral(str):
    """An unquoted `3.10` or `007`: text, until a schema asks for a number."""

    @property
    def number(self) -> int | float:
        return int(self) if self.lstrip("-").isdigit() else float(self)


def slip(path: Path, line: int) -> str:
    """What a keyboard or a web page has put on or before the line that YAML refused, and the eye does not see."""
    lines = path.read_text(errors="replace").split("\n")
    for number in range(min(line, len(lines)), max(line - 3, 0), -1):
        if found := re.match(r"[ -]*+[\w.-]*+:?([\xa0\u3000：])", lines[number - 1]):
            return f"; line {number} has {'a full-width colon' if found[1] == '：' else 'a space of another kind'}"
    return ""


class Document:
    def __init__(self, path: Path, *, as_text: bool = False, header_only: bool = False) -> None:
        """`as_text` leaves every value as it was typed. `header_only` reads between a Markdown file's `---` lines."""
        self.path, self._as_text = path.resolve(), as_text
        self._lines: dict[Location, int] = {}
        self._budget = MAX_VALUES
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UsageError(f"{self.path}:1: the file is over {MAX_BYTES} bytes")
            with path.open("rb") as file:
                nodes = yaml.compose_all(file, yaml.SafeLoader)
                top = next(nodes, None)
                if not header_only and (second := next(nodes, None)) and second.value:
                    raise self._refusal(second, "a second document starts here")
        except OSError as error:
            raise UsageError(f"{self.path}: cannot be read: {error.strerror}") from error
        except (yaml.YAMLError, RecursionError) as error:
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
            raise UsageError(f"{self.path}:{line}: expected UTF-8 YAML: {cause}{slip(path, line)}") from error
        self.content: Any = top and self._plain(top, ())

    def describe(self, problems: Iterable[Problem], within: Location = ()) -> list[str]:
        lines = []
        for inner, message in problems:
            at = (*within, *inner)
            line = next((self._lines[at[:n]] for n in range(len(at), 0, -1) if at[:n] in self._lines), 1)
            key = next((f"{part}: " for part in reversed(at) if isinstance(part, str)), "")
            lines.append(f"{self.path}:{line}: {key}{message}")
        return lines

    def read(self, model: type[Model], value: Any, within: Location = (), context: Any = None) -> Model:
        try:
            return model.model_validate(value, context=context)
        except ValidationError as invalid:
            problems: list[Problem] = []
            for error in invalid.errors():
                message = error["msg"].removeprefix("Value error, ")
                if error["type"] == "extra_forbidden":
                    names = (field.alias or name for name, field in model.model_fields.items())
                    message = "unknown key" + f"; {nearest(error['loc'][0], names)}" * (len(error["loc"]) == 1)
                problems.append((error["loc"], message))
            raise UsageError("\n  ".join(self.describe(problems, within))) from invalid

    def _plain(self, node: yaml.Node, at: Location) -> Any:
        self._budget -= 1
        if self._budget < 0 or len(at) > MAX_DEPTH:
            raise self._refusal(node, f"a file has at most {MAX_VALUES} values, nested {MAX_DEPTH} deep")
        self._lines.setdefault(at, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*at, index)) for index, item in enumerate(node.value)]
        found: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refusal(key, 'a value that starts with {{ needs quotes, as in "{{user.name}}"')
            if key.value in found:
                raise self._refusal(key, f"`{key.value}` is given twice")
            self._lines[(*at, key.value)] = key.start_mark.line + 1
            found[key.value] = self._plain(value, (*at, key.value))
        return found.pop("<<") | found if isinstance(found.get("<<"), dict) else found

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        """Only what reads back as it was typed becomes a number, and `no` stays a word."""
        text = str(node.value)
        if re.search("[\ud800-\udfff]", text):
            raise self._refusal(node, "write the character itself, not its surrogate pair")
        if node.tag.endswith(":null"):
            return None
        if node.style or self._as_text:
            return text
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if not re.fullmatch(r"-?[0-9]{1,40}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", text):
            return text
        return number if repr(number := Numeral(text).number) == text else Numeral(text)

    def _refusal(self, node: yaml.Node, message: str) -> UsageError:
        return UsageError(f"{self.path}:{node.start_mark.line + 1}: {message}")
