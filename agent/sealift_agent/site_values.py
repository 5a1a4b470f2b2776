"""The values that the site has set with `sealift-runtime`, which has checked them against the signed bounds.

A value named like a key of the config replaces that key. `tools.NAME.KEY` replaces a key of one tool, and
`systems.NAME.KEY` a key of each tool of that system. A secret named KEY replaces the path under `KEY_file` or `KEY`.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from sealift_agent import release, values
from sealift_agent.documents import Document

ORIGIN = "the site's values"  # in place of a file's name, in an error

_FILE = ".site-values.json"
_GROUP = re.compile(r"(tools|systems)(\.[^.]+(\.mcp)?(\.(secret_headers|secret_env))?)?")
_FOLDERS = {"STATE": "state", "RECORDS": "records", "LOG": "logs", "RUN": "run"}


@dataclass(frozen=True)
class SiteValues:
    overrides: Mapping[str, Any] = field(default_factory=dict)
    placeholders: Mapping[str, str] = field(default_factory=dict)  # the text of each ${NAME}
    secrets: Collection[str] = ()  # the names whose value is the path of a secret's file

    @classmethod
    def of_release(cls, folder: Path, root: Path) -> Self:
        """A rehearsal has none of the site's systems, so its made-up values only fill the placeholders."""
        settings = release.settings(folder)
        secrets = {key for key, setting in settings.items() if setting["type"] == "secret"}
        given = {}
        if path := _find(folder, root):
            given = {key: value for key, value in json.loads(path.read_bytes()).items() if key in settings}
            given |= {key: os.path.normpath(path.resolve().parent / given[key]) for key in secrets & given.keys()}
        defaults = {key: setting["signed"] or "" for key, setting in settings.items()}
        placeholders = runtime_variables(folder, root) | defaults | _as_texts(given)
        return cls({} if is_rehearsal() else given, placeholders, secrets)

    @classmethod
    def from_file(cls, path: Path, folder: Path) -> Self:
        """For an agent that is run from the recipe's folder. The file is written like a site's values file."""
        document = Document.load(path)
        if not isinstance(given := document.content or {}, dict):
            raise document.error([((), "expected `key: value` lines")])
        given = dict(_ungrouped(given))
        secrets = {key: each["file"] for key, each in given.items() if isinstance(each, dict) and [*each] == ["file"]}
        given = {key: value for key, value in given.items() if value is not None}
        given |= {key: str(path.absolute().parent / str(name)) for key, name in secrets.items()}
        return cls(given, runtime_variables(folder, folder) | _as_texts(given), set(secrets))

    def under(self, prefix: str, keys: Collection[str]) -> dict[str, Any]:
        """The overrides whose names start with `prefix`, by the key that each replaces."""
        found = {}
        for name, value in self.overrides.items():
            if name.startswith(prefix):
                key = name.removeprefix(prefix)
                found[f"{key}_file" if name in self.secrets and f"{key}_file" in keys else key] = value
        return found

    @property
    def secret_paths(self) -> dict[str, str]:
        return {name: path for name in self.secrets if (path := self.placeholders.get(name))}


def is_rehearsal() -> bool:
    return os.environ.get("SEALIFT_REHEARSAL") == "1"


def runtime_variables(folder: Path, root: Path) -> dict[str, str]:
    """A command that is run by hand has none of the runtime's variables, so the folders are worked out."""
    variables = {f"SEALIFT_{name}_DIR": str(root / path) for name, path in _FOLDERS.items()}
    variables |= {"SEALIFT_RELEASE_DIR": str(folder), "SEALIFT_RELEASE_ID": release.describe(folder).get("id", "")}
    return variables | _from_the_runtime(folder)


def _from_the_runtime(folder: Path) -> dict[str, str]:
    if Path(os.environ.get("SEALIFT_RELEASE_DIR", "/")).resolve() != folder:
        return {}
    return {name: value for name, value in os.environ.items() if name.startswith("SEALIFT_")}


def _find(folder: Path, root: Path) -> Path | None:
    """The runtime may name values that are not active yet.

    A root with no history is a container or an unpacked bundle, and has its values in the run folder. Any other root
    must not take them from there, because the service itself can write to that folder.
    """
    if named := _from_the_runtime(folder).get("SEALIFT_VALUES"):
        return Path(named)
    path = (root if (root / "history.jsonl").exists() else root / "run") / "config" / folder.name / _FILE
    return path if os.path.lexists(path) else None


def _ungrouped(given: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """As at a site, `tools.NAME.KEY` may also be written as KEY below NAME below `tools`."""
    for name, value in given.items():
        if isinstance(value, dict) and [*value] != ["file"] and _GROUP.fullmatch(prefix + name):
            yield from _ungrouped(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _as_texts(given: Mapping[str, Any]) -> dict[str, str]:
    return {key: values.as_text(value) for key, value in given.items()}
