"""The keys of a tool that reads or writes files in one folder."""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    model_validator,
)

from sealift_agent.config import ConfigPath
from sealift_agent.schemas import Json
from sealift_agent.tools.spec.base import Tool


def _encoding(name: str) -> str:
    """Its line ends must be those of ASCII. A UTF-16 file is known by its byte order mark."""
    with suppress(LookupError, ValueError):
        if "\r\n".encode(name) == b"\r\n":
            return name
    raise ValueError("expected an encoding such as utf-8, gb18030, big5, shift_jis, latin-1 or cp1252")


class FileTool(Tool):
    accepts_host_paths = False

    file: Literal["read", "tail", "write"]
    folder: ConfigPath
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    overwrite: bool = False

    @model_validator(mode="before")
    @classmethod
    def _add_defaults(cls, given: Json) -> Json:
        path = {"path": {"type": "string", "minLength": 1, "maxLength": 1024, "description": "Inside the folder"}}
        fields: dict[str, Json] = {
            "tail": {"lines": {"type": "integer", "minimum": 1, "maximum": 100_000}},
            "write": {"content": {"type": "string"}},
        }
        more = fields.get(str(given.get("file")), {})
        writes = given.get("file") == "write"
        if writes and given.get("read_only"):
            raise ValueError("a tool that writes a file cannot be read_only")
        schema = {"properties": path | more, "required": ["path", *(more if writes else ())]}
        return {"input_schema": schema, "read_only": not writes} | given

    @property
    def result_shape(self) -> Json:
        fields = {
            "read": {"content": "string"},
            "tail": {"lines": "array"},
            "write": {"path": "string", "bytes": "integer", "sha256": "string"},
        }
        known = {name: {"type": kind} for name, kind in fields[self.file].items()}
        return {"type": "object", "properties": known}
