"""The templates in `pages/`, with their functions and filters."""

import functools
import json
from pathlib import Path

import jinja2

from sealift_agent.api.console import assets, outcomes, results, text
from sealift_agent.tools.approvers import votes_of
from sealift_agent.users import is_same_person, name_of


@jinja2.pass_context
def _label(variables: jinja2.runtime.Context, name: str) -> str:
    return str(variables["language"].label(name))


@jinja2.pass_context
def _field_label(variables: jinja2.runtime.Context, name: str) -> str:
    """A result's fields are named by the skill's author. Only the most usual names have a translation."""
    label = _label(variables, key := f"field:{name}")
    return text.humanised(name) if label == key else label


@functools.cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("pages")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals |= {
        "arrange": results.arrange,
        "asset": assets.url,
        "is_same_person": is_same_person,
        "skill_request": outcomes.skill_request,
        "table_of": results.table_of,
        "votes_of": votes_of,
    }
    made.filters |= {
        "field_label": _field_label,
        "from_json": lambda content: json.loads(content or "null"),
        "humanised": text.humanised,
        "label": _label,
        "longest": functools.partial(max, key=len),
        "markdown": text.markdown,
        "summary": results.summary,
        "thousands": "{:,}".format,
        "user_name": name_of,
        "verbatim": text.verbatim,
        "without_upload_id": results.without_upload_id,
    }
    return made
