"""Change which release is active. Until the link is switched, nothing has changed."""

import itertools
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from sealift_runtime import base, disk
from sealift_runtime.bundle import Bundle
from sealift_runtime.check import Installed, authenticate, check, read_envelope
from sealift_runtime.errors import ChangedError, MalformedError, SealiftError, UntrustedError
from sealift_runtime.fit.admit import admit, require_room
from sealift_runtime.format.documents import Release
from sealift_runtime.format.envelope import Envelope
from sealift_runtime.media.source import Source
from sealift_runtime.root import Root
from sealift_runtime.stage import stage
from sealift_runtime.trust import Trust, choose, require_not_stranded


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def install(
    source: Source, root: Root, offered: Trust | None, detached: Sequence[Envelope], despite: Collection[str]
) -> Installed:
    """In one pass: stage, flush, rename, switch the link."""
    bundle = Bundle(source, choose(root.pinned_trust(), offered).adding(detached))
    name = f"{bundle.release.version}-{bundle.release_id[:12]}"
    admit(bundle.release.host, root, despite)
    if bundle.packing.delta and not root.releases.is_dir():
        base.find(root, bundle)  # which says what is missing
    root.create()
    with root.changing():
        trust = bundle.authenticate(choose(root.pinned_trust(), offered).adding(detached))  # it may have moved on
        _require_same_application(root, bundle)
        floor = None
        if not root.current.resolve().name.startswith(name):  # the active release may always be mended
            floor = trust.raised(root.store.floor(), bundle.release.version)
            if "clock" not in despite:
                trust.require_unexpired(today())
        disk.remove_tree(root.staging)
        signatures = trust.proven(bundle.envelope)
        folder = _choose_folder(root, name, bundle, trust.adding([bundle.envelope]))
        if folder.exists():
            bundle.verify() if bundle.packing.delta else bundle.unpack()
        else:
            found = base.find(root, bundle) if bundle.packing.delta else None
            require_room(root, [e for e in bundle.entries if not (found and e.path in found.twins)], len(bundle.table))
            stage(bundle, found, root.staging, folder)
        stored = read_envelope(folder).signatures
        root.store.keep(each for each in signatures if each[1] not in stored)
        if floor:
            root.store.set_floor(floor)
        root.activate(folder, trust)
    return Installed(folder, bundle.release_id, bundle.release, bundle.signers)


def roll_back(root: Root, to: str | None, despite: Collection[str]) -> Installed:
    """To a kept release that is still trusted and whole: the one named, or the highest version below the active."""
    from packaging.version import Version

    def version_of(folder: Path) -> Version:
        return Version(folder.name.rpartition("-")[0])

    active = root.active()
    with root.changing():
        kept, trust = root.kept(), root.trust()
        if to:
            choices = [folder for folder in kept if to in (folder.name, folder.name.rpartition("-")[0])]
        else:
            choices = [folder for folder in kept if version_of(folder) < version_of(active)]
        if not choices:
            wanted = f"called {to}" if to else f"older than {active.name}"
            raise SealiftError(f"no release {wanted} is kept", (f"kept: {folder.name}" for folder in kept))
        installed = authenticate(max(choices, key=lambda each: (version_of(each), each.stat().st_mtime_ns)), trust)
        admit(installed.release.host, root, despite)
        check(installed)
        root.activate(installed.folder, trust)
    return installed


def update_trust(root: Root, offered: Trust, detached: Sequence[Envelope], *, force: bool) -> Trust:
    root.trust()
    with root.changing():
        new = root.trust().update(offered).adding(detached)
        if not force:
            require_not_stranded(new, read_envelope(root.active()), root.active().name)
        root.store.keep(signature for signed in detached for signature in new.proven(signed))
        root.store.pin(new)
    return new


def _require_same_application(root: Root, bundle: Bundle) -> None:
    if not root.current.exists():
        return
    try:
        with suppress(UntrustedError):  # a revoked release still says whose root this is
            authenticate(root.active(), root.trust())
        name = Release.decode(read_envelope(root.active()).payload).name
    except (ChangedError, MalformedError):
        return  # installing is how a broken release is mended
    if name != bundle.release.name:
        raise UntrustedError(
            f"{root.path} holds {name}, but the bundle is {bundle.release.name}",
            remedy="Give each application its own --root.",
        )


def _choose_folder(root: Root, name: str, bundle: Bundle, trust: Trust) -> Path:
    """An intact copy of this release, or a free name. A changed copy is kept: it may hold someone's work."""
    for folder in root.kept():
        if folder.name.startswith(name):
            with suppress(ChangedError, UntrustedError):
                installed = authenticate(folder, trust)
                check(installed)
                if installed.release_id == bundle.release_id:
                    return folder
    candidates = (root.releases / (f"{name}.{copy}" if copy else name) for copy in itertools.count())
    return next(folder for folder in candidates if not os.path.lexists(folder))
