"""What the agent says of its own files, as the bundler's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sealift_agent.errors import AgentError
from sealift_runtime.errors import UsageError


@contextmanager
def explained(*, inside: Path | None = None, remedy: str = "") -> Iterator[None]:
    """Paths are told from `inside` on."""
    try:
        yield
    except AgentError as error:
        message, *problems = (str(error).replace(f"{inside}/", "") if inside else str(error)).split("\n  ")
        raise UsageError(message, problems, remedy=remedy) from error
