"""What a task can be asked to do."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

_Name = Annotated[str, Field(min_length=1, max_length=128)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Invocation(Strict):
    input: Annotated[str, Field(min_length=1)] | dict[str, Any]
    session_id: _Name | None = None
    mode: Literal["direct", "plan", "chat"] = "direct"


class Execution(Strict):
    skill_name: _Name
    params: dict[str, Any] = Field(default_factory=dict)


class ToolCall(Strict):
    tool: _Name
    arguments: dict[str, Any]


Request = Invocation | Execution | ToolCall
STORED: TypeAdapter[Request] = TypeAdapter(Request)
