"""Split a request into sub-tasks, answer each one with the results so far, and summarise the answers."""

from sealift_agent import values
from sealift_agent.errors import Failure
from sealift_agent.model.prompts import Prompt, abbreviate, chat_message
from sealift_agent.reasoning import selection
from sealift_agent.reasoning.executor import Executor
from sealift_agent.schemas import Json, Schema

MAX_SUBTASKS = 5
_SUBTASKS = {"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 1, "maxItems": MAX_SUBTASKS}
_PLAN = {"type": "object", "properties": {"subtasks": _SUBTASKS}, "required": ["subtasks"]}
_INSTRUCTIONS = (
    "Split the user's request into the fewest sub-tasks, in order. Write each as a whole sentence that has all the "
    'names and numbers it needs. Answer with JSON: {"subtasks": [...]}. The sub-tasks can use these:'
)


def answer(executor: Executor, prompt: Prompt) -> str:
    run, model = executor.run, executor.model
    run.progress.move_answer("0", "answer")  # here, "0" is the first sub-task
    available = selection.descriptions(executor.skills("plan", prompt)) | selection.descriptions(
        executor.tools("plan", prompt)
    )
    system = "\n".join(
        [prompt.system, _INSTRUCTIONS, *(f"- {description}" for description in available.values())]
    ).strip()
    schema = Schema(_PLAN, closed=True)
    subtasks = model.structured(run, "plan", "plan", prompt._replace(system=system), schema)["subtasks"]
    run.state["plan"] = subtasks
    done: list[list[Json]] = []
    from_documents: list[str] = []  # these keep their checked citations, and no later prompt sees them
    for number, subtask in enumerate(dict.fromkeys(subtasks)):
        try:
            result = executor.answer(str(number), Prompt([chat_message("user", subtask)], prompt.system, tuple(done)))
        except Failure as failure:  # the later sub-tasks may depend on this one
            raise Failure(
                failure.code, f"Sub-task {number + 1} of {len(subtasks)} failed: {failure.message}"
            ) from failure
        if run.has_searched(str(number)) or values.as_text(result) in from_documents:  # a skill's result is reused
            from_documents.append(values.as_text(result))
            continue
        done.append(
            [chat_message("user", subtask), chat_message("assistant", abbreviate(result, run.config.model_n_ctx // 2))]
        )
    results = tuple(
        [chat_message("user", f"Result of {asked['content']}: {answered['content']}")] for asked, answered in done
    )
    summary = [executor.conclude("answer", prompt._replace(exchanges=results))] if results else []
    return "\n\n".join([*summary, *dict.fromkeys(from_documents)])
