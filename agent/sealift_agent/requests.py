"""What a task can be asked to do."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from sealift_agent import values

_Name = Annotated[str, Field(min_length=1, max_length=128)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Invocation(Strict):
    input: Annotated[str, Field(min_length=1)] | dict[str, Any]
    session_id: _Name | None = None
    mode: Literal["direct", "plan", "chat"] = "direct"

    @property
    def title(self) -> str:
        return values.as_text(self.input)


class Execution(Strict):
    skill_name: _Name
    params: dict[str, Any] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.skill_name} {values.as_text(self.params)}"


class ToolCall(Strict):
    tool: _Name
    arguments: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.tool} {values.as_text(self.arguments)}"


Request = Invocation | Execution | ToolCall
STORED: TypeAdapter[Request] = TypeAdapter(Request)
