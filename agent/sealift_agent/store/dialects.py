"""Everything that differs between SQLite and PostgreSQL."""

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from sealift_agent import disk
from sealift_agent.config import Config, read_secret
from sealift_agent.errors import AgentError

if TYPE_CHECKING:
    import psycopg

# The database's own clock, so that hosts need not agree on the time. Each dialect defines this function.
NOW = sa.func.epoch(type_=sa.Double)

_keeps_sessions: set[str | None] = set()  # the database URLs that were found not to be behind a transaction pooler


class Dialect(ABC):
    is_shared: ClassVar[bool]  # whether several hosts can use the database

    def __init__(self, description: str, engine: sa.Engine) -> None:
        self.description, self.engine = description, engine

    @abstractmethod
    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that supports ON CONFLICT."""

    @abstractmethod
    def begin(self, connection: sa.Connection, locks: Iterable[str]) -> None:
        """Start a transaction, and wait until no other transaction holds one of these locks."""

    @abstractmethod
    def prepare(self, connection: sa.Connection) -> int:
        """Create what the tables depend on. Returns the schema version, or 0 for a new database."""

    @abstractmethod
    def set_version(self, connection: sa.Connection, version: int) -> None: ...

    @abstractmethod
    def fingerprint(self, *, when_writing: bool) -> sa.ColumnElement[str]:
        """A value that a row can store and compare later. It differs in a copy of the database."""

    @abstractmethod
    def erase_deleted_data(self, *, rebuild: bool) -> None:
        """Remove what deleted rows left in the files. `rebuild` also removes what earlier releases left."""


class Sqlite(Dialect):
    is_shared = False

    def __init__(self, path: Path, timeout: float, synchronous: str = "FULL") -> None:
        # With one connection, threads queue for it. With several, they would sleep between tries at SQLite's lock.
        options = {"isolation_level": "AUTOCOMMIT", "pool_size": 1, "max_overflow": 0}
        super().__init__(f"the database {path}", sqlite_engine(path, timeout, synchronous, **options))
        self.path = path

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def begin(self, connection: sa.Connection, locks: Iterable[str]) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # which locks the whole database

    def prepare(self, connection: sa.Connection) -> int:
        return int(connection.exec_driver_sql("PRAGMA user_version").scalar_one())

    def set_version(self, connection: sa.Connection, version: int) -> None:
        connection.exec_driver_sql(f"PRAGMA user_version = {version:d}")

    def fingerprint(self, *, when_writing: bool) -> sa.ColumnElement[str]:
        # Of the folder, because opening and closing the file would release SQLite's locks on it.
        return sa.literal(disk.identity(self.path.parent))

    def erase_deleted_data(self, *, rebuild: bool) -> None:
        with self.engine.connect() as connection:
            if rebuild:
                connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


class Postgres(Dialect):
    is_shared = True

    _VERSIONS = sa.Table("schema_version", sa.MetaData(), sa.Column("number", sa.Integer, primary_key=True))

    def __init__(self, config: Config) -> None:
        options = {"isolation_level": "AUTOCOMMIT", "pool_size": 8, "max_overflow": 0}
        super().__init__("the database at database_url", postgres_engine(config, "on", **options))

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def begin(self, connection: sa.Connection, locks: Iterable[str]) -> None:
        connection.exec_driver_sql("BEGIN")
        for name in sorted(locks):  # always in one order, so that two transactions cannot deadlock
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext(%s))", (f"sealift {name}",))

    def prepare(self, connection: sa.Connection) -> int:
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise AgentError(f"{self.description} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")
        if not sa.inspect(connection).has_schema("sealift"):
            connection.execute(sa.schema.CreateSchema("sealift"))
        connection.exec_driver_sql(
            "CREATE OR REPLACE FUNCTION epoch() RETURNS DOUBLE PRECISION LANGUAGE SQL "
            "AS 'SELECT CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)'"
        )
        self._VERSIONS.create(connection, checkfirst=True)
        return connection.scalar(sa.select(sa.func.max(self._VERSIONS.c.number))) or 0

    def set_version(self, connection: sa.Connection, version: int) -> None:
        connection.execute(self._VERSIONS.insert().values(number=version))

    def fingerprint(self, *, when_writing: bool) -> sa.ColumnElement[str]:
        # A row's xmin is the id of the transaction that wrote it. Restoring a dump writes every row again.
        writer = "mod(txid_current(), 4294967296)" if when_writing else "properties.xmin"
        database = "(SELECT oid FROM pg_database WHERE datname = current_database())"
        return sa.literal_column(f"concat({database}, '/', {writer})", sa.Text)

    def erase_deleted_data(self, *, rebuild: bool) -> None:
        """The server's files are for its administrator to manage."""


