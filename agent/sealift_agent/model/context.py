"""Keep what the model is shown inside its window."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sealift_agent import values
from sealift_agent.errors import Failure
from sealift_agent.schemas import Json

MOST_ROWS = 20
_PER_MESSAGE = 10  # tokens that a chat template adds
_PER_CHAT = 48  # its own system prompt, and the start of the answer
_MOST_BYTES_PER_TOKEN = 32  # no tokenizer packs more on average, so longer text need not be counted


class Prompt(NamedTuple):
    question: list[Json]  # never dropped
    system: str = ""
    turns: tuple[list[Json], ...] = ()  # earlier in the session, oldest first
    exchanges: tuple[list[Json], ...] = ()  # with tools, since the question
    request: str = ""  # what to do now, after those
    history: tuple[tuple[str, list[str]], ...] = ()  # each turn's question, and the skills and tools that it used


def said(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def fit(prompt: Prompt, room: int, count: Callable[[str], int], beside: str = "") -> list[Json]:
    """Whole turns are dropped, oldest first, and then whole exchanges but for the last. `beside` takes room too."""
    head = [said("system", prompt.system)] if prompt.system else []
    tail = [said("user", prompt.request)] if prompt.request else []
    needed = [*head, *prompt.question, *(prompt.exchanges[-1] if prompt.exchanges else ()), *tail]
    spare = [*prompt.turns, *prompt.exchanges[:-1]]

    def size(messages: list[Json], measure: Callable[[str], int]) -> int:
        texts = (each["content"] + values.dump(each.get("tool_calls", "")) for each in messages)
        return sum(measure(text) + _PER_MESSAGE for text in texts)

    def tokens(text: str) -> int:
        return count(text) if len(text) <= room * _MOST_BYTES_PER_TOKEN else len(text)

    needed += [said("", beside)] if beside else []
    kept, room = len(spare), room - _PER_CHAT
    if size([*needed, *(each for part in spare for each in part)], lambda text: len(text.encode())) > room:
        if (left := room - size(needed, tokens)) < 0:
            raise Failure("context_overflow", f"the input is {-left} tokens too long for the model's context")
        kept = 0
        while kept < len(spare) and (left := left - size(spare[-1 - kept], tokens)) >= 0:
            kept += 1
    dropped = len(spare) - kept
    parts = [*prompt.turns[dropped:], prompt.question, *prompt.exchanges[max(dropped - len(prompt.turns), 0) :]]
    return _alternating([*head, *(each for part in parts for each in part), *tail])


def _alternating(messages: list[Json]) -> list[Json]:
    """Many chat templates refuse two messages of the user in a row."""
    joined: list[Json] = []
    for message in messages:
        follows_its_like = joined and joined[-1]["role"] == message["role"] == "user"
        joined.append(
            said("user", f"{joined.pop()['content']}\n\n{message['content']}") if follows_its_like else message
        )
    return joined


def brief(value: Any, most_bytes: int) -> str:
    """A result as the model sees it: 20 rows of each list and their total, or fewer if that is still too long."""

    def cut(part: Any, rows: int) -> Any:
        if isinstance(part, dict):
            return {key: cut(each, rows) for key, each in part.items()}
        if not isinstance(part, list):
            return part
        shown = [cut(each, rows) for each in part[:rows]]
        return shown if len(part) <= rows else {"total": len(part), f"first_{rows}": shown}

    for rows in (MOST_ROWS, 10, 3):
        if len(content := values.as_text(cut(value, rows)).encode()) <= most_bytes:
            return content.decode()
    return f"{content[:most_bytes].decode(errors='ignore')} [cut; {len(content) - most_bytes} bytes more]"
