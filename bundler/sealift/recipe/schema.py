"""What a recipe may say. docs/recipe.schema.json is generated from these classes."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sealift_runtime.format import documents

Quantization = Literal[
    "Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_0", "Q4_1", "Q4_K_S", "Q4_K_M", "IQ4_NL", "IQ4_XS",
    "Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16", "F32",
]  # fmt: skip
Arch = Literal["x86_64", "aarch64"]
CpuLevel = Literal["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"]


class Unquoted(str):
    """A YAML scalar as it was typed, so that 3.10 stays 3.10. `value` is what YAML would make of it."""

    value: object


def _typed(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _typed(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_typed(item) for item in data]
    return data.value if isinstance(data, Unquoted) else data


def _matching(pattern: str, expected: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}, found {text!r}")
        return text

    return AfterValidator(validate)


def _version(text: str) -> str:
    try:
        Version(text)
    except InvalidVersion:
        raise ValueError(f"expected a PEP 440 version such as 1.4.0 or 2.0rc1, found {text!r}") from None
    return text


def _inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/") or "\\" in path:
        raise ValueError(f"expected a path inside the release, written with /, found {path!r}")
    return path


def _shorthand(field: str) -> Callable[[Any], Any]:
    return lambda value: {field: value} if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, _matching("[^\0]*", "text with no NUL character")]
Name = Annotated[str, _matching(documents.NAME, "up to 63 letters, digits, `.`, `_` or `-`")]
Variable = Annotated[str, _matching(documents.VARIABLE, "the name of an environment variable")]
Destination = Annotated[Text, AfterValidator(_inside)]
Texts = Annotated[list[Text], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Url = Annotated[str, _matching(r"http://[^/\s]+(/.*)?", "a URL such as http://127.0.0.1:8000/")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Files(Section):
    source: Text = Field(description="A file or folder, relative to the recipe.")
    dest: Destination | None = Field(default=None, description="Its place in the release. Default: the source's name.")
    exclude: Texts = Field(default=[], description="Patterns for names or paths under `source` to leave out.")


class TargetSpec(Section):
    base: Text | None = Field(default=None, description="A preset such as centos7, or the path of a probed host.json.")
    name: Name | None = Field(default=None, description="Names this target's lock and bundle when there are several.")
    arch: Arch | None = None
    glibc: Annotated[str, _matching(r"2\.(1[7-9]|[2-9]\d)", "a glibc version from 2.17 on")] | None = None
    python: Annotated[str, _matching(r"3\.(9|[1-9]\d)(\.\d+)?", "a Python version from 3.9 on")] | None = None
    cpu: CpuLevel | None = Field(default=None, description="The oldest processor to run on. Default: any.")
    libraries: Texts = Field(default=[], description="Shared libraries that the host is known to have.")


_Target = Annotated[TargetSpec, BeforeValidator(_shorthand("base"), json_schema_input_type=TargetSpec | str)]


class Python(Section):
    requirements: Texts = Field(default=[], description="Requirements, requirements files and project folders.")
    index_url: Text | None = Field(default=None, description="Replaces PyPI. ${NAME} is read from the environment.")
    extra_index_urls: Texts = Field(default=[], description="Searched before index_url.")
    find_links: Texts = Field(default=[], description="Folders or pages of wheels and source archives.")
    no_index: bool = False
    build_from_source: Texts = Field(default=[], description="Compile these rather than take an older wheel.")
    build_env: dict[str, dict[Variable, Text]] = Field(default={}, description="Variables for compiling, by package.")
    wheelhouse: Destination | None = Field(default=None, description="Also ship the plain wheels in this folder.")


class Model(Section):
    name: Name
    source: Text = Field(description="hf:OWNER/REPO[/FILE.gguf][@REVISION], or a local folder or GGUF file.")
    quantize: Annotated[Quantization, BeforeValidator(lambda text: str(text).upper())] | None = None


class Smoke(Section):
    url: Url | None = Field(default=None, description="A request to the started application.")
    run: Annotated[list[Text], Field(min_length=1)] | None = Field(
        default=None, description="A command to run instead."
    )
    method: Text | None = Field(default=None, description="Default: POST when there is a body, otherwise GET.")
    headers: dict[str, Text] = {}
    body: Annotated[Any, BeforeValidator(_typed)] = Field(default=None, alias="json", description="The request's body.")
    status: int | None = Field(default=None, description="Default: 200 for a request, 0 for a command.")
    expect: Text = Field(default="", description="Text that the answer must contain.")
    save: Variable | None = Field(default=None, description="Keep the answer, for later steps to use as ${NAME}.")

    @model_validator(mode="after")
    def _one_kind(self) -> "Smoke":
        if (self.url is None) == (self.run is None):
            raise ValueError("expected either `url` or `run`")
        return self


class Rehearsal(Section):
    ready: Url | None = Field(default=None, description="Smoke steps wait until this answers 200.")
    timeout: int = Field(default=300, gt=0, le=86400, description="Seconds for the start, and for each step.")
    allow: Texts = Field(default=[], description="The site's own host names (with *) and networks.")
    skip: Text | None = Field(
        default=None, description="Why this recipe is not rehearsed. It is signed with the bundle."
    )


class Vulnerabilities(Section):
    source: Text = Field(description="An OSV database (a zip, a folder or a JSON file), or a PyPI JSON API's URL.")
    ignore: Texts = Field(default=[], description="Advisory ids that have been reviewed and accepted.")


class Policy(Section):
    deny_licences: Texts = Field(
        default=[], description="SPDX ids, with *. A licence that cannot be read is denied too."
    )
    licences: dict[str, Text] = Field(default={}, description="The SPDX licence of a component, where you know better.")
    vulnerabilities: (
        Annotated[Vulnerabilities, BeforeValidator(_shorthand("source"), json_schema_input_type=Vulnerabilities | str)]
        | None
    ) = None
    allow_private_keys: Texts = Field(default=[], description="Patterns for release paths that hold harmless keys.")
    skip_audit: Texts = Field(default=[], description="Patterns for release paths of binaries that are never loaded.")


class Recipe(Section):
    """A sealift recipe."""

    name: Name
    version: Annotated[
        str,
        AfterValidator(_version),
        _matching(documents.VERSION, "a version of up to 64 characters"),
        Field(json_schema_extra={"type": ["string", "number"]}),
    ]
    files: list[Annotated[Files, BeforeValidator(_shorthand("source"), json_schema_input_type=Files | str)]] = []
    config: Text | None = Field(default=None, description="Lands at the top of the release, with its MD5 beside it.")
    start: list[Text] = Field(default=[], description="The command and its arguments. `agent: true` has a default.")
    env: dict[Variable, Text] = Field(default={}, description="Added to the application's clean environment.")
    state_version: int = Field(default=1, ge=0, le=1 << 31, description="Raise it when the stored state changes shape.")
    target: Annotated[list[_Target], BeforeValidator(_listed, json_schema_input_type=_Target | list[_Target])] = []
    python: Python | None = None
    conda: Texts = Field(default=[], description="Programs and libraries from conda-forge.")
    agent: bool = Field(default=False, description="Ship sealift-agent.")
    models: list[Model] = []
    engine: Literal["llama.cpp"] | None = None
    smoke: list[Smoke] = []
    rehearsal: Rehearsal = Field(default_factory=Rehearsal)
    policy: Policy = Field(default_factory=Policy)
    compression: Literal["auto", "fast"] = Field(default="auto", description="`auto` stays within 5% of gzip's size.")

    @property
    def has_python(self) -> bool:
        return self.agent or self.python is not None

    @property
    def has_lock(self) -> bool:
        return self.has_python or bool(self.conda or self.models or self.engine)
