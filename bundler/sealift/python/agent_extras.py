"""The agent's requirements. A library that only some agents use is in an extra, and only their bundles carry it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from sealift.python import sealift_sources
from sealift.python.database_drivers import database_dialects
from sealift.recipe.reader import RecipeFile

if TYPE_CHECKING:
    from sealift_agent.config import Config


class Usage(NamedTuple):
    config: "Config"
    tools: list[dict[str, Any]]  # as written, because they are validated only in the finished release
    source: RecipeFile

    def can_have(self, key: str) -> bool:
        """Whether the config has this key, or the recipe lets a site set it."""
        return bool(getattr(self.config, key)) or key in self.source.settings


# Each extra in pyproject.toml, and when an agent needs it.
_EXTRAS: dict[str, Callable[[Usage], bool]] = {
    "agent": lambda _: True,
    "ldap": lambda usage: usage.can_have("ldap_url"),
    "oidc": lambda usage: usage.can_have("oidc_issuer") and usage.can_have("jwt_roles"),
    "embeddings": lambda usage: usage.config.has_embeddings,
    "dameng": lambda usage: "dameng" in database_dialects(usage.tools, usage.source),
    "mysql": lambda usage: "mysql" in database_dialects(usage.tools, usage.source),
    "oracle": lambda usage: "oracle" in database_dialects(usage.tools, usage.source),
    "knowledge": lambda usage: bool(usage.config.collections),
}


def requirements(source: RecipeFile) -> list[str]:
    """A recipe with its own `start` has no config that the build can read, so it gets no extra library."""
    if source.agent_config is None:
        return sealift_sources.requirements_of(["agent"])
    usage = Usage(source.agent_config, source.agent_tools, source)
    return sealift_sources.requirements_of([extra for extra, is_needed in _EXTRAS.items() if is_needed(usage)])
