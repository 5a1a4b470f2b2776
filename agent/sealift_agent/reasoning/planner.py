"""Split a request into sub-tasks, hand each to an executor with the results so far, and sum up."""

from sealift_agent.errors import Failure
from sealift_agent.model.context import Prompt, brief, said
from sealift_agent.reasoning import offer
from sealift_agent.reasoning.executor import Executor
from sealift_agent.schemas import Json, Schema

MOST_SUBTASKS = 5
_SUBTASKS = {"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 1, "maxItems": MOST_SUBTASKS}
_PLAN = Schema({"type": "object", "properties": {"subtasks": _SUBTASKS}, "required": ["subtasks"]}, closed=True)
_HOW = (
    "Split the user's request into the fewest sub-tasks, in order. Write each as a whole sentence that has all the "
    'names and numbers it needs. Answer with JSON: {"subtasks": [...]}. The sub-tasks can use these:'
)


def answer(executor: Executor, prompt: Prompt) -> str:
    run, model = executor.run, executor.model
    means = offer.listing(executor.skills("plan", prompt)) | offer.listing(executor.tools("plan", prompt))
    system = "\n".join([prompt.system, _HOW, *(f"- {description}" for description in means.values())]).strip()
    subtasks = model.structured(run, "plan", "plan", prompt._replace(system=system), _PLAN)["subtasks"]
    run.state["plan"] = subtasks
    done: list[list[Json]] = []
    for number, subtask in enumerate(dict.fromkeys(subtasks)):
        try:
            result = executor.answer(str(number), Prompt([said("user", subtask)], prompt.system, tuple(done)))
        except Failure as failure:  # the later ones may depend on it
            raise Failure(failure.code, f"sub-task {number + 1} of {len(subtasks)}: {failure.message}") from failure
        done.append([said("user", subtask), said("assistant", brief(result, run.config.model_n_ctx // 2))])
    results = tuple([said("user", f"Result of {asked['content']}: {answered['content']}")] for asked, answered in done)
    return executor.conclude("answer", prompt._replace(exchanges=results))
