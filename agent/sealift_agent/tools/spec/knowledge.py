"""The keys of a tool that searches collections of documents."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from sealift_agent.config import Config, OneOrMore
from sealift_agent.schemas import Json
from sealift_agent.tools.spec.base import Tool

_SEARCH_FIELDS = {
    "question": {"type": "string", "minLength": 1},
    "earlier": {"type": "string", "description": "The question before, if this one follows it up"},
    "limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": 3},
}


class KnowledgeTool(Tool):
    accepts_host_paths = False

    knowledge: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)]  # the collections that it searches
    read_only: Literal[True] = True
    input_schema: Json = Field(default={"properties": _SEARCH_FIELDS, "required": ["question"]})

    @model_validator(mode="after")
    def _refuse_other_keys(self) -> Self:
        """Its result has a fixed shape, and must reach nobody but the caller, and only while the document is there."""
        fixed = {"input_schema", "output_schema", "output_fields", "fallback", "cache_ttl", "approval"}
        if keys := sorted(fixed & self.model_fields_set):
            raise ValueError(f"a `knowledge` tool cannot have {', '.join(keys)}")
        return self

    @property
    def result_shape(self) -> Json:
        return {"type": "object", "properties": {"passages": {"type": "array"}, "warning": {}}}


def implied_tools(config: Config, tools: dict[str, Tool]) -> dict[str, Tool]:
    """An agent with collections and no `knowledge` tool gets one that searches them all."""
    if not config.collections or any(isinstance(tool, KnowledgeTool) for tool in tools.values()):
        return {}
    topics = "; ".join(each.description or name for name, each in config.collections.items())
    tool = {
        "name": "search_documents",
        "description": f"Answer a question from the documents: {topics}",
        "knowledge": list(config.collections),
        "roles": sorted({role for each in config.collections.values() for role in each.roles}),
    }
    return {"search_documents": KnowledgeTool.model_validate(tool)}
