"""Which release the agent is running from."""

import base64
import hashlib
import json
from pathlib import Path

MARK = ".sealift/release.dsse.json"


def identify(folder: Path) -> str | None:
    """Read from the release itself, since commands run by hand have none of the runtime's variables."""
    if not (folder / MARK).exists():
        return None
    return hashlib.sha256(base64.b64decode(json.loads((folder / MARK).read_bytes())["payload"])).hexdigest()
