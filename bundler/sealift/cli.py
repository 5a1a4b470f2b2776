"""The `sealift` command. Each verb imports what it needs, so that none pays for another."""

import json
import os
from argparse import Namespace
from pathlib import Path

from sealift_runtime.console import Commands, Report, columns, size
from sealift_runtime.errors import UnfitError, UsageError


def init(arguments: Namespace) -> Report:
    """Write a commented starter recipe."""
    from sealift import starter

    recipe = starter.write(arguments.dir)
    return Report(f"wrote {recipe}; its first lines say how to build it", {"recipe": str(recipe)})


def keygen(arguments: Namespace) -> Report:
    """Make a signing key: DIR/NAME.key and DIR/NAME.pub."""
    from sealift import keys

    private, public = keys.paths(arguments.dir, arguments.name)
    passphrase = None if arguments.no_passphrase else keys.read_passphrase(arguments.passphrase_file, private, new=True)
    fingerprint = keys.generate(private, public, arguments.algorithm, passphrase).fingerprint
    return Report(
        columns({"private key": private, "public key": public, "fingerprint": fingerprint}),
        {"private_key": str(private), "public_key": str(public), "fingerprint": fingerprint},
    )


def lock(arguments: Namespace) -> Report:
    """Pin the wheels, interpreter, engine and models for each target, beside the recipe."""
    from sealift.cache import Cache
    from sealift.lock import Lock
    from sealift.recipe import reader, targets

    source, cache = reader.read(arguments.recipe), Cache(arguments.cache)
    lines, results = [], {}
    with cache.in_use():
        for target in targets.select(source, arguments.target):
            pins, packages = (opened := Lock(source, target, cache)).update(upgrade=arguments.upgrade)
            lines.append(
                f"locked {len(packages)} packages and {len(pins.models)} models for {target.name} in {opened.path}"
            )
            lines += [f"  held back by the target: {line}" for line in pins.held_back]
            lines += [
                f"  built from source: {name}, for {', '.join(pin.needed_by)}" for name, pin in pins.built.items()
            ]
            versions = {package["name"]: package.get("version") for package in packages}
            results[target.name] = {"packages": versions, "held_back": pins.held_back, "from_source": list(pins.built)}
    return Report("\n".join(lines), {"targets": results})


def check(arguments: Namespace) -> Report:
    """Say whether a recipe will fit its target, or another host. Downloads no weights."""
    from sealift.cache import Cache
    from sealift.fit.check import Forecast, describe
    from sealift.recipe import probed, reader, targets
    from sealift_runtime.fit.verdict import UNFIT

    source, cache = reader.read(arguments.recipe), Cache(arguments.cache, offline=arguments.offline)
    host = probed.read(arguments.host, Path()) if arguments.host else None
    with cache.in_use():
        forecasts = [Forecast(source, target, cache) for target in targets.select(source, arguments.target)]
    results = [each.on_known_cards(host) if arguments.matrix else each.against(host) for each in forecasts]
    refused = [result.get("verdict") == UNFIT for result in results]
    is_unfit = all(refused) if host else any(refused)  # one host needs only one of the recipe's bundles
    data = (results[0] if len(results) == 1 else {}) | {"targets": results}
    return Report("\n".join(map(describe, results)), data, UnfitError.exit_code * is_unfit)


def build(arguments: Namespace) -> Report:
    """Turn a recipe into a signed bundle."""
    from sealift import build, keys
    from sealift.cache import Cache
    from sealift.recipe import reader, targets
    from sealift.review.summary import describe_findings

    source = reader.read(arguments.recipe)
    chosen = targets.select(source, arguments.target)
    outputs = _outputs(arguments.output, [target.name for target in chosen])
    signer, cache = (
        keys.load(arguments.key, arguments.passphrase_file),
        Cache(arguments.cache, offline=arguments.offline),
    )
    name, version, texts, bundles = source.recipe.name, source.recipe.version, [], []
    with cache.in_use():
        for target, path in zip(chosen, outputs, strict=True):
            packed, needs, checks = build.build(
                build.Job(source, target, cache, signer, path, outputs, arguments.rehearsal)
            )
            rows: dict[str, object] = {
                "release id": packed.release_id,
                "signed by": signer.fingerprint,
                **describe_findings(needs, checks),
            }
            texts.append(
                f"built {name} {version}: {path}, {size(packed.length)}, {packed.files} files\n{columns(rows)}"
            )
            bundles.append(
                {
                    "path": str(path),
                    "target": target.name,
                    "release_id": packed.release_id,
                    "bytes": packed.length,
                    "host": needs.to_json(),
                    **checks,
                }
            )
    only = bundles[0] if len(bundles) == 1 else {}
    return Report(
        "\n".join(texts), {"name": name, "version": version, **only, "bundles": bundles, "steps_run": cache.steps_run}
    )


def _outputs(path: Path, names: list[str]) -> list[Path]:
    if not path.name.endswith((".tar.gz", ".tgz")) or path.is_dir():
        raise UsageError(f"-o takes a file whose name ends in .tar.gz, found {path}")
    stem = path.name.removesuffix(".tar.gz").removesuffix(".tgz")
    return [path] if len(names) == 1 else [path.with_name(f"{stem}-{name}.tar.gz") for name in names]


