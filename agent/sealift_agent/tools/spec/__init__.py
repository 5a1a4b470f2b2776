"""The schema of tools.yaml, with a module for each kind of tool."""

from sealift_agent.tools.spec.base import (
    BreakerOptions,
    Command,
    Fallback,
    HttpOptions,
    Name,
    ProcessOptions,
    Roles,
    Tool,
)
from sealift_agent.tools.spec.command import CommandTool
from sealift_agent.tools.spec.file import FileTool
from sealift_agent.tools.spec.http import BODY_FIELD, HttpTool
from sealift_agent.tools.spec.knowledge import KnowledgeTool, implied_tools
from sealift_agent.tools.spec.mcp import McpServer, McpTool
from sealift_agent.tools.spec.sql import CALLER, SqlTool

__all__ = [
    "BODY_FIELD",
    "CALLER",
    "KINDS",
    "BreakerOptions",
    "Command",
    "CommandTool",
    "Fallback",
    "FileTool",
    "HttpOptions",
    "HttpTool",
    "KnowledgeTool",
    "McpServer",
    "McpTool",
    "Name",
    "ProcessOptions",
    "Roles",
    "SqlTool",
    "Tool",
    "implied_tools",
]

# The key that marks each kind of tool.
KINDS: dict[str, type[Tool]] = {
    "endpoint": HttpTool,
    "command": CommandTool,
    "sql": SqlTool,
    "file": FileTool,
    "mcp": McpTool,
    "knowledge": KnowledgeTool,
}
