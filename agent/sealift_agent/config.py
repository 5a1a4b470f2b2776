"""config.yaml: flat, a default for every key, paths that start at the file, nothing from the environment."""

import difflib
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from sealift_agent.errors import UsageError

MAX_BYTES = 1 << 20
LIVE = ("model_timeout", "model_max_tokens", "system_prompt", "max_input_size_bytes", "log_level")  # read on SIGHUP
_RELEASE_MARK = ".sealift/release.dsse.json"


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, protected_namespaces=())

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    state_dir: Path
    state_db_path: Path | None = None
    state_db_timeout: float = Field(30, gt=0)
    workers: int = Field(4, ge=1, le=256)
    max_input_size_bytes: int = Field(50_000_000, gt=0)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    log_path: Path | None = None

    engine_path: Path = Path("engine/llama-server")
    model_path: Path | None = None
    model_lora_path: Path | None = None
    model_n_ctx: int = Field(4096, ge=256)
    model_n_threads: int | None = Field(None, ge=1)
    model_max_tokens: int = Field(512, ge=1)
    model_timeout: float = Field(300, gt=0)
    system_prompt: str | None = None

    @field_validator("state_dir", "state_db_path", "log_path", "engine_path", "model_path", "model_lora_path")
    @classmethod
    def _from_the_file(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        assert info.context, "configs come from `load`"
        folder: Path = info.context["folder"]
        if path is None:
            return None
        path = (folder / path).resolve()
        is_written = info.field_name in ("state_dir", "state_db_path", "log_path")
        if is_written and _root_of(folder) and path.is_relative_to(folder):
            raise ValueError(f"{path} is inside the release, which must not change; leave the key out")
        return path

    @property
    def model_files(self) -> list[Path]:
        return [path for path in (self.model_path, self.model_lora_path) if path]

    @property
    def database(self) -> Path:
        return self.state_db_path or self.state_dir / "state.db"


def load(path: Path) -> Config:
    folder = path.resolve().parent
    home = _root_of(folder) or folder
    site_copy = home / "config" / folder.name / path.resolve().name  # with what `sealift-runtime config` has set
    path = site_copy if home != folder and site_copy.exists() else path
    values, lines = _read(path)
    try:
        return Config.model_validate({"state_dir": home / "state"} | values, context={"folder": folder})
    except ValidationError as invalid:
        problems = []
        for error in invalid.errors():
            key, message = str(error["loc"][0]), error["msg"].removeprefix("Value error, ")
            if error["type"] == "extra_forbidden":
                message = (
                    f"unknown key; the nearest is `{difflib.get_close_matches(key, Config.model_fields, 1, 0)[0]}`"
                )
            problems.append(f"\n  {path}:{lines.get(key, 1)}: {key}: {message}")
        raise UsageError(f"{path} is not a valid config{''.join(problems)}") from invalid


def _root_of(folder: Path) -> Path | None:
    """Where a release's state outlives it: above ROOT/releases/NAME, or beside one that tar unpacked."""
    if not (folder / _RELEASE_MARK).exists():
        return None
    return folder.parent.parent if folder.parent.name == "releases" else folder.with_name(f"{folder.name}.root")


def _read(path: Path) -> tuple[dict[str, str], dict[str, int]]:
    """Each value as the text that was typed, and its line. The types come from `Config`, not from YAML."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES} bytes")
        with path.open("rb") as file:
            top = yaml.compose(file, yaml.SafeLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 YAML: {error}") from error
    if top is not None and not isinstance(top, yaml.MappingNode):
        raise UsageError(f"{path}: expected `key: value` lines")
    values, lines = {}, {}
    for key, value in top.value if top else []:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode) or not isinstance(value, yaml.ScalarNode):
            raise UsageError(f"{path}:{line}: expected one value, found a list or a section")
        if key.value in lines:
            raise UsageError(f"{path}:{line}: `{key.value}` is given twice")
        lines[key.value] = line
        if not value.tag.endswith(":null"):
            values[key.value] = value.value
    return values, lines
