"""The files of a release, gathered by reference. Nothing is copied until the bundle is written."""

import filecmp
import fnmatch
import os
import posixpath
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sealift_runtime.errors import UsageError
from sealift_runtime.format import table


class Member(NamedTuple):
    type: str
    origin: str  # who asked for it
    source: str | bytes = b""  # a path on the staging host, or the content itself
    size: int = 0
    executable: bool = False
    target: str = ""
    mtime_ns: int = 0
    public: bool = False  # published by someone else, so no secret of ours


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Matches a path that one of the shell patterns names, whole or by its last parts."""
    names = "|".join(fnmatch.translate(pattern.removeprefix("./").rstrip("/")) for pattern in patterns)
    return re.compile(f"(?:.*/)?(?:{names or '(?!)'})", re.DOTALL)


class Payload:
    def __init__(self, never: Iterable[Path] = ()) -> None:
        self.members: dict[str, Member] = {}
        self._problems: list[str] = []
        self._never = {os.path.realpath(path) for path in never}

    def add_bytes(self, path: str, content: bytes, origin: str, *, executable: bool = False) -> None:
        self._add(path, Member("file", origin, content, len(content), executable))

    def add_file(self, path: str, source: Path, origin: str, *, public: bool = False) -> None:
        self._add_found(path, str(source), source.stat(), origin, public)

    def add_link(self, path: str, target: str, origin: str) -> None:
        self._add(path, Member("link", origin, target=target))

    def add_tree(
        self,
        dest: str,
        source: Path,
        origin: str,
        *,
        exclude: Iterable[str] = (),
        public: bool = False,
        yielding: re.Pattern[str] | None = None,
    ) -> None:
        """Add a folder's content. A `yielding` path that is already taken is left out, not a clash."""
        top, excluded = os.path.realpath(source), matcher(exclude) if exclude else None
        prefix = "" if dest == "." else f"{dest}/"
        if prefix:
            self._add(dest, Member("dir", origin))
        folders = [""]
        while folders:
            inside = folders.pop()
            with os.scandir(f"{top}/{inside}") as items:
                for item in items:
                    relative = inside + item.name
                    if item.path in self._never or (excluded and excluded.match(relative)):
                        continue
                    if item.is_symlink():
                        self._add_link(prefix + relative, item.path, top, origin)
                    elif item.is_dir():
                        self._add(prefix + relative, Member("dir", origin))
                        folders.append(f"{relative}/")
                    elif not (yielding and prefix + relative in self.members and yielding.fullmatch(relative)):
                        self._add_found(prefix + relative, item.path, item.stat(), origin, public)

    def resolve(self, path: str) -> str | None:
        """The member that `path` leads to through any links, or None."""
        reached, rest = "", path.split("/")[::-1]
        for _ in range(4096):  # a loop of links ends here
            if not rest:
                return reached
            step = posixpath.normpath(posixpath.join(reached, rest.pop()))
            member = self.members.get(step)
            if member and member.type == "link":
                rest += member.target.split("/")[::-1]
            elif member or step == ".":
                reached = step if member else ""
            else:
                break
        return None

    def sorted_members(self) -> list[tuple[str, Member]]:
        """Everything in table order. Raises with all that the format cannot carry."""
        members = sorted(self.members.items())
        entries = (table.Entry(path, member.type, target=member.target) for path, member in members)
        problems = self._problems + table.problems(entries)
        if len(members) > table.MAX_ENTRIES:
            problems.append(f"{len(members)} files and folders; the limit is {table.MAX_ENTRIES}")
        if problems:
            remedy = "Rename or move them, or leave them out with `exclude` under `files`."
            raise UsageError("some files cannot go into a release", problems, remedy=remedy)
        return members

    def _add_found(self, path: str, source: str, status: os.stat_result, origin: str, public: bool) -> None:
        if stat.S_ISREG(status.st_mode):
            executable = bool(status.st_mode & stat.S_IXUSR)
            self._add(path, Member("file", origin, source, status.st_size, executable, "", status.st_mtime_ns, public))
        else:
            self._problems.append(f"{source}: expected a file, a folder or a link, found a device, pipe or socket")

    def _add_link(self, path: str, source: str, top: str, origin: str) -> None:
        target, real = os.readlink(source), os.path.realpath(source)
        if not os.path.exists(real):
            self._problems.append(f"{source}: the link to {target} leads nowhere")
        elif os.path.commonpath([real, top]) != top:
            self._problems.append(f"{source}: the link to {target} leads out of {top}")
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
            self._problems.append(f"{path}: comes from both {first.origin} and {member.origin}")


def _is_same(one: Member, other: Member) -> bool:
    if (one.type, one.target, one.size) != (other.type, other.target, other.size):
        return False
    if isinstance(one.source, str) and isinstance(other.source, str):
        return filecmp.cmp(one.source, other.source, shallow=False)
    contents = {
        Path(source).read_bytes() if isinstance(source, str) else source for source in (one.source, other.source)
    }
    return len(contents) == 1
