"""The keys of a tool that is an HTTP endpoint."""

import re
from email.message import Message
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from sealift_agent.schemas import Json
from sealift_agent.tools.http_spec import PATH_PARAMETER, Condition, EndpointUrl, Paging
from sealift_agent.tools.spec.base import HttpOptions, Names, Tool

BODY_FIELD = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class HttpTool(Tool, HttpOptions):
    endpoint: EndpointUrl
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    encoded_slashes: bool = False
    query: Names = ()
    header_arguments: Names = ()
    separators: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    body: Literal["json", "form", "multipart", "file", "none"] | None = None
    body_from: str | None = None
    body_template: str | None = None
    output: Literal["json", "text", "auto"] | None = None
    success_when: Condition | Literal["always"] | None = None
    refused_when: Condition | None = None
    paging: Paging | None = None
    health_path: str | None = Field(None, pattern=r"^/([^/\s\\][^\s\\]*)?$")

    @field_validator("success_when", mode="wrap")
    @classmethod
    def _explain_condition(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("expected fields with their values, such as {code: [0, 200]}, or `always`") from None

    @cached_property
    def path_parameters(self) -> list[str]:
        return PATH_PARAMETER.findall(self.endpoint)

    @cached_property
    def body_format(self) -> str:
        if self.body_template:
            return "xml"
        if self.body or self.method == "GET":
            return self.body or "none"
        by_type = {"application/x-www-form-urlencoded": "form", "multipart/form-data": "multipart"}
        return by_type.get(self._content_type.get_content_type(), "json")

    @property
    def form_encoding(self) -> str:
        return self._content_type.get_content_charset("utf-8") if self.body_format == "form" else "utf-8"

    @property
    def _content_type(self) -> Message:
        message = Message()
        for name, value in self.headers.items():
            message[name] = value
        return message

    @property
    def output_format(self) -> str:
        return self.output or ("text" if self.body_template else "json")

    @property
    def list_field(self) -> str | None:
        return "items" if self.paging else None

    @property
    def result_shape(self) -> Json:
        fields = {"items": {"type": "array"}, "truncated": {"type": "boolean"}}
        return {"type": "object", "properties": fields} if self.paging else super().result_shape

    @property
    def address(self) -> str:
        return self.endpoint

    @property
    def secret_files(self) -> list[Path]:
        return list(self.secret_headers.values())
