"""The recipe's keys. docs/recipe.schema.json is generated from these classes, and editors show the descriptions."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sealift.recipe.keys.base import Name, Text, matching, valid_version
from sealift.recipe.keys.content import ContentKeys
from sealift.recipe.keys.images import ImageKeys
from sealift.recipe.keys.models import ModelKeys
from sealift.recipe.keys.node import NodeKeys
from sealift.recipe.keys.service import ServiceKeys
from sealift.recipe.keys.staging import StagingKeys
from sealift.recipe.keys.target import TargetKeys
from sealift_runtime.format import documents


class Recipe(StagingKeys, ServiceKeys, ImageKeys, ModelKeys, NodeKeys, ContentKeys, TargetKeys):
    """A sealift recipe."""

    extends: Text | None = Field(default=None, description="Another recipe in this folder. This one inherits its keys.")
    name: Name
    version: Annotated[
        str,
        AfterValidator(valid_version),
        matching(documents.VERSION, "a version of up to 64 characters"),
        Field(json_schema_extra={"type": ["string", "number"]}),
    ]
    agent: bool = Field(default=False, description="Ship sealift-agent.")
    matrix: Text | None = Field(
        default=None, description="A TOML file that adds the site's own cards and rules to the hardware matrix."
    )
    compression: Literal["fast", "auto"] = Field(default="fast", description="`auto` is slower and within 5% of gzip.")

    @property
    def has_python(self) -> bool:
        return self.agent or self.python is not None or self.engine_name in ("vllm", "llama-cpp-python")

    @property
    def has_lock(self) -> bool:
        return (
            self.has_python or self.downloads_at_build or bool(self.conda or self.models or self.engine or self.images)
        )
