"""The administrator's and the auditor's parts: the tools' health, the audit log, and what is running."""

from fastapi import Response

from sealift_agent import __version__
from sealift_agent.agent import Agent
from sealift_agent.api.console.visits import PAGE, Console, Visit, go_to
from sealift_agent.audit.index import Index
from sealift_agent.tasks.instance import Instance
from sealift_agent.tasks.queue import Queue


def add_to(console: Console, agent: Agent, queue: Queue, index: Index, instance: Instance) -> None:
    gateway = agent.gateway

    @console.page("/tools")
    def tools(visit: Visit) -> Response:
        return visit.show(
            "tools",
            tools=[(tool, gateway.breakers[name].rest) for name, tool in gateway.tools.items()],
            instances=[each for each in instance.everyone() if each.process],
            escalations=gateway.escalations.latest(),
            unfinished=queue.count(),
        )

    @console.page("/audit")
    def audit(visit: Visit) -> Response:
        wanted = {key: text.strip() for key, text in visit.request.query_params.items()}
        lines = index.search(wanted, visit.offset, PAGE)
        return visit.show("audit", wanted=wanted, lines=lines, instances=instance.everyone())

    @console.page("/audit/verify", "POST")
    def verify(visit: Visit) -> Response:
        instance.ask_everyone_to_verify()
        return go_to("audit")

    @console.page("/release")
    def release(visit: Visit) -> Response:
        return visit.show("release", instances=instance.everyone(), agent_version=__version__)
