"""Each feature of the agent through the interfaces that users call, at a usual size and at ten times that size.

It prints the processor time of the agent or its command, so a busy machine disturbs it little. No model is involved.
"""

import argparse
import json
import os
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing

import jwt
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric import ec

import routes
from figures import TOP, Figure, record
from race import ENV, WORK
from sealift_agent import config
from sealift_agent.store.database import Store

sys.path.insert(0, str(TOP / "tests"))
from agents import Backend, Site, new_database, postgres
from support import wait_for, write

FOLDER = WORK / "agent_features"
WORDS = ["invoice", "合同", "server", "报销", "outage", "printer", "审批", "quarterly", "Zürich", "switch", "备份"]
MILLISECONDS = defaultdict(list)  # of each job, at each size


def sentence(words=12):
    return " ".join(random.choices(WORDS, k=words))


def rows(count):
    return [{"id": n, "text": sentence(), "amount": random.random(), "owner": {"name": f"u{n}"}} for n in range(count)]


def agent_seconds(site):
    return time.clock_gettime(~site.process.pid << 3 | 2)  # as clock_getcpuclockid(3)


def timed(site, job, call, times=3):
    """The mean of several calls, after a first one that may import a library."""
    if times > 1:
        call()
    before = agent_seconds(site)
    for _ in range(times):
        call()
    MILLISECONDS[job].append((agent_seconds(site) - before) * 1000 / times)


