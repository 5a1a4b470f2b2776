"""Pages from templates. Whatever a user, a tool or the model wrote stays text, and shows all its characters."""

import base64
import functools
import hashlib
import json
import re
import unicodedata
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
import yaml
from markupsafe import Markup, escape

from sealift_agent.users import same_person

_HERE = Path(__file__).parent
_STYLE = (_HERE / "style.css").read_text("utf-8")
_STYLE_DIGEST = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_BEYOND_PLAIN = re.compile(r"[^\n\t -~\u4e00-\u9fff]")
# Letters and marks that draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]")

HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_DIGEST}'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render(page: str, language: str, **facts: Any) -> str:
    return _templates(language).get_template(f"{page}.html").render(facts)


def exactly(value: Any) -> Markup:
    """A character that would hide or reorder others is shown by its number."""

    def visible(found: re.Match[str]) -> str:
        kind = unicodedata.category(found[0])
        is_hidden = kind[0] == "C" or kind in ("Zl", "Zp") or _BLANK.match(found[0])
        return f"<mark>U+{ord(found[0]):04X}</mark>" if is_hidden else found[0]

    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2, default=repr)
    return Markup(_BEYOND_PLAIN.sub(visible, escape(text)))


def _when(moment: float | str) -> str:
    given = datetime.fromisoformat(moment) if isinstance(moment, str) else datetime.fromtimestamp(moment)
    return f"{given.astimezone():%F %T}"


@functools.cache
def _templates(language: str) -> jinja2.Environment:
    """The pages are written in English, and `words.yaml` has the rest: Chinese, and both for names from the code."""
    words = yaml.load((_HERE / "words.yaml").read_bytes(), yaml.BaseLoader)
    names = {name: pair[language == "zh"] for name, pair in words["names"].items()}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "_": words["chinese"].__getitem__ if language == "zh" else str,
        "language": language,
        "same_person": same_person,
        "style": Markup(_STYLE),
        "zone": lambda: f"UTC{datetime.now().astimezone():%z}",
    }
    templates.filters |= {
        "exactly": exactly,
        "when": _when,
        "parsed": lambda text: json.loads(text or "null"),
        "named": lambda name: names.get(name, name),
    }
    return templates
