"""Turn a recipe's `settings` into the release's. One that goes into the config gets its range of bytes there."""

import functools
import operator
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from sealift.recipe.reader import RecipeFile
from sealift.service import narrowing, placeholders
from sealift_agent.documents import Problem
from sealift_runtime.errors import UsageError
from sealift_runtime.format.operation import PLAIN
from sealift_runtime.format.settings import Setting, structure_text
from sealift_runtime.settings.yaml_values import structure_of

if TYPE_CHECKING:
    from sealift.service.agent_settings import AgentSettings

_SAMPLES = {
    "integer": "1",
    "number": "1",
    "boolean": "true",
    "text": "example",
    "secret": "0" * 32,
    "url": "http://127.0.0.1:9",
    "path": "/nonexistent",
    "list": "[]",
    "map": "{}",
}


class _Config:
    """The recipe's config, if it is a file that a value can be written into."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".yaml", ".yml", ".json"):
            raise ValueError("its name does not end in .yaml, .yml or .json")
        self.text, self.is_json = path.read_bytes().decode(), path.suffix.lower() == ".json"
        if self.is_json:  # PyYAML refuses tabs. Spaces leave each offset as it is.
            self.text = self.text.replace("\t", " ")
        self._top = yaml.compose(self.text, yaml.SafeLoader)

    def locate(self, key: str, setting: Setting) -> Setting | None:
        """None if the config does not have this key."""
        name, node = None, self._top
        for part in key.split("."):
            members = _members(node) if node and _is_map(node) else {}
            if part not in members:
                return None
            name, node = members[part]
        assert name and node
        is_empty = node.tag.endswith(":null")
        if isinstance(node, yaml.ScalarNode) and (is_empty or not setting.is_structure):
            start, signed = node.start_mark.index, None if is_empty else node.value
            prefix = "" if self.text[start : node.end_mark.index].strip() else " "
        elif setting.is_structure and _is_map(node) == (setting.type == "map"):
            start, prefix = self.text.index(":", name.end_mark.index) + 1, " "
            structure = structure_of(key, node)
            signed = structure_text([structure] if isinstance(node, yaml.ScalarNode) else structure)
        else:
            raise ValueError(f"the config has no single value of the type {setting.type} under this key")
        span = self.text[start : _end_of(node)].rstrip()  # a block scalar includes its final line break
        offset = len(self.text[:start].encode())
        signed = None if setting.type == "secret" else signed
        return setting._replace(signed=signed, start=offset, end=offset + len(span.encode()), prefix=prefix)

    def append(self, key: str, setting: Setting) -> Setting:
        if self.is_json or "." in key:
            raise ValueError("the config has no single value under this key. Add one, or give the setting `env: NAME`")
        return setting._replace(start=len(self.text.encode()), end=len(self.text.encode()), prefix=f"\n{key}: ")

    def dependent_keys(self, placed: dict[str, Setting]) -> list[str]:
        """Those whose value cannot be replaced without changing another key. Usually one trial shows that all can."""
        if not placed or self._changes_only(placed):
            return []
        return [key for key, setting in placed.items() if not self._changes_only({key: setting})]

    def _changes_only(self, placed: dict[str, Setting]) -> bool:
        changed = PLAIN._replace(settings=placed).apply(self.text.encode(), dict.fromkeys(placed, "0"))
        try:
            expected: Any = yaml.load(self.text, yaml.BaseLoader) or {}
            for *parents, last in (key.split(".") for key in placed):
                functools.reduce(operator.getitem, parents, expected)[last] = "0"
            return bool(yaml.load(changed, yaml.BaseLoader) == expected)
        except (yaml.YAMLError, TypeError):
            return False


def locate_all(source: RecipeFile) -> dict[str, Setting]:
    """Patterns apply in the recipe's order, and then exact names."""
    recipe, agent = source.recipe, _agent_of(source)
    defaults = agent.defaults() if agent else _vllm_defaults(source)
    found, problems = dict(defaults), list[Problem]()
    config = None if agent or not recipe.settings else _read_config(source)
    for name, spec in sorted(recipe.settings.items(), key=lambda item: "*" not in item[0]):
        try:
            if narrowing.is_about_defaults(name, spec, defaults):
                changed = narrowing.narrow(name, spec, defaults | found)
            else:
                changed = {name: _own_setting(source, agent, config, name, Setting(**narrowing.options_of(spec)))}
            for key, setting in changed.items():
                if setting is None:
                    found.pop(key, None)
                else:
                    found[key] = setting
                    _require_usable(source, agent, key, setting)
        except (ValueError, yaml.YAMLError) as error:
            problems.append((("settings", name), str(error)))
        except UsageError as error:
            problems.append((("settings", name), error.message))
    if isinstance(config, _Config):
        problem = "changing this key would also change others. Write its value without an anchor or alias"
        placed = {key: setting for key, setting in found.items() if setting.start is not None}
        problems += [(("settings", key), problem) for key in config.dependent_keys(placed)]
    if problems:
        raise source.error(problems)
    return found


