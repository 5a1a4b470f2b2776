"""Fetch a file whose SHA-256 is known. An interrupted download goes on where it stopped."""

from collections.abc import Mapping
from functools import cache as once
from pathlib import Path
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from sealift.cache import Cache, file_sha256
from sealift_runtime.console import Progress
from sealift_runtime.errors import DamagedError, SealiftError

PARALLEL = 8
TIMEOUT = 120

Logins = Mapping[str, tuple[str, str]]  # user and password, by host and port


@once
def session() -> requests.Session:
    shared = requests.Session()
    retry = Retry(total=3, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
    for scheme in ("http://", "https://"):
        shared.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=PARALLEL))
    return shared


def fetch(cache: Cache, url: str, name: str, sha256: str, logins: Logins | None = None) -> Path:
    def make(out: Path, work: Path) -> None:
        partial = work / name
        save(url, partial, logins or {})
        try:
            require_digest(partial, sha256)
            partial.rename(out / name)
        finally:
            partial.unlink(missing_ok=True)

    return cache.step("download", [name, sha256], make, f"downloading {name}", fetches=True) / name


def save(url: str, path: Path, logins: Logins) -> None:
    have = path.stat().st_size if path.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    login = logins.get(urlsplit(url).netloc)
    auth = (login[0].encode(), login[1].encode()) if login else None
    try:
        with session().get(url, headers=headers, auth=auth, stream=True, timeout=TIMEOUT) as response:  # type: ignore[arg-type]
            if response.status_code == 416:  # it was all there
                return
            response.raise_for_status()
            progress = Progress(path.name, int(response.headers.get("Content-Length", 0)))
            with progress, path.open("ab" if response.status_code == 206 else "wb") as file:
                for block in response.iter_content(1 << 18):
                    progress.advance(file.write(block))
    except requests.RequestException as error:
        remedy = "Check the network and the index's credentials, then run the same command again."
        raise SealiftError(f"cannot download {path.name}", [str(error)], remedy=remedy) from error


def require_digest(path: Path, sha256: str) -> None:
    if (found := file_sha256(path)) != sha256:
        raise DamagedError(
            f"{path.name} does not have the hash that the lock gives",
            [f"expected sha256:{sha256}", f"found    sha256:{found}"],
            remedy="If you replaced the file on purpose, run `sealift lock RECIPE --upgrade`.",
        )