def sqlite_engine(path: Path, timeout: float, synchronous: str, **options: Any) -> sa.Engine:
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
    def configure(connection: Any, _: Any) -> None:
        configure_sqlite(connection, timeout, synchronous)
        connection.create_function("epoch", 0, time.time)
        connection.create_function("greatest", 2, max)

    return engine


def configure_sqlite(connection: sqlite3.Connection, timeout: float, synchronous: str) -> None:
    """If two processes switch a new file to WAL at once, SQLite fails one of them and ignores its timeout."""
    pragmas = ("journal_mode=WAL", f"synchronous={synchronous}", "foreign_keys=ON", "secure_delete=ON")
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.executescript("".join(f"PRAGMA {each};" for each in pragmas))
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def postgres_engine(config: Config, synchronous: str, **options: Any) -> sa.Engine:
    def connect() -> "psycopg.Connection[Any]":
        connection = _connect(config)
        try:
            configure_session(connection, config, synchronous)
        except BaseException:
            connection.close()
            raise
        connection.autocommit = False  # as SQLAlchemy expects of a new connection
        return connection

    return sa.create_engine(
        "postgresql+psycopg://", creator=connect, pool_timeout=config.state_db_timeout, hide_parameters=True, **options
    )


def postgres_options(config: Config) -> dict[str, Any]:
    """With timeouts, so that a host that loses its network does not wait for ever."""
    options = {
        "application_name": "sealift-agent",
        "autocommit": True,
        "client_encoding": "utf8",
        "connect_timeout": 10,
        "tcp_user_timeout": round(config.state_db_timeout * 1000),
        "keepalives_idle": 10,
    }
    if config.database_password_file:
        options["password"] = read_secret(config.database_password_file)
    return options


def configure_session(connection: "psycopg.Connection[Any]", config: Config, synchronous: str) -> None:
    """With statements, because PgBouncer refuses these settings as start-up options."""
    if config.database_url not in _keeps_sessions:
        _require_session_pooling(connection, config)
        _keeps_sessions.add(config.database_url)
    settings = {
        "search_path": "sealift",
        "idle_in_transaction_session_timeout": 10_000,  # so that a frozen host does not block the others
        "lock_timeout": round(config.state_db_timeout * 1000),
        "synchronous_commit": synchronous,
    }
    connection.execute("; ".join(f"SET {name} = {value}" for name, value in settings.items()))


def _require_session_pooling(connection: "psycopg.Connection[Any]", config: Config) -> None:
    """A transaction pooler would lose the session's settings, and with them the schema and the flush at each commit."""
    import psycopg

    first = _server_process(connection)
    if first != connection.info.backend_pid:  # a pooler tells its clients a number of its own
        with _connect(config) as other:
            if _server_process(other) == first or _server_process(connection) != first:
                raise psycopg.OperationalError(
                    "it is behind a pooler in transaction or statement mode. "
                    "Set pool_mode=session for this database, or connect to PostgreSQL directly."
                )


def _connect(config: Config) -> "psycopg.Connection[Any]":
    import psycopg  # 0.1 s that an agent on SQLite does not need

    return psycopg.connect(config.database_url or "", **postgres_options(config))


def _server_process(connection: "psycopg.Connection[Any]") -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])
