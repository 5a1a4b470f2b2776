"""What a rehearsal will do and what came of it, as the build and the rehearsal's process send them to each other."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from sealift.recipe.keys.staging import Smoke

Isolation = Literal["namespaces", "seccomp"]
ENVIRONMENT = {"SEALIFT_REHEARSAL": "1"}  # the runtime passes this on to the application
BEGIN = b"begin"  # the build sends this once the bundle is complete
WORKSPACE = "workspace"  # in the scratch folder
INSTALL_ROOT, TRUST, HOME, VALUES = "app", "trust.jsonl", "home", "home/values.json"  # in the workspace
# Runs its arguments as a command, once the release's folders accept new files.
UNLOCK = ("/bin/sh", "-c", 'find "$SEALIFT_RELEASE_DIR" -type d -exec chmod u+w {} + && exec "$@"', "sh")


class Script(BaseModel):
    """A relative path in it starts at the install root."""

    has_program: bool = True
    is_supervised: bool = False  # the runtime stays, as the parent of several processes
    has_health_check: bool = False
    as_root: bool = False
    probes: list[list[str]] = []
    ready: str | None = None
    steps: list[Smoke] = []
    independent_steps: int = 0  # so many of the first steps need no running application
    timeout: int = 0
    allow: list[str] = []
    values: dict[str, str] = {}  # for the required settings
    secret_keys: list[str] = []
    tls: tuple[Path, Path] | None = None  # where the host will have its certificate and key

    # For `prepare` and `capture`.
    is_online: bool = False
    download_home: Path | None = None  # its $HOME, in place of the state folder. It may add files to its release too.
    step_title: str = "the smoke step"


class Plan(BaseModel):
    script: Script
    isolation: Isolation
    scratch: Path
    runtime: Path  # the folder of the frozen runtime
    bundle_fd: int
    rootfs: Path | None  # with namespaces: the template of the target's root file system
    release_in_memory: bool  # with namespaces: the release is installed on a tmpfs
    tls: list[tuple[Path, str]]  # a throwaway certificate and its key, for the paths in the script
    hidden: list[Path]  # with seccomp: folders of the staging host that the application must not read


class Outcome(BaseModel):
    failure: str | None = None
    details: list[str] = []
    used_network: bool = False
    answers: list[str] = []


def workspace_in_sandbox(isolation: Isolation, scratch: Path) -> Path:
    return Path("/srv") if isolation == "namespaces" else scratch / WORKSPACE
