"""The application's state: which version it has, and snapshots of it. A snapshot is taken while nothing runs."""

import itertools
import os
import re
from pathlib import Path

from sealift_runtime import disk
from sealift_runtime.errors import SealiftError, UnfitError
from sealift_runtime.format.documents import Release
from sealift_runtime.root import Root

_MARK = ".sealift-state-version"  # inside the state, so that it goes wherever the state goes
_SNAPSHOT = re.compile(r"([0-9]+)-state([0-9]+)-.*")


def version(root: Root, active: Release | None) -> int | None:
    """The highest that may have written to it. None if there is no state."""
    if not root.state.is_dir() or not set(os.listdir(root.state)) - {_MARK}:
        return None
    return max(_marked(root), active.state_version if active else 0)


def claim(root: Root, release: Release) -> None:
    """Before a start: a release never sees state that a later one has written."""
    root.state.mkdir(mode=0o700, exist_ok=True)
    if (found := version(root, None) or 0) > release.state_version:
        message = f"the state has version {found}, and {release.name} {release.version} reads {release.state_version}"
        raise UnfitError(message, remedy="Install a release that reads it, or run `rollback --restore-state`.")
    if _marked(root) != release.state_version:
        disk.write_file(root.state / _MARK, b"%d\n" % release.state_version)


def snapshots(root: Root) -> list[Path]:
    """The oldest first."""
    found = root.snapshots.iterdir() if root.snapshots.is_dir() else ()
    return sorted((each for each in found if _SNAPSHOT.fullmatch(each.name)), key=lambda each: _numbers(each)[0])


def newest_readable(root: Root, release: Release) -> Path | None:
    return next((each for each in reversed(snapshots(root)) if _numbers(each)[1] <= release.state_version), None)


def snapshot(root: Root, state_version: int, label: str) -> Path:
    root.snapshots.mkdir(mode=0o700, exist_ok=True)
    number = max(itertools.chain([0], (_numbers(each)[0] for each in snapshots(root)))) + 1
    partial, final = root.snapshots / ".partial", root.snapshots / f"{number:03}-state{state_version}-{label}"
    try:
        _copy(root.state, partial)
        disk.rename(partial, final)
    finally:
        disk.remove_tree(partial)
    return final


def restore(root: Root, snapshot: Path) -> None:
    """Inside the folder, which may be a mount. It can be done again from any point."""
    for each in root.state.iterdir():
        disk.remove_tree(each) if each.is_dir() and not each.is_symlink() else each.unlink()
    _copy(snapshot, root.state)


def _copy(source: Path, destination: Path) -> None:
    """cp keeps owners, labels, holes and links, and shares blocks where the file system can."""
    import subprocess

    command: list[str | Path] = ["cp", "-a", "--reflink=auto", "--", f"{source}/.", destination]
    done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True)
    if done.returncode:
        problems = done.stderr.decode(errors="replace").splitlines()[:5]
        raise SealiftError(f"cannot copy {source} to {destination}", problems, remedy="Free some space and try again.")
    disk.flush_tree(destination)


def _numbers(snapshot: Path) -> tuple[int, ...]:
    found = _SNAPSHOT.fullmatch(snapshot.name)
    return tuple(map(int, found.groups())) if found else ()


def _marked(root: Root) -> int:
    text = disk.read_foreign(root.state / _MARK, 20).strip()
    return int(text) if text.isdigit() else 0
