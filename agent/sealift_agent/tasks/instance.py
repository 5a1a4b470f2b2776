"""This server among the others: it shows that it is alive, and notices when one of them is not."""

import fcntl
import json
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Sequence

from sealift_agent import disk, release, values
from sealift_agent.config import Config
from sealift_agent.database import Database, Row
from sealift_agent.errors import AgentError
from sealift_agent.loop import repeat
from sealift_agent.schemas import Json

log = logging.getLogger(__name__)

_JOIN = """INSERT INTO instances (id, process, seen, address, release)
    VALUES (:id, :process, epoch(), :address, :release) ON CONFLICT (id) DO UPDATE
    SET process = excluded.process, seen = excluded.seen, address = excluded.address, release = excluded.release"""
_RENEW = """UPDATE instances SET process = :process, seen = epoch()
    WHERE id = :id AND coalesce(process, :process) = :process RETURNING id"""
_FREE_PLACES = "DELETE FROM places WHERE holder IN (SELECT process FROM instances WHERE {})"
_SILENT = "process IS NOT NULL AND seen < epoch() - :patience"


def be_the_only_one(config: Config) -> None:
    """In this state folder. The lock lasts as long as the process."""
    config.state_db_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        fd = os.open(config.state_db_path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT)
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise AgentError(f"another agent is serving from {config.state_db_path}") from error


def living_processes(database: Database) -> set[str]:
    return {row.process for row in database.run("SELECT process FROM instances WHERE process IS NOT NULL")}


class Instance:
    """One for each state folder. A new process there proves the last one dead, so its tasks resume at once."""

    def __init__(self, config: Config, database: Database) -> None:
        self._database, self._patience = database, config.takeover_after
        if not (path := config.state_dir / "instance.id").exists():
            disk.create(path, secrets.token_hex(8).encode())
        self.id = path.read_text().strip()
        self.failure: AgentError | None = None
        self.others_changed = threading.Event()
        self._me = {"id": self.id, "process": disk.THIS_PROCESS}
        self._alive: set[str] = set()
        self._renewed = self._in_touch_since = time.monotonic()
        self._has_left = False
        with database.transaction("instances") as state:
            state.run(_FREE_PLACES.format("id = :id"), id=self.id)
            described = values.dump(release.describe(config.folder))
            state.run(_JOIN, address=f"{socket.gethostname()}:{config.port}", release=described, **self._me)
        repeat("instance", self._renew, self._patience / 5)

    def publish(self, column: str, value: Json | None) -> None:
        self._database.run(f"UPDATE instances SET {column} = :it WHERE id = :id", id=self.id, it=values.dump(value))

    def published(self, column: str) -> Json | None:
        (row,) = self._database.run(f"SELECT {column} FROM instances WHERE id = :id", id=self.id)
        return dict(json.loads(row[0] or "null") or {}) or None

    def ask_everyone_to_verify(self) -> None:
        """Each verifies its own audit log when it has no recent verdict."""
        self._database.run("UPDATE instances SET chain = NULL WHERE process IS NOT NULL")

    def everyone(self) -> Sequence[Row]:
        return self._database.run("SELECT * FROM instances ORDER BY process IS NULL, address, seen DESC")

    def leave(self) -> None:
        self._has_left = True
        self._database.run("UPDATE instances SET process = NULL WHERE id = :id AND process = :process", **self._me)

    def _renew(self) -> None:
        if self._has_left:
            return
        if not self._database.run(_RENEW, **self._me):
            message = "another agent has taken this one's place; give each its own state_dir, not a copy of another's"
            self.failure = AgentError(message)
        # After the database has been away, everyone looks silent. They get their full time to come back.
        now = time.monotonic()
        self._in_touch_since = self._in_touch_since if now - self._renewed < self._patience / 2 else now
        self._renewed = now
        silent = f"SELECT 1 FROM instances WHERE {_SILENT}"
        if now - self._in_touch_since > self._patience and self._database.run(silent, patience=self._patience):
            with self._database.transaction("instances") as state:
                state.run(_FREE_PLACES.format(_SILENT), patience=self._patience)
                dead = f"UPDATE instances SET process = NULL WHERE {_SILENT} RETURNING address"
                for row in state.run(dead, patience=self._patience):
                    log.warning("%s has been silent for %g s, so its tasks are taken over", row.address, self._patience)
        alive = living_processes(self._database)
        if self._alive - alive:
            self.others_changed.set()
        self._alive = alive
