"""How soon a model that can think names the capital of France, with this agent and with another checkout's."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from figures import TOP, record_ratio
from race import ENV, PROGRAMS, free_port, in_turns, serving

sys.path.insert(0, str(TOP / "tests"))
from chat_models import THINKING, engine_config

QUESTION = {"input": "What is the capital of France?"}


def seconds_to_answer(checkout, model_config, *, stream=False):
    """The first question after a start, so the engine's cache is empty. A stream is timed until it has Paris."""
    env, port, program = ENV | {"PYTHONPATH": str(checkout / "agent")}, free_port(), PROGRAMS / "sealift-agent"
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "config.yaml")).write_text(f"port: {port}\n{model_config}")
        add_user = [program, "user", "add", "ann", "--role", "user", "--config", config]
        token = subprocess.run(add_user, env=env, capture_output=True, text=True, check=True).stdout.strip()
        with serving([program, "serve", "--config", config], port, scratch, env) as (_, http):
            started, headers = time.perf_counter(), {"Authorization": f"Bearer {token}"}
            if stream:
                with http.stream("POST", "/invoke", json=QUESTION | {"stream": True}, headers=headers) as events:
                    assert any("Paris" in line for line in events.iter_lines())
                    return time.perf_counter() - started
            answer = http.post("/invoke", json=QUESTION, headers=headers).json()
            seconds = time.perf_counter() - started
    print(f"{checkout}: {seconds:.1f} s, {answer['status']}: {answer['result']!r}")
    assert "Paris" in answer["result"], answer
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of another release, whose libraries are installed here")
    parser.add_argument("--model", default=THINKING, help="a repository on Hugging Face, or with --engine a GGUF file")
    parser.add_argument("--engine", type=Path, help="a llama-server that is already built")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (options.other / "agent/sealift_agent").is_dir():
        parser.error(f"{options.other} has no agent/sealift_agent")
    if options.engine:
        paths = f"engine_path: {options.engine.absolute()}\nmodel_path: {Path(options.model).absolute()}"
        model_config = f"{paths}\nmodel_n_threads: {options.threads}"
    else:
        model_config = engine_config(options.model, options.threads)
    checkouts = {"ours": TOP, "other": options.other.resolve()}
    rivals = {name: partial(seconds_to_answer, checkout, model_config) for name, checkout in checkouts.items()}
    seconds = in_turns(rivals, options.rounds)
    print(f"Streamed, the name comes after {seconds_to_answer(TOP, model_config, stream=True):.1f} s.")
    job = f"A one-line answer from {options.model.rpartition('/')[2]}"
    record_ratio(job, seconds["ours"], {options.other.name: seconds["other"]}, least=6, charted=False)


if __name__ == "__main__":
    main()