def timed_command(site, job, *words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["sealift-agent", *words, "--config", site.config], env=ENV, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    MILLISECONDS[job].append((after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000)


def succeeds(answer):
    assert answer["status"] == "success", answer


def page(site, route):
    return lambda: site.get(route).raise_for_status()


def catalog(site, backend, size):
    """100 tools and 30 skills"""
    fields = {f"field_{n}": {"type": "string", "maxLength": 80, "description": sentence(5)} for n in range(6)}
    for n in range(100 * size):
        schema = json.dumps({"properties": fields | {f"id_{n}": {"type": "integer"}}}, ensure_ascii=False)
        site.tool(f"t{n}", f"endpoint: '{backend.url}/{n}', read_only: true, system: erp, input_schema: {schema}")
    for n in range(30 * size):
        steps = [{"tool": f"t{n + k}", "params": {"field_0": "{{user.text}}"}, "output": f"v{k}"} for k in range(3)]
        site.skill(f"s{n}", f"steps: {json.dumps(steps)}")
    timed_command(site, "check", "check")
    timed_command(site, "run", "run", "s1", "--params", '{"text": "a"}')
    site.start()
    wait_for(lambda: len(backend.requests) >= 3 and "t0" in site.get("/console/tools").text)
    wait_until_idle(site)
    MILLISECONDS["start, until idle (libraries are loaded)"].append(agent_seconds(site) * 1000)
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    headers = site.as_user() | {"Accept": "application/json, text/event-stream"}
    timed(site, "MCP tools/list", lambda: site.http.post("/mcp", json=listing, headers=headers).json()["result"])
    timed(site, "MCP tools/call", lambda: succeeds(site.call("t7")))
    timed(site, "/execute, 3 steps", lambda: succeeds(site.execute("s7", text="a")))
    for route in ("/metrics", "/console/tools", "/console/skills"):
        timed(site, route, page(site, route))
    timed(site, "an idle second", lambda: time.sleep(1), 1)


def wait_until_idle(site):
    def is_idle():
        before = agent_seconds(site)
        time.sleep(0.5)
        return agent_seconds(site) - before < 0.015

    wait_for(is_idle, 300)


def data(site, backend, size):
    """2,000 rows, a file of 4 MB, 20 turns"""
    listed, content = rows(2000 * size), os.urandom(4_000_000 * size)
    backend.routes["/rows"] = lambda _: listed
    with closing(sqlite3.connect(site.folder / "erp.db")) as database, database:
        database.execute("CREATE TABLE orders (id, text, amount)")
        database.executemany("INSERT INTO orders VALUES (:id, :text, :amount)", listed)
    item = {"properties": {"id": {"type": "integer"}, "text": {"type": "string"}, "amount": {"type": "number"}}}
    http = f"endpoint: '{backend.url}/rows', read_only: true"
    site.tool("plain", http)
    site.tool("typed", f"{http}, output_fields: [id, text], output_schema: {json.dumps({'items': item})}")
    site.tool("query", "sql: SELECT * FROM orders, sqlite: erp.db, read_only: true, max_rows: 100000")
    site.tool("echo", f"endpoint: '{backend.url}/echo', read_only: true, input_schema: {{}}")
    for name in ("plain", "typed", "query"):
        site.skill(name, f"steps: [{{tool: {name}}}]")
    report = [
        {"tool": "plain", "output": "all"},
        {"filter": "{{all}}", "where": "{{item.amount}} > 0.5", "output": "large"},
        {"sort": "{{large}}", "by": "{{item.amount}}", "output": "sorted"},
        {"map": "{{sorted}}", "to": "{{item.id}}: {{item.text}}", "output": "lines"},
    ]
    site.skill("report", f"steps: {json.dumps(report)}\nresult: '{{{{lines | lines}}}}'")
    site.skill("each", "steps: [{tool: echo, for_each: '{{user.ids}}', params: {id: '{{item}}'}}]")
    site.start()
    for name, job in (("plain", "an HTTP tool"), ("typed", "with output_schema"), ("query", "an SQL tool")):
        timed(site, job, lambda name=name: succeeds(site.execute(name)), 2)
    timed(site, "filter, sort and map", lambda: succeeds(site.execute("report")), 2)
    timed(site, "an HTTP tool by MCP", lambda: succeeds(site.call("plain")), 2)
    timed(site, "its task in the console", page(site, f"/console/tasks/{site.execute('plain')['task_id']}"), 2)
    timed(site, "for_each, 20 calls", lambda: succeeds(site.execute("each", ids=list(range(20 * size)))), 1)

    def upload(**body):
        return site.http.post("/uploads?name=a.bin", headers=site.as_user(), **body).raise_for_status().json()

    timed(site, "an upload", lambda: upload(content=content), 1)
    timed(site, "an upload, as a form", lambda: upload(files={"file": ("a.bin", content)}), 1)
    timed(site, "a download", page(site, f"/uploads/{site.get('/uploads').json()['uploads'][0]['id']}"), 1)
    turns = [{"role": ("user", "assistant")[n % 2], "content": sentence(60)} for n in range(40 * size + 1)]
    chat = {"model": site.get("/v1/models").json()["data"][-1]["id"], "messages": turns}
    timed(site, "/v1/chat/completions", lambda: site.post("/v1/chat/completions", chat).raise_for_status())


def work(site, backend, size):
    """A batch of 40 tasks, and 40 approvals with notices"""
    count = 40 * size
    site.configure(f"notice_channels: [{{kind: webhook, url: '{backend.url}/notice'}}]")
    site.tool("look", f"endpoint: '{backend.url}/look', read_only: true")
    site.tool("pay", f"endpoint: '{backend.url}/pay', input_schema: {{}}")
    site.skill("look", "steps: [{tool: look}]")
    site.skill("pay", "steps: [{tool: pay, params: {n: '{{user.n}}'}}]")
    site.start().execute("look")

    def batch(tasks, path):
        before = len(backend.to(path))
        site.post("/tasks", {"tasks": tasks}).raise_for_status()
        wait_for(lambda: len(backend.to(path)) >= before + len(tasks), 300)

    timed(site, "one task", lambda: succeeds(site.execute("look")), 20)
    timed(site, "the batch", lambda: batch([{"skill_name": "look"}] * count, "/look"), 1)
    payments = [{"skill_name": "pay", "params": {"n": n}} for n in range(count)]
    timed(site, "the requests and their notices", lambda: batch(payments, "/notice"), 1)
    for route in ("/approvals", "/console/approvals"):
        timed(site, route, page(site, route))
    pending = site.get("/approvals").json()

    def approve():
        asked = pending.pop()
        site.decide(asked["approval_id"]).raise_for_status()
        succeeds(site.outcome(asked["task_id"]))

    timed(site, "approve and run", approve)


def people(site, _, size):
    """1,000 people of an identity provider"""
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
    write(site.folder / "keys", json.dumps({"keys": [public]}))
    site.configure("jwt_keys_path: keys\njwt_issuer: sso\njwt_audience: agent\njwt_roles: {staff: user}")
    with closing(Store(config.load(site.config))) as store, store.transaction() as transaction:
        for statement in (
            "identities (name, roles, issued) SELECT 'p' || n, 'user', 1",
            "accounts (id, name, changed) SELECT 'a' || n, 'p' || n, 1",
        ):
            insert = sa.text(f"{routes.COUNT}INSERT INTO {statement} FROM numbers")
            transaction.connection.execute(insert, {"count": 1000 * size})
    timed_command(site, "user add", "user", "add", "bo", "--role", "user")
    timed_command(site, "user list", "user", "list")
    site.start()
    wait_until_idle(site)

    def sign_in(name):
        claims = {"iss": "sso", "aud": "agent", "sub": name, "roles": ["staff"], "iat": 2, "exp": time.time() + 600}
        headers = {"Authorization": f"Bearer {jwt.encode(claims, key, 'ES256')}"}
        site.http.get("/uploads", headers=headers).raise_for_status()

    timed(site, "a first sign-in", lambda: sign_in(f"new{time.time()}"))
    timed(site, "a request with a JWT", lambda: sign_in("p7"), 10)
    timed(site, "/console/users", page(site, "/console/users"))


def history(site, _, size):
    """5,000 tasks and 25,000 audit lines"""
    routes.age(site, 5000 * size)
    timed_command(site, "audit verify", "audit", "verify")
    timed_command(site, "audit trace", "audit", "trace", "old7")
    moved = Site(site.folder.with_name(f"moved-{size}"))
    moved.as_user()
    routes.age(moved, 5000 * size)
    with postgres() as server:
        moved.database = new_database(server)
        moved.configure()
        timed_command(moved, "state move", "state", "move")
    site.configure("snapshot_retention_days: 1")
    wait_until_idle(site.start())
    MILLISECONDS["start, with retention and the audit index"].append(agent_seconds(site) * 1000)


def main():
    parts = {part.__name__: part for part in (catalog, data, work, people, history)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in parser.parse_args().parts or parts:
        for size in (1, 10):
            site, backend = Site(FOLDER / f"{name}-{size}"), Backend()
            backend.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": {"content": "ok"}}]}
            site.configure(f"model_endpoints: {backend.url}")
            site.as_user("ann", routes.STAFF), site.as_user("boss", "approver")
            try:
                parts[name](site, backend, size)
            finally:
                site.stop()
                backend.close()
        print(f"\n{parts[name].__doc__}, and ten times that")
        for job, (usual, large) in MILLISECONDS.items():
            print(f"  {job:<46}{usual:8.0f}{large:8.0f} ms", flush=True)
        growth, job = max((large / usual, job) for job, (usual, large) in MILLISECONDS.items())
        record(Figure(f"The agent at ten times the size: {name}", growth, "times as long", note=job))
        MILLISECONDS.clear()
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
