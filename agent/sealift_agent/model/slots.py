"""Choose the engine's slot for each call, so that the engine computes only the part of a prompt that is new.

A slot keeps the KV cache of its last call, and the engine reuses the prefix that this shares with the next prompt. Left
to itself, the engine picks the most similar slot, so two people with one system prompt overwrite each other's history.
"""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sealift_agent import values
from sealift_agent.model.prompts import chat_message
from sealift_agent.model.replies import Reply
from sealift_agent.schemas import Json

_BYTES_PER_TOKEN = 3  # an estimate, until the engine has counted the tokens
_SMALLEST_SHARE = 0.1  # of a prompt. A shorter common prefix is chance.


@dataclass
class Slot:
    number: int
    text: bytes = b""  # the last prompt and its answer
    reusable: int = 0  # the bytes at the start of the text that a later prompt is likely to repeat
    tokens: int = 0
    is_conversation: bool = False

    def add_reply(self, reply: Reply) -> None:
        self.text += _as_text([chat_message("assistant", reply.text)])
        self.tokens = sum(reply.usage) or self.tokens
        if self.is_conversation:
            self.reusable = len(self.text)


class SlotPool:
    """The KV cache has room for `workers` whole windows, so no more calls than that run at once."""

    def __init__(self, count: int, workers: int, window: int, erase: Callable[[int], Awaitable[object]]) -> None:
        self._all = [Slot(number) for number in range(count)]
        self._idle = list(self._all)  # the empty ones first, and then the least recently used
        self._window, self._capacity, self._erase = window, workers * window, erase
        self._running, self._choosing = asyncio.Semaphore(workers), asyncio.Lock()

    @asynccontextmanager
    async def slot_for(self, request: Json, *, is_conversation: bool) -> AsyncIterator[Slot]:
        """A conversation's next prompt will repeat this one. Other prompts repeat only their fixed part."""
        messages, tools = request["messages"], request.get("tools", ())
        fixed = _as_text([*(chat_message("tool", values.dump(each)) for each in tools), *messages[:-1]])
        text = fixed + _as_text(messages[-1:])
        tokens = min(len(text) // _BYTES_PER_TOKEN + request["max_tokens"], self._window)
        async with self._running:
            async with self._choosing:
                shared = [_shared_length(text, each.text) for each in self._all]
                slot = max(self._idle, key=lambda each: self._gain(each, shared[each.number]))
                await self._make_room(slot, tokens)
                self._idle.remove(slot)
            slot.text, slot.tokens, slot.is_conversation = text, tokens, is_conversation
            slot.reusable = max(len(fixed), *shared)
            try:
                yield slot
            finally:
                self._idle.append(slot)

    def _gain(self, slot: Slot, shared: int) -> int:
        """What this prompt would reuse, less what a later one would lose. The first idle slot is the next to go."""
        return shared if slot is self._idle[0] else shared - max(slot.reusable - shared, 0)

    async def _make_room(self, chosen: Slot, tokens: int) -> None:
        """When its cache is full, the engine clears slots by their number, however recently they were used."""
        for slot in [each for each in self._idle if each.tokens and each is not chosen]:
            if tokens + sum(each.tokens for each in self._all if each is not chosen) > self._capacity:
                await self._erase(slot.number)
                slot.text, slot.reusable, slot.tokens = b"", 0, 0
                self._idle.sort(key=lambda each: each.tokens > 0)


def _as_text(messages: list[Json]) -> bytes:
    return "".join(f"{each['role']}: {each['content']}\n" for each in messages).encode(errors="replace")


def _shared_length(prompt: bytes, other: bytes) -> int:
    length = bisect_left(range(len(prompt)), True, key=lambda end: not other.startswith(prompt[: end + 1]))
    return length if length >= _SMALLEST_SHARE * len(prompt) or length == len(other) else 0
