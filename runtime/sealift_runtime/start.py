"""Become the application, in a clean environment, once its release has been proven."""

import os
import signal
from collections.abc import Collection
from typing import NoReturn

from sealift_runtime.check import Installed, authenticate, check
from sealift_runtime.errors import SealiftError
from sealift_runtime.fit.admit import admit
from sealift_runtime.root import Root

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TERM", "TMPDIR", "USER", "LOGNAME")


def start(root: Root, despite: Collection[str] = ()) -> NoReturn:
    installed = authenticate(root.active(), root.trust())
    admit(installed.release.host, root, despite)
    check(installed)
    root.claim_run()
    # The proven folder, not the link to it, which an install may switch at any time.
    os.chdir(installed.folder)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and `exec` would pass that on
        signal.signal(number, signal.SIG_DFL)
    command = [argument.encode() for argument in installed.release.start]
    try:
        os.execvpe(command[0], command, environment(root, installed))
    except OSError as error:
        raise SealiftError(
            f"cannot run {installed.release.start[0]}: {error.strerror}",
            remedy="Make sure that its interpreter is on this host, and that the root is not mounted noexec.",
        ) from error


def environment(root: Root, installed: Installed) -> dict[bytes, bytes]:
    programs = installed.folder / "env" / "bin"
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
        "PATH": f"{programs}:{SYSTEM_PATH}" if programs.is_dir() and ":" not in str(programs) else SYSTEM_PATH,
        "HOME": str(root.state),
        "SEALIFT_RELEASE_DIR": str(installed.folder),
        "SEALIFT_RELEASE_ID": installed.release_id,
        "SEALIFT_STATE_DIR": str(root.state),
        "SEALIFT_LOG_DIR": str(root.logs),
        # For any Python that the application starts: write nothing here, and run nothing from outside.
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONNOUSERSITE": "1",
    }
    local = {name.encode(): os.fsencode(value) for name, value in variables.items()}
    return local | {name.encode(): value.encode() for name, value in installed.release.env.items()}
