"""The agent and its peers, each at its defaults on one GGUF, behind the same OpenAI-compatible API."""

import os
import re
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from figures import TOP, Peer, record
from native_engine import OPTIONS, native_server
from race import free_port, serving
from sealift import conda
from sealift.cache import Cache, file_sha256

sys.path.insert(0, str(TOP / "tests"))
from agents import Site

# Ollama has no template for SmolLM3. This one writes what the model's own writes with thinking off.
SMOLLM3_TEMPLATE = """<|im_start|>system
## Metadata

Knowledge Cutoff Date: June 2025
Today Date: TODAY
Reasoning Mode: /no_think

## Custom Instructions

{{ if .System }}{{ .System }}{{ else }}You are a helpful AI assistant named SmolLM, trained by Hugging Face.{{ end }}

{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
<|im_start|>assistant
<think>

</think>
{{ else if eq .Role "assistant" }}{{ .Content }}<|im_end|>
{{ end }}{{ end }}"""


class Answer(NamedTuple):
    text: str
    prompt_tokens: int
    tokens: int


class ChatServer(NamedTuple):
    http: httpx.Client
    fields: dict  # of every request

    def ask(self, messages, max_tokens, headers=None):
        request = self.fields | {"messages": messages, "max_tokens": max_tokens, "temperature": 0}
        response = self.http.post("/v1/chat/completions", json=request, headers=headers, timeout=None)
        body = response.raise_for_status().json()
        usage = body["usage"]
        return Answer(body["choices"][0]["message"]["content"], usage["prompt_tokens"], usage["completion_tokens"])


@contextmanager
def agent(folder, keys):
    site = Site(folder)
    site.configure(keys)
    try:
        site.start().http.headers.update(site.as_user())
        build = f"the engine that a bundle carries, with the kernels {kernels_of(site.process)}, default settings"
        record(Peer("sealift's agent", build))
        yield site
    finally:
        site.stop()


@contextmanager
def llama_server(model, threads):
    (program, env), port = native_server(), free_port()
    command = [program, "--model", model, "--port", str(port), *(["--threads", str(threads)] if threads else [])]
    with serving(command, port, program.parent, env) as (_, http):
        record(Peer("llama-server", f"the engine's source and compiler, {' '.join(OPTIONS)}, default options"))
        yield ChatServer(http, {"chat_template_kwargs": {"enable_thinking": False}})


@contextmanager
def ollama(home, model, threads):
    cache, port, digest = Cache(), free_port(), file_sha256(model)
    packages = conda.solve_once(cache, conda.for_staging("ollama 0.24.* cpu*"))
    program = conda.install_tools(cache, packages, "Ollama") / "bin/ollama"
    (blobs := home / ".ollama/models/blobs").mkdir(parents=True)
    shutil.copyfile(model, blobs / f"sha256-{digest}")  # Ollama changes the file's time
    os.sync()
    definition = {"model": "chat", "files": {"chat.gguf": f"sha256:{digest}"}, "stream": False}
    with model.open("rb") as file:
        is_smollm3 = b"smollm3.block_count" in file.read(1 << 16)
    if is_smollm3:
        definition["template"] = SMOLLM3_TEMPLATE.replace("TODAY", time.strftime("%d %B %Y"))
    if threads:
        definition["parameters"] = {"num_thread": threads}
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1"}
    with serving([program, "serve"], port, home, env, ready="/") as (process, http):
        http.post("/api/create", json=definition).raise_for_status()
        http.post("/api/generate", json={"model": "chat"}).raise_for_status()  # this loads it
        kernels = kernels_of(process)
        if "avx512f" in Path("/proc/cpuinfo").read_text() and kernels not in ("skylakex", "icelake"):
            sys.exit(f"Ollama did not load its AVX-512 kernels, so the race would be unfair. It has: {kernels}")
        version = packages.version_of("ollama")
        record(Peer("Ollama", f"conda-forge's CPU build of {version}, with the kernels {kernels}, default settings"))
        yield ChatServer(http, {"model": "chat"})


def kernels_of(process):
    """ggml's names for those that the process's children have loaded."""
    children = psutil.Process(process.pid).children(recursive=True)
    maps = "".join(Path(f"/proc/{child.pid}/maps").read_text() for child in children)
    return ", ".join(sorted(set(re.findall(r"libggml-cpu-([\w.]+)\.so", maps))))
