"""ops-desk against the usual hand-built stack: held-out tickets classified and dispatched, with no rate limit."""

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

from figures import Figure, record
from race import ENV, TOP, WORK, Timing, compare, free_port, serving, shell
from sealift.engines.llama_cpp import VERSION
from sealift_runtime.disk import remove_tree
from sealift_runtime.preflight.probe import probe

FOLDER, RECIPE = WORK / "tickets", TOP / "recipes/ops-desk"
CASES = yaml.safe_load((RECIPE / "cases/held-out.yaml").read_bytes())["cases"]
PROMPT = yaml.safe_load((RECIPE / "skills/classify_ticket/skill.yaml").read_bytes())["steps"][0]["ask_model"]
LABELS = sorted({case["expect"]["guess"] for case in CASES})
WARM_UP = [case["params"]["text"] for case in yaml.safe_load((RECIPE / "cases/tuning.yaml").read_bytes())["cases"]]
OURS, PEER = "ops-desk", "hand-built, the same prompt"
CORES = str(len(os.sched_getaffinity(0)))


def prepare():
    """Both engines get this processor's kernels: ours through `target.cpu`, and the peer's by compiling here."""
    for name in ("recipe", "root"):
        remove_tree(FOLDER / name)
    copy, port = shutil.copytree(RECIPE, FOLDER / "recipe"), free_port()
    (copy / "bench.yaml").write_text(
        json.dumps(
            {"extends": "recipe.yaml", "target": {"base": "centos7", "cpu": probe().cpu_level}, "compression": "fast"}
        )
    )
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


@contextmanager
def ops_desk(count):
    port = yaml.safe_load((FOLDER / "recipe/config.yaml").read_bytes())["port"]
    headers = {"Authorization": f"Bearer {(FOLDER / 'token').read_text().strip()}"}
    with serving(["sealift-runtime", "start", "--root", "root"], port, FOLDER) as (_, agent):
        warm_up = {"skill_name": "classify_tickets", "params": {"tickets": [{"id": "", "text": t} for t in WARM_UP]}}
        agent.post("/execute", json=warm_up, headers=headers).raise_for_status()
        triage = {"skill_name": "triage", "params": {"limit": count}}
        yield lambda _: agent.post("/execute", json=triage, headers=headers).raise_for_status()


@contextmanager
def hand_built(count):
    """It has the recipe's own words, and all the cores, of which it would take half."""
    prompt = [{"role": "system", "content": f"{PROMPT['instructions']}\n\nAnswer with one of: {', '.join(LABELS)}"}]
    for each in PROMPT["examples"]:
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
        for text in WARM_UP[:2]:
            messages = [*prompt, {"role": "user", "content": text}]
            engine.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 1}).raise_for_status()

        def triage(tickets):
            waiting = tickets.get("/tickets", params={"limit": count}).json()
            list(pool.map(lambda each: client.post("/triage", json=each).raise_for_status(), waiting))

        yield triage


def trial(rival, count):
    """Seconds, and tickets whose label is right. Each has read its prompt, as in service, and none of the tickets."""
    stand_in = [sys.executable, "stand_ins/tickets.py", "--unlimited"]
    with serving(stand_in, 9101, RECIPE, ENV, "/seen") as (_, tickets), rival(count) as triage:
        started = time.perf_counter()
        triage(tickets)
        seconds, assigned = time.perf_counter() - started, tickets.get("/seen").json()["assigned"]
    pairs = zip(CASES[:count], assigned, strict=True)
    return seconds, sum(f"guess: {case['expect']['guess']}." in ticket["note"] for case, ticket in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tickets", type=int, default=len(CASES), help=f"how many, from 1 to {len(CASES)}")
    parser.add_argument("--prepared", action="store_true", help="use the install and the peer of an earlier run")
    arguments = parser.parse_args()
    if not 1 <= (count := arguments.tickets) <= len(CASES):
        parser.error(f"--tickets must be from 1 to {len(CASES)}")
    if not arguments.prepared:
        prepare()
    rivals = {OURS: ops_desk, PEER: hand_built}
    trials = [{name: trial(rival, count) for name, rival in rivals.items()} for _ in range(arguments.rounds)]
    timings, accuracies = {}, {}
    for name in rivals:
        seconds, right = zip(*(each[name] for each in trials), strict=True)
        timings[name], spread = Timing(list(seconds), 0), f"({min(seconds):.1f}-{max(seconds):.1f})"
        accuracies[name] = 100 * statistics.median(right) / count
        print(f"{name:<30}{timings[name].seconds:7.1f} s {spread:<15} right of {count}: {right}")
    compare(f"Classify and dispatch {count} tickets", timings, [PEER], least=3, ours=OURS)
    peer = f"{PEER} {accuracies[PEER]:g}%"
    record(Figure(f"Right labels for {count} model-labelled tickets", accuracies[OURS], "%", peer=peer, least=92))


if __name__ == "__main__":
    main()
