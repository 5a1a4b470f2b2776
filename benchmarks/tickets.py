"""ops-desk against the usual hand-built stack: 200 tickets classified and dispatched, with no rate limit."""

import argparse
import json
import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import yaml

from race import ENV, TOP, WORK, Timing, compare, free_port, serving, shell
from sealift.engines.llama_cpp import VERSION
from sealift_runtime.disk import remove_tree

FOLDER, RECIPE = WORK / "tickets", TOP / "recipes/ops-desk"
CASES = yaml.safe_load((RECIPE / "cases/held-out.yaml").read_bytes())["cases"]
STEP = yaml.safe_load((RECIPE / "skills/classify_ticket/skill.yaml").read_bytes())["steps"][0]
WARM_UP = [f"Warm-up ticket {number}" for number in range(8)]
CORES = str(len(os.sched_getaffinity(0)))


def prepare():
    """Both engines get this processor's kernels: ours as in qwen.yaml, and the peer's by compiling here."""
    for name in ("recipe", "root"):
        remove_tree(FOLDER / name)
    copy, port = shutil.copytree(RECIPE, FOLDER / "recipe"), free_port()
    (copy / "bench.yaml").write_text("{extends: recipe.yaml, target: centos7}")
    (copy / "config.yaml").write_text(f"{(copy / 'config.yaml').read_text()}port: {port}\n")
    (copy / "tools.yaml").write_text((copy / "tools.yaml").read_text().replace("rate_limit: 4.5, ", ""))
    shell(
        "cd tickets; rm -f k.*; sealift keygen k --dir . --no-passphrase; sealift lock recipe/bench.yaml; "
        "sealift build recipe/bench.yaml --key k.key -o b.tar.gz --no-rehearsal; "
        "sealift-runtime install b.tar.gz --root root --trust k.pub; rm b.tar.gz; "
        "root/current/env/bin/sealift-agent user add bench --role ops --config root/current/config.yaml > token; "
        "uv venv -q --allow-existing peer; "
        f"uv pip install -q --python peer 'llama-cpp-python[server]=={VERSION}' fastapi langgraph httpx uvicorn"
    )
    return port


@contextmanager
def ops_desk(port):
    headers = {"Authorization": f"Bearer {(FOLDER / 'token').read_text().strip()}"}
    with serving(["sealift-runtime", "start", "--root", "root"], port, FOLDER) as (_, agent):
        warm_up = {"skill_name": "classify_tickets", "params": {"tickets": [{"id": "", "text": t} for t in WARM_UP]}}
        agent.post("/execute", json=warm_up, headers=headers).raise_for_status()
        yield lambda _: agent.post("/execute", json={"skill_name": "triage"}, headers=headers).raise_for_status()


@contextmanager
def hand_built(examples):
    """It has the recipe's own words, and all the cores, of which it would take half."""
    prompt = [
        {"role": "system", "content": f"{STEP['instructions']}\n\nAnswer with one of: {', '.join(STEP['choices'])}"}
    ]
    for each in examples:
        prompt += [{"role": "user", "content": each["input"]}, {"role": "assistant", "content": each["answer"]}]
    model_port, port = free_port(), free_port()
    model = ["peer/bin/python", "-m", "llama_cpp.server", "--model", "root/current/models/chat.gguf"]
    model += ["--port", str(model_port), "--n_threads", CORES, "--n_threads_batch", CORES, "--host", "127.0.0.1"]
    api = ["peer/bin/uvicorn", "hand_built:app", "--app-dir", TOP / "benchmarks", "--workers", "4", "--port", str(port)]
    told = {"MODEL": f"http://127.0.0.1:{model_port}", "TICKETS": "http://127.0.0.1:9101", "PROMPT": json.dumps(prompt)}
    with (
        serving(api, port, FOLDER, ENV | told, "/docs") as (_, client),
        serving(model, model_port, FOLDER, ENV, "/v1/models") as (_, engine),
        ThreadPoolExecutor(4) as pool,
    ):
        for text in WARM_UP:
            messages = [*prompt, {"role": "user", "content": text}]
            engine.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 1}).raise_for_status()
        yield lambda tickets: list(
            pool.map(lambda each: client.post("/triage", json=each).raise_for_status(), tickets.get("/tickets").json())
        )


def trial(rival):
    """Seconds, and tickets whose label is right. Each has read its prompt, as in service, and none of the tickets."""
    stand_in = [sys.executable, "stand_ins/tickets.py", "--unlimited"]
    with serving(stand_in, 9101, RECIPE, ENV, "/seen") as (_, tickets), rival as triage:
        started = time.perf_counter()
        triage(tickets)
        seconds, assigned = time.perf_counter() - started, tickets.get("/seen").json()["assigned"]
    pairs = zip(CASES, assigned, strict=True)
    return seconds, sum(f"guess: {case['expect']['guess']}." in ticket["note"] for case, ticket in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, port = parser.parse_args().rounds, prepare()
    rivals = {
        "ops-desk": lambda: ops_desk(port),
        "hand-built, the same prompt": lambda: hand_built(STEP["examples"]),
        "hand-built, no examples": lambda: hand_built([]),
    }
    trials = [{name: trial(rival()) for name, rival in rivals.items()} for _ in range(rounds)]
    timings = {}
    for name in rivals:
        seconds, right = zip(*(each[name] for each in trials), strict=True)
        timings[name], spread = Timing(statistics.median(seconds), 0), f"({min(seconds):.1f}-{max(seconds):.1f})"
        print(f"{name:<30}{timings[name].seconds:7.1f} s {spread:<15} right of {len(CASES)}: {right}")
    compare("Classify and dispatch 200 tickets", timings, list(rivals)[1:], least=2, ours="ops-desk")


if __name__ == "__main__":
    main()
