"""The recipe that `sealift init` writes for a project that is already there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sealift.python import project_locks
from sealift.python.project_locks import ProjectLock
from sealift.recipe.targets import DEFAULT_PYTHON

_PYTHONS = [DEFAULT_PYTHON, "3.12", "3.13", "3.14", "3.10", "3.9"]  # in the order of preference
_SCRIPTS = ["main.py", "app.py", "server.py", "run.py", "streamlit_app.py", "app/main.py", "src/main.py"]
_NOT_SHIPPED = ["keys", "*.tar.gz", ".git", ".venv", "venv", "__pycache__", ".env", "node_modules"]
_WEB_APP = re.compile(r"(?m)^(\w+)\s*(?::\s*\w+\s*)?=\s*(?:\w+\.)?(FastAPI|Flask)\(")


def recipe_for(folder: Path) -> str | None:
    """None if the folder has no sign of a Python or Node project."""
    with project_locks.reading(folder / "pyproject.toml"):
        return _recipe(folder, project_locks.project_settings(folder))


def _recipe(folder: Path, settings: dict[str, Any]) -> str | None:
    environment = next((name for name in ("environment.yml", "environment.yaml") if (folder / name).is_file()), None)
    is_package = _is_package(folder, settings)
    requirements = _requirements(folder, is_package=is_package, has_environment=bool(environment))
    script = next((name for name in _SCRIPTS if (folder / name).is_file()), None)
    has_python, has_node = bool(settings or environment or requirements or script), (folder / "package.json").is_file()
    if not (has_python or has_node):
        return None
    metadata = settings.get("tool", {}).get("poetry", {}) | settings.get("project", {})
    commands = list(metadata.get("scripts", {})) if is_package else []
    start = commands[:1] or (_start_of(folder, script) if script else None)
    if has_node and not has_python:
        start = next(
            (["node", name] for name in ("server.js", "index.js", "app.js") if (folder / name).is_file()), None
        )
    python = None if environment else _python_version(folder, metadata)

    def lines() -> Iterator[str]:
        yield "# A sealift recipe, written from what this folder holds. Build it with:"
        yield "#   sealift keygen release"
        yield "#   sealift build recipe.yaml --key keys/release.key -o my-app.tar.gz"
        yield "name: my-app"
        yield _line("version", str(metadata.get("version", "1.0.0")))
        yield "\n# The offline host that will run it: a preset (centos7, rhel8, ubuntu22.04, kylin-v10-aarch64...),"
        yield "# or what `sealift-runtime probe` prints on that host."
        yield _line("target", {"base": "rhel8", "python": python} if python else "rhel8") + "\n"
        if environment:
            yield _line("conda", environment)
        yield _line("python", {"requirements": requirements}) if has_python else _line("node", {"project": "."})
        if not commands:
            yield _line("files", [{"source": ".", "dest": ".", "exclude": _NOT_SHIPPED}])
        yield _line("start", start) if start else "# start: [python, main.py]        # nothing to start was found"
        yield "\n# Asked of the started application, with no network, before the bundle is written."
        yield '# smoke:\n#   - {url: "http://127.0.0.1:8000/", expect: ok}\n'

    return "\n".join(lines())


def _is_package(folder: Path, settings: dict[str, Any]) -> bool:
    tools = settings.get("tool", {})
    is_application = tools.get("poetry", {}).get("package-mode") is False or tools.get("uv", {}).get("package") is False
    if "poetry" in str(settings.get("build-system")) and not tools.get("poetry", {}).get("packages"):
        module = project_locks.project_name(folder).replace("-", "_")  # `poetry init` declares a package in any folder
        is_application |= not any(
            (top / name).exists() for top in (folder, folder / "src") for name in (module, f"{module}.py")
        )
    return not is_application and ("build-system" in settings or (folder / "setup.py").is_file())


def _requirements(folder: Path, *, is_package: bool, has_environment: bool) -> list[str]:
    lock = ProjectLock.of_project(folder)
    listed = ["requirements.txt"] if (folder / "requirements.txt").is_file() and not (lock or has_environment) else []
    if is_package:
        return [*listed, "."]
    if lock and lock.path.parent == folder:
        return [lock.path.name]
    return listed or list(map(str, project_locks.direct_requirements(folder)))


def _start_of(folder: Path, script: str) -> list[str]:
    code, module = (folder / script).read_text("utf-8-sig", "replace"), script.removesuffix(".py").replace("/", ".")
    if re.search(r"(?m)^import streamlit\b", code):
        return ["streamlit", "run", script]
    if "__main__" not in code and (app := _WEB_APP.search(code)):
        return (
            ["uvicorn", f"{module}:{app[1]}"]
            if app[2] == "FastAPI"
            else ["flask", "--app", f"{module}:{app[1]}", "run"]
        )
    return ["python", script]


def _python_version(folder: Path, metadata: dict[str, Any]) -> str | None:
    """None if the default will do."""
    pinned = path.read_text("utf-8-sig", "replace") if (path := folder / ".python-version").is_file() else ""
    if used := re.search(r"\b3\.(9|1\d)\b", pinned):
        return used[0]
    in_poetry = metadata.get("dependencies", {})
    wanted = in_poetry.get("python", "") if isinstance(in_poetry, dict) else ""
    try:
        supported = SpecifierSet(metadata.get("requires-python") or wanted.replace("^", ">="))
    except InvalidSpecifier:
        return None
    version = next((each for each in _PYTHONS if f"{each}.99" in supported), DEFAULT_PYTHON)
    return None if version == DEFAULT_PYTHON else version


def _line(key: str, value: object) -> str:
    flow = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=1 << 16)
    return f"{key}: {flow.strip()[1:-1]}"
