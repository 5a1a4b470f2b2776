"""Which release the agent is running from."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any

MARK = ".sealift/release.dsse.json"


def describe(folder: Path) -> dict[str, Any]:
    """Read from the release itself, since commands run by hand have none of the runtime's variables.

    The signers are the exception. Only the runtime has the keys to say whose signatures count.
    """
    if not (folder / MARK).exists():
        return {}
    payload = base64.b64decode(json.loads((folder / MARK).read_bytes())["payload"])
    signed = json.loads(payload)
    return {
        "id": hashlib.sha256(payload).hexdigest(),
        "name": signed.get("name"),
        "version": signed.get("version"),
        "signers": os.environ.get("SEALIFT_SIGNERS", "").split(),
    }
