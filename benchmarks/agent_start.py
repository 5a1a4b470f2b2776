"""How soon the agent is healthy, and how long `check` and `run` take. No model is loaded."""

import argparse
import json
import re
import shutil
import subprocess
import threading
import time
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from figures import TOP, record_median
from race import ENV, WORK, free_port, in_turns

FOLDER = WORK / "agent_start"
SKILL, PARAMS = "maintain", {"script": "disk_usage"}  # of ops-desk; it runs a Python script
GREETING = "{name: greet, description: Greet, steps: [{format: Hello}]}"


class StandIn(BaseHTTPRequestHandler):
    """For the model servers and the tools' systems, which the agent only probes. It answers 501 to everything."""

    def log_message(self, *_):
        pass


def without_models(recipe, stand_in):
    """A copy of the recipe's agent, with the address `stand_in` for each model and each HTTP tool."""
    folder, port = FOLDER / recipe, free_port()
    shutil.copytree(TOP / "recipes" / recipe, folder)
    text = re.sub(r"(?m)^port: .*\n", "", (folder / "config.yaml").read_text())
    text = re.sub(r"(?m)^(model|embedding)\w*_path: .*", rf"\1_endpoints: {stand_in}", text)
    (folder / "config.yaml").write_text(f"port: {port}\n{text}")
    if (tools := folder / "tools.yaml").exists():
        tools.write_text(re.sub(r"https?://[^/\s]+", stand_in, tools.read_text()))
    (folder / "state/logs").mkdir(parents=True)
    return folder, port


def command(folder, *words):
    words = ["sealift-agent", *words, "--config", "config.yaml"]
    return subprocess.run(words, cwd=folder, env=ENV, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def seconds_of(folder, *words):
    started = time.perf_counter()
    command(folder, *words)
    return time.perf_counter() - started


def ask(port, route, body=None, token=""):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        headers = {"Authorization": f"Bearer {token}"}
        connection.request("POST" if body else "GET", route, body and json.dumps(body).encode(), headers)
        return json.loads(connection.getresponse().read())["status"]


def seconds_to_serve(folder, port, token=None):
    """Until /health says ok. With a token, until a skill that is then sent at once has its answer."""
    words, started = ["sealift-agent", "serve", "--config", "config.yaml"], time.perf_counter()
    with subprocess.Popen(words, cwd=folder, env=ENV, stderr=subprocess.DEVNULL) as agent:
        try:
            while True:
                assert agent.poll() is None, f"the agent in {folder} has stopped"
                with suppress(OSError):
                    if ask(port, "/health") == "ok":
                        break
                time.sleep(0.01)
            if token:
                assert ask(port, "/execute", {"skill_name": SKILL, "params": PARAMS}, token) == "success"
            return time.perf_counter() - started
        finally:
            agent.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    shutil.rmtree(FOLDER, ignore_errors=True)
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stand_in = f"http://127.0.0.1:{server.server_port}"
    (hello, hello_port), (desk, desk_port) = without_models("hello", stand_in), without_models("ops-desk", stand_in)
    greeter = shutil.copytree(hello, FOLDER / "greeter")  # hello has no skill to run
    (greeter / "skills/greet").mkdir(parents=True)
    (greeter / "skills/greet/skill.yaml").write_text(GREETING)
    token = command(desk, "user", "add", "scheduler", "--role", "ops")
    first_answer = "Start and answer the first skill, ops-desk"
    jobs = {
        "Start until healthy, hello": partial(seconds_to_serve, hello, hello_port),
        "Start until healthy, ops-desk": partial(seconds_to_serve, desk, desk_port),
        first_answer: partial(seconds_to_serve, desk, desk_port, token),
        "sealift-agent check, hello": partial(seconds_of, hello, "check"),
        "sealift-agent check, ops-desk": partial(seconds_of, desk, "check"),
        "sealift-agent run, hello with one skill": partial(seconds_of, greeter, "run", "greet"),
        "sealift-agent run, ops-desk": partial(
            seconds_of, desk, "run", SKILL, "--role", "ops", "--params", json.dumps(PARAMS)
        ),
    }
    for job, times in in_turns(jobs, rounds).items():  # the first round also creates each state
        print(f"  {job:<46}{'  '.join(f'{each:.2f}' for each in times)} s")
        record_median(job, times, "s", most=None if job == first_answer else 1)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
