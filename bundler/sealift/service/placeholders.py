"""Check the `${NAME}` placeholders in a recipe's commands and `env`, which the runtime replaces at each start."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from sealift.recipe.keys.service import ProcessSpec
from sealift.recipe.schema import Recipe
from sealift_agent.documents import Location
from sealift_agent.errors import nearest
from sealift_agent.tools.inline_code import code_positions
from sealift_runtime.format.operation import PLACEHOLDER
from sealift_runtime.format.settings import Setting
from sealift_runtime.service.environment import EXPANDABLE

_CONFIG = "SEALIFT_CONFIG"  # the one name that every runtime replaces in `start`


def commands_of(recipe: Recipe) -> dict[Location, list[str]]:
    found: dict[Location, list[str]] = {("checks", name): command for name, command in recipe.checks.items()}
    for at, owner in _process_owners(recipe):
        found |= {(*at, "start"): owner.start, (*at, "health", "run"): owner.health.run}
        found |= {(*at, "setup", index): step.run for index, step in enumerate(owner.setup)}
    return found | {("validate",): recipe.validate_command}


def texts_of(recipe: Recipe) -> dict[Location, str]:
    found: dict[Location, str] = {}
    for at, owner in _process_owners(recipe):
        found |= {(*at, "env", name): text for name, text in owner.env.items()}
        found[(*at, "workdir")] = owner.workdir or ""
    return found


def names_in(recipe: Recipe) -> set[str]:
    words = (word for command in commands_of(recipe).values() for word in command)
    return {name for text in (*texts_of(recipe).values(), *words) for name in _names(text)}


def needs_expansion(start: Sequence[str], others: Sequence[Sequence[str]], texts: Iterable[str]) -> bool:
    """Whether the release needs a runtime that replaces more than ${SEALIFT_CONFIG} in `start`."""
    words = [*_outside_code(start, ignoring=_CONFIG), *(word for each in others for word in _outside_code(each))]
    return any(PLACEHOLDER.search(text) for text in (*words, *texts))


def protect_code(command: Sequence[str]) -> list[str]:
    """Escape the placeholders in a script such as that of `sh -c`, so that the shell reads its own variables."""
    code = code_positions(command)
    return [
        PLACEHOLDER.sub(lambda match: match[0] if match[0] == f"${{{_CONFIG}}}" else _escaped(match), word)
        if index in code
        else word
        for index, word in enumerate(command)
    ]


def command_problems(command: Sequence[str], settings: Mapping[str, Setting]) -> Iterator[str]:
    code, variables = code_positions(command), {setting.env for setting in settings.values()}
    for index, word in enumerate(command):
        if index not in code:
            yield from text_problems(word, settings)
        for name in _names(word):
            setting = settings.get(name)
            if setting and index in code and name not in variables:
                yield f"${{{name}}} is inside a script, where a value could run as code. Give the setting `env: NAME`"
            elif setting and index not in code and setting.type == "secret" and not setting.as_file:
                yield f"{name} is a secret, and anyone can read a command line. Use `env: NAME` or `as_file: true`"
            elif setting and index == 0:
                yield f"the program cannot come from the setting {name}, because code must be signed"


def text_problems(text: str, settings: Mapping[str, Setting]) -> Iterator[str]:
    for name in _names(text):
        if name not in settings and name not in EXPANDABLE:
            known = nearest(name, [*settings, *EXPANDABLE])
            yield f"${{{name}}} is not a setting ({known}). List it in `settings`, or escape it as $${{{name}}}"


def _process_owners(recipe: Recipe) -> list[tuple[Location, Recipe | ProcessSpec]]:
    return [((), recipe), *((("processes", index), process) for index, process in enumerate(recipe.processes))]


def _names(text: str) -> list[str]:
    return [match[2] for match in PLACEHOLDER.finditer(text) if not match[1]]


def _escaped(match: re.Match[str]) -> str:
    return f"${match[0]}"


def _outside_code(command: Sequence[str], ignoring: str = "") -> list[str]:
    code = code_positions(command)
    return [word.replace(f"${{{ignoring}}}", "") for index, word in enumerate(command) if index not in code]
