"""The memory estimate against llama-server's real peak, for any GGUF files, with the options that the agent uses."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from race import free_port, serving
from sealift.cache import Cache
from sealift.models import datasets, local_source, metadata
from sealift.preflight import memory
from sealift_agent.config.models import slot_count
from sealift_agent.model.encoder_settings import DEFAULT_WINDOW, EncoderSettings

SETTINGS = [(2048, 1), (8192, 2)]  # tokens of context, and sequences
COMMON = ["--cache-ram", "0", "--offline", "--no-ui", "--no-slots", "--load-mode", "none"]
TEXT = datasets.DEFAULT.read_text()[:2400]  # enough to fill one batch


def peak(command, route, requests):
    port = free_port()
    with serving([*command, "--port", str(port)], port, os.curdir) as (server, client), ThreadPoolExecutor() as pool:
        list(pool.map(lambda body: client.post(route, json=body).raise_for_status(), requests))
        return int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def measure(command, found):
    """Yields each setting's name, estimate and peak."""
    if memory.is_bert_like(found.family):
        options = [*EncoderSettings().engine_options("embedding"), "--pooling", "cls"]  # a reranker names no pooling
        estimate = memory.llama_cpp_encoder(found.bytes, found.shape, DEFAULT_WINDOW, on_gpu=False)
        yield "encoder", estimate, peak([*command, *options], "/v1/embeddings", [{"input": [TEXT[:2000]] * 2}])
        return
    for context, sequences in SETTINGS:
        slots = slot_count(sequences)
        options = f"--ctx-size {context * sequences} --parallel {slots} --kv-unified --reasoning off".split()
        prompts = [TEXT, *["Hello."] * (slots - 1)]
        requests = [
            {"messages": [{"role": "user", "content": prompt}], "max_tokens": 2, "id_slot": slot}
            for slot, prompt in enumerate(prompts)
        ]
        estimate = memory.llama_cpp(found.bytes, found.groups, found.shape, context, sequences, on_gpu=False)
        yield f"{sequences} x {context}", estimate, peak([*command, *options], "/v1/chat/completions", requests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="a release's engine/llama-server")
    parser.add_argument("models", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))))
    arguments, cache = parser.parse_args(), Cache()
    for path in arguments.models:
        found = metadata.read_metadata(cache, local_source.find_model(cache, path, path.stem, None))
        command = [arguments.server, "--model", path, "--threads", arguments.threads, *COMMON]
        for setting, estimate, real in measure(command, found):
            figures = f"{estimate.host / 1e6:7.0f} MB{real / 1e6:7.0f} MB {estimate.host / real - 1:+7.1%}"
            print(f"{path.stem:<48}{setting:>10}{figures}", flush=True)


if __name__ == "__main__":
    main()
