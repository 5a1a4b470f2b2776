"""Which release the agent is running from."""

import base64
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

MARK = ".sealift/release.dsse.json"


def describe(folder: Path) -> dict[str, Any]:
    """The id, name and version are read from the release, because a command run by hand has no runtime variables.

    The signers come from the runtime, because only the runtime has the trusted keys.
    """
    if not (found := _read(folder)):
        return {}
    release_id, signed = found
    return {
        "id": release_id,
        "name": signed.get("name"),
        "version": signed.get("version"),
        "signers": os.environ.get("SEALIFT_SIGNERS", "").split(),
    }


def settings(folder: Path) -> dict[str, dict[str, Any]]:
    """What a site may set, as the release has signed it."""
    found = _read(folder)
    return dict(found[1].get("operation", {}).get("settings", {})) if found else {}


def _read(folder: Path) -> tuple[str, dict[str, Any]] | None:
    """The release's id and its signed content. During the build's own check, there is none yet."""
    envelope = (folder / MARK).read_bytes() if (folder / MARK).exists() else b""
    return _decode(envelope) if envelope else None


@functools.lru_cache(1)
def _decode(envelope: bytes) -> tuple[str, dict[str, Any]]:
    payload = base64.b64decode(json.loads(envelope)["payload"])
    return hashlib.sha256(payload).hexdigest(), json.loads(payload)
