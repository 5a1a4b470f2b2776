"""The `sealift-runtime` command. Each verb imports what it needs, so that none pays for another."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from sealift_runtime.console import Commands, Report, columns, size
from sealift_runtime.errors import UsageError
from sealift_runtime.fit.verdict import WAIVABLE

if TYPE_CHECKING:
    from sealift_runtime.bundle import Bundle
    from sealift_runtime.check import Installed


def probe(arguments: Namespace) -> Report:
    """Describe this host. The code, or the output of --json as a host.json, can be a recipe's target."""
    from sealift_runtime.fit import code, matrix, nvidia, probe

    host = probe.probe(arguments.root, gpus=True)
    line = code.encode(host, matrix.load())
    rows: dict[str, object] = {
        "system": f"{host.cpu_level or host.arch}, glibc {host.glibc}, {len(host.libraries or ())} libraries",
        "memory": size(host.memory or 0),
        "disk": "pass --root DIR" if host.disk is None else size(host.disk) + " free" + ", noexec" * bool(host.noexec),
        "driver": nvidia.FAULTS[host.gpu_fault].says if host.gpu_fault else host.driver or "no NVIDIA driver",
    }
    for number, card in enumerate(host.gpus or ()):
        memory = size(card.memory) if card.memory else "unknown memory"
        rows[f"card {number}"] = f"{card.name}, capability {card.capability or 'not reported'}, {memory}"
    return Report(columns(rows | {"code": line}), host.to_json() | {"code": line})


def verify(arguments: Namespace) -> Report:
    """Prove that a bundle is whole and signed by trusted keys."""
    from sealift_runtime.bundle import Bundle
    from sealift_runtime.media.source import open_source
    from sealift_runtime.root import Root
    from sealift_runtime.trust import choose
    from sealift_runtime.trust_store import read_signatures, read_trust

    if not (arguments.trust or arguments.root):
        raise UsageError("expected --trust FILE, or --root DIR to use the trust that is pinned there")
    root = Root(arguments.root) if arguments.root else None
    trust = choose(root.pinned_trust() if root else None, read_trust(arguments.trust) if arguments.trust else None)
    with open_source(*arguments.source, one_at_a_time=arguments.one_at_a_time) as source:
        bundle = Bundle(source, trust.adding(read_signatures(arguments.signatures)))
        if root and bundle.packing.delta:
            from sealift_runtime import base

            base.find(root, bundle)
        elif arguments.deep:
            bundle.require_full("To check its content, pass the --root that has its base.")
        bundle.unpack() if arguments.deep else bundle.verify()
    rows: dict[str, object] = {"size": size(bundle.length)}
    if delta := bundle.packing.delta:
        rows["delta from"] = f"{delta.base_version} ({delta.base_id})"
    if bundle.trust and bundle.trust.chain:
        rows["trust root"] = f"version {bundle.trust.root.version}, expires {bundle.trust.root.expires or 'never'}"
    return _report("verified", bundle, rows, bytes=bundle.length, base_id=delta and delta.base_id, **source.condition())


def install(arguments: Namespace) -> Report:
    """Verify a bundle, unpack it and make it the active release."""
    from sealift_runtime import install
    from sealift_runtime.media.source import open_source
    from sealift_runtime.root import Root
    from sealift_runtime.trust_store import read_signatures, read_trust

    root, offered = Root(arguments.root), read_trust(arguments.trust) if arguments.trust else None
    with open_source(*arguments.source, one_at_a_time=arguments.one_at_a_time, scratch=root.releases) as source:
        installed = install.install(source, root, offered, read_signatures(arguments.signatures), arguments.despite)
    return _report(
        "installed", installed, {"folder": installed.folder}, folder=str(installed.folder), **source.condition()
    )


def rollback(arguments: Namespace) -> Report:
    """Make a kept release the active one."""
    from sealift_runtime.install import roll_back
    from sealift_runtime.root import Root

    installed = roll_back(Root(arguments.root), arguments.to, arguments.despite)
    return _report("rolled back to", installed, {"folder": installed.folder}, folder=str(installed.folder))


