"""Call the model for a task. Each prompt is fitted to the context window, and each call is journalled and audited."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sealift_agent import metrics, values
from sealift_agent.config import Config
from sealift_agent.errors import Failure, unwrap
from sealift_agent.model import prompts, replies
from sealift_agent.model.classifier import MAX_CHOICES, LogprobClassifier
from sealift_agent.model.dialects import CallOptions
from sealift_agent.model.encoders import Encoder
from sealift_agent.model.engine import Engine, EngineProcess
from sealift_agent.model.prompts import AnswerOptions, Prompt
from sealift_agent.model.replies import Reply
from sealift_agent.model.reranking import Reranker
from sealift_agent.model.servers import Server, ServerPool
from sealift_agent.run import Result, Run
from sealift_agent.schemas import Json, Schema

if TYPE_CHECKING:
    from sealift_agent.model.embeddings import Embedder

_BYTES_PER_TOKEN = 2  # a cautious estimate, for a server that cannot count tokens
_THINKING = "If the model thinks before it answers, turn that off on its server, or in the endpoint's extra_body."
# With a system prompt of ours in place of its own, SmolLM3 skips its thinking unless it is told this.
_THINK_FIRST = "Reason step by step between <think> and </think>, and then give the answer."
_ANSWER = "answer"  # the purpose of the calls that a prompt's options apply to


class Model:
    def __init__(self, config: Config) -> None:
        self.engine = Engine(config) if config.model_path else None
        self.servers = ServerPool([*filter(None, [self.engine]), *map(Server, config.model_endpoints)])
        self.embedder: Embedder | None = None
        if config.has_embeddings:
            from sealift_agent.model import embeddings  # only such an agent's bundle has numpy

            self.embedder = embeddings.Embedder(config)
        self.reranker = Reranker(config) if config.has_reranking else None
        self.encoders: list[Encoder] = [each for each in (self.embedder, self.reranker) if each]
        self.engines: list[EngineProcess] = [*filter(None, [self.engine, *(each.engine for each in self.encoders)])]

    @property
    def is_ready(self) -> bool:
        """Whether each bundled model can answer, in the engine or on one of the site's servers."""
        has_chat = self.engine is None or self.is_loaded
        return has_chat and all(each.is_loaded for each in self.encoders if each.engine)

    async def probe(self) -> None:
        await asyncio.gather(self.servers.probe(), *(each.probe() for each in self.encoders))

    @property
    def is_loaded(self) -> bool:
        return any(server.is_ready for server in self.servers.all)

    def supports_tools(self, run: Run) -> bool:
        return run.wait(self.servers.preferred(run.config)).supports_tools

    def text(
        self,
        run: Run,
        position: str,
        purpose: str,
        prompt: Prompt,
        tools: Sequence[Json] = (),
        *,
        may_be_truncated: bool = False,
        visible: Callable[[str], str] = str,
    ) -> Reply:
        """If this text is the task's result, it is streamed. `visible` selects what to show of the text so far."""

        def show(text: str) -> None:
            run.progress.set_text(visible(replies.before_calls(text) if tools else text))

        on_text = show if run.progress.is_answer(position) else None
        reply = self._ask(run, position, purpose, prompt, {"tools": tools} if tools else {}, on_text)
        if tools and not reply.calls:  # the text keeps them too, since such a model's template shows it only the text
            reply = reply._replace(calls=replies.calls_in(reply.text))
        if reply.calls and on_text:
            run.progress.set_text("")  # the answer comes after the calls
        if not (reply.text.strip() or reply.calls):
            cause = f"It used all of model_max_tokens. {_THINKING}" if reply.is_truncated else "Try again."
            raise Failure("model_error", f"The model's answer is empty. {cause}")
        if reply.is_truncated and not may_be_truncated:
            limit = _max_answer_tokens(run.config, prompt.options)
            key = "model_max_tokens" if limit == run.config.model_max_tokens else "the request's max_tokens"
            message = f"The answer was cut off at {limit} tokens, or where the context window ended. Raise {key}."
            run.mark_degraded(position, f"model:{purpose}", Failure("truncated", message))
        return reply

    def structured(self, run: Run, position: str, purpose: str, prompt: Prompt, schema: Schema) -> Any:
        options = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema.public}}
        reply = self._ask(run, position, purpose, prompt, {"response_format": options})
        try:
            if error_text := schema.error_text(value := values.parse(_without_fence(reply.text))):
                raise ValueError(error_text)
        except ValueError as error:
            cause = "it was cut off. Raise model_max_tokens." if reply.is_truncated else error
            raise Failure("model_error", f"The model's answer does not match the schema: {cause}") from error
        return value

    def choice(self, run: Run, position: str, purpose: str, prompt: Prompt, labels: Sequence[Any]) -> Any:
        fields = {"properties": {purpose: {"enum": list(labels)}}, "required": [purpose]}
        schema = Schema({"type": "object"} | fields, closed=True)
        return self.structured(run, position, purpose, prompt, schema)[purpose]

    def classify(
        self,
        run: Run,
        position: str,
        purpose: str,
        prompt: Prompt,
        classifier: LogprobClassifier,
        min_confidence: float,
    ) -> Json:
        options = {"max_tokens": classifier.max_tokens, "logprobs": True, "top_logprobs": MAX_CHOICES}
        reply = self._ask(run, position, purpose, prompt, options)
        if not reply.top_tokens:
            message = "The model server returned no token probabilities (logprobs), so no label counts as sure."
            run.mark_degraded(position, f"model:{purpose}", Failure("no_probabilities", message))
        result = classifier.classify(reply, min_confidence)
        if reply.top_tokens and result["guess"] is None:
            message = f"The model gave no probability to any label. {_THINKING}"
            run.mark_degraded(position, f"model:{purpose}", Failure("no_probabilities", message))
        return result

    def _ask(
        self,
        run: Run,
        position: str,
        purpose: str,
        prompt: Prompt,
        request_fields: Json,
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        prompt = prompt if purpose == _ANSWER else prompt._replace(options=AnswerOptions())

        def act() -> Result:
            started, result = time.monotonic(), Result(status="interrupted")
            try:
                *data, usage = self._chat(run, prompt, request_fields, on_text)
                result = {"status": "success", "data": data, "usage": usage}  # earlier releases can read this `data`
            except Failure as failure:
                result = failure.body
            finally:
                code = result.get("error_code")
                metrics.MODEL_CALLS.labels(code or result["status"]).observe(time.monotonic() - started)
                facts = {"input": prompt, "output": result.get("data"), "error_code": code}
                run.audit(f"model:{purpose}", result["status"], started=started, **facts)
            return result

        # The prompt is not part of the journal's key, so a resumed task keeps its answers even if its session changed.
        reply = Reply(*unwrap(run.step(position, f"model:{purpose}", None, act)))
        if prompt.options.think and not (reply.text.strip() or reply.calls):
            message = "The model did not finish thinking, so it answered without. Give `think` more tokens."
            run.mark_degraded(f"{position}/thinking", f"model:{purpose}", Failure("thinking_truncated", message))
            plain = prompt._replace(options=prompt.options._replace(think=False))
            return self._ask(run, f"{position}/again", purpose, plain, request_fields, on_text)
        return reply

    def _chat(self, run: Run, prompt: Prompt, request_fields: Json, on_text: Callable[[str], None] | None) -> Reply:
        config, think = run.config, prompt.options.think
        server = run.wait(self.servers.preferred(config))

        def count(text: str) -> int:
            counted = run.wait(server.count(text)) if server.is_ready else None
            return len(text.encode()) // _BYTES_PER_TOKEN if counted is None else counted

        answer_tokens = _max_answer_tokens(config, prompt.options)
        thinking_tokens = config.model_thinking_tokens if think is True else int(think)
        max_tokens = answer_tokens + thinking_tokens
        reserved = min(max_tokens, config.model_n_ctx // 2)
        tools = values.dump(request_fields["tools"]) if "tools" in request_fields else ""
        instructions = [config.system_prompt, prompt.system, _THINK_FIRST if think else None]
        prompt = prompt._replace(system="\n\n".join(filter(None, instructions)))
        messages = prompts.fit_to_window(prompt, config.model_n_ctx - reserved, count, tools)
        if max_tokens > reserved:  # vLLM refuses a request whose answer might not fit into the window
            left = config.model_n_ctx - prompts.token_count(messages, count, tools)
            max_tokens = min(max_tokens, max(left, reserved))
            thinking_tokens = min(thinking_tokens, max(max_tokens - answer_tokens, max_tokens // 2))

        request = {"messages": messages, "max_tokens": max_tokens, "temperature": 0}
        sampling = None
        if think or not request_fields.keys() & {"response_format", "logprobs"}:
            request |= config.model_sampling.model_dump(exclude_none=True)
            sampling = {name: value for name, value in (prompt.options.fields or {}).items() if name != "max_tokens"}
        options = CallOptions(thinking_tokens, config.model_n_ctx, sampling, on_text, prompt.is_conversation)
        chat = self.servers.chat(config, request | request_fields, options)
        return run.wait(run.progress.unless_abandoned(chat, lambda: run.must_finish))


def token_usage(run: Run) -> Json | None:
    """The sum over the task's calls of the model, as far as the servers reported it."""
    results = [json.loads(call.result) for call in run.calls if call.name.startswith("model:") and call.result]
    if not (counts := [result["usage"] for result in results if result.get("usage")]):
        return None
    prompt, completion = map(sum, zip(*counts, strict=True))
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _max_answer_tokens(config: Config, options: AnswerOptions) -> int:
    return min(config.model_max_tokens, int((options.fields or {}).get("max_tokens", config.model_max_tokens)))


def _without_fence(text: str) -> str:
    """A server with no grammar lets the model put its JSON in a Markdown code block."""
    fenced = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL | re.IGNORECASE)
    return fenced[1] if fenced else text