def inspect(arguments: Namespace) -> Report:
    """Show what a bundle holds. Damage is always refused; the signer is checked only with --trust."""
    from sealift.review import summary
    from sealift_runtime.bundle import Bundle
    from sealift_runtime.root import read_trust
    from sealift_runtime.source import open_source

    with open_source(arguments.bundle) as source:
        bundle = Bundle(source, read_trust(arguments.trust) if arguments.trust else None)
        if arguments.sbom:
            return _document(summary.sbom(bundle))
        bundle.verify()
    return (
        _document(bundle.release.contents.get("provenance", {})) if arguments.provenance else summary.summarize(bundle)
    )


def runtime(arguments: Namespace) -> Report:
    """Write the frozen runtime, which crosses the gap once."""
    from sealift import frozen
    from sealift.cache import Cache, file_sha256
    from sealift.recipe import targets
    from sealift.recipe.schema import TargetSpec

    arch = targets.resolve(TargetSpec(base=arguments.target), Path.cwd()).arch
    cache = Cache(arguments.cache, offline=arguments.offline)
    with cache.in_use():
        frozen.export(frozen.build(cache, arch), arguments.output)
    program, digest = arguments.output / frozen.PROGRAM, file_sha256(arguments.output / frozen.CHECKSUMS)
    text = f"wrote {program} for {arch}\nSend this line apart from the media:\n{digest}  {frozen.CHECKSUMS}"
    return Report(text, {"program": str(program), "arch": arch, "sha256": digest})


def cache(arguments: Namespace) -> Report:
    """Show the build cache, or prune it."""
    from sealift.cache import Cache

    opened = Cache(arguments.cache)
    pruning = arguments.action == "prune"
    items = opened.prune(0 if arguments.all else arguments.unused_days) if pruning else opened.items()
    kinds: dict[str, int] = {}
    for item in items:
        kinds[item.kind] = kinds.get(item.kind, 0) + item.bytes
    total = sum(kinds.values())
    rows: dict[str, object] = {kind: size(count) for kind, count in kinds.items()}
    text = columns(rows | {"removed" if pruning else "total": f"{size(total)} in {opened.root}"})
    return Report(text, {"folder": str(opened.root), "bytes": total, "kinds": kinds})


def schema(arguments: Namespace) -> Report:
    """Print the recipe's JSON Schema, for editors."""
    from sealift.recipe.schema import Recipe

    return _document({"$schema": "https://json-schema.org/draft/2020-12/schema", **Recipe.model_json_schema()})


def _document(document: dict[str, object]) -> Report:
    return Report(json.dumps(document, indent=2), None)


def main() -> None:
    commands = Commands.named("sealift", "Turn one recipe into one signed tar.gz for a host with no network.")
    verbs = {
        handler: commands.verb(handler.__name__, handler)
        for handler in (init, keygen, lock, check, build, inspect, runtime, cache, schema)
    }

    verbs[init].add_argument("dir", type=Path, nargs="?", default=Path())

    verbs[keygen].add_argument("name")
    verbs[keygen].add_argument("--dir", type=Path, default=Path("keys"), help="default: keys")
    verbs[keygen].add_argument("--algorithm", choices=["p256", "ed25519"], default="p256")
    verbs[keygen].add_argument("--no-passphrase", action="store_true", help="leave the private key unencrypted")

    for verb in (verbs[lock], verbs[check], verbs[build]):
        verb.add_argument("recipe", type=Path, help="a recipe, or a folder with a recipe.yaml")
        verb.add_argument(
            "--target", action="append", default=[], help="one of the recipe's targets, a preset or a probed host"
        )
    verbs[lock].add_argument("--upgrade", action="store_true", help="take the newest of everything")

    verbs[check].add_argument("--host", help="judge against this host.json or probe code, in place of the target")
    verbs[check].add_argument("--matrix", action="store_true", help="judge against every known card")

    verbs[build].add_argument("--key", type=Path, required=True, help="the private key to sign with")
    verbs[build].add_argument("-o", "--output", type=Path, required=True, metavar="OUT.tar.gz")
    verbs[build].add_argument("--no-rehearsal", dest="rehearsal", action="store_false", help="the bundle will say so")

    verbs[inspect].add_argument("bundle")
    verbs[inspect].add_argument("--trust", type=Path, metavar="FILE", help="the signers' public keys")
    document = verbs[inspect].add_mutually_exclusive_group()
    document.add_argument("--sbom", action="store_true", help="print the CycloneDX SBOM")
    document.add_argument("--provenance", action="store_true", help="print the in-toto statement")

    verbs[runtime].add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    verbs[runtime].add_argument("--target", help="a preset or a host.json; default: this architecture")

    verbs[cache].add_argument("action", nargs="?", choices=["show", "prune"], default="show")
    verbs[cache].add_argument("--unused-days", type=float, default=30, help="prune what has been idle this long (30)")
    verbs[cache].add_argument("--all", action="store_true", help="prune everything")

    for handler in (keygen, build):
        verbs[handler].add_argument("--passphrase-file", type=Path, metavar="FILE", help="or set SEALIFT_PASSPHRASE")
    for handler in (check, build, runtime):
        verbs[handler].add_argument("--offline", action="store_true", help="use only what the cache holds")
    for handler in (lock, check, build, runtime, cache):
        default = os.environ.get("SEALIFT_CACHE") or None
        verbs[handler].add_argument("--cache", type=Path, default=default, metavar="DIR", help="or set SEALIFT_CACHE")
    commands.run()
