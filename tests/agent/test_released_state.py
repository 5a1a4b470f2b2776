"""A state that release 0.1.0 wrote and was killed on. It is never made again: every later agent must go on from it."""

import json
import tarfile
from pathlib import Path

from agents import on_both

STATE = Path(__file__).parent.parent / "format/released/agent-state-1.tar.gz"


@on_both
def test_users_answers_sessions_unfinished_tasks_and_the_log_carry_on(site, backend):
    with tarfile.open(STATE) as archive:
        archive.extractall(site.folder, filter="data")
    facts = json.loads((site.folder / "facts.json").read_text())
    site._tokens["ann"] = facts["token"]
    backend.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": {"content": "ok"}}]}
    forever = "snapshot_retention_days: 36500\naudit_retention_days: 36500"
    site.configure(f"model_endpoints: {backend.url}\n{forever}")
    site.tool("wait", f"endpoint: '{backend.url}/wait', read_only: true")
    site.tool("note", f"endpoint: '{backend.url}/note', approval: none")
    if site.database:
        site.command("state", "move")
    question = {"input": "Harbin", "session_id": "s", "mode": "chat"}
    assert site.start().post("/invoke", question, key="k").json() == facts["finished"]
    assert {site.outcome(facts[each])["status"] for each in ("running", "queued")} == {"success"}
    assert len(backend.to("/note")) == 3  # the running one had made its first
    site.post("/invoke", question | {"input": "Where?"})
    assert "Harbin" in str(backend.to("/v1/chat/completions")[-1].json)
    assert "task:finished" in site.get(f"/console/tasks/{facts['finished']['task_id']}").text
    assert site.command("audit", "snapshot", facts["finished"]["task_id"], "--json").json["output"] == facts["finished"]
    site.command("audit", "verify")
