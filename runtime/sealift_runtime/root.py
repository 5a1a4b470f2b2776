"""An install root: the releases of one application, the link to the active one, its trust and its state."""

import fcntl
import os
import struct
from pathlib import Path

from sealift_runtime import disk
from sealift_runtime.errors import ChangedError, SealiftError, UsageError
from sealift_runtime.trust import Trust

MAX_TRUST_FILE = 1 << 20
_FLOCK = "hhqqi4x"  # struct flock on 64-bit Linux


def read_trust(path: Path) -> Trust:
    try:
        with path.open("rb") as file:
            return Trust.decode(file.read(MAX_TRUST_FILE), str(path))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", remedy="--trust takes the signer's .pub file.") from error


class Root:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.releases = self.path / "releases"
        self.staging = self.releases / ".staging"  # beside its destination, so a rename keeps SELinux labels
        self.current = self.path / "current"
        self.state = self.path / "state"
        self.logs = self.path / "logs"
        self.matrix = self.path / "matrix.toml"  # the site's own rules, if it has any
        self.install_lock = self.path / "install.lock"
        self._run_lock = self.state / "run.lock"
        self._keys = self.path / "trust" / "keys.pem"

    def create(self) -> None:
        for folder in (self.releases, self._keys.parent):
            folder.mkdir(parents=True, exist_ok=True)
        for folder in (self.state, self.logs):
            folder.mkdir(mode=0o700, exist_ok=True)

    def pinned_trust(self) -> Trust | None:
        try:
            return read_trust(self._keys) if self._keys.exists() else None
        except UsageError as error:
            remedy = "Copy the signer's .pub file over it."
            raise ChangedError("the pinned keys are damaged", [error.message], remedy=remedy) from error

    def pin(self, trust: Trust) -> None:
        disk.write_file(self._keys, trust.encode())

    def trust(self) -> Trust:
        if pinned := self.pinned_trust():
            return pinned
        raise ChangedError(f"{self._keys} is missing", remedy="Install the bundle again with --trust FILE.")

    def active(self) -> Path:
        """The active release's folder. Resolve it once, so that an install cannot switch it under you."""
        if not os.path.lexists(self.current):
            raise SealiftError(
                f"nothing is installed in {self.path}",
                remedy="Run `sealift-runtime install BUNDLE --root DIR --trust FILE`.",
            )
        folder = self.current.resolve()
        if folder.parent != self.releases.resolve() or not folder.is_dir():
            raise ChangedError(f"{self.current} should be a link to a folder in {self.releases}")
        return folder

    def kept(self) -> list[Path]:
        return sorted(folder for folder in self.releases.iterdir() if folder != self.staging)

    def activate(self, folder: Path) -> None:
        link = self.path / ".current"
        link.unlink(missing_ok=True)
        link.symlink_to(folder.relative_to(self.path))
        disk.rename(link, self.current)

    def claim_run(self) -> None:
        """Mark this process as the running application. The lock outlives `exec` and dies with the process."""
        self.state.mkdir(mode=0o700, exist_ok=True)
        with self._run_lock.open("ab") as file:
            fd = fcntl.fcntl(file, fcntl.F_DUPFD, 100)  # inherited, and out of reach of a script's `exec 3<`
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            message = f"the application in {self.path} is already running, as process {self.running_pid()}"
            raise SealiftError(message, remedy="Stop that process first.") from error

    def running_pid(self) -> int | None:
        try:
            with self._run_lock.open("rb") as file:
                answer = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0))
        except FileNotFoundError:
            return None
        kind, _, _, _, pid = struct.unpack(_FLOCK, answer)
        return None if kind == fcntl.F_UNLCK else int(pid)
