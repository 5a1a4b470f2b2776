"""The memory estimate against the real peak, the gate's figures, and tokens a second against other builds."""

import argparse
import json
import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from figures import Figure, record, record_ratio
from native_engine import native_server
from race import WORK, free_port, serving, shell
from sealift import conda
from sealift.cache import Cache
from sealift.models import datasets

FOLDER = WORK / "engine"
MODELS = {"135M": "Q8_0", "360M": "Q4_K_M", "1.7B": "Q4_K_M"}
SETTINGS = [(2048, 1), (8192, 2)]  # tokens of context, and sequences
RECIPE = """
{{name: bench, version: 1, target: centos7, agent: true, config: config.yaml, engine: llama.cpp, models: [
  {{name: chat, source: "hf:HuggingFaceTB/SmolLM2-{size}-Instruct", quantize: {kind}, quality: false}}]}}
"""


def install(size, context, sequences):
    """Returns the agent's port, and the memory that the release says it needs."""
    port = free_port()
    config = {"port": port, "model_path": "models/chat.gguf", "model_n_ctx": context, "workers": sequences}
    (FOLDER / "config.yaml").write_text(json.dumps(config | {"model_max_tokens": 16, "model_timeout": 3600}))
    (FOLDER / "recipe.yaml").write_text(RECIPE.format(size=size, kind=MODELS[size]))
    shell(
        "cd engine; [ ! -e root ] || chmod -R u+w root; rm -rf root; sealift lock . 2> log; "
        "sealift build . --key k.key -o b.tar.gz --no-rehearsal --json > built.json 2> log; "
        "sealift-runtime install b.tar.gz --root root --trust k.pub; rm b.tar.gz"
    )
    return port, json.loads((FOLDER / "built.json").read_text())["host"]["memory"]


def peak(port, sequences):
    """The engine's peak resident memory, once every sequence has read 1,100 tokens and answered."""
    add_user = "root/current/env/bin/sealift-agent user add bench --role user --config root/current/config.yaml"
    headers = {"Authorization": f"Bearer {subprocess.check_output(add_user.split(), cwd=FOLDER, text=True).strip()}"}
    questions = [{"input": f"{number} {datasets.DEFAULT.read_text()[:4800]}"} for number in range(sequences)]
    with (
        serving(["sealift-runtime", "start", "--root", "root"], port, FOLDER) as (agent, client),
        ThreadPoolExecutor() as pool,
    ):
        list(pool.map(lambda body: client.post("/invoke", json=body, headers=headers).raise_for_status(), questions))
        (engine,) = "".join(path.read_text() for path in Path(f"/proc/{agent.pid}/task").glob("*/children")).split()
        return int(Path(f"/proc/{engine}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def memory():
    print(f"{'model':<14}{'context':>12}{'estimate':>12}{'peak':>12}")
    errors = []
    for size, kind in MODELS.items():
        for context, sequences in SETTINGS:
            port, estimate = install(size, context, sequences)
            found = peak(port, sequences)
            figures = f"{estimate / 1e6:9.0f} MB{found / 1e6:9.0f} MB {estimate / found - 1:+7.1%}"
            print(f"{size + ' ' + kind:<14}{f'{sequences} x {context}':>12}{figures}", flush=True)
            errors.append(abs(estimate / found - 1))
    record(Figure("The memory estimate's worst error", 100 * max(errors), "%", most=10))


def quality():
    print(f"\n{'135M as':<10}{'KL divergence':>15}{'perplexity':>12}{'unquantized':>13}")
    for kind in ("Q8_0", "Q6_K", "Q4_K_M", "Q4_0", "Q3_K_M", "Q2_K"):
        model = (
            f"{{name: m, source: 'hf:HuggingFaceTB/SmolLM2-135M-Instruct', quantize: {kind}, quality: {{max_kl: 9}}}}"
        )
        (FOLDER / "recipe.yaml").write_text(f"{{name: bench, version: 1, start: [/bin/true], models: [{model}]}}")
        shell("cd engine; sealift lock . 2> log; sealift build . --key k.key -o b.tar.gz --json > built.json 2> log")
        figures = json.loads((FOLDER / "built.json").read_text())["models"]["m"]["quality"]
        print(f"{kind:<10}" + "{kl_divergence:15.3f}{perplexity:12.1f}{base_perplexity:13.1f}".format(**figures))


def rivals():
    """Each one's server and environment."""
    cache = Cache()
    packaged = conda.solve_once(cache, conda.for_staging("llama.cpp * cpu*"))
    return {
        "sealift": (FOLDER / "root/current/engine/llama-server", {}),
        "native build": native_server(),
        f"conda-forge {packaged.version_of('llama.cpp')}": (
            conda.install_tools(cache, packaged, "conda-forge's llama.cpp") / "bin/llama-server",
            {},
        ),
    }


def speed(rounds):
    install("360M", 2048, 1)
    servers = rivals()
    request = {"prompt": datasets.DEFAULT.read_text()[:1100], "n_predict": 64, "ignore_eos": True, "temperature": 0}
    timings = {name: [] for name in servers}
    for _ in range(rounds):
        for name, (program, env) in servers.items():
            port = free_port()
            options = ["--port", str(port), "-c", "2048", "-np", "1", "-t", str(os.cpu_count())]
            with serving([program, "-m", "root/current/models/chat.gguf", *options], port, FOLDER, env) as (_, client):
                timings[name].append(client.post("/completion", json=request).json()["timings"])
    print(f"\n{'tokens a second, 360M Q4_K_M':<30}{'reading':>22}{'writing':>22}")
    for name, runs in timings.items():
        rates = ([run[f"{phase}_per_second"] for run in runs] for phase in ("prompt", "predicted"))
        cells = (f"{statistics.median(rate):.1f} ({min(rate):.0f}-{max(rate):.0f})" for rate in rates)
        print(f"{name:<30}{''.join(f'{cell:>22}' for cell in cells)}")
    for phase, job in (("prompt", "Reading"), ("predicted", "Writing")):
        rates = {name: [run[f"{phase}_per_second"] for run in runs] for name, runs in timings.items()}
        record_ratio(f"{job} tokens", rates.pop("sealift"), rates, unit="tokens/s", rate=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["memory", "quality", "speed"])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    shell("cd engine; rm -f k.*; sealift keygen k --dir . --no-passphrase")
    for name, part in {"memory": memory, "quality": quality, "speed": lambda: speed(arguments.rounds)}.items():
        if arguments.only in (None, name):
            part()


if __name__ == "__main__":
    main()
