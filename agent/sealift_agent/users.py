"""Users and their tokens. Only a token's hash is stored."""

import hashlib
import os
import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from sealift_agent.config import Config
from sealift_agent.errors import AgentError, UsageError

SCHEMA_VERSION = 1
_NAME = re.compile(r"\w[\w.@-]{0,127}")
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, roles TEXT NOT NULL, token_sha256 TEXT NOT NULL UNIQUE);
PRAGMA user_version = {SCHEMA_VERSION};
"""


class User(NamedTuple):
    name: str
    roles: list[str]


class Users:
    def __init__(self, config: Config) -> None:
        self._path, self._timeout = config.database, config.state_db_timeout
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
        with self._connect() as database:
            if (found := database.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
                raise AgentError(f"{self._path} has schema {found}; this agent reads up to {SCHEMA_VERSION}")
            database.execute("PRAGMA journal_mode = WAL")
            database.executescript(_SCHEMA)

    def add(self, name: str, roles: list[str]) -> str:
        """The new user's token, which cannot be shown again."""
        for word in (name, *roles):
            if not _NAME.fullmatch(word):
                raise UsageError(f"a name or role takes letters, digits, `.`, `@`, `_` and `-`, found {word!r}")
        token = f"sl_{secrets.token_urlsafe(32)}"
        with self._connect() as database:
            row = name, " ".join(roles), _hash(token)
            if not database.execute("INSERT OR IGNORE INTO users VALUES (?, ?, ?)", row).rowcount:
                raise UsageError(f"the user {name} already exists")
        return token

    def find(self, token: str) -> User | None:
        with self._connect() as database:
            row = database.execute("SELECT name, roles FROM users WHERE token_sha256 = ?", [_hash(token)]).fetchone()
        return User(row[0], row[1].split()) if row else None

    def is_readable(self) -> bool:
        try:
            self.find("")
        except AgentError:
            return False
        return True

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            address = f"{self._path.as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=self._timeout, uri=True)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise AgentError(f"cannot use {self._path}: {error}") from error


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
