"""The history of a session. It has every turn, also waiting and failed ones, in the order in which they were asked.

A session belongs to one user, whatever its id.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sealift_agent import values
from sealift_agent.config import Config
from sealift_agent.errors import Failure, StateUnavailableError
from sealift_agent.knowledge.citations import WITHHELD, withhold
from sealift_agent.model.client import Model
from sealift_agent.model.prompts import AnswerOptions, Prompt, abbreviate, chat_message
from sealift_agent.requests import ChatCompletion, Invocation, Request, routed
from sealift_agent.run import Run
from sealift_agent.schemas import Json
from sealift_agent.store.database import Transaction
from sealift_agent.store.executor import Row
from sealift_agent.task_status import TaskStatus

WHOLE_TURNS = 5
MAX_TURNS_READ = 50
_MAX_UNANSWERED_LENGTH = 2000  # characters. A question that was too long must not push the other turns out.
_BYTES_THAT_FIT = 2  # for each token of the window. Such turns take about half of it.
_NO_ANSWER_YET = "This request has no answer yet."
_WAITING = "This request is waiting for approval."
_DOCUMENTS = "documents"  # in a turn's `used`, if its answer may quote a document
_SUMMARISE = "Write a short summary of our conversation so far. Keep every name, number and decision."


class Question(NamedTuple):
    session: str
    text: str


def question_of(request: Request, config: Config) -> Question | None:
    """None if the request is not a turn of a session."""
    request = routed(request, config)
    if isinstance(request, Invocation) and request.session_id:
        return Question(request.session_id, values.as_text(request.input))
    return None


def add_question(transaction: Transaction, task_id: str, owner: str, question: Question) -> None:
    transaction.turns.append(task_id, owner, question.session, question.text[:_MAX_UNANSWERED_LENGTH], _NO_ANSWER_YET)


def set_answer(transaction: Transaction, run: Run, question: Question, answer: Json) -> None:
    asked = question.text[:_MAX_UNANSWERED_LENGTH]
    if answer["status"] == TaskStatus.PENDING_APPROVAL:
        text = _WAITING
    elif "error_code" in answer:
        text = answer["message"]
    else:
        asked, result = question.text, answer["result"]
        text = result if isinstance(result, str) else abbreviate(result, run.config.model_n_ctx)
    used = " ".join([*run.used, _DOCUMENTS] if answer.get("sources") else run.used)
    assert run.task
    if not transaction.turns.update(run.task_id, asked, text, used):  # release 0.2.0 accepted the task
        add_question(transaction, run.task_id, run.task.owner, question)
        transaction.turns.update(run.task_id, asked, text, used)


def last_turns(earlier: list[dict[str, str]]) -> list[dict[str, str]]:
    """Of those that a client sends. The first one changes only now and then, so that the prompt keeps its prefix."""
    excess = max(len(earlier) - MAX_TURNS_READ, 0)
    return earlier[excess + -excess % (2 * WHOLE_TURNS) :]


def recent_turns(run: Run, request: Invocation) -> list[dict[str, str]]:
    """For the `chat_skill`. A resumed task gets the same turns, even if their answers have changed since."""
    if isinstance(request, ChatCompletion):
        return [each | {"answer": withhold(each["answer"])} for each in request.earlier[-WHOLE_TURNS:]]
    if (session := request.session_id) is None:
        return []

    def read() -> list[dict[str, str]]:
        turns = run.store.turns.before(run.task_id, run.user.name, session, WHOLE_TURNS)
        return [{"message": turn.question, "answer": _answer_of(turn)} for turn in turns]

    return list(run.remember("session", read))


def prompt_for(run: Run, request: Invocation, model: Model) -> Prompt:
    """The question, after the turns that its session has, or that its client has sent."""
    if isinstance(request, ChatCompletion):
        turns = tuple(_turn(each["message"], each["answer"]) for each in request.earlier)
        options = AnswerOptions(request.think, request.answer_fields)
        prompt = Prompt([], request.system, turns, options=options, is_conversation=True)
    else:
        prompt = _history_prompt(run, request.session_id, model) if request.session_id else Prompt([])
        prompt = prompt._replace(options=AnswerOptions(request.think), is_conversation=bool(request.session_id))
    return prompt._replace(question=[chat_message("user", values.as_text(request.input))])


def _history_prompt(run: Run, session: str, model: Model) -> Prompt:
    """The last turns in full and a summary of the older ones, with no question yet."""
    turns, summary = list(run.store.turns.before(run.task_id, run.user.name, session, MAX_TURNS_READ)), ""
    for index in reversed(range(len(turns))):
        if turns[index].summary is not None:
            turns, summary = turns[index + 1 :], turns[index].summary
            break
    if _needs_a_summary(turns, run.config):
        older, turns = turns[:-WHOLE_TURNS], turns[-WHOLE_TURNS:]
        prompt = _prompt(summary, older)._replace(question=[chat_message("user", _SUMMARISE)])
        try:
            summary = model.text(run, f"summary/{older[-1].number}", "summary", prompt, may_be_truncated=True).text
            run.store.turns.set_summary(older[-1].task_id, summary)
        except StateUnavailableError:
            raise
        except Failure as failure:
            run.mark_degraded("summary", "model:summary", failure)
    return _prompt(summary, turns)


def _needs_a_summary(turns: Sequence[Row], config: Config) -> bool:
    """A summary costs a call, and the server must then compute the whole prompt again. So it waits for more turns."""
    size = sum(len(f"{turn.question}{_answer_of(turn)}".encode()) for turn in turns)
    return len(turns) > (2 * WHOLE_TURNS if size <= _BYTES_THAT_FIT * config.model_n_ctx else WHOLE_TURNS)


def _prompt(summary: str, turns: Sequence[Row]) -> Prompt:
    messages = tuple(_turn(turn.question, _answer_of(turn)) for turn in turns)
    history = tuple((turn.question, turn.used.split()) for turn in turns)
    return Prompt([], summary and f"Earlier in this conversation: {summary}", messages, history=history)


def _turn(question: str, answer: str) -> list[Json]:
    return [chat_message("user", question), chat_message("assistant", withhold(answer))]


def _answer_of(turn: Row) -> str:
    return WITHHELD if _DOCUMENTS in turn.used.split() else str(turn.answer)
