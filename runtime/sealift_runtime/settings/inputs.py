"""Values as an operator gives them: on the command line, in a YAML file, at a prompt or in an editor."""

import getpass
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sealift_runtime.console import translate
from sealift_runtime.errors import SealiftError, UsageError
from sealift_runtime.format.operation import Operation
from sealift_runtime.format.settings import Setting, structure_text
from sealift_runtime.messages import labelled, tr
from sealift_runtime.root import Root
from sealift_runtime.settings import secret_store
from sealift_runtime.settings.store import Values
from sealift_runtime.trust_store import read_file

if TYPE_CHECKING:  # yaml_values says why it is imported only where it is used
    from yaml import Node

_MAX_FILE = 1 << 20
_BOOLEANS = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}


class Secret(NamedTuple):
    text: str


Changes = dict[str, str | Secret | None]  # None goes back to the signed default


def merge(root: Root, values: Values, changes: Changes) -> Values:
    """Stores the secrets among the changes. The caller holds the root's lock."""
    merged = {key: value for key, value in values.items() if key not in changes}
    for key, value in changes.items():
        if isinstance(value, Secret):
            merged[key] = secret_store.add(root, value.text, replacing=values.get(key))
        elif value is not None:
            merged[key] = value
    return merged


def preview(values: Values, changes: Changes) -> Values:
    """What `merge` would give, to check before anything is stored."""
    merged = values | {key: "0" * 32 if isinstance(value, Secret) else value for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}


def from_words(operation: Operation, words: list[str]) -> Changes:
    """KEY=VALUE ..., or KEY VALUE. A secret is KEY=@FILE, or KEY alone for a prompt."""
    is_secret = {key for key, setting in operation.settings.items() if setting.type == "secret"}.__contains__
    if len(words) == 2 and "=" not in words[0] and not all(is_secret(word.partition("=")[0]) for word in words):
        words = words if is_secret(words[0]) and words[1].partition("=")[0] in operation.settings else ["=".join(words)]
    changes: Changes = {}
    for word in words:
        key, equals, text = word.partition("=")
        if is_secret(key) and not equals:
            changes[key] = prompt(key)
        elif is_secret(key) and text.startswith("@"):
            changes[key] = _read_secret(key, Path(os.path.expanduser(text[1:])))
        elif is_secret(key):
            remedy = tr("Use `config set {key}` to type it at a prompt, or `config set {key}=@FILE`.", key=key)
            raise UsageError(tr("{key} is a secret, and other users can read a command line", key=key), remedy=remedy)
        elif not equals:
            raise UsageError(tr("expected KEY=VALUE, found {word}", word=repr(word)))
        else:
            changes[key] = _from_text(operation.settings.get(key), key, text, Path.cwd())
    return changes


def from_file(operation: Operation, path: Path) -> Changes:
    """A YAML or JSON file. A relative path in it starts at the file's folder."""
    from sealift_runtime.settings import yaml_values

    content = read_file(path, _MAX_FILE, tr("`sealift-runtime config template` prints a file to fill in."))
    changes: Changes = {}
    problems = []
    for key, line, node in yaml_values.entries(operation, content, path):
        try:
            if key in changes:
                raise UsageError(tr("{key} is given twice", key=key))
            changes[key] = _from_node(operation, key, node, path.absolute().parent)
            if problem := operation.problems(preview({}, {key: changes[key]})).get(key):
                raise UsageError(problem)
        except UsageError as error:
            problems.append(labelled(f"{path}:{line}", error.message))
    if problems:
        raise UsageError(
            tr("{path} has values that are not allowed", path=path), problems, remedy=tr("Nothing was changed.")
        )
    return changes


def prompt_for_missing_secrets(operation: Operation, values: Values) -> Changes:
    """Only at a terminal, and only if nothing else is missing."""
    missing = operation.missing(values)
    if sys.stdin.isatty() and all(operation.settings[key].type == "secret" for key in missing):
        return {key: prompt(key) for key in missing}
    return {}


def prompt(key: str) -> Secret:
    """With no terminal, the secret is a line of standard input."""
    try:
        return _secret(key, getpass.getpass(f"{key}: ") if sys.stdin.isatty() else sys.stdin.readline())
    except EOFError as error:
        raise UsageError(tr("no value was typed for the secret {key}", key=key)) from error


