"""An install root: the releases of one application, the link to the active one, its trust and its state."""

import fcntl
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sealift_runtime import disk
from sealift_runtime.errors import ChangedError, SealiftError
from sealift_runtime.trust import Trust
from sealift_runtime.trust_store import TrustStore

_RELEASE = re.compile(r"[^.].*-[0-9a-f]{12}(\.[0-9]+)?")  # the version, the start of the id, and which copy
_FLOCK = "hhqqi4x"  # struct flock on 64-bit Linux


class Root:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.releases = self.path / "releases"
        self.staging = self.releases / ".staging"  # beside its destination, so a rename keeps SELinux labels
        self.current = self.path / "current"
        self.state = self.path / "state"
        self.logs = self.path / "logs"
        self.matrix = self.path / "matrix.toml"  # the site's own rules, if it has any
        self._run_lock = self.state / "run.lock"
        self.store = TrustStore(self.path / "trust")

    def create(self) -> None:
        for folder in (self.releases, self.store.folder):
            folder.mkdir(parents=True, exist_ok=True)
        for folder in (self.state, self.logs):
            folder.mkdir(mode=0o700, exist_ok=True)

    def pinned_trust(self) -> Trust | None:
        return self.store.load(self.current.resolve().name)

    def trust(self) -> Trust:
        if pinned := self.pinned_trust():
            return pinned
        raise ChangedError(f"{self.store.folder} holds no keys", remedy="Install the bundle again with --trust FILE.")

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
        return sorted(folder for folder in self.releases.iterdir() if _RELEASE.fullmatch(folder.name))

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One change to a root at a time."""
        os.umask(0o022)
        with disk.locked(self.path / "install.lock", f"another change to {self.path}"):
            yield

    def activate(self, folder: Path, trust: Trust) -> None:
        """The release and the trust that it needs take effect together, with the switch of the link."""
        self.store.prepare(trust, folder.name, self.current.resolve().name)
        link = self.path / ".current"
        link.unlink(missing_ok=True)
        link.symlink_to(folder.relative_to(self.path))
        disk.rename(link, self.current)
        self.store.pin(trust)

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
