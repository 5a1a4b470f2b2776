"""Put a site's values into a tool's definition: the keys that the site replaces, and the ${NAME} placeholders."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from sealift_agent.documents import Location, Problem
from sealift_agent.site_values import SiteValues
from sealift_agent.tools.http_spec import PATH_PARAMETER
from sealift_agent.tools.inline_code import code_positions

Json = dict[str, Any]

_PLACEHOLDER = re.compile(r"\$(\$?)\{(\w[\w.-]*)\}")  # ${NAME}, or $${NAME} for that text itself
_URLS = ("endpoint", "database", "url")
_SECRETS = ("secret_headers", "secret_env", "password_file")
# Roles, schemas, approval rules, SQL and templates are signed as they are written.
_EXPANDED = (
    *(*_URLS, *_SECRETS, "headers", "env", "command", "ca_file", "folder", "sqlite"),
    *("timeout", "max_retries", "rate_limit", "burst", "max_concurrency", "cache_ttl", "memory_mb", "max_rows"),
)


def with_site_values(tool: Json, site: SiteValues) -> tuple[Json, list[Location]]:
    """Returns the definition, and the places in it that the site has replaced."""
    for at, text in _texts(tool):
        if not _is_code(tool, at) and (expanded := _expand(text, site, is_url=at[-1] in _URLS)) != text:
            is_unset = not expanded and isinstance(at[-1], str)  # an optional setting with no value
            tool = _replaced(tool, at, None if is_unset else expanded)
    overrides = site.under(f"systems.{tool.get('system')}.", ()) | site.under(f"tools.{tool.get('name')}.", _SECRETS)
    places: list[Location] = [tuple(key.split(".")) for key in overrides]
    for at, value in zip(places, overrides.values(), strict=True):
        tool = _replaced(tool, at, value)
    return tool, places


def placeholders(tool: Json) -> Iterator[tuple[Location, str]]:
    for at, text in _texts(tool):
        yield from ((at, found[2]) for found in _PLACEHOLDER.finditer(text) if not found[1])


def problems(tool: Json, site: SiteValues) -> Iterator[Problem]:
    yield from _path_parameter_problems(tool, site)
    for at, name in placeholders(tool):
        if name not in site.placeholders:
            if at[-1] in _URLS:
                advice = "List it under `settings` in the recipe. Outside a release, give its value with --values FILE."
                yield at, f"${{{name}}} is not a setting. {advice}"
        elif name.startswith("SEALIFT_"):
            continue
        elif _is_code(tool, at):
            yield at, f"${{{name}}} is inside a script, where a value could run as code. Pass it through `env`."
        elif at[-2:] == ("command", 0):
            yield at, f"the program cannot come from the setting {name}, because code must be signed"
        elif name in site.secrets and not set(at) & set(_SECRETS):
            yield at, f"{name} is a secret, so it can be used only in {', '.join(_SECRETS)}"


def _path_parameter_problems(tool: Json, site: SiteValues) -> Iterator[Problem]:
    """Without its {id}, DELETE /tickets/{id} would be another operation than the one that was signed."""
    if not isinstance(tool.get("endpoint"), str):
        return
    signed, final = tool["endpoint"], str(with_site_values(tool, site)[0].get("endpoint", ""))
    if final and (wanted := set(PATH_PARAMETER.findall(signed))) != set(PATH_PARAMETER.findall(final)):
        listed = ", ".join(f"{{{name}}}" for name in sorted(wanted)) or "none"
        rule = f"must have the same path parameters as the signed one ({listed})"
        yield ("endpoint",), f"the site's address for {tool.get('name')}, {final}, {rule}"


def _expand(text: str, site: SiteValues, *, is_url: bool) -> str:
    """In one pass. Any other name stays as it is. A value inside a URL cannot add a path or a query to it."""

    def value_of(found: re.Match[str]) -> str:
        if (value := site.placeholders.get(found[2])) is None:
            return found[0]
        if found[1]:
            return found[0][1:]
        if not is_url:
            return value
        if found.start() > 0:
            return quote(value, safe=":[]")
        return value.removesuffix("/") if text[found.end() :].startswith("/") else value

    return _PLACEHOLDER.sub(value_of, text)


def _texts(section: Json, at: Location = ()) -> Iterator[tuple[Location, str]]:
    for key, value in section.items():
        if key == "mcp" and isinstance(value, dict) and not at:
            yield from _texts(value, (key,))
        elif key in _EXPANDED and isinstance(value, str):
            yield (*at, key), value
        elif key in _EXPANDED and isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from (((*at, key, inner), text) for inner, text in items if isinstance(text, str))


def _is_code(tool: Json, at: Location) -> bool:
    if at[-2:-1] != ("command",):
        return False
    command = (tool["mcp"] if at[0] == "mcp" else tool)["command"]
    return at[-1] in code_positions([str(word) for word in command])


def _replaced(section: Any, at: Location, value: Any) -> Any:
    """A copy, because YAML aliases let tools share a section. None removes the key."""
    copy = list(section) if isinstance(section, list) else dict(section or {})
    key: Any = at[0]
    if len(at) > 1:
        copy[key] = _replaced(copy[key] if isinstance(copy, list) else copy.get(key), at[1:], value)
    elif value is None:
        del copy[key]
    else:
        copy[key] = value
    return copy
