"""A tool that searches collections of documents. The package `knowledge` does the searching."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sealift_agent.schemas import Json
from sealift_agent.tools.kinds import Call
from sealift_agent.tools.spec import KnowledgeTool

Search = Callable[[Sequence[str], Call], Awaitable[Json]]


class KnowledgeClient:
    def __init__(self, tool: KnowledgeTool, search: Search | None) -> None:
        """A command that only probes the tools gives no `search`."""
        self._tool, self._search = tool, search

    async def call(self, call: Call) -> Any:
        assert self._search
        return await self._search(self._tool.knowledge, call)

    async def probe(self) -> None:
        """The documents are in the agent's own state, so there is no other system to ask."""
