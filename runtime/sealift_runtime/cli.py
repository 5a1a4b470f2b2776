"""The `sealift-runtime` command. Each verb imports what it needs, so that none pays for another."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from sealift_runtime.console import Commands, Report, columns, size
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
    """Prove that a bundle is whole and signed by a trusted key."""
    from sealift_runtime.bundle import Bundle
    from sealift_runtime.root import read_trust
    from sealift_runtime.source import open_source

    trust = read_trust(arguments.trust)
    with open_source(arguments.source) as source:
        bundle = Bundle(source, trust)
        bundle.unpack() if arguments.deep else bundle.verify()
    return _report("verified", bundle, {"size": size(bundle.length)}, bytes=bundle.length)


def install(arguments: Namespace) -> Report:
    """Verify a bundle, unpack it and make it the active release."""
    from sealift_runtime import install
    from sealift_runtime.root import Root, read_trust
    from sealift_runtime.source import open_source

    offered = read_trust(arguments.trust) if arguments.trust else None
    with open_source(arguments.source) as source:
        installed = install.install(source, Root(arguments.root), offered, arguments.despite)
    return _report("installed", installed, {"folder": installed.folder}, folder=str(installed.folder))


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
    source_help = "a bundle, or - for standard input"

    verb = commands.verb("probe", probe)
    verb.add_argument("--root", type=Path, metavar="DIR", help="where the application will go, to describe that disk")

    verb = commands.verb("verify", verify)
    verb.add_argument("source", help=source_help)
    verb.add_argument("--trust", type=Path, required=True, metavar="FILE", help="the signers' public keys")
    verb.add_argument("--deep", action="store_true", help="also inflate the content and check each file")

    verb = commands.verb("install", install)
    verb.add_argument("source", help=source_help)
    verb.add_argument("--trust", type=Path, metavar="FILE", help="public keys, pinned by the first install")

    rooted = {install: verb} | {handler: commands.verb(handler.__name__, handler) for handler in (check, start, status)}
    for verb in rooted.values():
        verb.add_argument("--root", type=Path, required=True, metavar="DIR", help="the application's folder")
    for verb in (rooted[install], rooted[start]):
        verb.add_argument("--despite", action="append", default=[], choices=WAIVABLE, help="overrule such a verdict")
    commands.run()
