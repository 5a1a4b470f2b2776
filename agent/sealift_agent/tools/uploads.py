"""Give a tool the uploads that its arguments name, as real files that exist only during the call.

Until then the arguments keep the references. An approval is thus for the same call on every host.
"""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sealift_agent import disk, values
from sealift_agent.config import Config
from sealift_agent.documents import Location
from sealift_agent.errors import Failure
from sealift_agent.schemas import Json
from sealift_agent.tools import paths
from sealift_agent.tools.spec import ProcessOptions
from sealift_agent.uploads import Upload, Uploads, is_reference

if TYPE_CHECKING:  # `check` starts the sandbox, and does not need SQLAlchemy
    from sealift_agent.tools.call import GatewayCall


def folder_for(config: Config, process: ProcessOptions | None) -> Path:
    """Each program has its own. An MCP server outlives a call, so its sandbox must allow the folder from the start."""
    program = values.digest(getattr(process, "command", None))[:16]
    return config.scratch / f"{disk.THIS_PROCESS}-uploads" / program


def named_by(call: "GatewayCall", uploads: Uploads) -> dict[Location, Upload]:
    """Raises `Failure` unless each one belongs to the user."""
    found = paths.path_arguments(call.tool.arguments_schema, call.arguments)
    given = {at: paths.value_at(call.arguments, at) for at, _ in found}
    return {at: uploads.find(call.run.user, text) for at, text in given.items() if is_reference(text)}


@contextmanager
def as_files(call: "GatewayCall", uploads: Uploads) -> Iterator[Json]:
    """Yields the arguments, with a path in place of each reference."""
    named = named_by(call, uploads)
    arguments = copy.deepcopy(call.arguments) if named else call.arguments
    with ExitStack() as stack:
        for at, upload in named.items():
            try:
                (parent := folder_for(call.run.config, call.tool.process)).mkdir(0o700, parents=True, exist_ok=True)
                path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)), upload.name).resolve()
                with path.open("xb") as file:
                    file.writelines(uploads.parts(upload))
            except OSError as error:
                message = f"Cannot copy {upload.name} for {call.tool.name}: {error.strerror}."
                raise Failure("file_unreadable", message, retryable=True) from error
            paths.value_at(arguments, at[:-1])[at[-1]] = str(path)
        yield arguments
