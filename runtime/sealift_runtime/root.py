"""An install root: the releases of one application, the link to the active one, its trust and its state."""

import fcntl
import os
import re
import struct
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sealift_runtime import disk
from sealift_runtime.errors import ChangedError, SealiftError
from sealift_runtime.trust import Trust
from sealift_runtime.trust_store import TrustStore

PROGRAM = "sealift-runtime"

_RELEASE = re.compile(r"[^.].*-[0-9a-f]{12}(\.[0-9]+)?")
_FLOCK = "hhqqi4x"  # struct flock on 64-bit Linux
_KINDS = ("foreground", "detached", "systemd")  # told by how many bytes the lock covers


def folder_name(version: str, release_id: str) -> str:
    """A release's folder has this name, and a further copy of it a number after that."""
    return f"{version}-{release_id[:12]}"


class Runner(NamedTuple):
    pid: int
    kind: str


class Root:
    def __init__(self, path: Path, *, resolve: bool = True) -> None:
        """A path on another host is not resolved on this one."""
        self.path = path.resolve() if resolve else path
        self.releases = self.path / "releases"
        self.staging = self.releases / ".staging"  # beside its destination, so a rename keeps SELinux labels
        self.current, self.previous, self.staged = (self.path / name for name in ("current", "previous", "staged"))
        self.written = self.state, self.logs, self.run = [self.path / name for name in ("state", "logs", "run")]
        self.snapshots = self.path / "snapshots"
        self.config = self.path / "config"
        self.store = TrustStore(self.path / "trust")
        self.matrix = self.path / "matrix.toml"  # the site's own rules, if it has any
        self.history = self.path / "history.jsonl"
        self.journal = self.path / "switch.json"
        self.service = self.path / "service.json"
        self.lock = self.path / "install.lock"

    @cached_property
    def runtime(self) -> "Root":
        return Root(self.path / "runtime")

    def create(self) -> None:
        os.umask(0o022)
        for folder in (self.releases, self.store.folder):
            folder.mkdir(parents=True, exist_ok=True)
        for folder in self.written:
            folder.mkdir(mode=0o755 if folder == self.run else 0o700, exist_ok=True)

    def pinned_trust(self) -> Trust | None:
        return self.store.load(self.current.resolve().name)

    def trust(self) -> Trust:
        if pinned := self.pinned_trust():
            return pinned
        raise ChangedError(f"{self.store.folder} holds no keys", remedy="Install the bundle again with --trust FILE.")

    def active(self) -> Path:
        """The active release's folder. Resolve it once, so that an install cannot switch it under you."""
        if not os.path.lexists(self.current):
            first = "activate --root DIR" if self.staged.exists() else "install BUNDLE --root DIR --trust FILE"
            raise SealiftError(f"nothing is installed in {self.path}", remedy=f"Run `sealift-runtime {first}`.")
        folder = self.current.resolve()
        if folder.parent != self.releases.resolve() or not folder.is_dir():
            raise ChangedError(f"{self.current} should be a link to a folder in {self.releases}")
        return folder

    def kept(self) -> list[Path]:
        return sorted(folder for folder in self.releases.glob("*") if _RELEASE.fullmatch(folder.name))

    def copies(self, version: str, release_id: str) -> list[Path]:
        return [folder for folder in self.kept() if folder.name.startswith(folder_name(version, release_id))]

    def is_active(self, version: str, release_id: str) -> bool:
        """By the link alone, since the folder may be gone."""
        return self.current.resolve().name.startswith(folder_name(version, release_id))

    def link(self, folder: Path, link: Path | None = None) -> None:
        """Point `current`, or another of the links, at a release."""
        disk.point(link or self.current, Path(self.releases.name, folder.name))

    def discard(self, folder: Path, *, with_settings: bool = True) -> None:
        """Out of sight first, so that no half of a release is ever kept."""
        if with_settings:
            (self.config / folder.name).unlink(missing_ok=True)
        disk.remove_tree(self.staging)
        disk.rename(folder, self.staging)
        disk.remove_tree(self.staging)
        if self.staged.is_symlink() and not self.staged.exists():
            self.staged.unlink()

    def is_restoring(self) -> bool:
        return b'"restore": "' in disk.read_foreign(self.journal, 1 << 16)

    def claim_run(self, kind: str) -> None:
        """Mark this process as the running application. The lock outlives `exec` and dies with the process."""
        self.run.mkdir(parents=True, exist_ok=True)
        opened = os.open(self.run / "lock", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
        fd = fcntl.fcntl(opened, fcntl.F_DUPFD, 100)  # inherited, and out of reach of a script's `exec 3<`
        os.close(opened)
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, _KINDS.index(kind) + 1)
        except (BlockingIOError, PermissionError):
            self.require_idle()
            raise

    def require_idle(self) -> None:
        if runner := self.runner():
            message = f"the application in {self.path} is already running, as process {runner.pid}"
            raise SealiftError(message, remedy="`sealift-runtime stop` ends it.")

    def runner(self) -> Runner | None:
        """Asked of the kernel, so it is never stale, and the application cannot name another process."""
        try:
            fd = os.open(self.run / "lock", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        try:
            answer = fcntl.fcntl(fd, fcntl.F_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0))
        finally:
            os.close(fd)
        lock, _, _, length, pid = struct.unpack(_FLOCK, answer)
        return None if lock == fcntl.F_UNLCK else Runner(pid, _KINDS[(length - 1) % len(_KINDS)])
