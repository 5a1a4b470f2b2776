"""What the agent adds to a tool call, and how it bears load. No model is involved."""

import argparse
import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from figures import FEWEST_ROUNDS, Figure, record, record_ratio
from race import ENV, WORK, free_port

FOLDER = WORK / "agent"
TOOLS = """
- &echo {{name: echo, description: a, endpoint: "http://127.0.0.1:{port}/", read_only: true, input_schema: {{}}}}
- {{<<: *echo, name: write, read_only: false, approval: none}}
- {{<<: *echo, name: limited, rate_limit: 20}}
- &digest {{name: digest, description: a, command: [python3, digest.py], read_only: true, input_schema: {{}}}}
- {{<<: *digest, name: cached, cache_ttl: 600}}
"""
DIGEST = "import hashlib, json, sys\nprint(json.dumps(hashlib.sha256(sys.stdin.buffer.read()).hexdigest()))"
CHAT = json.dumps({"choices": [{"message": {"content": '{"skill": "none"}'}}]}).encode()


async def system(port):
    """The tool, and for sessions a model that answers at once, so that only the agent is timed."""

    async def answer(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]
                body = await reader.readexactly(int(length or 0))
                body = CHAT if b"/chat/" in head else body
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    await (await asyncio.start_server(answer, "127.0.0.1", port)).serve_forever()


class Client:
    def __init__(self, port, token=""):
        self._connection, self._headers = HTTPConnection("127.0.0.1", port), {"Authorization": f"Bearer {token}"}

    def send(self, route, body=None):
        self._connection.request("POST" if body else "GET", route, body and json.dumps(body).encode(), self._headers)
        return json.loads(self._connection.getresponse().read())

    def execute(self, skill):
        answer = self.send("/execute", {"skill_name": skill, "params": {"id": "T-1"}})
        assert answer["status"] == "success", answer


@contextmanager
def running(command, port):
    """Gives the process, once it answers."""
    with subprocess.Popen(command, cwd=FOLDER, env=ENV, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    if Client(port).send("/health", None if "serve" in command else {"status": "ok"})["status"] == "ok":
                        break
                time.sleep(0.01)
            yield process
        finally:
            process.terminate()


def in_turns(rivals, rounds):
    times = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            started = time.perf_counter()
            call()
            times[name].append((time.perf_counter() - started) * 1000)
    for name, each in times.items():
        print(f"  {name:<34}{statistics.median(each):7.2f} ms, 99% within {statistics.quantiles(each, n=100)[-1]:.1f}")
    return [statistics.median(each) for each in times.values()]


def resident_mb(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1000


def measure(agent, connect, direct, tasks):
    client = connect()
    print("One call, at the median")
    skills = {f"skill with the tool {name}": lambda name=name: client.execute(name) for name in ("echo", "write")}
    alone, read, write = in_turns({"the HTTP tool directly": lambda: direct.send("/", {"id": "T-1"})} | skills, 500)
    record(Figure("What a one-tool skill adds", read - alone, "ms", most=15, note=f"a write {write - alone:.1f} ms"))
    run, kept = in_turns(
        {f"skill with the command {n}": lambda n=n: client.execute(n) for n in ("digest", "cached")}, 70 * FEWEST_ROUNDS
    )
    lines = [json.loads(line) for path in FOLDER.glob("state/audit/*") for line in path.read_bytes().splitlines()]

    def rounds_of(tool):
        times = [line["duration_ms"] for line in lines if line["step_name"] == f"tool:{tool}"]
        return [statistics.median(times[first : first + 70]) for first in range(0, len(times), 70)]

    record_ratio(
        "A cached call, in the gateway",
        rounds_of("cached"),
        {"a small command": rounds_of("digest")},
        unit="ms",
        least=10,
        charted=False,
        note=f"as a whole task {run / kept:.1f}x",
    )

    def session(number):
        client = connect()
        for turn in range(20):
            answer = client.send("/invoke", {"input": f"turn {turn}", "session_id": str(number), "mode": "chat"})
            client.execute("echo")
            yield answer["status"] != "success"

    with ThreadPoolExecutor(50) as pool:
        started = time.perf_counter()
        errors = sum(pool.map(lambda number: sum(session(number)), range(50)))
        rate = f"{2000 / (time.perf_counter() - started):.0f} tasks a second"
        record(Figure("50 sessions at once, 2,000 tasks", errors, "errors", most=0, note=rate))
        started = time.perf_counter()
        list(pool.map(lambda _: connect().execute("limited"), range(201)))
        rate = 200 / (time.perf_counter() - started)
        record(Figure("A limit of 20 a second is off by", abs(rate - 20) * 5, "%", f"{rate:.2f} a second", most=5))

        sizes = [resident_mb(agent)]
        for _ in range(10):
            list(
                pool.map(lambda each: [each.execute("echo") for _ in range(tasks // 40)], [connect() for _ in range(4)])
            )
            sizes.append(resident_mb(agent))
    print(f"Resident MB over {tasks} more tasks: {' '.join(f'{size:.0f}' for size in sizes)}")
    growth, course = (sizes[-1] / sizes[5] - 1) * 100, f"{sizes[0]:.0f}, {sizes[5]:.0f}, {sizes[-1]:.0f} MB"
    record(Figure(f"Memory growth in the second half of {tasks:,} tasks", growth, "%", course, most=2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--system", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.system:
        return asyncio.run(system(arguments.system))
    shutil.rmtree(FOLDER, ignore_errors=True)
    port, tool_port = free_port(), free_port()
    files = {"tools.yaml": TOOLS.format(port=tool_port), "digest.py": DIGEST}
    files["config.yaml"] = f"port: {port}\nmodel_endpoints: http://127.0.0.1:{tool_port}"
    for name in ("echo", "write", "limited", "digest", "cached"):
        steps = [{"tool": name, "params": {"id": "{{user.id}}"}}]
        files[f"skills/{name}/skill.yaml"] = json.dumps({"name": name, "description": name, "steps": steps})
    for name, text in files.items():
        (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / name).write_text(text)
    add = "sealift-agent", "user", "add", "bench", "--role", "user", "--config", "config.yaml"
    token = subprocess.check_output(add, cwd=FOLDER, env=ENV, text=True).strip()
    with (
        running([sys.executable, Path(__file__).resolve(), "--system", str(tool_port)], tool_port),
        running(["sealift-agent", "serve", "--config", "config.yaml"], port) as agent,
    ):
        return measure(agent, lambda: Client(port, token), Client(tool_port), arguments.tasks)


if __name__ == "__main__":
    main()
