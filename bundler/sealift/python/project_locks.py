"""A project's own lock file, which says what was tested: uv.lock, poetry.lock or pylock.toml."""

import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from sealift.cache import digest
from sealift.process import ProcessError
from sealift.python import layout
from sealift.python.uv import Package, Uv, file_name
from sealift.recipe.targets import Target
from sealift_runtime.errors import UsageError

FILE_NAME = re.compile(r"uv\.lock|poetry\.lock|pylock(\.[^.]+)?\.toml")
UNSUPPORTED = {"Pipfile.lock": "pipenv requirements --hash", "pdm.lock": "pdm export --prod"}  # and how to export each

_PYPI = re.compile(r"https://pypi\.(python\.)?org/simple/?")


class Pin(NamedTuple):
    name: str
    version: str | None
    url: str | None  # of a commit, an archive or a folder
    files: dict[str, str]  # the SHA-256 of each file that the lock lists
    is_needed: bool  # on the target, and with the extras that the recipe asks for
    origin: str  # the lock file's name


@dataclass(frozen=True)
class ProjectLock:
    path: Path
    project: Path  # in a uv workspace, this is a folder below the lock
    extras: tuple[str, ...] = ()
    is_listed: bool = False  # the recipe names the file, so its packages are requirements and not only constraints

    @classmethod
    def of_project(cls, project: Path, extras: tuple[str, ...] = ()) -> "ProjectLock | None":
        for name in ("uv.lock", "poetry.lock", "pylock.toml"):
            if (path := project / name).is_file() and not is_written_by_sealift(path):
                return cls(path, project, extras)
        above = (cls(folder / "uv.lock", project, extras) for folder in project.parents)
        return next((lock for lock in above if lock.path.is_file() and lock._has_workspace_member()), None)

    def digest(self) -> str:
        with reading(self.path):
            return digest([self._document, self.extras, direct_requirements(self.project, self.extras)])

    def direct_names(self) -> set[str]:
        """A pylock.toml does not say which of its packages were asked for, so without a project they all count."""
        names = [each.name for each in direct_requirements(self.project, self.extras)]
        return set(map(canonicalize_name, names or (package["name"] for package in self._packages)))

    def indexes(self) -> list[str]:
        """The indexes other than PyPI that the packages came from. One that is not a URL is a folder of wheels."""
        with reading(self.path):
            sources = [package.get("source", {}) for package in self._packages]
            found = [package.get("index") for package in self._packages] + [each.get("registry") for each in sources]
            found += [source.get("url") for source in sources if source.get("type") == "legacy"]
            others = (each for each in dict.fromkeys(found) if each and not _PYPI.fullmatch(each))
            return [each if "://" in each else str(self.path.parent / each) for each in others]

    def pins(self, uv: Uv, target: Target) -> list[Pin]:
        with reading(self.path):
            self._require_current(target)
            if self.path.name == "poetry.lock":
                found = list(self._poetry_pins(target))
            elif self.path.name == "uv.lock":
                found = self._uv_pins(uv, target)
            else:
                found = list(self._pylock_pins(self._document, self.path.parent, target))
        needed = {pin.name for pin in found if pin.is_needed}
        return [pin for pin in found if pin.is_needed or pin.name not in needed]

    @cached_property
    def _document(self) -> dict[str, Any]:
        return read_toml(self.path)

    @property
    def _packages(self) -> list[Package]:
        packages: list[Package] = self._document.get("package", self._document.get("packages", []))
        are_tables = isinstance(packages, list) and all(isinstance(each, dict) for each in packages)
        if not (are_tables and all(isinstance(each.get("name"), str) for each in packages)):
            raise _unreadable(self.path, "expected a list of packages, each with a name")
        return packages

    def _has_workspace_member(self) -> bool:
        place = os.path.relpath(self.project, self.path.parent)
        members = self._document.get("manifest", {}).get("members", [])
        return any(each["name"] in members and place in each.get("source", {}).values() for each in self._packages)

    def _require_current(self, target: Target) -> None:
        if target.python not in SpecifierSet(supported := self._document.get("requires-python", "")):
            raise UsageError(
                f"{self.path} is for Python {supported}, and the target has Python {target.python}",
                remedy="Set `python` under `target` to the version that the project was tested with.",
            )
        if self.path.suffix != ".lock":  # a pylock.toml may be for one platform, and lack what the others need
            return
        wanted = {canonicalize_name(each.name) for each in direct_requirements(self.project, self.extras)}
        wanted -= {canonicalize_name(package["name"]) for package in self._packages} | {project_name(self.project)}
        if wanted:
            raise UsageError(
                f"{self.path} is out of date: pyproject.toml needs {', '.join(sorted(wanted))}, which it does not pin",
                remedy=f"Run `{self.path.stem} lock` in {self.project}, and test the result.",
            )

    def _uv_pins(self, uv: Uv, target: Target) -> list[Pin]:
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "pylock.toml").resolve()
            command: list[str | Path] = ["export", "--frozen", "--quiet", "--no-default-groups", "--no-emit-project"]
            command += ["--project", self.project, "--output-file", output, *(f"--extra={e}" for e in self.extras)]
            try:
                uv.run(command, f"reading {self.path}")
            except ProcessError as error:
                raise _unreadable(self.path, *error.problems) from error
            return list(self._pylock_pins(read_toml(output), output.parent, target))

    def _pylock_pins(self, document: dict[str, Any], folder: Path, target: Target) -> Iterator[Pin]:
        selected = {"extras": set(self.extras), "dependency_groups": set(document.get("default-groups", []))}
        environment = _marker_values(target) | selected
        for package in document.get("packages", []):
            url = None
            if place := package.get("vcs") or package.get("archive") or package.get("directory"):
                url = _url(place.get("url") or place["path"], folder, place.get("commit-id"), place.get("subdirectory"))
            files = filter(None, [*package.get("wheels", []), package.get("sdist"), package.get("archive")])
            hashes = {file_name(file): file.get("hashes", {}).get("sha256", "") for file in files}
            is_needed = "marker" not in package or Marker(package["marker"]).evaluate(environment, "lock_file")
            yield Pin(
                canonicalize_name(package["name"]), package.get("version"), url, hashes, is_needed, self.path.name
            )

    def _poetry_pins(self, target: Target) -> Iterator[Pin]:
        environments = [_marker_values(target) | {"extra": extra} for extra in self.extras or [""]]
        old_style_files = self._document.get("metadata", {}).get("files", {})
        for package in self._packages:
            if "main" not in package.get("groups", [package.get("category", "main")]):
                continue
            source, url = package.get("source", {}), None
            if source.get("type") in ("git", "url", "file", "directory"):
                url = _url(
                    source["url"], self.path.parent, source.get("resolved_reference"), source.get("subdirectory")
                )
            files = package.get("files") or old_style_files.get(package["name"], [])
            hashes = {file["file"]: file["hash"].partition("sha256:")[2] for file in files}
            marker = package.get("markers", {})
            marker = marker.get("main") if isinstance(marker, dict) else marker
            # Before Poetry 2, a lock does not say what is needed where. The project's own requirements then decide.
            is_needed = "groups" in package and (not marker or any(map(Marker(marker).evaluate, environments)))
            yield Pin(canonicalize_name(package["name"]), package["version"], url, hashes, is_needed, self.path.name)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report TOML that lacks the expected shape."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _unreadable(path, f"{type(error).__name__}: {error}") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise _unreadable(path, str(error)) from error


