"""Find the images of a compose file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from sealift.images.names import ImageName
from sealift_agent.documents import syntax_error
from sealift_runtime.errors import UsageError

# $NAME, or a ${NAME} with an optional default, which has no other variable left inside it.
_VARIABLE = re.compile(r"\$(?:(?P<bare>\w+)|\{(?P<name>\w+)(?:(?P<colon>:?)(?P<sign>[-+?])(?P<other>[^${}]*))?\})")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(\w++)[ \t]*+[=:][ \t]*+"""
    r"""(?:"(.*?)"|'(.*?)'|((?:[ \t]*+[^ \t\n]++)*?))(?:[ \t]++#.*|[ \t]*+)$""",
    re.M,
)
_UNSET = "\0"
_MAX_PASSES = 10
_FLATTEN = "`docker compose config > FILE` writes one file with everything filled in. Name that file in the recipe."


class Service(NamedTuple):
    image: ImageName
    is_built: bool  # compose builds it, so an image of that name in a registry may be a stranger's


class _Loader(yaml.SafeLoader):
    """Also reads compose's own tags. A service may be named `on` or `1.10`, so only null has a type."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _without_tag(loader: _Loader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_constructor("!override", _without_tag)
_Loader.add_constructor("!reset", lambda loader, node: None)


def services(paths: list[Path]) -> dict[str, Service]:
    """A later file overrides an earlier one. Variables come from the `.env` beside the first, never from this shell."""
    merged: dict[str, dict[str, Any]] = {}
    for path in paths:
        for name, keys in _read(path).items():
            merged[str(name)] = merged.get(str(name), {}) | keys
    variables, found, problems = _read_variables(paths[0].with_name(".env")), {}, []
    for name, keys in merged.items():
        try:
            if not keys.get("image"):
                raise ValueError("it has no `image`. If compose builds it, give it one, and list its archive too.")
            found[name] = Service(ImageName.parse(_expand(str(keys["image"]), variables)), bool(keys.get("build")))
        except ValueError as error:
            problems.append(f"{name}: {error}")
    if problems:
        remedy = _FLATTEN if any("extends" in keys for keys in merged.values()) else ""
        raise UsageError(f"the images of some services in {paths[0]} are not known", problems, remedy=remedy)
    return found


def override(found: Mapping[str, Service]) -> bytes:
    """A compose file that makes each service use its loaded image, also where the original names a digest."""
    listed = {name: {"image": service.image.tagged, "pull_policy": "never"} for name, service in found.items()}
    return yaml.safe_dump({"services": listed}, allow_unicode=True).encode()


def _read(path: Path) -> dict[Any, dict[str, Any]]:
    try:
        document = yaml.load(source := path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, which may hold a secret
        raise UsageError(f"{path} is not valid YAML", syntax_error(error, source, path).problems) from None
    except (yaml.YAMLError, ValueError, LookupError, OverflowError, RecursionError):
        raise UsageError(f"{path} is not valid YAML", remedy="Save it as UTF-8. Try `docker compose config`.") from None
    if isinstance(document, dict) and document.get("include"):
        raise UsageError(f"{path} has `include`, which sealift does not follow", remedy=_FLATTEN)
    listed = document.get("services") if isinstance(document, dict) else None
    if not (listed and isinstance(listed, dict) and all(isinstance(keys, dict) for keys in listed.values())):
        raise UsageError(f"{path} is not a compose file: expected `services`, with the keys of each service below it")
    return listed


def _read_variables(path: Path) -> dict[str, str]:
    text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    if "\0" in text:  # as PowerShell's `>` writes it. With no variables, each image would get its default.
        raise UsageError(f"{path} is not UTF-8 text, and so compose cannot read it", remedy="Save it as UTF-8.")
    return {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}


def _expand(text: str, variables: Mapping[str, str]) -> str:
    def replace(match: re.Match[str]) -> str:
        value = variables.get(name := match["bare"] or match["name"])
        is_set = value is not None and bool(value or not match["colon"])
        if match["sign"] == "+":
            return match["other"] if is_set else ""
        if is_set:
            return str(value)
        return (
            match["other"] if match["sign"] == "-" else f"{_UNSET}{name}{_UNSET}"
        )  # an outer variable may not need it

    for _ in range(_MAX_PASSES):
        text = _VARIABLE.sub(replace, text)
    if _UNSET in text:
        raise ValueError(f"its image needs the variable {text.split(_UNSET)[1]}. Set it in the .env beside the file.")
    return text
