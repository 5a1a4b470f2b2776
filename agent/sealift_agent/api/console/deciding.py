"""An approver's part: requests to decide, and outcomes to settle."""

from fastapi import Response

from sealift_agent.api.console.visits import PAGE, Console, Visit, go_to
from sealift_agent.api.deciding import Decision, Settlement
from sealift_agent.tools.gateway import Gateway


def add_to(console: Console, gateway: Gateway) -> None:
    @console.page("/approvals")
    def inbox(visit: Visit) -> Response:
        pending = gateway.approvals.listed(visit.visitor, "pending", visit.offset, PAGE)
        return visit.show(
            "approvals", pending=pending, decided=gateway.approvals.listed(visit.visitor, "decided", 0, 20)
        )

    @console.page("/approvals/{approval_id}", "POST")
    def decide(visit: Visit, approval_id: str) -> Response:
        said = visit.read(Decision)
        gateway.approvals.decide(approval_id, visit.visitor.name, said.decision, said.comment)
        return go_to("approvals")

    @console.page("/unknowns")
    def in_doubt(visit: Visit) -> Response:
        return visit.show("unknowns", unknowns=gateway.unknowns.listed(visit.visitor, visit.offset, PAGE))

    @console.page("/unknowns/{unknown_id}", "POST")
    def settle(visit: Visit, unknown_id: str) -> Response:
        said = visit.read(Settlement)
        gateway.unknowns.settle(unknown_id, visit.visitor, said.verdict, said.comment)
        return go_to("unknowns")
