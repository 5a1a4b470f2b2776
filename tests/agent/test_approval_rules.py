"""Any order of asking, deciding, claiming, giving up and waiting, against a real database."""

import secrets
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from sealift_agent.errors import Failure, Suspended
from sealift_agent.tools.approvals import Approvals
from sealift_agent.users import User

TTL = 10
TOOL = SimpleNamespace(name="pay", version="1", description="")
NOBODY = SimpleNamespace(record=lambda *_, **__: None, send=lambda *_, **__: None)
VERBS = ["ask", "ask", "ask", "approve", "approve", "own", "reject", "claim", "claim", "end", "wait", "upgrade"]


@given(st.lists(st.tuples(st.sampled_from(VERBS), st.integers(0, 2)), min_size=10, max_size=50))
def test_a_call_is_made_at_most_once_and_only_as_it_was_approved(clocked, events):
    (database, now), version, user = clocked, [0], User(secrets.token_hex(), ["user"])
    approvals = Approvals(database, NOBODY, NOBODY, lambda _: str(version[0]))

    def new_run():
        limits = SimpleNamespace(approval_ttl=TTL, queue_size=100)
        facts = {"start": 1, "approvals": {}, "awaited": {}, "is_resumed": True, "require_hold": lambda _: None}
        return SimpleNamespace(task_id=secrets.token_hex(), user=user, config=limits, cleared=None, **facts)

    runs, asked, said, calls = [new_run() for _ in range(3)], {}, {}, Counter()
    for verb, number in events:
        run, arguments = runs[number], {"to": number // 2}  # two of the three repeat each other
        mine = run.approvals.get("0", "")
        with suppress(Failure, Suspended):
            if verb == "ask":
                try:
                    run.cleared = approvals.consult(run, "0", TOOL, arguments, [])
                    assert run.cleared.claimant or asked[run.cleared.id][:2] == (arguments, version[0])
                finally:
                    asked.setdefault(run.approvals["0"], (arguments, version[0], now[0] + TTL))
            elif verb in ("approve", "reject"):
                approvals.decide(mine, "boss", verb)
                assert said.setdefault(mine, verb) == verb
            elif verb == "own":
                approvals.decide(mine, user.name, "approve")
                raise AssertionError("they approved their own request")
            elif verb == "claim" and run.cleared and approvals.claim(run, run.cleared):
                calls[run.cleared.id] += 1
                assert (calls[run.cleared.id], said[run.cleared.id]) == (1, "approve")
                assert now[0] < asked[run.cleared.id][2]
            elif verb == "end":
                approvals.release(run, mine)
                runs[number] = new_run()
        now[0] += 4 * (verb == "wait")
        version[0] += verb == "upgrade" and number == 0
    waited_for = {run.approvals.get("0") for run in runs}
    assert {each.id for status in ("pending", "approved") for each in approvals.listed(user, status)} <= waited_for
