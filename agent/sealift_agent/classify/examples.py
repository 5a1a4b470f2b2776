"""Read a file of labelled examples: CSV, JSON lines or YAML, as people and spreadsheets save them."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sealift_agent import text_files, values
from sealift_agent.documents import Document
from sealift_agent.errors import UsageError

MAX_BYTES = 32 << 20
MAX_EXAMPLES = 50_000
MAX_LABEL_LENGTH = 200

_TEXT_COLUMNS = ("text", "input", "文本", "内容")  # the first of these that the file has
_LABEL_COLUMNS = ("label", "category", "标签", "类别")
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
_MAX_PROBLEMS = 20
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)  # a label such as 1.10 stays as written
_BEFORE_AN_ITEM = re.compile(r"\s*[\[,]\s*")

_Rows = Iterator[tuple[int, Any]]  # each with its line


class Example(NamedTuple):
    text: str
    label: str


def comparable(text: str) -> str:
    """The same for texts that differ only in capitals, spacing or the width of their characters."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def read_examples(path: Path) -> list[Example]:
    """Raises `UsageError` with the line of each problem."""
    examples: list[Example] = []
    problems: list[str] = []
    spellings: dict[str, tuple[str, int]] = {}
    for line, row in _rows(path, _read_text(path)):
        fields = {comparable(str(key)): value for key, value in row.items()} if isinstance(row, dict) else {}
        text, label = _field(fields, _TEXT_COLUMNS), _field(fields, _LABEL_COLUMNS)
        first, first_line = spellings.setdefault(comparable(label).rstrip(".,;。"), (label, line))
        if not (text and label):
            problems.append(f"{path}:{line}: expected a `text` and a `label`")
        elif len(label) > MAX_LABEL_LENGTH or "\n" in label:
            problems.append(f"{path}:{line}: a label must be one line of at most {MAX_LABEL_LENGTH} characters")
        elif label != first:
            problems.append(f"{path}:{line}: the label {label!r} is written {first!r} on line {first_line}")
        examples.append(Example(text, label))
        if len(problems) == _MAX_PROBLEMS:
            break
        if len(examples) > MAX_EXAMPLES:
            raise _error(path, line, f"the file has more than {MAX_EXAMPLES} examples. Keep the newest.")
    if problems:
        raise UsageError(f"{path} is not a valid file of labelled examples", problems)
    if not examples:
        raise _error(path, 1, "the file has no examples")
    return examples


def _field(fields: dict[str, Any], names: tuple[str, ...]) -> str:
    """Empty unless the value is text, a number or a boolean."""
    value = next((fields[name] for name in names if name in fields), None)
    text = values.as_text(value) if isinstance(value, str | bool) else ""
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip()


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise _error(path, 1, f"the file is larger than {MAX_BYTES >> 20} MiB. Keep the newest examples.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise _error(path, 1, "this is a workbook or an archive. Save it as CSV.")
    try:
        return text_files.decode(content)
    except ValueError as error:
        raise _error(path, 1, f"the file is {error}") from error


def _rows(path: Path, text: str) -> _Rows:
    text = io.StringIO(text, newline=None).read()  # any line ending becomes \n
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):  # it may still be YAML, or a title above a CSV file's header
            return _json_list_rows(text, len(_JSON.decode(text)))
    if path.suffix.lower() in (".yaml", ".yml", ".json") and not _is_json_lines(text):
        return _yaml_rows(Document.parse(text.encode(), path))
    if text.lstrip().startswith("{"):
        return _json_rows(path, text)
    return _csv_rows(path, text)


def _is_json_lines(text: str) -> bool:
    return [line.strip()[:1] for line in text.strip().split("\n", 2)[:2]] == ["{", "{"]


def _yaml_rows(document: Document) -> _Rows:
    """A list of examples, or each label with the list of its texts."""
    if isinstance(document.raw, dict) and all(isinstance(texts, list) for texts in document.raw.values()):
        for label, texts in document.raw.items():
            for index, text in enumerate(texts):
                line = document.diagnose([((label, index), "")])[0].position.line
                yield line, {"text": text, "label": label}
    elif isinstance(document.raw, list):
        yield from ((document.positions[index,].line, row) for index, row in enumerate(document.raw))
    else:
        raise document.error([((), "expected a list with a `text` and a `label` in each item")])


def _json_list_rows(text: str, count: int) -> _Rows:
    """The text is valid JSON. It is read again, item by item, for their lines."""
    line, start, end = 1, 0, 0
    for _ in range(count):
        separator = _BEFORE_AN_ITEM.match(text, end)
        assert separator
        line, start = line + text.count("\n", start, separator.end()), separator.end()
        row, end = _JSON.raw_decode(text, start)
        yield line, row


def _json_rows(path: Path, text: str) -> _Rows:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield number, _JSON.decode(line)
        except (ValueError, RecursionError) as error:
            raise _error(path, number, f"expected one JSON object on each line ({error})") from error


def _csv_rows(path: Path, text: str) -> _Rows:
    separator, skipped, header = _find_header(path, text)
    lines = itertools.islice(io.StringIO(text), skipped, None)
    table, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), skipped + 1
    try:
        for cells in table:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise _error(path, line, "more cells than the header has; quote text that holds the separator")
            if any(cell.strip() for cell in cells) and list(map(comparable, cells)) != header:
                yield line, dict(zip(header, cells, strict=False))
            line = skipped + table.line_num + 1
    except csv.Error as error:
        advice = 'Put quotes around a text that has quotes, and write each quote inside it as "".'
        raise _error(path, line, f"{error}. {advice}") from error


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Returns the separator, the header's line and its names. A spreadsheet may have a title above its header."""
    lines = text.split("\n", _MAX_TITLE_ROWS)[:_MAX_TITLE_ROWS]
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        with suppress(csv.Error):
            names = list(map(comparable, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
            if set(names) & set(_TEXT_COLUMNS) and set(names) & set(_LABEL_COLUMNS):
                if twice := [name for name in (*_TEXT_COLUMNS, *_LABEL_COLUMNS) if names.count(name) > 1]:
                    raise _error(path, number, f"two columns are named `{twice[0]}`")
                return separator, number, names
    raise _error(path, 1, f"expected a header line that names the columns `text` and `label`, found {lines[0]!r:.80}")


def _error(path: Path, line: int, message: str) -> UsageError:
    return UsageError(f"{path} is not a valid file of labelled examples", [f"{path}:{line}: {message}"])
