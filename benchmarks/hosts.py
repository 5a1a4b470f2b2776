"""Three instances on one PostgreSQL: what they lose when they are killed, and how much more they do than one."""

import shutil
import sys
import time
from contextlib import ExitStack
from functools import partial

from figures import FEWEST_ROUNDS, record_ratio
from race import TOP, WORK, in_turns

sys.path.insert(0, str(TOP / "tests"))
import kill_storm
from agents import Backend, Site, new_database, postgres, sql

FOLDER = WORK / "hosts"
TOOL_SECONDS, TASKS_EACH = 0.5, 64


def tasks_a_second(server, instances):
    """Each has its four workers, and each task is one call of a slow tool."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    site, backend = Site(FOLDER / f"{instances}-0", new_database(server)), Backend()
    backend.routes["/slow"] = lambda _: time.sleep(TOOL_SECONDS)
    site.tool("slow", f"endpoint: '{backend.url}/slow', approval: none")
    site.skill("s", "steps: [{tool: slow}]")
    site.as_user()
    with ExitStack() as stack:
        for host in [site, *(site.on_another_host(FOLDER / f"{instances}-{n}") for n in range(1, instances))]:
            stack.callback(host.start().stop)
        tasks, started = TASKS_EACH * instances, time.perf_counter()
        site.post("/tasks", {"tasks": [{"skill_name": "s"}] * tasks})
        while len(backend.requests) < tasks:
            time.sleep(0.05)
        while sql(site.database, "SELECT count(*) FROM sealift.tasks WHERE status = 'success'") != [(tasks,)]:
            time.sleep(0.05)
        return tasks / (time.perf_counter() - started)


def main():
    with postgres() as server:
        rates = in_turns({count: partial(tasks_a_second, server, count) for count in (1, 3)}, FEWEST_ROUNDS)
        job = f"Three instances, with a tool of {TOOL_SECONDS} s"
        record_ratio(job, rates[3], {"one instance": rates[1]}, unit="tasks/s", rate=True, least=2.5, charted=False)
        happened = kill_storm.kills_on_three_hosts(
            Site(FOLDER / "storm/host 1", new_database(server)), Backend(), tasks=1000, kills=10
        )
        print("1,000 tasks and 10 kills", *(f"  {name}: {value}" for name, value in happened.items()), sep="\n")
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
