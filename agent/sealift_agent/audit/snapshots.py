"""A zip for each finished task, with all that the log leaves out. It is never replaced."""

import io
import json
import re
import time
import zipfile
from pathlib import Path
from typing import Any

import msgpack

from sealift_agent import disk, values

_PARTS = ("input", "output", "timings")


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, task_id: str, state: Any, **parts: Any) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name in _PARTS:
                archive.writestr(f"{name}.json", values.dump(parts[name]))
            archive.writestr("state.msgpack", msgpack.packb(state, default=repr, unicode_errors="replace"))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        disk.create(self._folder / f"{task_id}.snapshot", content.getvalue(), 0o400)

    def find(self, task_id: str) -> Path | None:
        path = self._folder / f"{task_id}.snapshot"
        return path if re.fullmatch("[0-9a-f]{32}", task_id) and path.exists() else None

    def read(self, task_id: str) -> dict[str, Any] | None:
        if (path := self.find(task_id)) is None:
            return None
        with zipfile.ZipFile(path) as archive:
            parts = {name: json.loads(archive.read(f"{name}.json")) for name in _PARTS}
            return parts | {"state": msgpack.unpackb(archive.read("state.msgpack"), strict_map_key=False)}

    def prune(self, days: int) -> None:
        oldest = time.time() - days * 86400
        for pattern in ("*.snapshot", f"{disk.UNFINISHED}*"):
            for path in self._folder.glob(pattern):
                if disk.changed_before(path, oldest):
                    path.unlink()
