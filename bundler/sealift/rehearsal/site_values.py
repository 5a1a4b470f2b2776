"""The values that the rehearsal gives as a site would, one for each required setting."""

import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from sealift.recipe.reader import RecipeFile
from sealift.service import settings as recipe_settings
from sealift_runtime.format.settings import Setting


def choose(source: RecipeFile, settings: Mapping[str, Setting]) -> dict[str, str]:
    values = {}
    for key, setting in settings.items():
        if setting.required and setting.type == "secret":
            values[key] = setting.example or secrets.token_hex(16)
        elif setting.required:
            if not (allowed := list(filter(setting.allows, recipe_settings.samples(setting)))):
                raise source.error([(("settings", key), "the rehearsal needs a value for it. Add an `example`")])
            values[key] = allowed[0]
    return values


def hosts(settings: Mapping[str, Setting], values: Mapping[str, str]) -> list[str]:
    """The site's systems that the application may try to reach, as the settings' URLs name them."""
    texts = (values.get(key) or setting.signed or "" for key, setting in settings.items() if setting.type != "secret")
    return [host for text in texts for host in re.findall(r"://(?:[^/@\s]*@)?\[?([\w.-]+|[0-9a-f:]+(?=\]))", text)]


def write(path: Path, values: Mapping[str, str], secret_keys: list[str]) -> None:
    """The values file, and beside it a file for each secret."""
    for key in secret_keys:
        path.with_name(f"{key}.secret").write_text(values[key])
    document = dict(values) | {key: {"file": f"{key}.secret"} for key in secret_keys}
    path.write_text(json.dumps(document, ensure_ascii=False))
