"""A build is a list of steps, each a function from inputs to files, kept under a digest of those inputs."""

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sealift_runtime import __version__, disk
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError

Make = Callable[[Path, Path], None]  # fills the first folder; the second is scratch that survives an interruption


class Item(NamedTuple):
    name: str
    bytes: int
    idle_days: float

    @property
    def kind(self) -> str:
        return re.sub(r"-[0-9a-f]{20}$", "", self.name)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Cache:
    def __init__(self, root: Path | None = None, *, offline: bool = False) -> None:
        if root is None:
            import platformdirs

            root = platformdirs.user_cache_path("sealift")
        self.root = root.resolve()
        self.offline = offline
        self.steps_run: list[str] = []
        self._steps = self.root / "sealift-steps"
        self._proven: set[Path] = set()

    def area(self, name: str) -> Path:
        """A folder for a library that keeps a cache of its own, or for scratch files."""
        folder = self._steps / name
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return folder

    @contextmanager
    def scratch(self, area: str) -> Iterator[Path]:
        """A folder that is removed afterwards, even if it has become read-only."""
        folder = Path(tempfile.mkdtemp(dir=self.area(area)))
        try:
            yield folder
        finally:
            disk.remove_tree(folder)

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Any number of builds share a cache. Pruning waits for them all."""
        self._steps.mkdir(parents=True, exist_ok=True)
        with disk.locked(self._steps / ".lock", f"other users of {self.root}", shared=not alone):
            yield

    def require_network(self, doing: str) -> None:
        if self.offline:
            raise SealiftError(
                f"--offline was given, but the cache is not enough: the next step is {doing}",
                remedy="Build once with the network and the same --cache.",
            )

    def step(self, kind: str, inputs: object, make: Make, doing: str = "", *, fetches: bool = False) -> Path:
        """The step's output folder, made now unless an earlier build left it whole."""
        folder = self.area(f"{kind}-{digest([__version__, inputs])[:20]}")
        out, work, seal = folder / "out", folder / "work", folder / "done"
        if out in self._proven:
            return out
        with disk.locked(folder / "lock", f"another build that is {doing or f'making {kind}'}"):
            if not (seal.exists() and seal.read_text() == digest(sorted(_listing(out)))):
                if fetches:
                    self.require_network(doing or f"a download for {kind}")
                if doing:
                    say(doing)
                seal.unlink(missing_ok=True)
                disk.remove_tree(out)
                out.mkdir()
                work.mkdir(exist_ok=True)
                make(out, work)
                disk.remove_tree(work)
                disk.flush_tree(out)
                disk.write_file(seal, digest(sorted(_listing(out))).encode())
                self.steps_run.append(kind)
        self._proven.add(out)
        return out

    def items(self) -> list[Item]:
        return [
            Item(
                folder.name,
                sum(size for _, size, _ in _listing(folder)),
                (time.time() - folder.stat().st_mtime) / 86400,
            )
            for folder in sorted(self._steps.glob("[!.]*"))
        ]

    def prune(self, idle_days: float) -> list[Item]:
        with self.in_use(alone=True):
            unused = [item for item in self.items() if item.idle_days >= idle_days]
            for item in unused:
                disk.remove_tree(self._steps / item.name)
        return unused


def _listing(folder: Path) -> Iterator[tuple[str, int, int]]:
    """Names, sizes and times: enough to notice that a cleaner or a hand has been in a step's output."""
    for parent, _, names in os.walk(folder):
        for name in names:
            status = os.lstat(path := os.path.join(parent, name))
            yield path[len(str(folder)) :], status.st_size, status.st_mtime_ns