def trust(arguments: Namespace) -> Report:
    """Show the pinned trust, or update it from a newer trust root."""
    from sealift_runtime import install, trust_report
    from sealift_runtime.root import Root
    from sealift_runtime.trust_store import read_signatures, read_trust

    root = Root(arguments.root)
    if (arguments.action == "update") != (arguments.file is not None):
        raise UsageError("expected `trust show` or `trust update FILE`")
    if arguments.file:
        detached = read_signatures(arguments.signatures)
        install.update_trust(root, read_trust(arguments.file), detached, force=arguments.force)
    pinned, floor = root.trust(), root.store.floor()
    return trust_report.describe(
        pinned.root,
        pinned.chain[-1] if pinned.chain else None,
        expired=pinned.has_expired(install.today()),
        version_floor=floor.version if floor and floor.resets >= pinned.root.floor_resets else None,
    )


def check(arguments: Namespace) -> Report:
    """Hash the active release and name each changed, missing or extra file."""
    from sealift_runtime import check
    from sealift_runtime.root import Root

    root = Root(arguments.root)
    installed = check.authenticate(root.active(), root.trust())
    files = sum(entry.type == "file" for entry in check.check(installed))
    return _report("intact:", installed, {"files": files}, files=files)


def start(arguments: Namespace) -> Report:
    """Check the active release, then run it in the foreground and exit with its status."""
    from sealift_runtime import start
    from sealift_runtime.root import Root

    start.start(Root(arguments.root), arguments.despite)


def status(arguments: Namespace) -> Report:
    """Show the active release and whether it is running. Hashes no files."""
    from sealift_runtime.check import authenticate
    from sealift_runtime.root import Root

    root = Root(arguments.root)
    installed = authenticate(root.active(), root.trust())
    pid, kept = root.running_pid(), [folder.name for folder in root.kept()]
    rows: dict[str, object] = {
        "folder": installed.folder,
        "running": "no" if pid is None else f"yes, as process {pid}",
        "releases": ", ".join(kept),
    }
    facts = {"folder": str(installed.folder), "running": pid is not None, "pid": pid, "releases": kept}
    return _report("active:", installed, rows, **facts)


def _report(outcome: str, subject: "Bundle | Installed", rows: dict[str, object], **facts: object) -> Report:
    release = subject.release
    table = columns({"release id": subject.release_id, "signed by": ", ".join(subject.signers), **rows})
    identity = {"name": release.name, "version": release.version, "release_id": subject.release_id}
    return Report(
        f"{outcome} {release.name} {release.version}\n{table}", {**identity, "signers": subject.signers, **facts}
    )


def main() -> None:
    commands = Commands.named("sealift-runtime", "Verify, install and start sealift bundles, with no network.")
    handlers = (probe, verify, install, check, start, status, rollback, trust)
    verbs = {handler: commands.verb(handler.__name__, handler) for handler in handlers}

    for handler, verb in verbs.items():
        is_optional = handler in (probe, verify)
        verb.add_argument("--root", type=Path, required=not is_optional, metavar="DIR", help="the application's folder")
    for verb in (verbs[verify], verbs[install]):
        verb.add_argument("source", nargs="+", help="a bundle, folders of volumes, or - for standard input")
        verb.add_argument("--trust", type=Path, metavar="FILE", help="public keys or a trust root")
        verb.add_argument("--one-at-a-time", action="store_true", help="ask for each volume that is not there")
    for verb in (verbs[verify], verbs[install], verbs[trust]):
        verb.add_argument("--signatures", type=Path, action="append", default=[], metavar="FILE", help="detached ones")
    for handler in (install, start, rollback):
        subjects = (*WAIVABLE, "clock") if handler is install else WAIVABLE
        verbs[handler].add_argument("--despite", action="append", default=[], choices=subjects, help="overrule that")

    verbs[verify].add_argument("--deep", action="store_true", help="also inflate the content and check each file")
    verbs[rollback].add_argument("--to", metavar="VERSION", help="default: the highest below the active one")
    verbs[trust].add_argument("action", nargs="?", choices=["show", "update"], default="show")
    verbs[trust].add_argument("file", nargs="?", type=Path)
    verbs[trust].add_argument("--force", action="store_true", help="even if the active release then cannot start")
    commands.run()
