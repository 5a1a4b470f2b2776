"""What differs between chat servers: how thinking is switched, and for Ollama the whole format."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from sealift_agent import values
from sealift_agent.model.replies import at_path
from sealift_agent.schemas import Json

_CLOSING_SENTENCE, _CLOSING_TOKENS = "\n\nMy time is up, so I will give the answer now.\n", 16


class CallOptions(NamedTuple):
    """The parts of a call that OpenAI's request has no field for."""

    thinking_tokens: int = 0  # they are included in the request's max_tokens
    window: int | None = None
    sampling: Json | None = None  # the caller's settings. None if the most likely tokens must be taken.
    on_text: Callable[[str], None] | None = None  # gets the whole visible text, each time that it changes
    is_conversation: bool = False  # whether a later prompt is likely to continue this one


NO_OPTIONS = CallOptions()


class OpenAI:
    """vLLM, SGLang, and any server that is not recognised."""

    path: str | None = None  # under the base URL, in place of the endpoint's own

    def body(self, request: Json, options: CallOptions) -> Json:
        return request

    def optional_fields(self, options: CallOptions) -> Json:
        """A server may refuse these. They are given up in this order."""
        is_on = options.thinking_tokens > 0
        switch = {"chat_template_kwargs": {"enable_thinking": is_on, "thinking": is_on}}  # templates read one of them
        return {"stream_options": {"include_usage": True}, **switch, "stream": True} if options.on_text else switch

    def as_openai(self, chunk: Any) -> Any:
        return chunk


class LlamaCpp(OpenAI):
    def body(self, request: Json, options: CallOptions) -> Json:
        """It returns no probabilities if a token is half a character. This grammar prevents such tokens."""
        return request | {"grammar": r"root ::= [ -~\n]+"} if request.get("logprobs") else request


class BundledLlamaCpp(LlamaCpp):
    """It can end the thinking at the budget. A site's version may ignore the closing sentence, and a model that is cut
    off without one goes on thinking in its answer.
    """

    def body(self, request: Json, options: CallOptions) -> Json:
        if options.thinking_tokens:
            budget = max(options.thinking_tokens - _CLOSING_TOKENS, 1)
            request = request | {"thinking_budget_tokens": budget, "reasoning_budget_message": _CLOSING_SENTENCE}
        return super().body(request, options)


class Ollama(OpenAI):
    """Its own API, because /v1 cannot set the context window, and silently drops what does not fit into it."""

    path = "/api/chat"

    def body(self, request: Json, options: CallOptions) -> Json:
        settings = dict(request)  # what is left of it goes under `options`
        body: Json = {
            key: settings.pop(key) for key in ("model", "tools", "logprobs", "top_logprobs") if key in settings
        }
        body["messages"] = list(map(_with_parsed_arguments, settings.pop("messages")))
        if wanted := settings.pop("response_format", None):
            body["format"] = at_path(wanted, "json_schema.schema") or "json"
        settings["num_predict"] = settings.pop("max_tokens")
        if options.window:
            settings["num_ctx"] = options.window
        return body | {"options": settings, "stream": bool(options.on_text), "truncate": False, "shift": False}

    def optional_fields(self, options: CallOptions) -> Json:
        return {"think": options.thinking_tokens > 0}

    def as_openai(self, chunk: Any) -> Any:
        if not isinstance(message := at_path(chunk, "message"), dict):
            return chunk
        choice = {
            "delta": message | {"reasoning": message.get("thinking")},
            "finish_reason": chunk.get("done_reason"),
            "logprobs": {"content": chunk.get("logprobs")},
        }
        usage = {"prompt_tokens": chunk.get("prompt_eval_count"), "completion_tokens": chunk.get("eval_count")}
        return {"choices": [choice], "usage": usage}


def _with_parsed_arguments(message: Json) -> Json:
    """Ollama takes a call's arguments only as an object. The model may have written something else."""
    calls = []
    for call in message.get("tool_calls", ()):
        arguments = None
        with suppress(ValueError):
            arguments = values.parse(call["function"]["arguments"])
        function = call["function"] | {"arguments": arguments if isinstance(arguments, dict) else {}}
        calls.append(call | {"function": function})
    return message | {"tool_calls": calls} if calls else message
