"""Take old releases, or the whole application, out of a root."""

import os
from contextlib import suppress
from pathlib import Path

from sealift_runtime import disk, history, state
from sealift_runtime.errors import UsageError
from sealift_runtime.releases import switch
from sealift_runtime.releases.install import rollback_choice, version_of
from sealift_runtime.root import Root
from sealift_runtime.service import control, systemd


def prune(root: Root, keep: int, *, snapshots: bool) -> list[str]:
    """Never the active release, the one before it, a staged one, or one that still runs."""
    root.active()
    with switch.changing(root):
        spared = {each.resolve() for each in (root.current, root.previous, root.staged, rollback_choice(root)) if each}
        with suppress(OSError):
            spared |= {Path(os.readlink(f"/proc/{holder.pid}/cwd"))} if (holder := root.runner()) else set()
        newest_first = sorted(root.kept(), key=lambda each: (version_of(each), each.stat().st_mtime_ns), reverse=True)
        removed = [folder for folder in newest_first[keep:] if folder.resolve() not in spared]
        for folder in removed:
            root.discard(folder)
        if snapshots:
            wanted = {folder.name for folder in root.kept()}
            old = [each for each in state.snapshots(root) if each.name.split("-", 2)[2] not in wanted]
            for snapshot in old:
                disk.rename(snapshot, root.snapshots / ".partial")
                disk.remove_tree(root.snapshots / ".partial")
            removed += old
        if removed:
            history.record(root, "prune", removed=" ".join(each.name for each in removed))
    return [each.name for each in removed]


def uninstall(root: Root, *, purge: bool) -> list[Path]:
    """Returns what is left. Even a purge takes only what sealift made."""
    if not (root.releases.is_dir() or root.history.exists()):
        raise UsageError(f"{root.path} is not an install root")
    with switch.changing(root, resume=False):
        control.stop(root)
        systemd.uninstall(root)
        if release := switch.described(root):
            history.record(root, "uninstall", release=root.active().name, application=release.name)
        for link in (root.current, root.previous, root.staged):
            link.unlink(missing_ok=True)
        for folder in root.kept():
            root.discard(folder, with_settings=False)
        for folder in (root.runtime.path, root.run):
            disk.remove_tree(folder)
    if purge:
        for path in (root.state, root.logs, root.snapshots, root.config, root.store.folder, root.history, root.lock):
            disk.remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    for folder in (root.releases, root.path):
        with suppress(OSError):
            folder.rmdir()
    return sorted(root.path.iterdir()) if root.path.exists() else []
