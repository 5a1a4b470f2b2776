"""The agent on real model servers: the bundled engine, a site's llama-server, and Ollama."""

import asyncio
import json
import re
import sys

import psutil
import pytest

from agents import children_of
from chat_models import SMALL, THINKING, engine_config, llama_server, ollama
from doc_examples import blocks
from sealift_agent import config
from sealift_agent.model.dialects import CallOptions
from sealift_agent.model.engine import Engine
from sealift_agent.model.prompts import chat_message
from streams import client_of, listening, text_of
from support import run, wait_for

pytestmark = pytest.mark.slow

FRANCE = "What is the capital of France?"
SORT = "steps: [{model: 'My printer is jammed.', choices: [printer, network], MORE}]"
STOCK = "read_only: true, input_schema: {properties: {item: {type: string}}, required: [item]}"
# Ollama takes its abilities from the template, and has none of its own for this model.
SMOLLM3_TEMPLATE = """<|im_start|>system
## Metadata

Reasoning Mode: {{ if and .IsThinkSet (not .Think) }}/no_think{{ else }}/think{{ end }}

## Custom Instructions

{{ .System }}
{{- if .Tools }}
### Tools

You may call the functions whose signatures are within <tools></tools> XML tags:
<tools>
{{ range .Tools }}{{ json . }}
{{ end }}</tools>

Write each call as a JSON object within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{{ end }}<|im_end|>
{{ range .Messages }}{{ if eq .Role "assistant" }}<|im_start|>assistant
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ else if ne .Role "system" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
{{ if and .IsThinkSet (not .Think) }}<think>

</think>
{{ end }}"""


def ask(site, text, **more):
    """The answer of a streamed request, whose tokens must add up to it."""
    with listening(site, "/invoke", {"input": text, "mode": "chat", "stream": True} | more) as events:
        *rest, answer = events
    assert text_of(rest) == answer["result"], answer
    return answer | {"tokens": [event["text"] for event in rest if event["type"] == "token"]}


def test_the_openai_client_streams_from_the_bundled_engine_and_stops_it_by_leaving(site):
    site.configure(f"{engine_config()}model_max_tokens: 2000")
    create = client_of(site.start()).chat.completions.create
    request = {"model": "agent", "messages": [{"role": "user", "content": FRANCE}], "max_tokens": 12}
    *chunks, counts = create(**request, stream=True, stream_options={"include_usage": True})
    parts = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
    assert len(parts) > 1 and "Paris" in "".join(parts) and counts.usage.completion_tokens >= len(parts)
    assert "Paris" in create(**request).choices[0].message.content
    example = blocks("docs/api.md", "python")[0].replace("8000", str(site.port))
    token = {"TOKEN": site.as_user()["Authorization"].split()[1], "NO_PROXY": "127.0.0.1"}
    assert "Paris" in run(sys.executable, "-c", example, env=token).stdout
    schema = {
        "name": "city",
        "schema": {"type": "object", "properties": {"city": {"enum": ["巴黎"]}}, "required": ["city"]},
    }
    forced = request | {"max_tokens": 40, "response_format": {"type": "json_schema", "json_schema": schema}}
    text = "".join(chunk.choices[0].delta.content or "" for chunk in create(**forced, stream=True))
    assert json.loads(text)["city"] == "巴黎"  # whose characters take several tokens each

    endless = [{"role": "user", "content": "Write a very long story about a dragon, with ten chapters."}]
    with create(model="agent", messages=endless, stream=True) as stream:
        task_id = (next(stream) and next(stream)).id.removeprefix("chatcmpl-")
    assert site.outcome(task_id)["status"] == "interrupted"
    engine = psutil.Process(*children_of(site.process.pid))
    wait_for(lambda: engine.cpu_percent(0.3) < 2, 5)


def test_the_bundled_engine_keeps_more_conversations_than_it_has_workers_and_erases_the_oldest(site):
    site.configure(f"{engine_config()}workers: 1\nmodel_n_ctx: 256")
    site.as_user()  # this makes the state folder
    responses = []

    class Recorded(Engine):
        async def _send(self, *arguments):
            responses.append(response := await super()._send(*arguments))
            return response

    engine = Recorded(config.load(site.config))
    histories = {name: [chat_message("system", "Be brief.")] for name in ("Ann", "Bo", "Cy", "Di")}

    async def say(name, text):
        """Returns the answer, and the number of tokens that the engine had from an earlier call."""
        histories[name].append(chat_message("user", text))
        request = {"messages": histories[name], "max_tokens": 6, "temperature": 0}
        reply = await engine.chat(request, CallOptions(is_conversation=True))
        histories[name].append(chat_message("assistant", reply.text))
        return reply.text, responses[-1][1]["timings"]["cache_n"]

    async def talk():
        await engine.ready()
        for name in ("Ann", "Bo", "Cy"):
            await say(name, f"{name} is my name, and I work in the office.")
        for name in ("Cy", "Bo", "Ann"):
            text, cached = await say(name, "What is my name?")
            assert cached > 25 and not any(other in text for other in histories if other != name)
        await say("Di", "Hello there. " * 22)
        assert [body["id_slot"] for _, body in responses if "n_erased" in body] == [2]
        assert (await say("Ann", "Thanks."))[1] > 25

    asyncio.run(asyncio.wait_for(talk(), 300))


