"""Where LangGraph keeps a skill's state between steps. Its commits need not reach the disk: the journal makes up for
one that a power cut loses."""

import sqlite3
import time
from abc import ABC, abstractmethod
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from sealift_agent import database
from sealift_agent.config import Config

_STRICT = JsonPlusSerializer(allowed_msgpack_modules=None)  # or loading a checkpoint could run code


class Checkpoints(ABC):
    """A task's threads are named `TASK/POSITION`."""

    saver: BaseCheckpointSaver[Any]
    errors: type[Exception]

    @abstractmethod
    def forget(self, task_id: str) -> None: ...


class _InSqlite(Checkpoints):
    saver: SqliteSaver
    errors = sqlite3.Error

    def __init__(self, config: Config) -> None:
        path = config.state_db_path.with_suffix(".checkpoints.db")
        connection = sqlite3.connect(path, config.state_db_timeout, check_same_thread=False)
        connection.execute("PRAGMA synchronous=NORMAL")
        self.saver = SqliteSaver(connection, serde=_STRICT)

    def forget(self, task_id: str) -> None:
        with self.saver.cursor() as cursor:
            for table in ("checkpoints", "writes"):
                cursor.execute(f"DELETE FROM {table} WHERE thread_id BETWEEN ? AND ?", (task_id, f"{task_id}~"))


class _InPostgres(Checkpoints):
    def __init__(self, config: Config, state: database.Database) -> None:
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg_pool import ConnectionPool

        def options() -> dict[str, Any]:
            return database.connection_options(config, "off") | {"autocommit": True}

        self._state, self.errors = state, psycopg.OperationalError
        pool: Any = ConnectionPool(
            config.database_url or "", kwargs=options, min_size=1, timeout=config.state_db_timeout, open=True
        )
        self.saver = PostgresSaver(pool, serde=_STRICT)
        # It makes its indexes concurrently, which would wait for ever on a host that waits for the lock in a statement.
        with pool.connection() as connection:
            while not connection.execute("SELECT pg_try_advisory_lock(hashtext('sealift checkpoints'))").fetchone()[0]:
                time.sleep(0.1)
            try:
                PostgresSaver(connection).setup()
            finally:
                connection.execute("SELECT pg_advisory_unlock_all()")

    def forget(self, task_id: str) -> None:
        # Every collation sorts the task's own threads between its id and the id with a letter after it.
        mine = "thread_id BETWEEN :task AND :task || 'z' AND starts_with(thread_id, :task)"
        blobs, writes = (f"{part} AS (DELETE FROM checkpoint_{part} WHERE {mine})" for part in ("blobs", "writes"))
        self._state.run(f"WITH {blobs}, {writes} DELETE FROM checkpoints WHERE {mine}", task=task_id)


def of(config: Config, state: database.Database) -> Checkpoints:
    return _InPostgres(config, state) if config.database_url else _InSqlite(config)
