"""OpenAI-compatible chat servers, with failover. They are tried in order, and the healthy ones come first."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx

from sealift_agent import http_client, redaction, values
from sealift_agent.config import Config, Endpoint, read_secret
from sealift_agent.errors import Failure, NotSentError, UpstreamError
from sealift_agent.model import dialects, replies
from sealift_agent.model.chunks import ChunkReader
from sealift_agent.model.dialects import NO_OPTIONS, CallOptions
from sealift_agent.model.replies import Reply, ReplyBuilder, at_path
from sealift_agent.schemas import Json

log = logging.getLogger(__name__)

_MAX_RESPONSE_BYTES = 16 << 20
_PROBE_TIMEOUT = 5


class _RefusedError(Failure):
    """The server found fault with the request."""


def addresses(endpoint: Endpoint) -> tuple[str, str]:
    """Returns the server's base URL, under which /health and /tokenize are, and its URL for chat requests.

    Only the path is changed, so both are always on the host that the config names.
    """
    url = urlsplit(endpoint.url)
    path = url.path.rstrip("/") or "/v1"
    is_another_version = re.search(r"/v\d+$", path) and not endpoint.answer_field  # such as /api/v3
    chat = f"{path}/chat/completions" if path.endswith("/v1") or is_another_version else path
    base = re.sub(r"(/v1(/.*)?|/chat/completions)$", "", chat)
    return f"{url.scheme}://{url.netloc}{base}", url._replace(path=chat, fragment="").geturl()


class Server:
    llama_cpp_dialect = dialects.LlamaCpp()

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._base_url, self._chat_url = addresses(endpoint)
        self.is_ready = False
        self.supports_tools = bool(endpoint.tools)
        self._dialect, self._is_identified = dialects.OpenAI(), False
        self._refused: list[tuple[str, Any]] = []  # optional fields, with the values that the server did not take
        # A chat template can open the thinking itself, and then only the end of the thinking is marked.
        self._separates_thinking = False
        self._starts_in_thinking: dict[bool, bool] = {}  # seen in the last whole answer, with thinking on and off

    @cached_property
    def client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**http_client.client_options(self._endpoint.url, self._endpoint.ca_file))

    async def ready(self) -> None:
        """Returns when it is time to try a call."""
        if not self.is_ready:
            await self.probe()

    async def probe(self) -> None:
        was_ready = self.is_ready
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                is_ready = (await self._send(f"{self._base_url}/health"))[0] < 500
                if is_ready and not (was_ready and self._is_identified) and not self._endpoint.answer_field:
                    await self._identify()
        except (UpstreamError, TimeoutError):
            is_ready = False
        if was_ready != is_ready:
            log.info("The model server at %s is %s.", self._base_url, "ready" if is_ready else "down")
        self.is_ready = is_ready

    async def _identify(self) -> None:
        """Find out which program the server is, and what its model can do."""
        is_identified, has_tools, separates_thinking = True, False, False
        if template := at_path((await self._send(f"{self._base_url}/props"))[1], "chat_template_caps"):
            self._dialect, separates_thinking = self.llama_cpp_dialect, True
            has_tools = all(at_path(template, key) for key in ("supports_tools", "supports_tool_calls"))
        elif (await self._send(f"{self._base_url}/"))[1] == "Ollama is running":
            self._dialect = dialects.Ollama()
            status, model = await self._send(f"{self._base_url}/api/show", {"model": self._endpoint.model})
            is_identified, abilities = status == 200, at_path(model, "capabilities") or ()
            has_tools = "tools" in abilities
            separates_thinking = "thinking" in abilities or "think" not in str(at_path(model, "template") or "think")
        else:
            self._dialect = dialects.OpenAI()
        self._is_identified, self._separates_thinking = is_identified, separates_thinking
        self._refused, self._starts_in_thinking = [], {}
        self.supports_tools = has_tools if self._endpoint.tools is None else self._endpoint.tools

    async def chat(self, request: Json, options: CallOptions = NO_OPTIONS) -> Reply:
        """If the server refuses the request, it is sent again without the fields that only some servers know."""
        endpoint = self._endpoint
        if endpoint.stream is False or endpoint.answer_field:
            options = options._replace(on_text=None)
        if options.sampling is not None:
            request = request | endpoint.sampling.model_dump(exclude_none=True) | options.sampling
        body = self._dialect.body({"model": endpoint.model} | request, options)
        offered = {} if endpoint.answer_field else self._dialect.optional_fields(options)
        tried = optional = dict(field for field in offered.items() if field not in self._refused)
        while True:
            try:
                builder = await self._post(body | optional, options)
                break
            except _RefusedError as refusal:
                if not optional:
                    raise
                optional = _without_refused_field(optional, refusal.message)
        for name in tried.keys() - optional.keys():
            log.warning("The model server at %s refuses the field %s, so it is left out.", self._base_url, name)
            self._refused.append((name, tried[name]))
        reply = builder.reply()
        if not (self._separates_thinking or request.keys() & {"response_format", "logprobs"}):
            reply = self._without_unmarked_thinking(reply, builder.content, options)
        text, calls = redaction.from_result([reply.text, reply.calls], [endpoint.api_key_file])
        return reply._replace(text=text, calls=calls)

    async def _post(self, body: Json, options: CallOptions) -> ReplyBuilder:
        builder, show = ReplyBuilder(), self._text_filter(options)

        def add(chunk: Any) -> None:
            if error := at_path(chunk, "error"):
                raise _error(at_path(error, "code") or 500, error)
            builder.add(self._dialect.as_openai(chunk))
            show(builder)

        url = f"{self._base_url}{self._dialect.path}" if self._dialect.path else self._chat_url
        renamed = {self._endpoint.rename.get(name, name): value for name, value in body.items()}
        chunks = ChunkReader(add)
        status, answer = await self._send(url, _merged(renamed, self._endpoint.extra_body), chunks.feed)
        if status != 200:
            raise _error(status, answer)
        if not chunks.is_stream:
            builder.add(self._dialect.as_openai(answer), self._endpoint.answer_field)
            if not (builder.has_content or builder.has_calls or builder.has_separate_thinking):
                message = "The model server's answer has no text. Check answer_field"
                raise UpstreamError("model_error", f"{message}: {redaction.excerpt(values.as_text(answer))}")
        elif not (chunks.finish() or builder.finish_reason):
            raise UpstreamError("unavailable", "The model server's answer stopped before its end.")
        return builder

    def _text_filter(self, options: CallOptions) -> Callable[[ReplyBuilder], None]:
        """Pass on the text so far, up to any part that may yet turn out to be thinking or a secret."""
        is_trusted = self._separates_thinking or self._endpoint.stream
        may_start_in_thinking = self._starts_in_thinking.get(options.thinking_tokens > 0, not is_trusted)
        shown = ""

        def show(builder: ReplyBuilder) -> None:
            nonlocal shown
            if options.on_text:
                is_unsure = may_start_in_thinking and not builder.has_separate_thinking
                text = replies.answer_so_far(builder.content, may_start_in_thinking=is_unsure)
                checked = len(shown) if text.startswith(shown) else 0
                shown = text[: redaction.start_of_a_secret(text, checked, [self._endpoint.api_key_file])]
                options.on_text(shown)

        return show

    def _without_unmarked_thinking(self, reply: Reply, content: str, options: CallOptions) -> Reply:
        """Thinking that the template opened, and that was cut off, has no mark at all."""
        is_on, has_end_mark = options.thinking_tokens > 0, replies.has_unopened_thinking(content)
        if has_end_mark or not reply.is_truncated:
            self._starts_in_thinking[is_on] = has_end_mark
        return reply._replace(text="") if self._starts_in_thinking.get(is_on) and not has_end_mark else reply

    async def count(self, text: str) -> int | None:
        """The number of tokens. None if the server cannot count them, as llama.cpp and vLLM can."""
        request = {"model": self._endpoint.model, "content": text, "prompt": text}
        with suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(_PROBE_TIMEOUT):
                tokens = at_path((await self._send(f"{self._base_url}/tokenize", request))[1], "tokens")
                return len(tokens) if isinstance(tokens, list) else None
        return None

    async def _send(
        self, url: str, body: Json | None = None, on_part: Callable[[httpx.Response, bytes], None] | None = None
    ) -> tuple[int, Any]:
        key = self._endpoint.api_key_file
        headers = {"Authorization": f"Bearer {read_secret(key)}"} if key else {}
        if not headers.get("Authorization", "").isascii():
            raise NotSentError("secret_unreadable", f"The API key in {key} must have only ASCII characters.")
        request = self.client.build_request("POST" if body else "GET", url, json=body, headers=headers)
        response, content = await http_client.send(self.client, request, _MAX_RESPONSE_BYTES, on_part)
        with suppress(ValueError):
            return response.status_code, values.parse(content)
        return response.status_code, content.decode(errors="replace")


class ServerPool:
    def __init__(self, servers: list[Server]) -> None:
        self.all = servers

    def in_order(self) -> list[Server]:
        return sorted(self.all, key=lambda server: not server.is_ready)

    async def probe(self) -> None:
        await asyncio.gather(*(server.probe() for server in self.all))

    async def preferred(self, config: Config) -> Server:
        """The server that a call would go to now."""
        if not self.all:
            raise Failure("no_model", "This request needs a model. Set model_path or model_endpoints in the config.")
        for server in self.all if not self.in_order()[0].is_ready else ():
            with suppress(TimeoutError):
                await asyncio.wait_for(server.ready(), config.model_timeout)
            if server.is_ready:
                break
        return self.in_order()[0]

    async def chat(self, config: Config, request: Json, options: CallOptions) -> Reply:
        """Try each server once, and then the first one again, unless that one timed out.

        Call `preferred` before this. It waits for a server to be ready.
        """
        candidates = [server for server in self.in_order() if server.supports_tools or "tools" not in request]
        last_error: UpstreamError = NotSentError("model_unavailable", "No model server supports native tool calls.")
        timed_out = None
        for server in candidates + candidates[:1]:
            try:
                if server is not timed_out:
                    async with asyncio.timeout(config.model_timeout):
                        await server.ready()
                        return await server.chat(request, options)
            except TimeoutError:
                timed_out = timed_out or server
                last_error = UpstreamError(
                    "model_timeout", f"The model did not answer within {config.model_timeout:g} s."
                )
                self.all = sorted(self.all, key=lambda each: each is server)
            except UpstreamError as error:
                last_error = UpstreamError("model_unavailable", error.message) if error.code == "unavailable" else error
                await server.probe()
            if options.on_text:
                options.on_text("")  # the next server starts the answer again
        raise last_error


def _error(status: Any, answer: Any) -> Failure:
    excerpt = redaction.excerpt(values.as_text(answer))
    if status in (400, 413, 422) and "context" in excerpt:
        return Failure("context_overflow", "The input is too long for the model's context. Shorten it.")
    if status in (400, 422):
        return _RefusedError("model_error", f"The model server refused the request with HTTP {status}: {excerpt}")
    code = status if isinstance(status, int) else 500
    return UpstreamError("model_error", f"The model server failed with HTTP {code}: {excerpt}")


def _without_refused_field(optional: Json, refusal: str) -> Json:
    """Give up the field that the refusal names, or else the first one."""
    name = next((name for name in optional if re.search(rf"\b{name}\b", refusal)), next(iter(optional)))
    return {key: value for key, value in optional.items() if not key.startswith(name)}  # stream_options needs stream


def _merged(body: Json, extra: Json) -> Json:
    """An object is merged with the one that it replaces, and null removes a field."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged
