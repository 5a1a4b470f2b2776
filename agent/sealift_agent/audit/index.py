"""A copy of every instance's log in the database, so that any of them can search it all. The files are the record."""

import itertools
import threading
from pathlib import Path
from typing import Any

from sealift_agent import values
from sealift_agent.audit import chain
from sealift_agent.audit.chain import Head
from sealift_agent.database import Database

_BATCH = 1000
_COPY = """INSERT INTO audit_lines VALUES (:instance, :seq, :time, :trace, :user, :step, :status, :line)
    ON CONFLICT DO NOTHING"""
_FILTERS = {
    "trace": "trace_id = :trace",
    "user": "who = :user",
    "step": "substr(step_name, 1, length(:step)) = :step",
    "status": "status = :status",
    "since": "time >= :since",
    "until": "time < :until || 'U'",  # after each moment of that day, since those go on with a T
}


class Index:
    def __init__(self, folder: Path, database: Database, instance: str) -> None:
        self._folder, self._database, self._instance = folder, database, instance
        (row,) = database.run("SELECT copied FROM instances WHERE id = :id", id=instance)
        self._copied = Head.decode((row.copied or "").encode()) or Head()
        self._lock = threading.Lock()

    def catch_up(self, most_batches: int = 10) -> None:
        with self._lock:
            for _ in range(most_batches):
                if not any(self._copy(path) for path in chain.files(self._folder) if path.name >= self._copied.file):
                    return

    def search(self, wanted: dict[str, str], offset: int, limit: int) -> list[dict[str, Any]]:
        """Newest first. A line that no longer fits its hash is marked."""
        self.catch_up()
        given = {key: wanted[key] for key in _FILTERS if wanted.get(key)}
        where = " AND ".join(_FILTERS[key] for key in given) or "TRUE"
        page = f"SELECT * FROM audit_lines WHERE {where} ORDER BY time DESC, seq DESC LIMIT :limit OFFSET :offset"
        return [
            (chain.unseal(row.line.encode()) or {"time": row.time, "step_name": row.step_name, "status": "edited"})
            | {"instance": row.instance}
            for row in self._database.run(page, limit=limit, offset=offset, **given)
        ]

    def _copy(self, path: Path) -> bool:
        """Whether there was anything new."""
        with path.open("rb") as file:
            start = file.seek(self._copied.size if path.name == self._copied.file else 0)
            if not (lines := [line for line in itertools.islice(file, _BATCH) if line.endswith(b"\n")]):
                return False
        whole = [(facts, line) for line in lines if (facts := chain.unseal(line))]
        copied = Head(file=path.name, size=start + sum(map(len, lines)))
        rows = [
            {"instance": self._instance, "line": line.decode(), "trace": facts.get("trace_id")}
            | {"step": facts["step_name"], **{key: facts.get(key) for key in ("seq", "time", "user", "status")}}
            for facts, line in whole
        ]
        with self._database.transaction(f"audit {self._instance}") as state:
            state.run_for_each(_COPY, rows)
            done = "UPDATE instances SET copied = :copied WHERE id = :id"
            state.run(done, id=self._instance, copied=values.dump(copied._asdict()))
        self._copied = copied
        return True
