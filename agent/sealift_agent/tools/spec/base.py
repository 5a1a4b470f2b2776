"""The keys that every tool has, and those that several kinds share."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from sealift_agent import values
from sealift_agent.config import ConfigPath, OneOrMore
from sealift_agent.documents import Section
from sealift_agent.schemas import Json, Schema
from sealift_agent.tools.user_token_spec import UserTokenOptions
from sealift_agent.users import APPROVER

Name = Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")]
Roles = Annotated[tuple[str, ...], OneOrMore]
Command = Annotated[list[str], Field(min_length=1)]
_Role = Annotated[str, Field(pattern=r"^\S+$")]
Names = Annotated[tuple[str, ...], OneOrMore]
_Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_Variable = Annotated[str, Field(pattern=r"^\w+$")]


class BreakerOptions(Section):
    error_rate: float = Field(0.3, gt=0, le=1)
    min_calls: int = Field(10, ge=1)
    window: float = Field(3600, gt=0)
    open_for: float = Field(1800, gt=0)


class Fallback(Section):
    tool: Name | None = None
    value: Any = None

    @model_validator(mode="after")
    def _require_one_key(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("expected either `tool` or `value`")
        return self


class Tool(Section):
    accepts_host_paths: ClassVar[bool] = True

    name: Name
    description: str
    version: str = "1"
    group: Name = "general"
    roles: Roles = ("user",)
    input_schema: Json = Field(default={"type": "object", "properties": {}})
    output_schema: Json | None = None
    output_fields: list[str] | None = None
    read_only: bool = False
    idempotent: bool = False
    approval: Literal["required", "none"] | None = None
    approvers: Annotated[tuple[_Role, ...], OneOrMore, Field(min_length=1)] = (APPROVER,)
    approvals_needed: int = Field(1, ge=1, le=10)
    timeout: float = Field(30, gt=0)
    max_retries: int = Field(0, ge=0, le=10)
    max_output_bytes: int = Field(10_000_000, gt=0)
    cache_ttl: float = Field(0, ge=0)
    system: Name | None = None
    rate_limit: float | None = Field(None, gt=0)
    burst: int = Field(1, ge=1)
    max_concurrency: int | None = Field(None, ge=1)
    breaker: BreakerOptions = BreakerOptions.model_validate({})
    fallback: Fallback | None = None

    @model_validator(mode="after")
    def _check_approvals_needed(self) -> Self:
        if self.approvals_needed > 1 and not self.needs_approval:
            raise ValueError("`approvals_needed` has no effect on this tool. Add `approval: required`.")
        return self

    @cached_property
    def arguments_schema(self) -> Schema:
        return Schema({"type": "object"} | self.input_schema, closed=True, detect_paths=self.accepts_host_paths)

    @cached_property
    def result_schema(self) -> Schema:
        return Schema(self.output_schema or {})

    @cached_property
    def digest(self) -> str:
        return values.digest(self.model_dump(mode="json"))

    @property
    def result_shape(self) -> Json:
        """A schema of what is known about its answers. It is used to validate the skills that read them."""
        fields = [name.partition(".")[0] for name in self.output_fields or self.result_schema.properties]
        known = {"properties": {name: self.result_schema.properties.get(name, {}) for name in fields}} if fields else {}
        return self.result_schema.json | known

    @property
    def list_field(self) -> str | None:
        """The field with its rows, if the agent collects those into a result that also has `truncated`."""
        return None

    @property
    def needs_approval(self) -> bool:
        return self.approval == "required" if self.approval else not self.read_only

    @property
    def is_repeatable(self) -> bool:
        return self.read_only or self.idempotent

    @property
    def address(self) -> str | None:
        """The URL that it connects to."""
        return None

    @property
    def argv(self) -> list[str]:
        """The command that it runs, if it runs one."""
        return []

    @property
    def program(self) -> str | None:
        return next(iter(self.argv), None)

    @property
    def process(self) -> "ProcessOptions | None":
        """The options of its process, if it starts one."""
        return None

    @property
    def secret_files(self) -> list[Path]:
        return []

    @property
    def user_token_options(self) -> UserTokenOptions | None:
        """None unless it calls its system with the user's own token."""
        remote = getattr(self, "mcp", self)
        return remote if isinstance(remote, UserTokenOptions) and remote.user_token else None


class HttpOptions(UserTokenOptions):
    headers: dict[_Header, Annotated[str, Field(pattern=r"^[ -~]*$")]] = Field(default_factory=dict)
    secret_headers: dict[_Header, ConfigPath] = Field(default_factory=dict)
    ca_file: ConfigPath | None = None


class ProcessOptions(Section):
    env: dict[_Variable, str] = Field(default_factory=dict)
    secret_env: dict[_Variable, ConfigPath] = Field(default_factory=dict)
    network: bool = False
    memory_mb: int = Field(2048, ge=16)
    max_file_mb: int = Field(1024, ge=1)
