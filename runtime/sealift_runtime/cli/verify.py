"""`sealift-runtime verify`."""

from argparse import ArgumentParser, Namespace

from sealift_runtime.bundle import Bundle
from sealift_runtime.cli import options
from sealift_runtime.console import Report, size
from sealift_runtime.errors import UsageError
from sealift_runtime.media.loader import open_source
from sealift_runtime.messages import tr
from sealift_runtime.trust import choose
from sealift_runtime.trust_store import read_signatures, read_trust


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source(parser)
    options.add_root(parser, required=False)
    options.add_trust(parser)
    parser.add_argument("--deep", action="store_true", help=tr("also decompress the content and check each file"))


def run(arguments: Namespace) -> Report:
    """Check that a bundle is undamaged and signed by trusted keys."""
    if not (arguments.trust or arguments.root):
        remedy = tr("Pass --trust FILE, or --root DIR to use the keys that are pinned in that root.")
        raise UsageError(tr("there are no keys to verify the bundle with"), remedy=remedy)
    root = None
    if arguments.root:
        from sealift_runtime.root import Root  # without --root, the start is quicker

        root = Root(arguments.root)
    trust = choose(root.pinned_trust() if root else None, read_trust(arguments.trust) if arguments.trust else None)
    with open_source(*arguments.source, one_at_a_time=arguments.one_at_a_time) as source:
        bundle = Bundle(source, trust.adding(read_signatures(arguments.signatures)), defer_table=True)
        if root and bundle.packing.delta:
            from sealift_runtime.releases import delta_base

            delta_base.find(root, bundle)
        elif arguments.deep:
            bundle.require_full(tr("To check its content, pass the --root that holds its base release."))
        if arguments.deep:
            bundle.unpack()
        else:
            bundle.verify()
    rows: dict[str, object] = {tr("size"): size(bundle.length)}
    if delta := bundle.packing.delta:
        rows[tr("delta from")] = f"{delta.base_version} ({delta.base_id})"
    if bundle.trust and bundle.trust.chain:
        version, expires = bundle.trust.root.version, bundle.trust.root.expires
        rows[tr("trust root")] = (
            tr("version {version}, expires {expires}", version=version, expires=expires)
            if expires
            else tr("version {version}, never expires", version=version)
        )
    return options.report(
        tr("verified"), bundle, rows, bytes=bundle.length, base_id=delta and delta.base_id, **source.condition()
    )
