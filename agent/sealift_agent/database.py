"""The agent's own tables. A commit is on the disk when it returns."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from sealift_agent.config import Config
from sealift_agent.errors import AgentError, Failure

SCHEMA_VERSION = 1
UNFINISHED = "status IN ('queued', 'running')"  # SQLite uses the index only for a query in the same words
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, roles TEXT NOT NULL, token_sha256 TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY, owner TEXT NOT NULL, accepted DOUBLE PRECISION NOT NULL, status TEXT NOT NULL,
    retry_key TEXT, place INTEGER NOT NULL, digest TEXT, starts INTEGER NOT NULL DEFAULT 0, catalog TEXT,
    interrupted INTEGER NOT NULL DEFAULT 0, request TEXT, answer TEXT, UNIQUE (owner, retry_key, place));
CREATE INDEX IF NOT EXISTS unfinished ON tasks (accepted, place) WHERE {UNFINISHED};
CREATE TABLE IF NOT EXISTS journal (
    task_id TEXT, position TEXT, name TEXT NOT NULL, digest TEXT NOT NULL, writes INTEGER NOT NULL,
    started DOUBLE PRECISION NOT NULL, duration_ms DOUBLE PRECISION, result TEXT, PRIMARY KEY (task_id, position));
CREATE TABLE IF NOT EXISTS turns (
    task_id TEXT PRIMARY KEY, owner TEXT NOT NULL, session TEXT NOT NULL, number INTEGER NOT NULL,
    ended DOUBLE PRECISION NOT NULL, question TEXT NOT NULL, answer TEXT NOT NULL, used TEXT NOT NULL,
    summary TEXT, UNIQUE (owner, session, number));
CREATE TABLE IF NOT EXISTS breakers (tool TEXT PRIMARY KEY, open_until DOUBLE PRECISION NOT NULL)
"""
_prepared = functools.cache(sa.text)


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def run(self, statement: str, **values: Any) -> Sequence[sa.Row[Any]]:
        result = self._connection.execute(_prepared(statement), values)
        return result.all() if result.returns_rows else []


class Database:
    def __init__(self, config: Config) -> None:
        self._path = config.state_db_path
        # One connection: threads then queue for it, and do not sleep between tries at SQLite's lock.
        self._engine = sqlite(self._path, config.state_db_timeout, "FULL", pool_size=1, max_overflow=0)
        with self.transaction() as database:
            if (found := database.run("PRAGMA user_version")[0][0]) > SCHEMA_VERSION:
                raise AgentError(f"{self._path} has schema {found}; this agent reads up to {SCHEMA_VERSION}")
            for statement in _SCHEMA.split(";"):
                database.run(statement)
            if found < SCHEMA_VERSION:
                database.run(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        try:
            with self._engine.begin() as connection:
                yield Transaction(connection)
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = getattr(error, "orig", "it is busy")
            raise Failure("state_unavailable", f"cannot use {self._path}: {cause}", retryable=True) from error

    def run(self, statement: str, **values: Any) -> Sequence[sa.Row[Any]]:
        with self.transaction() as database:
            return database.run(statement, **values)

    def is_readable(self) -> bool:
        try:
            self.run("SELECT 1 FROM users LIMIT 1")
        except Failure:
            return False
        return self._path.exists()


def sqlite(path: Path, timeout: float, synchronous: str, **pool: int) -> sa.Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": timeout, "isolation_level": "IMMEDIATE"},
        pool_timeout=timeout,
        hide_parameters=True,
        **pool,
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        connection.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}; PRAGMA foreign_keys=ON")

    return engine
