"""Install the unfinished release in a sandbox, run it, and find the files that it adds."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cryptography.hazmat.primitives.asymmetric import ed25519

from sealift.network import settings
from sealift.pack import writer
from sealift.pack.payload import matcher
from sealift.recipe.targets import STAGING_ARCH
from sealift.rehearsal import plan
from sealift.rehearsal.plan import UNLOCK
from sealift.rehearsal.runner import RehearsalRunner
from sealift.signing.keys import Signer
from sealift.steps.base import BuildContext
from sealift_runtime import disk
from sealift_runtime.errors import SealiftError, UsageError
from sealift_runtime.format.documents import HostRequirements, Release
from sealift_runtime.format.operation import PLAIN
from sealift_runtime.service.home import HOME_FILES, LINK_LIST

Files = dict[str, Path]  # by path in the release

_HOME, _TEMPORARY, _AUTHORITIES = "new-home", "tmp", "authorities.pem"  # in the sandbox's workspace
_BY_PRODUCTS = ["*.lock", ".locks", "*.log", "*.tmp", "*.incomplete", "__pycache__", "huggingface/xet"]
_HUB_VARIABLES = re.compile(r"HF_(TOKEN|ENDPOINT|HUB_DISABLE_XET|HUB_\w+_TIMEOUT)")


class Trial:
    """The home folder is not the state folder here, so that nothing which is meant as state can be shipped."""

    def __init__(self, context: BuildContext, exclude: list[str], scratch: Path, bundle: IO[bytes]) -> None:
        self._context, self._scratch, self._bundle = context, scratch, bundle
        self._is_excluded = matcher(_BY_PRODUCTS + exclude).match
        self._runner, self._signer = RehearsalRunner(context), Signer.of(ed25519.Ed25519PrivateKey.generate())
        self._workspace = scratch / plan.WORKSPACE
        self._seen_as = plan.workspace_in_sandbox(self._runner.isolation, scratch)
        self._network = settings.child_variables(context.cache)
        passwords = context.release.passwords  # as in the real bundle, which can then use the same segments
        options = writer.PackOptions(
            self._document, self._signer, allowed_keys=["*"], passwords=passwords, cache=context.cache
        )
        writer.write(bundle.fileno(), context.release.files, options)

    def run(self, script: plan.Script) -> plan.Outcome:
        """Each run starts from a new install."""
        for leftover in self._scratch.iterdir():
            disk.remove_tree(leftover)
        (self._workspace / _TEMPORARY).mkdir(parents=True)
        (self._workspace / _HOME).mkdir()
        shutil.copy(self._network["SSL_CERT_FILE"], self._workspace / _AUTHORITIES)
        os.lseek(self._bundle.fileno(), 0, os.SEEK_SET)
        script = script.model_copy(update={"download_home": self._seen_as / _HOME})
        return self._runner.play(script, self._bundle.fileno(), self._signer.public_key, self._scratch)

    def new_files(self) -> Files:
        """What the last run added to the release and to the home folder. They last until the next run."""
        members = self._context.release.files.members
        active = self._workspace / plan.INSTALL_ROOT / "current"
        found, installed_at = dict(self._walk(active)), active.lstat().st_ctime_ns
        if changed := [name for name in found.keys() & members if os.lstat(found[name]).st_ctime_ns > installed_at]:
            remedy = "Files can only be added. Ship the changed package or file itself, or list it under `exclude`."
            raise UsageError("files of the release were replaced while downloading", sorted(changed), remedy=remedy)
        added = {name: path for name, path in found.items() if not name.startswith(".sealift/")}
        added |= {
            f"{HOME_FILES}/{name}": path for name, path in self._walk(self._workspace / _HOME) if name != LINK_LIST
        }
        return {name: Path(path) for name, path in added.items() if name not in members}

    def temporary_files(self) -> list[str]:
        return sorted(name for name, _ in self._walk(self._workspace / _TEMPORARY))

    def _walk(self, top: Path, prefix: str = "") -> Iterator[tuple[str, str]]:
        for entry in os.scandir(top / prefix):
            if self._is_excluded(name := prefix + entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(top, f"{name}/")
            elif entry.is_symlink() or entry.is_file():
                yield name, entry.path

    def _document(self, table_length: int, table_sha256: str) -> Release:
        recipe, release, home = self._context.recipe, self._context.release, str(self._seen_as / _HOME)
        operation = release.operation or PLAIN
        processes = tuple(
            each._replace(start=UNLOCK + each.start, setup=tuple(s._replace(run=UNLOCK + s.run) for s in each.setup))
            for each in operation.processes
        )
        setup = tuple(step._replace(run=UNLOCK + step.run) for step in operation.setup)
        document = Release(
            name=recipe.name,
            version=recipe.version,
            start=[*UNLOCK, *release.start] if release.start else [],
            env=release.env | recipe.env | self._online_variables() | {"HOME": home},
            state_version=recipe.state_version,
            host=HostRequirements(),
            config=release.config,
            contents={},
            table_length=table_length,
            table_sha256=table_sha256,
            operation=operation._replace(processes=processes, setup=setup, validate=(), home_files=False),
        )
        # The runtime would replace ${HOME} with the state folder.
        return Release.decode(
            re.sub(rb"(?<!\$)\$\{HOME\}", lambda _: json.dumps(home)[1:-1].encode(), document.encode())
        )

    def _online_variables(self) -> dict[str, str]:
        on_staging, in_sandbox = self._network["SSL_CERT_FILE"], str(self._seen_as / _AUTHORITIES)
        variables = {name: in_sandbox if value == on_staging else value for name, value in self._network.items()}
        if "huggingface-hub" in self._context.release.package_names:
            variables |= {name: value for name, value in os.environ.items() if _HUB_VARIABLES.fullmatch(name)}
            variables |= {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0"}
        return variables | {"TMPDIR": str(self._seen_as / _TEMPORARY)}


@contextmanager
def of_release(context: BuildContext, exclude: list[str]) -> Iterator[Trial]:
    if context.target.arch != STAGING_ARCH:
        raise SealiftError(
            f"`prepare` and `capture` run the release, and this {STAGING_ARCH} host cannot run {context.target.arch}",
            remedy=f"Build on an {context.target.arch} host, or list each download under `files` with its URL.",
        )
    with context.cache.scratch("rehearsals") as scratch, tempfile.TemporaryFile(dir=scratch.parent) as bundle:
        yield Trial(context, exclude, scratch, bundle)
