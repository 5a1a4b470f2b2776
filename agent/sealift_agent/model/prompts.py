"""Prompts, and how they are shortened to fit the model's context window."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sealift_agent import values
from sealift_agent.errors import Failure
from sealift_agent.schemas import Json

MAX_ROWS = 20
_TOKENS_PER_MESSAGE = 10  # tokens that a chat template adds
_TOKENS_PER_CHAT = 48  # for the template's own system prompt, and the start of the answer
_MAX_BYTES_PER_TOKEN = 32  # no tokenizer packs more on average, so longer text need not be counted


class AnswerOptions(NamedTuple):
    """What a step or a request asks of its answer. It does not apply to the choice of skills, tools or arguments."""

    think: bool | int = False  # or the most tokens to think for
    fields: Json | None = None  # of OpenAI's request: max_tokens, response_format, stop and the sampling settings


class Prompt(NamedTuple):
    question: list[Json]  # never dropped
    system: str = ""
    turns: tuple[list[Json], ...] = ()  # earlier in the session, oldest first
    exchanges: tuple[list[Json], ...] = ()  # the tool calls and results that followed the question
    request: str = ""  # the instruction that follows them
    history: tuple[tuple[str, list[str]], ...] = ()  # each turn's question, and the skills and tools that it used
    options: AnswerOptions = AnswerOptions()
    is_conversation: bool = False  # whether a later prompt is likely to continue this one


def chat_message(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def fit_to_window(prompt: Prompt, max_tokens: int, count: Callable[[str], int], extra_text: str = "") -> list[Json]:
    """Drop whole turns, oldest first, and then all exchanges but the last. `extra_text` counts towards the size."""
    head = [chat_message("system", prompt.system)] if prompt.system else []
    tail = [chat_message("user", prompt.request)] if prompt.request else []
    required = [*head, *prompt.question, *(prompt.exchanges[-1] if prompt.exchanges else ()), *tail]
    optional = [*prompt.turns, *prompt.exchanges[:-1]]

    def tokens(text: str) -> int:
        return count(text) if len(text) <= max_tokens * _MAX_BYTES_PER_TOKEN else len(text)

    required += [chat_message("", extra_text)] if extra_text else []
    kept, max_tokens = len(optional), max_tokens - _TOKENS_PER_CHAT
    if _size([*required, *(each for part in optional for each in part)], lambda text: len(text.encode())) > max_tokens:
        if (left := max_tokens - _size(required, tokens)) < 0:
            message = f"The input is {-left} tokens too long for the model. Shorten it, or raise model_n_ctx."
            raise Failure("context_overflow", message)
        kept = 0
        while kept < len(optional) and (left := left - _size(optional[-1 - kept], tokens)) >= 0:
            kept += 1
    dropped = _stable_start(prompt.turns, len(optional) - kept, block_bytes=max_tokens)
    parts = [*prompt.turns[dropped:], prompt.question, *prompt.exchanges[max(dropped - len(prompt.turns), 0) :]]
    return _join_user_messages([*head, *(each for part in parts for each in part), *tail])


def _stable_start(turns: Sequence[list[Json]], dropped: int, block_bytes: int) -> int:
    """A server computes the whole prompt again when its first turn changes. So turns are dropped a block at a time.

    A block takes about a quarter of the window. At least half of the turns that fit are kept.
    """
    if not 0 < dropped < len(turns):
        return dropped
    sizes = (_size(turn, lambda text: len(text.encode())) for turn in turns)
    blocks = [offset // block_bytes for offset in accumulate(sizes, initial=0)]
    allowed = range(dropped, (dropped + len(turns)) // 2 + 1)
    return next((start for start in allowed if blocks[start] > blocks[start - 1]), dropped)


def token_count(messages: list[Json], count: Callable[[str], int], extra_text: str = "") -> int:
    """An upper estimate for the whole prompt, with what the chat template adds."""
    return _size([*messages, chat_message("", extra_text)] if extra_text else messages, count) + _TOKENS_PER_CHAT


def _size(messages: list[Json], measure: Callable[[str], int]) -> int:
    texts = (each["content"] + values.dump(each.get("tool_calls", "")) for each in messages)
    return sum(measure(text) + _TOKENS_PER_MESSAGE for text in texts)


def _join_user_messages(messages: list[Json]) -> list[Json]:
    """Many chat templates refuse two user messages in a row."""
    joined: list[Json] = []
    for message in messages:
        is_second_user_message = joined and joined[-1]["role"] == message["role"] == "user"
        joined.append(
            chat_message("user", f"{joined.pop()['content']}\n\n{message['content']}")
            if is_second_user_message
            else message
        )
    return joined


def abbreviate(value: Any, max_bytes: int) -> str:
    """Shorten a result for the model: each list keeps its first 20 items and its total, or fewer if needed."""

    def cut(part: Any, rows: int) -> Any:
        if isinstance(part, dict):
            return {key: cut(each, rows) for key, each in part.items()}
        if not isinstance(part, list):
            return part
        shown = [cut(each, rows) for each in part[:rows]]
        return shown if len(part) <= rows else {"total": len(part), f"first_{rows}": shown}

    for rows in (MAX_ROWS, 10, 3):
        if len(content := values.as_text(cut(value, rows)).encode()) <= max_bytes:
            return content.decode()
    return f"{content[:max_bytes].decode(errors='ignore')} [cut; {len(content) - max_bytes} bytes more]"
