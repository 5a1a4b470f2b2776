"""Three instances on one PostgreSQL, killed while they work. The tests run it small, and the benchmarks whole."""

import bisect
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx

from agents import sql
from support import wait_for

RATE, CAP, WRITE_RATE = 12, 4, 15
STEPS = """
steps:
  - {tool: look}
  - {tool: pay, when: "{{user.gated}}", params: {n: "{{user.n}}"}}
  - {tool: note, params: {n: "{{user.n}}"}}
"""


def weather(site, backend, tasks, kills):
    """Raises if a promise is broken. Gives what happened."""
    inside, most_inside, chance = [], [], random.Random(8)
    backend.routes["/look"] = lambda _: [
        inside.append(1),
        most_inside.append(len(inside)),
        time.sleep(0.1),
        inside.pop(),
    ]
    backend.routes["/pay"] = backend.routes["/note"] = lambda _: time.sleep(0.1)  # long enough to be killed in
    site.configure(f"takeover_after: 8\nqueue_size: {tasks}")
    site.tool("look", f"endpoint: '{backend.url}/look', read_only: true, rate_limit: {RATE}, max_concurrency: {CAP}")
    writes = f"input_schema: {{}}, system: bank, rate_limit: {WRITE_RATE}, max_concurrency: {CAP}"
    site.tool("pay", f"endpoint: '{backend.url}/pay', {writes}")
    site.tool("note", f"endpoint: '{backend.url}/note', approval: none, {writes}")
    site.skill("s", STEPS)
    site.as_user(), site.as_user("boss", "approver")
    hosts = [site, *(site.on_another_host(site.folder.with_name(f"host {n}")) for n in (2, 3))]
    approved, is_over = set(), threading.Event()

    def through_the_balancer(method, route, user="ann", key="", **body):
        while True:
            address = f"http://127.0.0.1:{random.choice(hosts).port}{route}"
            with suppress(httpx.TransportError):
                response = http.request(method, address, headers=site.as_user(user) | {"Idempotency-Key": key}, **body)
                assert response.is_success, response.text
                return response.json()

    def submit(n):
        body = {"skill_name": "s", "params": {"n": n, "gated": n % 10 == 0}}
        return through_the_balancer("POST", "/tasks", key=str(n), json=body)["task_id"]

    def decide():
        while not is_over.wait(0.2):
            for request in through_the_balancer("GET", "/approvals", "boss"):
                n = request["arguments"]["n"]
                if is_approved := n % 50 != 0:
                    approved.add(n)
                decision = {"decision": "approve" if is_approved else "reject"}
                through_the_balancer("POST", f"/approvals/{request['approval_id']}/decision", "boss", json=decision)

    with ExitStack() as stack:
        http = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        pool = stack.enter_context(ThreadPoolExecutor(4))
        for host in hosts:
            stack.callback(host.stop)
        stack.callback(is_over.set)
        list(pool.map(lambda host: host.start(), hosts))
        started, deciding, submitted = time.monotonic(), pool.submit(decide), pool.map(submit, range(tasks))
        for kill in range(1, kills + 1):
            wait_for(lambda kill=kill: len(backend.to("/note")) >= tasks * kill / (kills + 2), 300)
            (victim := hosts[2] if kill == kills // 2 else chance.choice(hosts[: 3 - (kill > kills // 2)])).kill()
            if kill != kills // 2:  # the third never returns
                victim.start()
        ids = list(submitted)
        unfinished = "SELECT count(*) FROM sealift.tasks WHERE request IS NOT NULL"
        wait_for(lambda: deciding.done() or time.sleep(0.3) or sql(site.database, unfinished) == [(0,)], 300)
        seconds = time.monotonic() - started
        is_over.set()
        deciding.result()
        answers = [through_the_balancer("GET", f"/tasks/{each}") for each in ids]
        unknown = {each["task_id"] for each in through_the_balancer("GET", "/unknowns", "boss")}

    assert sql(site.database, "SELECT count(*) FROM sealift.tasks") == [(tasks,)] and len(set(ids)) == tasks
    paid, noted = (Counter(request.json["n"] for request in backend.to(path)) for path in ("/pay", "/note"))
    assert max(paid.values()) == max(noted.values()) == 1 and paid.keys() <= approved
    for n, answer in enumerate(answers):
        if answer.get("error_code") == "outcome_unknown":
            assert answer["task_id"] in unknown
        elif n % 50 == 0:
            assert answer["error_code"] == "approval_rejected" and not noted[n]
        else:
            assert (answer["status"], paid[n], noted[n]) == ("success", n % 10 == 0, 1), answer
    assert len(unknown) <= kills * CAP and max(most_inside) <= CAP
    looks, written = ([each.at for each in backend.requests if (each.path == "/look") == side] for side in (1, 0))
    # A call that has its token and its place may be slow to leave, so CAP of them can arrive late.
    assert _most_within(looks, 3) <= RATE * 3 + 1 + CAP and _most_within(written, 3) <= WRITE_RATE * 3 + 1 + CAP
    for host in hosts:
        host.command("audit", "verify")
    return {
        "seconds": round(seconds),
        "outcomes": dict(Counter(answer.get("error_code", "success") for answer in answers)),
        "approved": len(approved),
        "approved calls made": len(paid),
        "most calls at once": max(most_inside),
        f"most calls in 1 s and 10 s under a limit of {RATE}": [_most_within(looks, span) for span in (1, 10)],
    }


def _most_within(moments, span):
    ordered = sorted(moments)
    return max(bisect.bisect_left(ordered, moment + span) - index for index, moment in enumerate(ordered))
