"""The config of an agent that the recipe starts, read as the agent will read it."""

from sealift.recipe.reader import RecipeFile
from sealift_agent import config
from sealift_agent.errors import AgentError
from sealift_runtime.errors import UsageError


def read(source: RecipeFile) -> config.Config | None:
    if not source.recipe.agent or source.recipe.start:
        return None
    try:
        return config.load(source.locate(source.recipe.config or ""))
    except AgentError as error:
        message, *problems = str(error).split("\n  ")
        raise UsageError(message, problems) from error
