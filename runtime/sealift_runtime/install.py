"""Install a bundle in one pass: stage, flush, rename, switch the link. Until the switch, nothing has changed."""

import errno
import itertools
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sealift_runtime import disk
from sealift_runtime.bundle import Bundle
from sealift_runtime.check import Installed, authenticate, check
from sealift_runtime.errors import ChangedError, UnfitError, UntrustedError
from sealift_runtime.fit.admit import admit, require_room
from sealift_runtime.format import table
from sealift_runtime.format.tar import Span
from sealift_runtime.root import Root
from sealift_runtime.source import Source
from sealift_runtime.trust import Trust, choose

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_WORTH_EARLY_WRITEBACK = 256 << 10


def install(source: Source, root: Root, offered: Trust | None, despite: Collection[str] = ()) -> Installed:
    trust = choose(root.pinned_trust(), offered)
    bundle = Bundle(source, trust)
    admit(bundle.release.host, root, despite)
    os.umask(0o022)
    root.create()
    with disk.locked(root.install_lock, f"another install in {root.path}"):
        pinned = root.pinned_trust()
        choose(pinned, trust)  # another first install may have pinned its keys while we waited
        _require_same_application(root, bundle, trust)
        disk.remove_tree(root.staging)
        folder = _choose_folder(root, bundle, trust)
        if folder.exists():
            bundle.unpack()
        else:
            require_room(root, bundle.entries, len(bundle.table))
            _stage(bundle, root.staging, folder)
        if pinned is None:
            root.pin(trust)
        root.activate(folder)
    return Installed(folder, bundle.release_id, bundle.release, bundle.signers)


def _require_same_application(root: Root, bundle: Bundle, trust: Trust) -> None:
    if not root.current.exists():
        return
    try:
        name = authenticate(root.active(), trust).release.name
    except (ChangedError, UntrustedError):
        return  # installing is how a broken release is mended
    if name != bundle.release.name:
        raise UntrustedError(
            f"{root.path} holds {name}, but the bundle is {bundle.release.name}",
            remedy="Give each application its own --root.",
        )


def _choose_folder(root: Root, bundle: Bundle, trust: Trust) -> Path:
    """An intact copy of this release, or a free name. A changed copy is kept: it may hold someone's work."""
    name = f"{bundle.release.version}-{bundle.release_id[:12]}"
    for folder in root.kept():
        if folder.name.startswith(name):
            with suppress(ChangedError, UntrustedError):
                installed = authenticate(folder, trust)
                check(installed)
                if installed.release_id == bundle.release_id:
                    return folder
    candidates = (root.releases / (f"{name}.{copy}" if copy else name) for copy in itertools.count())
    return next(folder for folder in candidates if not os.path.lexists(folder))


def _stage(bundle: Bundle, staging: Path, destination: Path) -> None:
    try:
        staging.mkdir(mode=0o700)
        fd = os.open(staging, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _write_release(bundle, fd)
        finally:
            os.close(fd)
        staging.chmod(0o555)
        disk.flush_tree(staging)
        disk.rename(staging, destination)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"the disk under {staging.parent} filled up during the install"
            raise UnfitError(message, remedy="Free some space and install again.") from error
        raise
    finally:
        disk.remove_tree(staging)


def _write_release(bundle: Bundle, top: int) -> None:
    """Paths go to the kernel as UTF-8, whatever the locale. Links come last, so nothing is written through one."""

    def write(path: str, flags: int, mode: int, data: bytes | bytearray | memoryview = b"", at: int = 0) -> None:
        fd = os.open(path.encode(), flags, mode, dir_fd=top)
        try:
            disk.write_at(fd, data, at)
            if len(data) >= _WORTH_EARLY_WRITEBACK:
                disk.start_writeback(fd, at, len(data))
        finally:
            os.close(fd)

    def write_chunk(span: Span, data: memoryview) -> None:
        flags = _CREATE if len(span.entry.chunks) == 1 else os.O_WRONLY
        write(span.entry.path, flags, _mode(span.entry), data, span.offset)

    entries = [table.Entry(table.METADATA, "dir"), *bundle.entries]
    # Folders, and files that several threads will open or none, are made first and sealed afterwards.
    prepared = [entry for entry in entries if entry.type != "link" and len(entry.chunks) != 1]
    for entry in prepared:
        if entry.type == "dir":
            os.mkdir(entry.path.encode(), dir_fd=top)
        else:
            write(entry.path, _CREATE, 0o600)
    bundle.unpack(write_chunk, "installing")
    write(table.RELEASE_PATH, _CREATE, 0o444, bundle.envelope.to_slot())
    write(table.TABLE_PATH, _CREATE, 0o444, bundle.table)
    for entry in entries:
        if entry.type == "link":
            os.symlink(entry.target.encode(), entry.path.encode(), dir_fd=top)
    for entry in prepared:
        os.chmod(entry.path.encode(), _mode(entry), dir_fd=top)


def _mode(entry: table.Entry) -> int:
    return 0o555 if entry.executable or entry.type == "dir" else 0o444
