"""One client for OpenAI-style chat."""

import httpx

from sealift_agent.config import Config
from sealift_agent.errors import RequestError

# No tokenizer packs more text than this into a token on average, so a longer input need not be counted.
_MOST_CHARACTERS_PER_TOKEN = 32


async def answer(client: httpx.AsyncClient, config: Config, question: str) -> str:
    if len(question) > config.model_n_ctx * _MOST_CHARACTERS_PER_TOKEN:
        raise _overflow(config)
    messages = [{"role": "system", "content": config.system_prompt}] if config.system_prompt else []
    messages.append({"role": "user", "content": question})
    request = {"messages": messages, "max_tokens": config.model_max_tokens, "temperature": 0}
    try:
        response = await client.post("/v1/chat/completions", json=request, timeout=config.model_timeout)
    except httpx.TimeoutException as error:
        message = f"the model gave no answer in {config.model_timeout:g} s"
        raise RequestError(504, "model_timeout", message, retryable=True) from error
    except httpx.TransportError as error:
        raise RequestError(503, "model_unavailable", "the engine stopped", retryable=True) from error
    if "exceed_context_size" in response.text and response.is_error:
        raise _overflow(config)
    if response.is_error:
        raise RequestError(502, "model_error", f"the engine answered {response.status_code}: {response.text[:300]}")
    return str(response.json()["choices"][0]["message"]["content"])


def _overflow(config: Config) -> RequestError:
    message = f"the input does not fit the model's context of {config.model_n_ctx} tokens"
    return RequestError(413, "context_overflow", message)
