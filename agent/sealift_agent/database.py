"""The agent's own tables, in SQLite or PostgreSQL. A commit is on the disk when it returns.

Statements are written once for both. `epoch()` is the database's clock, so that hosts need not agree on the time.
"""

import functools
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from sealift_agent.config import Config, secret
from sealift_agent.errors import AgentError, Failure

SCHEMA_VERSION = 1  # raised only by a change that an earlier agent could not run on
MOVED = 1_000_000  # in its place, once the state lives in PostgreSQL
UNFINISHED = "status IN ('queued', 'running')"  # SQLite uses the index only for a query in the same words
STATE_UNAVAILABLE = "state_unavailable"
TABLES = re.sub(r"--.*", "", Path(__file__).with_name("tables.sql").read_text("utf-8"))

Row = sa.Row[Any]

_PREPARE_POSTGRES = (
    "CREATE TABLE IF NOT EXISTS schema_version (number INTEGER PRIMARY KEY)",
    f"INSERT INTO schema_version VALUES ({SCHEMA_VERSION}) ON CONFLICT DO NOTHING",
    """CREATE OR REPLACE FUNCTION epoch() RETURNS DOUBLE PRECISION LANGUAGE SQL
    AS 'SELECT CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)'""",
)


@functools.cache
def _prepared(statement: str, dialect: str) -> sa.TextClause:
    return sa.text(statement.replace(" FOR SHARE", "") if dialect == "sqlite" else statement)  # it has one writer


class Transaction:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def run(self, statement: str, /, **values: Any) -> Sequence[Row]:
        result = self._connection.execute(_prepared(statement, self._connection.dialect.name), _storable(values))
        return result.all() if result.returns_rows else []

    def run_for_each(self, statement: str, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(_prepared(statement, self._connection.dialect.name), list(map(_storable, rows)))

    def columns(self, table: str) -> list[str]:
        return list(self._connection.exec_driver_sql(f"SELECT * FROM {table} LIMIT 0").keys())


class Database:
    def __init__(self, config: Config, *, even_if_moved: bool = False) -> None:
        self.is_shared, self._path = bool(config.database_url), config.state_db_path
        self._name = "the database at database_url" if self.is_shared else str(self._path)
        if self.is_shared:
            self._engine = postgres(config, "on", isolation_level="AUTOCOMMIT", pool_size=8, max_overflow=0)
        else:  # One connection: threads then queue for it, and do not sleep between tries at SQLite's lock.
            one: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "pool_size": 1, "max_overflow": 0}
            self._engine = sqlite(self._path, config.state_db_timeout, "FULL", **one)
        with self.transaction("tables") as state:
            found = self._version(state)
            self.was_moved = found == MOVED
            if self.was_moved and not even_if_moved:
                raise AgentError(f"{self._path} was moved to PostgreSQL; this config needs its database_url")
            if SCHEMA_VERSION < found != MOVED:
                raise AgentError(f"{self._name} has schema {found}; this agent reads up to {SCHEMA_VERSION}")
            self._add_what_is_missing(state)

    @contextmanager
    def transaction(self, subject: str) -> Iterator[Transaction]:
        """Those on one subject run one after another, on whichever host."""
        with self._connected() as connection:
            state = Transaction(connection)
            try:
                state.run("BEGIN" if self.is_shared else "BEGIN IMMEDIATE")
                if self.is_shared:
                    state.run("SELECT pg_advisory_xact_lock(hashtext(:subject))", subject=f"sealift {subject}")
                yield state
                state.run("COMMIT")
            except BaseException:
                with suppress(sa.exc.SQLAlchemyError):  # some errors have rolled it back already
                    state.run("ROLLBACK")
                raise

    def run(self, statement: str, /, **values: Any) -> Sequence[Row]:
        with self._connected() as connection:
            return Transaction(connection).run(statement, **values)

    def close(self) -> None:
        self._engine.dispose()

    def is_readable(self) -> bool:
        try:
            self.run("SELECT 1 FROM users LIMIT 1")
        except Failure:
            return False
        return self.is_shared or self._path.exists()

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", "it is busy")).partition("\n")[0]  # later lines may quote a row
            raise Failure(STATE_UNAVAILABLE, f"cannot use {self._name}: {cause}", retryable=True) from error

    def _version(self, state: Transaction) -> int:
        if not self.is_shared:
            if not (found := int(state.run("PRAGMA user_version")[0][0])):
                state.run(f"PRAGMA user_version = {SCHEMA_VERSION}")
            return found
        if (encoding := state.run("SHOW server_encoding")[0][0]) != "UTF8":
            raise AgentError(f"{self._name} has the encoding {encoding}; create it with ENCODING 'UTF8'")
        if not state.run("SELECT 1 FROM pg_namespace WHERE nspname = 'sealift'"):
            state.run("CREATE SCHEMA sealift")
        for statement in _PREPARE_POSTGRES:
            state.run(statement)
        return int(state.run("SELECT max(number) FROM schema_version")[0][0])

    def _add_what_is_missing(self, state: Transaction) -> None:
        """Only that, since PostgreSQL locks a table against the other hosts even for an index that it has."""
        shared = "SELECT relname FROM pg_class WHERE relnamespace = CAST('sealift' AS regnamespace)"
        present = {row[0] for row in state.run(shared if self.is_shared else "SELECT name FROM sqlite_master")}
        for statement in TABLES.split(";"):
            words = statement.split()
            if words[5] not in (state.columns(words[2]) if words[0] == "ALTER" else present):
                state.run(statement)


def sqlite(path: Path, timeout: float, synchronous: str, **options: Any) -> sa.Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": timeout, "isolation_level": "IMMEDIATE"},
        pool_timeout=timeout,
        hide_parameters=True,
        **options,
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        connection.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}; PRAGMA foreign_keys=ON")
        connection.create_function("epoch", 0, time.time)
        connection.create_function("greatest", 2, max)

    return engine


def postgres(config: Config, synchronous: str, **options: Any) -> sa.Engine:
    import psycopg

    return sa.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(config.database_url or "", **connection_options(config, synchronous)),
        pool_timeout=config.state_db_timeout,
        hide_parameters=True,
        **options,
    )


def connection_options(config: Config, synchronous: str) -> dict[str, Any]:
    """A host that freezes or loses its network must not hold the others up, nor wait for ever itself."""
    patience = round(config.state_db_timeout * 1000)
    settings = {"search_path": "sealift", "idle_in_transaction_session_timeout": 10_000, "lock_timeout": patience}
    settings["synchronous_commit"] = synchronous
    return {
        "options": " ".join(f"-c {name}={value}" for name, value in settings.items()),
        "application_name": "sealift-agent",
        "client_encoding": "utf8",
        "connect_timeout": 10,
        "tcp_user_timeout": patience,
        "keepalives_idle": 10,
    } | ({"password": secret(config.database_password_file)} if config.database_password_file else {})


def _storable(values: dict[str, Any]) -> dict[str, Any]:
    """PostgreSQL's text cannot hold a NUL. JSON has none, so this meets only names and conversation."""
    return {key: each.replace("\0", "␀") if isinstance(each, str) else each for key, each in values.items()}