def from_editor(operation: Operation, values: Values) -> Changes:
    """Open all settings but the secrets in the operator's editor."""
    editable = {key: setting for key, setting in operation.settings.items() if setting.type != "secret"}
    advice = tr(
        "Write one KEY = VALUE on each line, without quotes. \\n is a new line. Comment a line out to unset it."
    )
    lines = [f"# {translate(advice)}"]
    for key, setting in editable.items():
        lines += ["", " ".join(f"# {setting.description} ({translate(setting.expected)})".split())]
        lines.append(f"{'' if key in values else '# '}{key} = {_escaped(values.get(key, setting.signed or ''))}")
    changes: Changes = {key: None for key in editable if key in values}
    for line in _edit("\n".join(lines) + "\n").split("\n"):
        if line.strip() and not line.lstrip().startswith("#"):
            key, equals, text = (part.strip() for part in line.partition("="))
            if not equals:
                raise UsageError(tr("the edited line {line} has no `=`. Write it as KEY = VALUE.", line=f"{key!r:.40}"))
            if key in operation.settings and key not in editable:
                raise UsageError(
                    tr("{key} is a secret, so it cannot be set in the editor", key=key),
                    remedy=tr("Run `sealift-runtime config set {key}`.", key=key),
                )
            if key in values and _escaped(values[key]).strip() == text:
                changes.pop(key, None)
            else:
                changes[key] = _from_text(editable.get(key), key, _unescaped(text), Path.cwd())
    return changes


def _from_node(operation: Operation, key: str, node: "Node", folder: Path) -> str | Secret | None:
    from sealift_runtime.settings.yaml_values import structure_of

    if node.tag.endswith(":null"):
        return None
    if (setting := operation.settings.get(key)) is None:
        raise UsageError(operation.unknown_key(key))
    if setting.type == "secret":
        source = structure_of(key, node)
        if not (isinstance(source, dict) and list(source) == ["file"] and _is_a_path(source["file"])):
            raise UsageError(
                tr("{key} is a secret. Put it in a file of its own, and write `{key}: {file: PATH}`", key=key)
            )
        return _read_secret(key, folder / os.path.expanduser(str(source["file"])))
    if isinstance(node.value, str):
        return _from_text(setting, key, node.value, folder)
    if not setting.is_structure:
        raise UsageError(tr("{key}: expected {expected}, found a list or a map", key=key, expected=setting.expected))
    return structure_text(structure_of(key, node))


def _from_text(setting: Setting | None, key: str, text: str, folder: Path) -> str:
    if setting is None:
        return text
    if setting.type == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    if setting.type == "path" and _is_a_path(text):
        return os.path.normpath(folder / os.path.expanduser(text))
    if setting.is_structure and text.lstrip().startswith(("[", "{")):
        from sealift_runtime.settings.yaml_values import compose, structure_of

        if node := compose(text, key):
            return structure_text(structure_of(key, node))
    if setting.type == "list":
        return structure_text([item.strip() for item in text.split(",") if item.strip()])
    return text


def _is_a_path(value: object) -> bool:
    """`~NAME` is none if this host has no such user."""
    text = str(value)
    return bool(re.fullmatch("[^\0\ud800-\udfff]+", text)) and not os.path.expanduser(text).startswith("~")


def _read_secret(key: str, path: Path) -> Secret:
    try:
        return _secret(
            key,
            read_file(path, secret_store.MAX_SECRET, tr("{key} is read from this file.", key=key)).decode("utf-8-sig"),
        )
    except UnicodeError:
        raise UsageError(tr("{path}, the file for the secret {key}, is not UTF-8 text", path=path, key=key)) from None


def _secret(key: str, text: str) -> Secret:
    text = text.replace("\r\n", "\n").rstrip("\n")
    if not text or re.search("[\0\ud800-\udfff]", text):
        raise UsageError(tr("the secret {key} is empty, or is not UTF-8 text", key=key))
    return Secret(text)


def _edit(text: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "settings.txt")).write_text(text, "utf-8")
        editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
        env = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}  # a frozen runtime's
        if subprocess.run([*editor, path], env=env).returncode:
            raise SealiftError(tr("the editor failed, so nothing has changed"))
        try:
            return path.read_text("utf-8-sig")
        except UnicodeError as error:
            raise UsageError(tr("the settings were not saved as UTF-8, so nothing has changed")) from error


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace("\n", "\\n")


def _unescaped(text: str) -> str:
    return re.sub(r"\\([\\n])", lambda found: "\n" if found[1] == "n" else "\\", text)
