"""A digest of what a tool does, the same on every host and in every release that leaves the tool alone."""

import hashlib
import os

from sealift_agent import values
from sealift_agent.config import Config
from sealift_agent.tools.spec import Tool

_TUNING = {"group", "roles", "timeout", "max_retries", "max_output_bytes", "cache_ttl", "breaker"} | {
    *("system", "rate_limit", "burst", "max_concurrency")
}


def digest(tool: Tool, config: Config) -> str:
    """Of its keys, and of the files beside the config that its command names."""
    written = values.dump(tool.model_dump(mode="json", exclude=_TUNING, exclude_defaults=True))
    for name in ("state_dir", "folder"):
        written = written.replace(values.dump(str(config.places[name]))[:-1], f'"{name}')
    programs = []
    for word in tool.words:
        if not os.path.isabs(word) and os.path.isfile(path := config.folder / word):
            with path.open("rb") as file:
                programs.append(hashlib.file_digest(file, "sha256").hexdigest())
    return values.digest([values.parse(written), programs])
