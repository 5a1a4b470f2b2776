"""The keys of a tool of an MCP server."""

from pathlib import Path
from typing import Literal, Self

from pydantic import (
    model_validator,
)

from sealift_agent.config import Url
from sealift_agent.tools.spec.base import Command, HttpOptions, ProcessOptions, Tool


class McpServer(HttpOptions, ProcessOptions):
    command: Command | None = None
    url: Url | None = None

    @model_validator(mode="after")
    def _require_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("expected either `command` or `url`")
        return self


class McpTool(Tool):
    mcp: McpServer
    remote_name: str | None = None
    schema_sha256: str | None = None
    output: Literal["parts"] | None = None

    @property
    def address(self) -> str | None:
        return self.mcp.url

    @property
    def argv(self) -> list[str]:
        return self.mcp.command or []

    @property
    def process(self) -> ProcessOptions | None:
        return self.mcp if self.mcp.command else None

    @property
    def secret_files(self) -> list[Path]:
        return [*self.mcp.secret_env.values(), *self.mcp.secret_headers.values()]
