"""The build cache. Each entry is a folder, stored under a digest of the inputs that it was made from."""

import hashlib
import json
import os
import re
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sealift import listing
from sealift.kit.installed import CACHE, Kit
from sealift_runtime import __version__, disk
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError

Make = Callable[[Path, Path], None]  # fills the first folder; the second is a work folder that survives an interruption


class CacheEntry(NamedTuple):
    name: str
    bytes: int
    idle_days: float

    @property
    def kind(self) -> str:
        return kind_of(self.name)


class OfflineError(SealiftError):
    """A step needs the network, and this command may not use it."""


def kind_of(entry_name: str) -> str:
    return re.sub(r"-[0-9a-f]{20}$", "", entry_name)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Cache:
    def __init__(self, root: Path | None = None, *, offline: bool = False, kit: Kit | None = None) -> None:
        """A kit is a second, read-only store of entries. With one, the network is never used."""
        if root is None:
            import platformdirs

            root = Path(os.environ.get("SEALIFT_CACHE") or platformdirs.user_cache_path("sealift"))
        self.root = root.resolve()
        self.kit = kit
        self.offline = offline or kit is not None
        self.steps_run: list[str] = []
        self.used: dict[str, Path] = {}  # the folder of each entry that was asked for, by the entry's name
        self._entries = self.root / "sealift-steps"
        self._listings: dict[Path, list[listing.Listed]] = {}
        self._listing_lock = threading.Lock()  # threads that list at once mostly wait for the interpreter lock

    def area(self, name: str) -> Path:
        """A folder for a library's own cache, or for temporary files."""
        folder = self._entries / name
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
    def in_use(self, *, exclusive: bool = False) -> Iterator[None]:
        """Several builds can share a cache. Pruning is exclusive, so it waits for all of them."""
        self._entries.mkdir(parents=True, exist_ok=True)
        with disk.locked(self._entries / ".lock", f"other builds that use the cache {self.root}", shared=not exclusive):
            yield

    def require_network(self, activity: str, instead: str = "") -> None:
        """Call this before any use of the network. `instead` says how to do without it."""
        if self.kit:
            remedy = "Undo the change to the recipe that needs it, or ask the builders for a kit that has it."
            raise OfflineError(f"the kit does not have what this step needs: {activity}", remedy=instead or remedy)
        if self.offline:
            raise OfflineError(
                f"--offline was given, but the next step needs the network: {activity}",
                remedy=f"Run the command once without --offline and with the same cache. {instead}".strip(),
            )

    def get_or_make(
        self, kind: str, inputs: object, make: Make, activity: str = "", *, needs_network: bool = False
    ) -> Path:
        """The entry's folder. `make` is called unless an earlier build left the entry complete and unchanged."""
        name = _entry_name(kind, inputs)
        if known := self.used.get(name) or (self.kit and self.kit.entry_folder(name)):
            return known
        archive = self.kit.entry_archive(name) if self.kit else None
        folder = self.area(f"kit-{name}" if archive else name)  # a kit's copy leaves out what a site does not need
        out, work, stamp = folder / "out", folder / "work", folder / "done"
        with disk.locked(folder / "lock", f"another build that is {activity or f'making {kind}'}"):
            if not self._is_complete(folder):
                if needs_network and not archive:
                    self.require_network(activity or f"a download for {kind}")
                if activity and not archive:
                    say(activity)
                stamp.unlink(missing_ok=True)
                disk.remove_tree(out)
                out.mkdir()
                work.mkdir(exist_ok=True)
                if archive:
                    with tarfile.open(archive) as opened:
                        opened.extractall(out, filter="tar")
                else:
                    make(out, work)
                    self.steps_run.append(kind)
                disk.remove_tree(work)
                disk.flush_tree(out)
                self._listings[out] = list(listing.walk(str(out)))
                disk.write_file(stamp, _stamp(self._listings[out]).encode())
        self.used[name] = out
        return out

    def find(self, kind: str, inputs: object) -> Path | None:
        """The folder of an entry of plain files, if it is already there."""
        return self._find(_entry_name(kind, inputs))

    def find_all(self, kind: str) -> list[Path]:
        stores = [self._entries, *([self.kit.folder / CACHE] if self.kit else [])]
        names = {path.name for store in stores for path in store.glob(f"{kind}-*") if kind_of(path.name) == kind}
        return list(filter(None, map(self._find, sorted(names))))

    def _find(self, name: str) -> Path | None:
        if self.kit and (carried := self.kit.entry_folder(name)):
            return carried
        return self._entries / name / "out" if self._is_complete(self._entries / name) else None

    def _is_complete(self, entry: Path) -> bool:
        with self._listing_lock, suppress(FileNotFoundError):
            stamp, found = (entry / "done").read_text(), list(listing.walk(str(entry / "out")))
            if stamp == _stamp(found):
                self._listings[entry / "out"] = found
                return True
        return False

    def content_of(self, folder: Path) -> list[listing.Listed]:
        """The content of an entry's folder, as it was when the entry was checked."""
        return self._listings.get(folder) or list(listing.walk(os.path.realpath(folder)))

    def entry_holding(self, files: Iterable[str | bytes]) -> str | None:
        """The name of one entry that has some of the files, if all are in entries that this command has asked for."""
        top, names = f"{self._entries}/", set()
        for file in files:
            if not (isinstance(file, str) and file.startswith(top)):
                return None
            names.add(file[len(top) :].partition("/")[0])
        return min(names) if names and all(name.removeprefix("kit-") in self.used for name in names) else None

    def entries(self) -> list[CacheEntry]:
        return [
            CacheEntry(
                folder.name,
                sum(_file_sizes(folder)),
                (time.time() - folder.stat().st_mtime) / 86400,
            )
            for folder in sorted(self._entries.glob("[!.]*"))
        ]

    def prune(self, idle_days: float) -> list[CacheEntry]:
        with self.in_use(exclusive=True):
            unused = [item for item in self.entries() if item.idle_days >= idle_days]
            for item in unused:
                disk.remove_tree(self._entries / item.name)
        return unused


def _entry_name(kind: str, inputs: object) -> str:
    return f"{kind}-{digest([__version__, inputs])[:20]}"


def _stamp(found: list[listing.Listed]) -> str:
    """From each file's name, size and time. That is enough to notice that someone has changed or deleted one."""
    files = ((f"/{relative}", entry.stat(follow_symlinks=False)) for relative, entry in found if not entry.is_dir())
    return digest(sorted((name, status.st_size, status.st_mtime_ns) for name, status in files))


def _file_sizes(folder: Path) -> Iterator[int]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # another build is removing its temporary files
                yield os.lstat(os.path.join(parent, name)).st_size
