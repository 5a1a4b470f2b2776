"""Users and their tokens. Only a token's hash is stored."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sealift_agent.errors import Failure, UsageError

if TYPE_CHECKING:  # the bundler reads skills too, and has no database library
    from sealift_agent.database import Database

_NAME = re.compile(r"\w[\w.@-]{0,127}")


class User(NamedTuple):
    name: str
    roles: list[str]

    def has_one_of(self, roles: Sequence[str]) -> bool:
        return any(role in self.roles for role in roles)

    def require_one_of(self, roles: Sequence[str], what: str) -> None:
        if not self.has_one_of(roles):
            raise Failure("forbidden", f"{what} is for these roles: {', '.join(roles) or 'none'}")


class Users:
    def __init__(self, database: "Database") -> None:
        self._database = database

    def add(self, name: str, roles: list[str]) -> str:
        """The new user's token, which cannot be shown again."""
        for word in (name, *roles):
            if not _NAME.fullmatch(word):
                raise UsageError(f"a name or role takes letters, digits, `.`, `@`, `_` and `-`, found {word!r}")
        token = f"sl_{secrets.token_urlsafe(32)}"
        insert = "INSERT INTO users VALUES (:name, :roles, :hash) ON CONFLICT DO NOTHING RETURNING name"
        if not self._database.run(insert, name=name, roles=" ".join(roles), hash=_hash(token)):
            raise UsageError(f"the user {name} already exists")
        return token

    def remove(self, name: str) -> None:
        if not self._database.run("DELETE FROM users WHERE name = :name RETURNING name", name=name):
            raise UsageError(f"there is no user {name}")

    def named(self, name: str) -> User | None:
        return self._one("name", name)

    def with_token(self, token: str) -> User | None:
        return self._one("token_sha256", _hash(token))

    def _one(self, column: str, value: str) -> User | None:
        rows = self._database.run(f"SELECT name, roles FROM users WHERE {column} = :value", value=value)
        return User(rows[0].name, rows[0].roles.split()) if rows else None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