def is_written_by_sealift(path: Path) -> bool:
    """A damaged pylock.toml counts as sealift's, so that `sealift lock --upgrade` can replace it."""
    made_by = re.search(rb"(?m)^(?:\xef\xbb\xbf)?created-by *= *[\"'](.*)[\"']", path.read_bytes())
    return path.name.startswith("pylock.") and (made_by is None or made_by[1] == b"sealift")


def project_settings(project: Path) -> dict[str, Any]:
    return read_toml(path) if (path := project / "pyproject.toml").is_file() else {}


def project_name(project: Path) -> str:
    settings = project_settings(project)
    with reading(project / "pyproject.toml"):
        return canonicalize_name(settings.get("project", settings.get("tool", {}).get("poetry", {})).get("name", ""))


def direct_requirements(project: Path, extras: tuple[str, ...] = ()) -> list[Requirement]:
    """What pyproject.toml asks for. Poetry's own table gives no versions here, since it has its own syntax for them."""
    with reading(project / "pyproject.toml"):
        lines = _requirement_lines(project_settings(project), extras)
        try:
            return [Requirement(line) for line in lines if "{root:" not in line and "${" not in line]
        except InvalidRequirement as error:
            raise _unreadable(project / "pyproject.toml", *str(error).splitlines()) from error


def _requirement_lines(settings: dict[str, Any], extras: tuple[str, ...]) -> list[str]:
    standard, poetry = settings.get("project", {}), settings.get("tool", {}).get("poetry", {})
    lines = list(standard.get("dependencies", []))
    lines += [line for extra in extras for line in standard.get("optional-dependencies", {}).get(extra, [])]
    if not lines:
        chosen = {name for extra in extras for name in poetry.get("extras", {}).get(extra, [])}
        for name, value in poetry.get("dependencies", {}).items():
            options = value if isinstance(value, dict) else {}
            if name != "python" and (name in chosen or not options.get("optional")):
                marker = options.get("markers") or (
                    options.get("platform") and f"sys_platform == {options['platform']!r}"
                )
                lines.append(f"{name}[{','.join(options.get('extras', []))}]{f'; {marker}' if marker else ''}")
    return lines


def related_folders(project: Path) -> list[Path]:
    """The project, its uv workspace, and the local paths that it depends on, directly or not."""
    found = [project]
    for folder in found:
        with reading(folder / "pyproject.toml"):
            found += [path for path in dict.fromkeys(_local_dependencies(folder)) if path not in found]
    return found


def _local_dependencies(folder: Path) -> Iterator[Path]:
    tools = project_settings(folder).get("tool", {})
    sources = [
        *tools.get("uv", {}).get("sources", {}).values(),
        *tools.get("poetry", {}).get("dependencies", {}).values(),
    ]
    for source in (each for each in sources if isinstance(each, dict)):
        if source.get("workspace"):
            tops = [top for top in folder.parents if "workspace" in project_settings(top).get("tool", {}).get("uv", {})]
            yield from tops[:1]
        elif "path" in source:
            yield (folder / source["path"]).resolve()


def _marker_values(target: Target) -> dict[str, Any]:
    """The other values are the same on the staging host, which also runs CPython on Linux."""
    python = {"python_version": layout.minor(target.python), "python_full_version": target.python}
    return python | {"implementation_version": target.python, "platform_machine": target.arch}


def _url(place: str, folder: Path, commit: str | None, subdirectory: str | None) -> str:
    if commit and (scp_style := re.fullmatch(r"([\w.-]+@[\w.-]+):(.*)", place)):
        place = f"ssh://{scp_style[1]}/{scp_style[2]}"
    url = place if "://" in place else (folder / place).resolve().as_uri()
    return (f"git+{url}@{commit}" if commit else url) + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _unreadable(path: Path, *causes: str) -> UsageError:
    remedy = "Restore it from version control, or write it again with the tool that made it."
    return UsageError(f"cannot read {path}", causes, remedy=remedy)
