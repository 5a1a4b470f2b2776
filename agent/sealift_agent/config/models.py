"""The keys for the chat model."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sealift_agent.config.fields import ConfigPath, Keys, OneOrMore, Url
from sealift_agent.documents import Numeral, Section, with_types

_SET_BY_THE_AGENT = ("model", "messages", "tools", "stream", "response_format", "logprobs")
_SPARE_SLOTS = 12
_MAX_SLOTS = 256  # llama.cpp's limit


class Sampling(Section):
    """How the model picks the tokens of free text. A setting that is left out has the server's default."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0)
    min_p: float | None = Field(default=None, ge=0, le=1)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    seed: int | None = None


def _with_numbers(value: Any) -> Any:
    """No schema says which fields are numbers, so every unquoted numeral is one."""
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return typed.number if isinstance(typed := with_types(value), Numeral) else typed


def _refuse_the_agents_fields(fields: dict[str, Any]) -> dict[str, Any]:
    if names := [name for name in _SET_BY_THE_AGENT if name in fields]:
        raise ValueError(f"the agent sets {' and '.join(names)} itself, so remove that from extra_body")
    return fields


ExtraBody = Annotated[dict[str, Any], BeforeValidator(_with_numbers), AfterValidator(_refuse_the_agents_fields)]


class Endpoint(Section):
    """One of the site's own model servers."""

    url: Url
    model: str = "default"
    api_key_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
    tools: bool | None = None  # whether it supports native tool calls. llama.cpp and Ollama are asked.
    stream: bool | None = None  # by default, once it is known that the server's answers do not start in thinking
    sampling: Sampling = Sampling()
    extra_body: ExtraBody = Field(default_factory=dict)
    rename: dict[str, str] = Field(default_factory=dict)  # fields of the request
    answer_field: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_plain_url(cls, value: Any) -> Any:
        return as_endpoint(value)


class ModelKeys(Keys):
    engine_path: ConfigPath = Path("engine/llama-server")
    model_path: ConfigPath | None = None
    model_lora_path: ConfigPath | None = None
    model_endpoints: Annotated[tuple[Endpoint, ...], OneOrMore] = ()
    model_n_ctx: int = Field(4096, ge=256)
    model_n_threads: int | None = Field(None, ge=1)
    model_max_tokens: int = Field(512, ge=1)
    model_thinking_tokens: int = Field(1024, ge=1)
    model_sampling: Sampling = Sampling()
    model_timeout: float = Field(300, gt=0)
    system_prompt: str | None = None


def slot_count(workers: int) -> int:
    """How many prompts the bundled engine keeps. They share the workers' KV cache, so a spare slot takes none."""
    return min(workers + _SPARE_SLOTS, _MAX_SLOTS)


def as_endpoint(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"url": value}