def samples(setting: Setting) -> list[str]:
    """Values to try, the most natural first. The bounds may refuse the last."""
    return _stated_values(setting) or [_SAMPLES[setting.type]]


def _stated_values(setting: Setting) -> list[str]:
    bounds = [] if setting.is_structure else [*setting.choices, *filter(None, (setting.min, setting.max))]
    return [*filter(None, (setting.example, setting.signed)), *bounds]


def _agent_of(source: RecipeFile) -> "AgentSettings | None":
    if source.agent_config is None:
        return None
    from sealift.service.agent_settings import AgentSettings

    return AgentSettings(source.agent_config, source.locate(source.recipe.config or ""), source.agent_tools)


def _vllm_defaults(source: RecipeFile) -> dict[str, Setting]:
    if not (recipe := source.recipe).engine or recipe.engine.name != "vllm" or recipe.start:
        return {}
    from sealift.engines import vllm

    return vllm.settings(recipe.engine)


def _has_other_use(source: RecipeFile, key: str, setting: Setting) -> bool:
    return bool(setting.env) or key in placeholders.names_in(source.recipe)


def _read_config(source: RecipeFile) -> _Config | str | None:
    """Text says why no setting can go into it."""
    try:
        return _Config(source.locate(source.recipe.config)) if source.recipe.config else None
    except (ValueError, OverflowError, yaml.YAMLError, RecursionError) as error:
        return f"a setting goes into `config` only if that is YAML or JSON, saved as UTF-8: {error}"


def _own_setting(
    source: RecipeFile, agent: "AgentSettings | None", config: _Config | str | None, key: str, setting: Setting
) -> Setting:
    """The agent reads its values from $SEALIFT_VALUES. Any other application may get them in its config."""
    has_other_use = _has_other_use(source, key, setting)
    if agent:
        _raise_any(agent.problems_of_own(key, setting, has_other_use=has_other_use))
        return agent.with_default(key, setting)
    if not isinstance(config, str):
        return _place(key, setting, config, has_other_use)
    if not has_other_use:
        raise ValueError(config)
    return setting


def _require_usable(source: RecipeFile, agent: "AgentSettings | None", key: str, setting: Setting) -> None:
    if not setting.restart and _has_other_use(source, key, setting):
        raise ValueError("a command line or a variable changes only at a restart, so remove `restart: false`")
    if not setting.restart and setting.type == "secret":
        raise ValueError("a secret changes only at a restart, so remove `restart: false`")
    _require_allowed(setting)
    if agent:
        _raise_any(agent.problems_of(key, setting, _stated_values(setting)))


def _raise_any(problems: Iterable[str]) -> None:
    if found := list(problems):
        raise ValueError("; ".join(found))


def _place(key: str, setting: Setting, config: _Config | None, has_other_use: bool) -> Setting:
    if config is None:
        return setting
    located = config.locate(key, setting) or (None if has_other_use else config.append(key, setting))
    if located is None:
        return setting
    if setting.signed is not None:
        raise ValueError("the config file has this key, so its value there is the default. Remove `default` here")
    return located


def _require_allowed(setting: Setting) -> None:
    """A default need not be a value that a site could give: it may be a relative path, or a mere placeholder."""
    has_free_default = setting.required or setting.type == "path" or (setting.type == "url" and not setting.signed)
    bounds = () if setting.is_structure else (*setting.choices, setting.min, setting.max)
    example = None if setting.type == "secret" else setting.example
    for value in (example, *bounds, None if has_free_default else setting.signed):
        if value and not setting.allows(value):
            raise ValueError(f"expected {setting.expected}, but the recipe or the config has {value!r}")


def _members(node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    return {name.value: (name, value) for name, value in node.value if isinstance(name, yaml.ScalarNode)}


def _is_map(node: yaml.Node | None) -> bool:
    return isinstance(node, yaml.MappingNode)


def _end_of(node: yaml.Node) -> int:
    """A block's own end lies after the comments that follow it, so its last value is taken."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end_of(node.value[-1][1] if _is_map(node) else node.value[-1])
    return int(node.end_mark.index)
