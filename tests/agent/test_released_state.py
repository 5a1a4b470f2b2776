"""States that released agents wrote. They are never made again: every later agent must continue from them."""

import json
import tarfile
from pathlib import Path

import pytest

from agents import on_both, postgres_program

RELEASED = Path(__file__).parent.parent / "format/released"
KEEP_FOREVER = "snapshot_retention_days: 36500\naudit_retention_days: 36500"


def unpack(site, backend, name):
    """Returns what was noted when the state was made: tokens, task ids and answers."""
    with tarfile.open(RELEASED / name) as archive:
        archive.extractall(site.folder, filter="data")
    backend.routes["/v1/chat/completions"] = lambda _: {"choices": [{"message": {"content": "ok"}}]}
    site.configure(f"model_endpoints: {backend.url}\n{KEEP_FOREVER}")
    return json.loads((site.folder / "facts.json").read_text())


@on_both
def test_users_answers_sessions_unfinished_tasks_and_the_log_of_0_1_0_are_kept(site, backend):
    facts = unpack(site, backend, "agent-state-1.tar.gz")  # 0.1.0, killed during a task
    site._tokens["ann"] = facts["token"]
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


@pytest.mark.parametrize(
    ("site", "made_on"), [("sqlite", "sqlite"), ("postgres", "postgres"), ("postgres", "sqlite")], indirect=["site"]
)
@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_approvals_that_waited_are_decided_and_their_tasks_finish(site, backend, made_on, release):
    facts = unpack(site, backend, f"agent-state-{release}-{made_on}.tar.gz")
    site._tokens |= facts["tokens"]
    if made_on == "postgres":
        postgres_program("psql", site.database, "-v", "ON_ERROR_STOP=1", "-f", site.folder / "dump.sql")
    elif site.database:
        site.command("state", "move")
    expected = {"yaml": len("100 元".encode()), "python": ["python.txt", 4], "command": 2}
    pending = site.start().get("/approvals", "boss").json()
    assert [each["approval_id"] for each in pending] == [facts[name]["approval_id"] for name in expected]
    for name, result in expected.items():
        assert site.decide(facts[name]["approval_id"]).status_code == 200
        answer = site.outcome(facts[name]["task_id"])  # a repeated write would fail, since its file exists
        assert (answer["status"], answer["result"]) == ("success", result)
    assert (site.state / "payments/yaml.txt").read_text() == "100 元"

    question = {"input": "Harbin", "session_id": "s", "mode": "chat"}
    assert site.post("/invoke", question, key="k").json() == facts["finished"]
    site.post("/invoke", question | {"input": "Where?"})
    assert "Harbin" in str(backend.to("/v1/chat/completions")[-1].json)
    assert site.outcome(facts["rejected"]["task_id"]) == facts["rejected"]
    assert site.get("/approvals", "leaver").status_code == 401 and site.get("/unknowns", "boss").json() == []
    del site._tokens["leaver"]  # the name is given to someone else
    assert site.get(f"/tasks/{facts['leavers']['task_id']}", "leaver").status_code == 404
    if release == "0.2.0":
        assert not any(line["step_name"] == "state:restored" for line in site.audit())
        site.command("audit", "verify")
    else:  # a later state notices that it was unpacked from a copy, so only the original's head proves the log whole
        site.command("audit", "verify", "--head", site.folder / "head.json")