def test_ollama_gets_the_window_and_refuses_what_does_not_fit_instead_of_dropping_it(site, tmp_path):
    site.skill("sort", SORT.replace("MORE", "output: a"))
    site.skill("measure", SORT.replace("MORE", "min_confidence: 0.1"))
    with ollama(tmp_path, SMALL) as url:  # its own window is 256 tokens
        site.configure(f"model_endpoints: [{{url: '{url}/v1', model: chat}}]\nmodel_n_ctx: 512\nmodel_max_tokens: 12")
        answer = ask(site.start(), FRANCE, think=True)  # which this model cannot, and Ollama refuses
        assert "Paris" in answer["result"] and len(answer["tokens"]) > 1
        assert site.execute("sort")["result"] in ("printer", "network")
        assert "no token probabilities" not in str(site.execute("measure"))
        assert ask(site, f"{7**340} is my number. {FRANCE}")["usage"]["prompt_tokens"] > 300
        too_long = site.post("/invoke", {"input": "7" * 700, "mode": "chat"}).json()  # it fits by the agent's estimate
        assert too_long["error_code"] == "context_overflow"


def check_thinking_is_off_unless_asked_for(site):
    plain = ask(site, FRANCE)
    assert "Paris" in plain["result"] and plain["usage"]["completion_tokens"] < 20
    chinese = ask(site, "中国的首都是哪里？只回答城市名。")
    assert "北京" in chinese["result"] and chinese["status"] == "success"
    assert site.execute("measure")["result"]["choice"] == "printer"


@pytest.mark.large_model
def test_the_bundled_engine_thinks_only_on_request_and_within_the_budget(site):
    site.skill("measure", SORT.replace("MORE", "min_confidence: 0.5"))
    site.skill("ponder", SORT.replace("MORE", "think: 24"))
    site.configure(f"{engine_config(THINKING)}model_max_tokens: 24\nsystem_prompt: Be brief.\nworkers: 1")
    check_thinking_is_off_unless_asked_for(site.start())
    thought = ask(site, FRANCE, think=32)
    assert "Paris" in thought["result"] and "think>" not in thought["result"]
    assert 24 < thought["usage"]["completion_tokens"] <= 32 + 24 and len(thought["tokens"]) <= 24
    pondered = site.execute("ponder")
    assert (pondered["result"], pondered["usage"]["completion_tokens"] > 24) == ("printer", True)


@pytest.mark.large_model
@pytest.mark.parametrize("server", ["llama-server", "Ollama"])
def test_a_sites_server_does_not_think_by_default_and_makes_native_tool_calls(site, backend, tmp_path, server):
    backend.routes["/stock"] = lambda _: {"in_stock": 4817}
    site.tools(f"- {{name: stock, description: Count an item in stock, endpoint: '{backend.url}/stock', {STOCK}}}")
    site.skill("measure", "roles: tester\n" + SORT.replace("MORE", "min_confidence: 0.5"))
    site.as_user("ann", "user tester")
    is_ollama = server == "Ollama"
    with ollama(tmp_path, THINKING, template=SMOLLM3_TEMPLATE) if is_ollama else llama_server(THINKING) as url:
        endpoint = f"{{url: '{url}/v1', model: chat, tools: true}}"
        site.configure(f"model_endpoints: [{endpoint}]\nmodel_max_tokens: 32\nsystem_prompt: Be brief.")
        check_thinking_is_off_unless_asked_for(site.start())
        thought = ask(site, "What is 17 times 23?", think=1)
        assert thought["missing"][0]["error_code"] == "thinking_truncated"
        assert re.search("391|17", thought["result"]) and "Okay" not in thought["result"]  # as its thinking begins
        with listening(site, "/invoke", {"input": "How many bolts are in stock?", "stream": True}, "bo") as events:
            *rest, answer = events
    assert answer["used"] == ["tool:stock"] and "bolt" in backend.to("/stock")[0].json["item"], answer
    assert "4817" in answer["result"].replace(",", "") and "tool_call" not in str(rest)
