"""Models from Hugging Face, at a pinned commit, with every file held against its digest."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from sealift.cache import Cache, file_sha256
from sealift_runtime.console import size
from sealift_runtime.errors import DamagedError, SealiftError, UsageError

# Weights that are plain data, and what describes them. No pickles, and no code.
MODEL_FILE = re.compile(r"[^/]+\.(safetensors|json|txt|model|tiktoken|jinja)|README\.md|(LICENSE|NOTICE)[^/]*")
_SOURCE = re.compile(r"hf:(?P<repo>[\w.-]+/[\w.-]+)(/(?P<file>[^@]+\.gguf))?(@(?P<revision>.+))?")


class HubFile(BaseModel):
    size: int
    digest: str  # "sha256:..." for a large file, "git:..." for one that git holds itself


class HubPin(BaseModel):
    repo: str
    commit: str
    licence: str | None
    files: dict[str, HubFile]


def pin(cache: Cache, source: str) -> HubPin:
    from huggingface_hub import HfApi, RepoFile

    if not (wanted := _SOURCE.fullmatch(source)):
        raise UsageError(f"expected hf:OWNER/REPO[/FILE.gguf][@REVISION], found {source!r}")
    cache.require_network(f"looking up {source}")
    with _hub_errors(source):
        info = HfApi().model_info(wanted["repo"], revision=wanted["revision"], timeout=60)
        tree = HfApi().list_repo_tree(wanted["repo"], revision=info.sha, recursive=bool(wanted["file"]))
        offered = [item for item in tree if isinstance(item, RepoFile)]
    files = {
        item.path: HubFile(size=item.size, digest=f"sha256:{item.lfs.sha256}" if item.lfs else f"git:{item.blob_id}")
        for item in offered
        if (item.path == wanted["file"] if wanted["file"] else MODEL_FILE.fullmatch(item.path))
    }
    if not any(name.endswith((".safetensors", ".gguf")) for name in files):
        raise UsageError(
            f"{source} has no {wanted['file'] or 'safetensors weights'}",
            [f"it has {item.path}" for item in offered if item.lfs],
            remedy="Name one GGUF file as hf:OWNER/REPO/FILE.gguf. Pickled weights are never loaded.",
        )
    licence = info.card_data.get("license") if info.card_data else None
    return HubPin(repo=wanted["repo"], commit=str(info.sha), licence=str(licence) if licence else None, files=files)


def fetch(cache: Cache, pinned: HubPin) -> Path:
    def make(out: Path, work: Path) -> None:
        from huggingface_hub import hf_hub_download

        for name, expected in pinned.files.items():
            with _hub_errors(f"{pinned.repo}/{name}"):
                path = Path(hf_hub_download(pinned.repo, name, revision=pinned.commit, local_dir=work))
            if (found := _digest(path, expected.digest)) != expected.digest:
                path.unlink()
                problems = [f"expected {expected.digest}", f"found    {found}"]
                raise DamagedError(f"{pinned.repo}/{name} arrived damaged", problems, remedy="Build again.")
        for name in pinned.files:
            (work / name).rename(out / Path(name).name)

    doing = f"downloading {pinned.repo} ({size(sum(file.size for file in pinned.files.values()))})"
    return cache.step("model", pinned.model_dump()["files"], make, doing, fetches=True)


def _digest(path: Path, like: str) -> str:
    if like.startswith("sha256:"):
        return f"sha256:{file_sha256(path)}"
    content = path.read_bytes()
    return f"git:{hashlib.sha1(b'blob %d%c' % (len(content), 0) + content, usedforsecurity=False).hexdigest()}"


@contextmanager
def _hub_errors(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        remedy = "Check the name and the network. HF_TOKEN opens a gated model, and HF_ENDPOINT names a mirror."
        lines = [line for line in str(error).splitlines() if line]
        raise SealiftError(f"cannot fetch {what} from Hugging Face", lines[:4], remedy=remedy) from error
