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
from sealift_agent.database import Database

SHARE = "INSERT INTO snapshots VALUES (:task, :written, :content) ON CONFLICT DO NOTHING"
_PARTS = ("input", "output", "timings")


class Snapshots:
    """With several hosts, the database has them too: any host may be asked for one, and any host may be lost."""

    def __init__(self, folder: Path, database: Database) -> None:
        self._folder, self._database = folder, database

    def write(self, task_id: str, state: Any, **parts: Any) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name in _PARTS:
                archive.writestr(f"{name}.json", values.dump(parts[name]))
            archive.writestr("state.msgpack", msgpack.packb(state, default=repr, unicode_errors="replace"))
        if self._database.is_shared:
            self._database.run(SHARE, task=task_id, written=time.time(), content=content.getvalue())
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        disk.create(self._folder / f"{task_id}.snapshot", content.getvalue(), 0o400)

    def content(self, task_id: str) -> bytes | None:
        if not re.fullmatch("[0-9a-f]{32}", task_id):
            return None
        if (path := self._folder / f"{task_id}.snapshot").exists():
            return path.read_bytes()
        rows = self._database.run("SELECT content FROM snapshots WHERE task_id = :task", task=task_id)
        return bytes(rows[0].content) if rows else None

    def read(self, task_id: str) -> dict[str, Any] | None:
        if (content := self.content(task_id)) is None:
            return None
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts = {name: json.loads(archive.read(f"{name}.json")) for name in _PARTS}
            return parts | {"state": msgpack.unpackb(archive.read("state.msgpack"), strict_map_key=False)}

    def prune(self, days: int) -> None:
        oldest = time.time() - days * 86400
        self._database.run("DELETE FROM snapshots WHERE written < :oldest", oldest=oldest)
        for pattern in ("*.snapshot", f"{disk.UNFINISHED}*"):
            for path in self._folder.glob(pattern):
                if disk.changed_before(path, oldest):
                    path.unlink()
