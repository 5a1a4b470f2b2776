"""Importing libraries is most of the agent's start. This module leaves out what the agent does not use of them."""

import importlib
import importlib.util
import sys
import threading
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from sealift_agent.config import Config

# The agent imports these only when it needs them, so `check` looks for them, and a rehearsal imports them.
_IMPORTED_LATE = ("jinja2", "jsonschema", "markdown_it", "mcp.server")
# LangGraph imports a few type definitions from each. Their __init__.py would add the whole client of a web service.
_LAZY_PACKAGES = ("langsmith.types", "langgraph_sdk")
# httpx, FastAPI and jsonschema import these if they happen to be installed, which can take 1.3 s.
_UNUSED_OPTIONS = (
    *("httpx._main", "email_validator"),
    *("fqdn", "isoduration", "rfc3339_validator", "rfc3986_validator", "rfc3987_syntax", "uri_template", "webcolors"),
)


def skip_unused_parts(config: Config) -> None:
    """Call this before the libraries are imported. A Python skill may use any part, so it gets them unchanged."""
    for name in _LAZY_PACKAGES:
        with suppress(ModuleNotFoundError):  # reported when LangGraph is needed
            _make_lazy(name)
    if not any(config.skills_dir.glob("*/graph.py")):
        sys.modules |= {name: None for name in _UNUSED_OPTIONS if name not in sys.modules}  # type: ignore[misc]
        BaseModel.model_config["defer_build"] = True  # a model's validator is then built at its first use


def require_installed() -> None:
    """Raises ModuleNotFoundError. It is much faster than `import_all`, but does not find a broken library."""
    for name in (each.partition(".")[0] for each in _IMPORTED_LATE):
        if importlib.util.find_spec(name) is None:
            raise ModuleNotFoundError(name=name)


def import_all() -> None:
    for name in _IMPORTED_LATE:
        importlib.import_module(name)


def _make_lazy(name: str) -> None:
    """Run the package's __init__.py only when one of its own names is used. Its submodules can be imported before.

    importlib's LazyLoader would run it as soon as a submodule is imported.
    """
    if name in sys.modules or not (spec := importlib.util.find_spec(name)):
        return
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    lock, has_run = threading.RLock(), False

    def load(attribute: str) -> Any:
        nonlocal has_run
        with lock:
            if has_run:
                return object.__getattribute__(package, attribute)
            has_run = True
            assert spec.loader
            spec.loader.exec_module(package)
            return getattr(package, attribute)

    vars(package)["__getattr__"] = load
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
