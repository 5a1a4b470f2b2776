"""Every route and command of the agent, on a new state and on one that has been in use, in each database.

With --console, only the console's pages on the state that has been in use.
"""

import argparse
import shutil
import statistics
import sys
import time
from contextlib import closing, nullcontext
from datetime import UTC, datetime

import sqlalchemy as sa

from figures import TOP, Figure, record
from race import WORK
from sealift_agent import config
from sealift_agent.audit import chain
from sealift_agent.store.database import Store

sys.path.insert(0, str(TOP / "tests"))
from agents import Backend, Site, new_database, postgres, sql
from support import wait_for, write

TASKS, LINES_EACH = 50_000, 5
STAFF = "user approver auditor admin"
COUNT = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count) "
SUCCESS, FAILURE = '{"result": "ok"}', '{"result": null, "error_code": "timeout", "message": "No answer."}'
# Each statement, and for how many tasks it adds one row.
# One person's tasks, a task every 50 seconds for a month. One in 20 failed, and one in 10 needed an approval.
HISTORY = {
    f"""INSERT INTO tasks (id, owner, accepted, status, place, answer, title, session)
    SELECT 'old' || n, 'ann', epoch() - 50 * n, CASE WHEN n = n / 20 * 20 THEN 'error' ELSE 'success' END, 0,
    CASE WHEN n = n / 20 * 20 THEN '{FAILURE}' ELSE '{SUCCESS}' END,
    'a question about order ' || n, 's' || (n / 10)""": 1,
    """INSERT INTO turns SELECT 'old' || n, 'ann', 's' || (n / 10), n, epoch(), 'a question', 'ok', '', NULL""": 1,
    """INSERT INTO approvals (id, status, requester, task_id, tool, tool_version, tool_digest, description, arguments,
    digest, created, expires, decided) SELECT 'old' || n, CASE WHEN n <= 500 THEN 'pending' ELSE 'done' END, 'ann',
    'old' || n, 'pay', '1', '', '', '{"invoice": "INV-' || n || '"}', 'old' || n, epoch() - 500 * n, epoch() + 9000,
    CASE WHEN n > 500 THEN epoch() - 500 * n + 600 END""": 10,
}
# A search that finds nothing has to read the most.
PAGES = [
    *("ask", "ask?session=s1", "conversations", "conversations?q=absent", "skills", "skills/look"),
    *("tasks", "tasks?q=absent", "tasks/ID"),
    *("approvals", "approvals?view=history", "approvals?view=history&q=absent", "approvals/old1", "unknowns"),
    *("overview", "overview?period=month", "users", "tools", "release"),
    *("audit", "audit?user=bo", "audit?step=tool", "audit?status=error", "audit?trace=old4999"),
    *("audit?user=ann&step=finished", "audit?status=success&step=finished", "audit?user=ann&trace=old4999"),
    *("audit?user=ann&status=rejected", "audit?since=2020-01-01&until=2020-01-02"),
]


def age(site, tasks=TASKS):
    settings = config.load(site.config)
    with closing(Store(settings)) as store, store.transaction() as transaction:
        for statement, every in HISTORY.items():
            transaction.connection.execute(sa.text(f"{COUNT}{statement} FROM numbers"), {"count": tasks // every})
    head = chain.Head.read(settings.state_dir / "audit.head")
    name, facts = f"audit-{datetime.now(UTC):%F}.jsonl", {"status": "success", "user": "ann", "input_hash": "0" * 64}
    facts |= {"duration_ms": 1.5, "output_size_bytes": 20}
    with (settings.audit_log_path / name).open("ab") as file:
        for n in range(tasks * LINES_EACH):
            step = {
                "time": datetime.now(UTC).isoformat(),
                "trace_id": f"old{n // LINES_EACH}",
                "step_name": "tool:look",
            }
            line, digest = chain.encode_line(step | facts, head)
            head = chain.Head(head.seq + 1, digest, name, head.size + file.write(line))
    write(settings.state_dir / "audit.head", head.encode())


def milliseconds(call, rounds):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        call()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def timings(site, backend, is_old, only_console=False):
    backend.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": {"content": "ok"}}]}
    site.configure(f"model_endpoints: {backend.url}")
    site.tool("look", f"endpoint: '{backend.url}/look', read_only: true")
    site.tool("pay", f"endpoint: '{backend.url}/pay', input_schema: {{}}")
    site.skill("look", "steps: [{tool: look}]")
    site.as_user("ann", STAFF), site.as_user("boss", "approver")
    if is_old:
        age(site)
    task = site.start().execute("look")["task_id"]
    wait_for(lambda: "task:finished" in site.get(f"/console/tasks/{task}").text, 300)  # the log has been copied
    wait_for(lambda: "Chain is intact" in site.get("/console/audit").text, 300)
    if site.database:  # as autovacuum has long done at a site that has run so many tasks
        sql(site.database, "VACUUM ANALYZE")

    def approved():
        asked = site.call("pay", at=time.time())
        site.decide(asked["approval_id"]).raise_for_status()
        while "result" not in site.get(f"/tasks/{asked['task_id']}").json():
            time.sleep(0.002)

    chat = {"input": "hello", "mode": "chat"}
    calls = {
        "POST /execute": lambda: site.execute("look")["result"],
        "POST /invoke": lambda: site.post("/invoke", chat | {"session_id": str(time.time())}).raise_for_status(),
        "POST /mcp": lambda: site.call("look")["data"],
        "Ask, approve and run": approved,
    }
    plain = "health", "metrics", "openapi.json", "tasks/ID", "snapshots/ID", "approvals", "unknowns"
    for route in (*plain, *(f"console/{page}" for page in PAGES if is_old or "old1" not in page)):
        calls[f"GET /{route}"] = lambda route=route: site.get(f"/{route.replace('ID', task)}").raise_for_status()
    calls["POST /tasks"] = lambda: site.submit("look")
    if only_console:
        calls = {name: call for name, call in calls.items() if "/console/" in name}
    found = {name: milliseconds(call, 9 if only_console else 21) for name, call in calls.items()}
    site.stop()
    if only_console:
        return found
    for words in ("check", "user list", "run look", "tool look", "audit verify", "audit trace ID", "audit snapshot ID"):
        found[words] = milliseconds(lambda words=words: site.command(*words.replace("ID", task).split()), 1)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--console", action="store_true")
    only_console, backend = parser.parse_args().console, Backend()
    shutil.rmtree(WORK / "routes", ignore_errors=True)
    for name, server in (("SQLite", nullcontext()), ("PostgreSQL", postgres())):
        with server as address:
            found = {}
            for is_old in (True,) if only_console else (False, True):
                site = Site(WORK / f"routes/{name}-{is_old}", address and new_database(address))
                found[is_old] = timings(site, backend, is_old, only_console)
        new, old = found.get(False, {}), found[True]
        print(f"\n{name}: new, and after {TASKS} tasks")
        for key in old:
            print(f"  {key:<56}{f'{new[key]:.1f}' if key in new else '':>8}{old[key]:8.1f} ms")
        slowest = max((key for key in old if key.startswith(("GET", "POST"))), key=old.get)
        job = f"The slowest route after {TASKS:,} tasks, on {name}"
        record(Figure(job, old[slowest], "ms", most=100, note=slowest))
    shutil.rmtree(WORK / "routes")


if __name__ == "__main__":
    main()
