"""Options that several verbs take."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from sealift_runtime.errors import UsageError

if TYPE_CHECKING:
    from sealift_runtime.trust import Trust


def add_key(verb: ArgumentParser, *, several: bool = False, required: bool = True) -> None:
    action = "append" if several else "store"
    verb.add_argument("--key", action=action, required=required, help="a private key's file, or a pkcs11: URI")
    add_passphrase(verb)


def add_passphrase(verb: ArgumentParser) -> None:
    verb.add_argument("--passphrase-file", type=Path, metavar="FILE", help="or set SEALIFT_PASSPHRASE; also for a PIN")


def add_trust(verb: ArgumentParser) -> None:
    verb.add_argument("--trust", type=Path, metavar="FILE", help="refuse a bundle that none of these keys signed")


def add_cache(verb: ArgumentParser) -> None:
    default = os.environ.get("SEALIFT_CACHE") or None
    verb.add_argument("--cache", type=Path, default=default, metavar="DIR", help="or set SEALIFT_CACHE")


def trust_of(arguments: Namespace) -> "Trust | None":
    from sealift_runtime.trust_store import read_trust

    return read_trust(arguments.trust) if arguments.trust else None


def bundle_output(path: Path) -> Path:
    if not path.name.endswith((".tar.gz", ".tgz")) or path.is_dir():
        raise UsageError(f"-o takes a file whose name ends in .tar.gz, found {path}")
    return path


def require_apart(output: Path, *inputs: str | Path) -> None:
    if any(output.exists() and Path(each).exists() and output.samefile(each) for each in inputs):
        raise UsageError(f"{output} is one of the inputs", remedy="Write to another file.")
