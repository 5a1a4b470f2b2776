"""The files of a release, listed by reference. Nothing is copied until the bundle is written."""

import filecmp
import fnmatch
import os
import posixpath
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sealift import listing
from sealift.cache import Cache
from sealift_runtime.errors import UsageError
from sealift_runtime.format import table

_MAX_LINK_STEPS = 4096  # a loop of links ends here


class Member(NamedTuple):
    type: str
    origin: str  # what added it, for error messages
    source: str | bytes = b""  # a path on the staging host, or the content itself
    size: int = 0
    executable: bool = False
    target: str = ""
    mtime_ns: int = 0
    public: bool = False  # someone else published it, so it is not scanned for our secrets


Run = dict[str, Member]  # members of one origin that follow each other in the file table, by path


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Matches a path if one of the shell patterns matches all of it, or its last components."""
    names = "|".join(fnmatch.translate(pattern.removeprefix("./").rstrip("/")) for pattern in patterns)
    return re.compile(f"(?:.*/)?(?:{names or '(?!)'})", re.DOTALL)


def follow_links(members: Mapping[str, Member | table.Entry], path: str) -> str | None:
    """The path of the member that `path` leads to, or None if there is no such member."""
    reached, remaining = "", path.split("/")[::-1]
    for _ in range(_MAX_LINK_STEPS):
        if not remaining:
            return reached
        step = posixpath.normpath(posixpath.join(reached, remaining.pop()))
        member = members.get(step)
        if member and member.type == "link":
            remaining += member.target.split("/")[::-1]
        elif member or step == ".":
            reached = step if member else ""
        else:
            break
    return None


class Payload:
    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self._problems: list[str] = []

    def add_bytes(self, path: str, content: bytes, origin: str, *, executable: bool = False) -> None:
        self._add(path, Member("file", origin, content, len(content), executable))

    def add_file(self, path: str, source: Path, origin: str, *, public: bool = False) -> None:
        self._add_regular_file(path, str(source), source.stat(), origin, public)

    def add_link(self, path: str, target: str, origin: str) -> None:
        self._add(path, Member("link", origin, target=target))

    def add_tree(
        self, dest: str, source: Path, origin: str, *, public: bool = False, skip: listing.Skip | None = None
    ) -> None:
        """Add a folder's content. `skip` is asked about each entry, and is given its path relative to `source`."""
        top = os.path.realpath(source)
        self._add_listed(dest, top, listing.walk(top, skip), origin, public)

    def add_cached_tree(self, dest: str, source: Path, origin: str, cache: Cache, *, public: bool = False) -> None:
        """The same for a folder that the cache gave, and so has listed already."""
        self._add_listed(dest, os.path.realpath(source), cache.content_of(source), origin, public)

    def merge(self, other: "Payload") -> None:
        self._problems += other._problems
        taken = {path: self.members[path] for path in sorted(other.members.keys() & self.members.keys())}
        self.members |= other.members
        self.members |= taken
        for path in taken:
            self._add(path, other.members[path])

    def resolve(self, path: str) -> str | None:
        return follow_links(self.members, path)

    def runs(self) -> list[Run]:
        """Every member in the order of the file table, cut wherever the origin changes."""
        runs: list[Run] = []
        origin = None
        for path in sorted(self.members):
            if (member := self.members[path]).origin != origin:
                runs.append(run := {})
                origin = member.origin
            run[path] = member
        return runs

    def require_shippable(self, entries: Iterable[table.Entry] | None = None) -> None:
        """Raises if the format cannot carry some members. A caller that has their table entries may pass those."""
        members = self.members
        if entries is None:
            entries = (table.Entry(path, members[path].type, target=members[path].target) for path in sorted(members))
        problems = self._problems + table.problems(entries)
        if len(members) > table.MAX_ENTRIES:
            problems.append(f"there are {len(members)} files and folders, and the limit is {table.MAX_ENTRIES}")
        if problems:
            remedy = "Rename or move them, or leave them out with `exclude` under `files`."
            raise UsageError("some files cannot go into a release", problems, remedy=remedy)

    def _add_listed(self, dest: str, top: str, found: Iterable[listing.Listed], origin: str, public: bool) -> None:
        prefix, folder = "" if dest == "." else f"{dest}/", Member("dir", origin)
        if prefix:
            self._add(dest, folder)
        for relative, entry in found:
            if entry.is_symlink():
                self._add_found_link(prefix + relative, entry.path, top, origin)
            elif entry.is_dir():
                self._add(prefix + relative, folder)
            else:
                self._add_regular_file(prefix + relative, entry.path, entry.stat(), origin, public)

    def _add_regular_file(self, path: str, source: str, status: os.stat_result, origin: str, public: bool) -> None:
        if stat.S_ISREG(status.st_mode):
            executable = bool(status.st_mode & stat.S_IXUSR)
            self._add(path, Member("file", origin, source, status.st_size, executable, "", status.st_mtime_ns, public))
        else:
            self._problems.append(f"{source}: expected a file, a folder or a link, found a device, pipe or socket")

    def _add_found_link(self, path: str, source: str, top: str, origin: str) -> None:
        target, real = os.readlink(source), os.path.realpath(source)
        if not os.path.exists(real):
            self._problems.append(f"{source}: this link is broken; its target {target} does not exist")
        elif os.path.commonpath([real, top]) != top:
            self._problems.append(f"{source}: this link points to {target}, which is outside {top}")
        else:
            if not table.link_stays_inside(source[len(top) + 1 :], target):
                target = os.path.relpath(real, os.path.dirname(source))
            self.add_link(path, target, origin)

    def _add(self, path: str, member: Member) -> None:
        parent = path.rpartition("/")[0]
        if parent and parent not in self.members and parent != table.METADATA:
            self._add(parent, Member("dir", member.origin))
        first = self.members.setdefault(path, member)
        if first is not member and not _is_same(first, member):
            self._problems.append(f"{path}: {first.origin} and {member.origin} put different content at this path")


def _is_same(one: Member, other: Member) -> bool:
    if (one.type, one.target, one.size) != (other.type, other.target, other.size):
        return False
    if isinstance(one.source, str) and isinstance(other.source, str):
        return filecmp.cmp(one.source, other.source, shallow=False)
    contents = {
        Path(source).read_bytes() if isinstance(source, str) else source for source in (one.source, other.source)
    }
    return len(contents) == 1
