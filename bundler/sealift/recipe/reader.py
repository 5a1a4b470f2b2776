"""Read a recipe, and report all of its problems at once, each with its file and line."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sealift.recipe import conda_environment, consistency
from sealift.recipe.agent_errors import as_usage_errors
from sealift.recipe.schema import Recipe
from sealift_agent.documents import Document, Problem
from sealift_runtime.errors import UsageError

if TYPE_CHECKING:
    from sealift_agent.config import Config
    from sealift_runtime.format.settings import Setting


@dataclass(frozen=True)
class RecipeFile:
    document: Document
    recipe: Recipe
    included: tuple[Path, ...] = ()  # environment.yml files, whose packages are now in `recipe`

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def folder(self) -> Path:
        return self.path.parent.absolute()

    def locate(self, path: str) -> Path:
        """Where a path that the recipe names is on this host."""
        return self.folder / os.path.expanduser(path)

    @cached_property
    def agent_config(self) -> "Config | None":
        """The agent's config, read as the agent will read it. None unless the recipe starts the agent."""
        if not self.recipe.agent or self.recipe.start:
            return None
        from sealift_agent import config

        with as_usage_errors():
            return config.load(self.locate(self.recipe.config or ""))

    @cached_property
    def agent_tools(self) -> list[dict[str, Any]]:
        """The entries of the agent's tools.yaml, before their placeholders are filled and they are validated."""
        if (config := self.agent_config) is None or not config.tools_config_path.is_file():
            return []
        with as_usage_errors():
            listed = Document.load(config.tools_config_path).content
        return [tool for tool in listed if isinstance(tool, dict)] if isinstance(listed, list) else []

    @cached_property
    def agent_state_paths(self) -> set[Path]:
        """The files and folders that the agent writes when it is run from the recipe's folder."""
        if (config := self.agent_config) is None:
            return set()
        from sealift_agent.tools.private import state_paths

        return {config.state_dir, *state_paths(config), *filter(None, [config.log_path])}

    @cached_property
    def settings(self) -> dict[str, "Setting"]:
        """Everything that a site may set."""
        from sealift.service.settings import locate_all

        return locate_all(self)

    @cached_property
    def site_matrix(self) -> dict[str, Any] | None:
        if self.recipe.matrix is None:
            return None
        from sealift_runtime.preflight import matrix

        with self.locate(self.recipe.matrix).open("rb") as file:
            return matrix.parse(file.read(matrix.MAX_BYTES + 1), str(self.locate(self.recipe.matrix)))

    def error(self, problems: Iterable[Problem], remedy: str = "") -> UsageError:
        error = self.document.error(problems)
        return UsageError(error.message, error.problems, remedy=remedy)


def read(path: Path) -> RecipeFile:
    if path.is_dir():
        path /= "recipe.yaml"
    if not path.exists():
        raise UsageError(f"the recipe {path} does not exist", remedy="Run `sealift init` to write a starter recipe.")
    with as_usage_errors():
        document = _load_with_bases(path, ())
        source = RecipeFile(document, document.validate(Recipe, _without_empty_keys(document.raw)))
        included = tuple(map(source.locate, conda_environment.files_of(source.recipe)))
        source = RecipeFile(document, conda_environment.expand(source.recipe, source.locate), included)
    if problems := list(consistency.problems(source.recipe, source.locate)):
        raise source.error(problems)
    return source


def _load_with_bases(path: Path, overlays: tuple[Path, ...]) -> Document:
    """Follow `extends`. Each top-level key of an overlay replaces the whole value that its base has."""
    overlay = Document.load(path)
    if not isinstance(overlay.raw, dict) or not isinstance(name := overlay.raw.get("extends"), str):
        return overlay
    base_path = path.parent / name
    if base_path.parent != path.parent or not base_path.is_file():
        raise overlay.error([(("extends",), f"expected a recipe in the same folder, found {name!r}")])
    if base_path in (path, *overlays):
        raise overlay.error([(("extends",), f"{name} would extend itself")])
    base = _load_with_bases(base_path, (path, *overlays))
    if not isinstance(base.raw, dict | None):
        return base
    inherited = {at: position for at, position in base.positions.items() if at and at[0] not in overlay.raw}
    return Document(path, (base.raw or {}) | overlay.raw, inherited | overlay.positions)


def _without_empty_keys(raw: Any) -> Any:
    """A key with no value counts as absent. The exception is `python:`, which alone asks for an interpreter."""

    def prune(value: Any) -> Any:
        if isinstance(value, list):
            return [prune(item) for item in value]
        if isinstance(value, dict):  # in the body of a smoke request, null is a value
            return {key: item if key == "json" else prune(item) for key, item in value.items() if item is not None}
        return value

    if isinstance(raw, dict) and "python" in raw:
        raw = raw | {"python": raw["python"] or {}}
    return {} if raw is None else prune(raw)
