"""Where LangGraph keeps a Python skill's state between its nodes. A task's threads are named `TASK/POSITION`.

A checkpoint need not be flushed to the disk: if a power cut loses it, the journal gives the same results again.
LangGraph is imported only when a saver is needed, because that takes a quarter of a second.
"""

import sqlite3
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from sealift_agent.config import Config
from sealift_agent.store import dialects
from sealift_agent.store.executor import Executor
from sealift_agent.store.schema import tasks

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "writes")  # of both dialects


class Checkpoints:
    def __init__(self, config: Config, state: Executor) -> None:
        self._config, self._state = config, state
        self.path = config.state_db_path.with_suffix(".checkpoints.db")  # if the state is in SQLite

    @cached_property
    def saver(self) -> "BaseCheckpointSaver[Any]":
        from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

        serializer = JsonPlusSerializer(allowed_msgpack_modules=None)  # or loading a checkpoint could run code
        return self._postgres_saver(serializer) if self._state.dialect.is_shared else self._sqlite_saver(serializer)

    @property
    def error_type(self) -> type[Exception]:
        """What the saver raises when its database cannot be used."""
        error_type: type[Exception] = self._state.dialect.engine.dialect.loaded_dbapi.OperationalError
        return error_type

    def delete_task(self, task_id: str) -> None:
        for table in self._tables():
            # The range lets the index be used. Every collation sorts the task's threads into it.
            of_task = table.c.thread_id.between(task_id, f"{task_id}z") & table.c.thread_id.startswith(task_id)
            self._db.run(table.delete().where(of_task))

    def delete_ended_tasks(self) -> None:
        threads = {thread for table in self._tables() for thread in self._db.scalars(sa.select(table).distinct())}
        unfinished = self._state.scalars(sa.select(tasks.c.id).where(tasks.c.request.is_not(None)))
        for task_id in {thread.partition("/")[0] for thread in threads}.difference(unfinished):
            self.delete_task(task_id)

    def erase_deleted_data(self, *, rebuild: bool) -> None:
        if self._tables():
            self._db.dialect.erase_deleted_data(rebuild=rebuild)

    @cached_property
    def _db(self) -> Executor:
        if self._state.dialect.is_shared:
            return self._state
        return Executor(
            dialects.Sqlite(self.path, self._config.state_db_timeout, "NORMAL"), self._state.on_queued, None
        )

    def _tables(self) -> list[sa.TableClause]:
        """Those that exist. An agent that has never had a Python skill has none."""
        if not (self._state.dialect.is_shared or self.path.exists()):
            return []
        return [sa.table(name, sa.column("thread_id", sa.Text)) for name in self._db.table_names() if name in _TABLES]

    def _sqlite_saver(self, serializer: Any) -> "BaseCheckpointSaver[Any]":
        from langgraph.checkpoint.sqlite import SqliteSaver

        connection = sqlite3.connect(self.path, self._config.state_db_timeout, check_same_thread=False)
        dialects.configure_sqlite(connection, self._config.state_db_timeout, "NORMAL")
        return SqliteSaver(connection, serde=serializer)

    def _postgres_saver(self, serializer: Any) -> "BaseCheckpointSaver[Any]":
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg_pool import ConnectionPool

        config = self._config
        pool: Any = ConnectionPool(
            config.database_url or "",
            kwargs=lambda: dialects.postgres_options(config),
            configure=lambda connection: dialects.configure_session(connection, config, "off"),
            min_size=1,
            timeout=config.state_db_timeout,
            open=True,
        )
        # Setup creates indexes concurrently, and would wait for ever for a host that is blocked on the lock. So poll.
        with pool.connection() as connection:
            while not connection.execute("SELECT pg_try_advisory_lock(hashtext('sealift checkpoints'))").fetchone()[0]:
                time.sleep(0.1)
            try:
                PostgresSaver(connection).setup()
            finally:
                connection.execute("SELECT pg_advisory_unlock_all()")
        return PostgresSaver(pool, serde=serializer)
