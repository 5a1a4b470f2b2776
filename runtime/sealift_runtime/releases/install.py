"""Install a release into a root, and choose which release is active."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from sealift_runtime import history, snapshots, state
from sealift_runtime.bundle import Bundle
from sealift_runtime.console import say
from sealift_runtime.errors import ChangedError, SealiftError, UntrustedError
from sealift_runtime.format.documents import Packing, Release
from sealift_runtime.format.envelope import Envelope
from sealift_runtime.integrity import InstalledRelease, authenticate, check, read_envelope
from sealift_runtime.media.source import Source
from sealift_runtime.messages import tr
from sealift_runtime.preflight.enforce import require_disk_space, require_suitable_host
from sealift_runtime.releases import delta_base, sharing, switch
from sealift_runtime.releases.stage import stage
from sealift_runtime.root import Root, folder_name
from sealift_runtime.settings import change, inputs, plan, store
from sealift_runtime.settings.inputs import Changes
from sealift_runtime.transaction import changing
from sealift_runtime.trust import Trust, VersionFloor, choose, require_still_trusted


class InstallRequest(NamedTuple):
    """A bundle, and what the operator gave with it."""

    source: Source
    trust: Trust | None
    detached: Sequence[Envelope]

    def trust_in(self, root: Root) -> Trust:
        return choose(root.pinned_trust(), self.trust).adding(self.detached)


def today() -> str:
    return history.now()[:10]


def version_of(folder: Path) -> Version:
    return Version(folder.name.rpartition("-")[0])


def newest_first(folders: list[Path]) -> list[Path]:
    return sorted(folders, key=lambda folder: (version_of(folder), folder.stat().st_mtime_ns), reverse=True)


def install(
    request: InstallRequest, root: Root, despite: Collection[str], *, activate: bool, values_file: Path | None = None
) -> tuple[InstalledRelease, Packing]:
    bundle = Bundle(request.source, request.trust_in(root))
    release = bundle.release
    require_suitable_host(release.host, root, despite)
    if bundle.packing.delta and not root.releases.is_dir():
        delta_base.find(root, bundle)  # this raises, and names the missing base release
    assert bundle.trust
    require_same_application(root, release.name)  # a wrong or old bundle is refused before any value is asked for
    _floor_for(root, bundle.trust, release, bundle.release_id, despite)
    changes = _requested_changes(root, release, values_file, {}, must_be_complete=activate)
    with changing(root, may_start=True):
        trust = bundle.authenticate(request.trust_in(root))  # the pinned trust may have changed during the wait
        require_same_application(root, release.name)
        floor = _floor_for(root, trust, release, bundle.release_id, despite)
        if activate:
            switch.require_possible(root, release)
        installed = unpack(bundle, root, root, trust)
        if activate:
            _activate(root, installed, trust, "install" if floor else "repair", despite, changes, floor)
        elif installed.folder != root.current.resolve():
            if root.pinned_trust():
                root.store.stage(trust)
            else:
                root.store.pin(trust)
            plan.stage(root, changes)
            root.link(installed.folder, root.staged)
            history.record(root, "stage", release=installed.folder.name)
        elif changes:
            say(tr("this release is already active, so its values are not staged. Change them with `config set`."))
    return installed, bundle.packing


def activate(root: Root, despite: Collection[str], values_file: Path | None = None) -> InstalledRelease:
    """Switch to the release that `install --no-activate` staged."""
    root.trust()
    with changing(root, may_start=True):
        if not root.staged.exists():
            raise SealiftError(
                tr("no release is staged"), remedy=tr("Run `sealift-runtime install BUNDLE --no-activate`.")
            )
        trust = root.trust().follow(root.store.staged())
        installed = _verified(root, root.staged.resolve(), trust, despite)
        floor = _floor_for(root, trust, installed.release, installed.release_id, despite)
        staged: Changes = dict(store.staged_changes(root))
        changes = _requested_changes(root, installed.release, values_file, staged, must_be_complete=True)
        switch.require_possible(root, installed.release)
        _activate(root, installed, trust, "activate", despite, changes, floor)
    return installed


def repair(request: InstallRequest, root: Root, despite: Collection[str]) -> InstalledRelease:
    """Install a clean copy of a kept release. The copy becomes active only if that release is the active one."""
    bundle = Bundle(request.source, request.trust_in(root))
    release = bundle.release.version, bundle.release_id
    with changing(root, may_start=True):
        trust = bundle.authenticate(request.trust_in(root))
        is_active = root.is_active(*release)
        if not (is_active or root.copies(*release)):
            message = tr("{folder_name} is not a release of {path}", folder_name=folder_name(*release), path=root.path)
            raise UntrustedError(message, remedy=tr("A repair needs the bundle that the release was installed from."))
        installed = unpack(bundle, root, root, trust)
        if is_active:
            switch.require_possible(root, installed.release)
            _activate(root, installed, trust, "repair", despite, {}, None)
        else:
            history.record(root, "mend", release=installed.folder.name)
    return installed


def rollback_target(root: Root, to: str | None = None) -> Path | None:
    """The release that `to` names, or the highest version below the active one. Of several copies, the newest."""
    active, kept = root.active(), [folder for folder in root.kept() if folder != root.staged.resolve()]
    if to:
        choices = [folder for folder in kept if to in (folder.name, folder.name.rpartition("-")[0])]
    else:
        choices = [folder for folder in kept if version_of(folder) < version_of(active)]
    return newest_first(choices)[0] if choices else None


def roll_back(root: Root, to: str | None, despite: Collection[str], *, restore_state: bool) -> InstalledRelease:
    root.active()
    with changing(root, may_start=True):
        if (folder := rollback_target(root, to)) is None:
            message = (
                tr("no release called {name} is kept", name=to)
                if to
                else tr("no release older than {name} is kept", name=root.active().name)
            )
            raise SealiftError(message, (tr("kept: {name}", name=folder.name) for folder in root.kept()))
        installed = _verified(root, folder, root.trust(), despite)
        is_too_new = (state.version(root, switch.active_release(root)) or 0) > installed.release.state_version
        snapshot = snapshots.newest_readable(root, installed.release) if restore_state and is_too_new else None
        switch.require_possible(root, installed.release, restoring=bool(snapshot))
        values = plan.carried_over(root, installed.release, (), drop_invalid=True)
        earlier = store.values(root, folder.name)  # for a required setting that the site has unset since
        values |= {key: earlier[key] for key in installed.release.operation.missing(values) if key in earlier}
        store.activate(root, folder.name, plan.prepare(root, installed, values, validate=False))
        switch.switch(root, installed, root.trust(), "rollback", despite, restore=snapshot)
    return installed


def update_trust(root: Root, offered: Trust, detached: Sequence[Envelope], *, force: bool) -> None:
    root.trust()
    with changing(root):
        new = root.trust().update(offered).adding(detached)
        if not force and root.current.exists():
            require_still_trusted(new, read_envelope(root.active()), root.active().name)
        root.store.keep(signature for signed in detached for signature in new.proven(signed))
        root.store.pin(new)
        history.record(root, "trust update", version=new.root.version, forced=force)


def unpack(bundle: Bundle, into: Root, root: Root, trust: Trust) -> InstalledRelease:
    """Verify and unpack in one pass. `root` stores any signatures that an existing copy of the release lacks."""
    folder = _choose_folder(into, bundle, trust.adding([bundle.envelope]))
    if folder.exists() and bundle.packing.delta:
        bundle.verify()
    elif folder.exists():
        bundle.unpack()
    else:
        source, sizes = _plan_files(into, bundle)
        others = [1 for entry in bundle.table.unusual if entry.type != "file"]
        require_disk_space(into, [len(bundle.table.content), *sizes, *others])
        stage(bundle, source, into.staging, folder)
    sharing.mend_other_releases(into, folder, bundle)
    stored = read_envelope(folder).signatures
    root.store.keep(each for each in trust.proven(bundle.envelope) if each[1] not in stored)
    return InstalledRelease(folder, bundle.release_id, bundle.release, bundle.signers)


def _plan_files(root: Root, bundle: Bundle) -> tuple[delta_base.Base | sharing.Donor | None, list[int]]:
    """The installed release that files are linked from, and the sizes of the files that must be written."""
    if bundle.packing.delta:
        base = delta_base.find(root, bundle)
        return base, [entry.size for entry in bundle.table if entry.chunks and entry.path not in base.unchanged]
    donor = sharing.find_donor(root, bundle)
    return donor, donor.other_sizes if donor else bundle.table.sizes


def _requested_changes(
    root: Root, release: Release, values_file: Path | None, staged: Changes, *, must_be_complete: bool
) -> Changes:
    """Everything that is wrong with the values is found here, before the release is unpacked."""
    changes = staged | (inputs.from_file(release.operation, values_file) if values_file else {})
    carried = plan.carried_over(root, release, changes) if root.current.exists() else store.current_values(root)
    if must_be_complete:
        changes |= inputs.prompt_for_missing_secrets(release.operation, inputs.preview(carried, changes))
        plan.require_complete(release, inputs.preview(carried, changes))
    else:
        for problem in release.operation.missing(inputs.preview(carried, changes)).values():
            say(tr("warning: pass this to `activate` with --values FILE: {problem}", problem=problem))
    return changes


def _activate(
    root: Root,
    installed: InstalledRelease,
    trust: Trust,
    action: str,
    despite: Collection[str],
    changes: Changes,
    floor: VersionFloor | None,
) -> None:
    is_active = installed.folder == root.current.resolve()
    old = plan.carried_over(root, installed.release, changes, drop_invalid=not root.current.exists())
    new = old if is_active else inputs.merge(root, old, changes)
    store.activate(root, installed.folder.name, plan.prepare(root, installed, new, validate=not is_active))
    switch.switch(root, installed, trust, action, despite, floor=floor)
    if is_active:
        change.apply(root, changes, despite)
    elif new != old:
        change.record(root, installed, old, new)


def _verified(root: Root, folder: Path, trust: Trust, despite: Collection[str]) -> InstalledRelease:
    installed = authenticate(folder, trust)
    require_suitable_host(installed.release.host, root, despite)
    check(installed)
    return installed


def _floor_for(
    root: Root, trust: Trust, release: Release, release_id: str, despite: Collection[str]
) -> VersionFloor | None:
    """The version floor after this install. None for the active release, which may always be repaired."""
    if root.is_active(release.version, release_id):
        return None
    floor = trust.raised(root.store.floor(), release.version, release_id)
    if "clock" not in despite:
        trust.require_unexpired(today())
    return floor


def require_same_application(root: Root, application: str) -> None:
    name = next((each["application"] for each in reversed(history.read(root)) if "application" in each), None)
    with suppress(ChangedError):  # installing is how a damaged release is repaired
        if root.current.exists():
            with suppress(UntrustedError):  # a revoked release still says whose root this is
                authenticate(root.active(), root.trust())
            name = getattr(switch.active_release(root), "name", name)
    if name not in (None, application):
        message = tr("{path} holds {name}, and not {application}", path=root.path, name=name, application=application)
        raise UntrustedError(message, remedy=tr("Give each application its own --root."))


def _choose_folder(root: Root, bundle: Bundle, trust: Trust) -> Path:
    """An intact copy of this release, or an unused name. A changed copy is kept: it may hold someone's work."""
    for folder in root.copies(bundle.release.version, bundle.release_id):
        with suppress(ChangedError, UntrustedError):
            installed = authenticate(folder, trust)
            check(installed)
            if installed.release_id == bundle.release_id:
                return folder
    return root.unused_folder(bundle.release.version, bundle.release_id)
