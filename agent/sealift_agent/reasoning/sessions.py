"""What was said earlier in a session. A session belongs to one user, whatever its name."""

import time
from typing import Any

from sealift_agent.database import Database
from sealift_agent.errors import Failure
from sealift_agent.model.client import Model
from sealift_agent.model.context import Prompt, brief, said
from sealift_agent.run import Run

WHOLE_TURNS = 5
_MOST_READ = 50
_SINCE_THE_SUMMARY = f"""
SELECT * FROM turns WHERE owner = :owner AND session = :session AND number >= (
    SELECT coalesce(max(number), 0) FROM turns WHERE owner = :owner AND session = :session AND summary IS NOT NULL)
ORDER BY number DESC LIMIT {_MOST_READ}"""
_ADD = """INSERT INTO turns
    SELECT :task, :owner, :session, coalesce(max(number), 0) + 1, :now, :question, :answer, :used, NULL
    FROM turns WHERE owner = :owner AND session = :session ON CONFLICT DO NOTHING"""
_SUMMARISE = "Write a short summary of our conversation so far. Keep every name, number and decision."


def recall(run: Run, session: str, database: Database, model: Model) -> Prompt:
    """The last turns whole, and a summary of the older ones, with no question yet."""
    turns = list(reversed(database.run(_SINCE_THE_SUMMARY, owner=run.user.name, session=session)))
    summary = turns.pop(0).summary if turns and turns[0].summary is not None else ""
    if older := turns[:-WHOLE_TURNS]:
        prompt = _of(summary, older)._replace(question=[said("user", _SUMMARISE)])
        try:
            summary = model.text(run, f"summary/{older[-1].number}", "summary", prompt, may_be_cut=True).text
            database.run("UPDATE turns SET summary = :text WHERE task_id = :task", text=summary, task=older[-1].task_id)
        except Failure as failure:
            run.lack("summary", "model:summary", failure)
    return _of(summary, turns[-WHOLE_TURNS:])


def last_turns(run: Run, session: str, database: Database) -> list[dict[str, str]]:
    turns = database.run(_SINCE_THE_SUMMARY, owner=run.user.name, session=session)[:WHOLE_TURNS]
    return [{"message": turn.question, "answer": turn.answer} for turn in reversed(turns)]


def add(database: Database, run: Run, session: str, question: str, result: Any) -> None:
    answer = result if isinstance(result, str) else brief(result, run.config.model_n_ctx)
    turn = {"owner": run.user.name, "session": session, "question": question, "answer": answer}
    with database.transaction(f"turns of {run.user.name}") as state:
        state.run(_ADD, task=run.task_id, now=time.time(), used=" ".join(run.used), **turn)


def _of(summary: str, turns: list[Any]) -> Prompt:
    whole = tuple([said("user", turn.question), said("assistant", turn.answer)] for turn in turns)
    history = tuple((turn.question, turn.used.split()) for turn in turns)
    return Prompt([], summary and f"Earlier in this conversation: {summary}", whole, history=history)
