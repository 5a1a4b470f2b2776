"""Parse a values file, or one list or map. Importing PyYAML takes a fifth of the runtime's start, so only this does."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from sealift_runtime import locales
from sealift_runtime.errors import UsageError
from sealift_runtime.format.operation import Operation
from sealift_runtime.format.settings import NUMBER
from sealift_runtime.messages import labelled, tr

_MAX_DEPTH = 20
_JSON_ESCAPE = re.compile(r"(\\ud[89ab]..\\ud[c-f]..)|\\.", re.IGNORECASE)


def entries(operation: Operation, content: bytes, path: Path) -> list[tuple[str, int, yaml.Node]]:
    """Each key of a values file, with its line and its value."""
    top = compose(text := _decoded(content, path), str(path))
    if top is not None and not isinstance(top, yaml.MappingNode):
        raise UsageError(tr("{path}: expected lines of the form `key: value`", path=path), remedy=_lookalike_hint(text))
    try:
        return list(_entries(operation, top)) if top else []
    except UsageError as error:
        raise UsageError(labelled(path, error.message)) from None


def structure_of(key: str, top: yaml.Node) -> Any:
    """Inside a list or a map, only what JSON would spell the same way is a number, a boolean or null."""
    seen: set[int] = set()

    def convert(node: yaml.Node, depth: int) -> Any:
        if isinstance(node, yaml.ScalarNode):
            is_literal = not node.style and re.fullmatch(rf"true|false|null|{NUMBER}", node.value)
            is_exact = is_literal and json.dumps(json.loads(node.value)) == node.value
            return json.loads(node.value) if is_exact else node.value
        if id(node) in seen or depth > _MAX_DEPTH:
            raise UsageError(
                tr(
                    "{key}: a value cannot repeat a YAML alias, or be nested over {limit} deep",
                    key=key,
                    limit=_MAX_DEPTH,
                )
            )
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        members = {_key_text(name): convert(value, depth + 1) for name, value in node.value}
        if len(members) != len(node.value):
            raise UsageError(tr("{key}: the map has the same key twice", key=key))
        return members

    return convert(top, 0)


def _decoded(content: bytes, path: Path) -> str:
    """Under a GBK locale, the template is printed in GBK, and editors save it so."""
    for encoding in (json.detect_encoding(content), locales.charset() or "utf-8"):
        with suppress(UnicodeError):
            return content.decode(encoding)
    raise _not_text(str(path))


def compose(text: str, origin: str) -> yaml.Node | None:
    """Nodes keep every value as it was typed, so 3.10 and 007 stay as they are. No error quotes the file's text."""
    try:
        return yaml.compose(_json_as_yaml(text), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = tr("Indent with spaces, and put quotes around a value that has `: ` in it or starts with a symbol.")
        raise UsageError(
            tr("{origin}: this is not valid YAML: {problem}", origin=origin + line, problem=error.problem),
            remedy=_lookalike_hint(text) or remedy,
        ) from None
    except (
        yaml.YAMLError,
        ValueError,
        OverflowError,
        RecursionError,
    ):  # ValueError is from an escape such as \U99999999
        raise _not_text(origin) from None


def _json_as_yaml(text: str) -> str:
    """PyYAML reads JSON, except for tabs, and for the pair of escapes that stands for a rare character or an emoji."""
    try:
        json.loads(text)
    except ValueError:
        return text
    return _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"') if found[1] else found[0], text).replace(
        "\t", " "
    )


def _lookalike_hint(text: str) -> str:
    """Web pages and Chinese input methods insert characters that only look like a space or a colon."""
    if not (found := re.search(r"(?m)^[ -]*+[\w.-]*+:?[\xa0\u3000：]", text)):
        return ""
    return tr(
        "Line {line} has a full-width colon, or a full-width or non-breaking space. Type the ASCII character.",
        line=text.count("\n", 0, found.start()) + 1,
    )


def _not_text(origin: str) -> UsageError:
    return UsageError(tr("{origin} cannot be read as YAML", origin=origin), remedy=tr("Save it as UTF-8 text."))


def _entries(operation: Operation, mapping: yaml.Node, prefix: str = "") -> Iterator[tuple[str, int, yaml.Node]]:
    """The key `a.b` may also be written as `b` below `a`."""
    for name, node in mapping.value:
        key = prefix + _key_text(name)
        may_be_a_group = isinstance(node, yaml.MappingNode) and key not in operation.settings
        if may_be_a_group and any(each.startswith(f"{key}.") for each in operation.settings):
            yield from _entries(operation, node, f"{key}.")
        else:
            yield key, name.start_mark.line + 1, node


def _key_text(node: yaml.Node) -> str:
    """An unfilled `{{name}}` of a template is a map whose key is a map."""
    if not isinstance(node, yaml.ScalarNode):
        raise UsageError(tr("line {line} has a list or a map in place of a key", line=node.start_mark.line + 1))
    return str(node.value)
