"""Users, and how they are known: by a token, by the site's identity provider, or by a console's cookie.

Only the hash of a token or a cookie is stored.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sealift_agent.errors import Failure, UsageError

if TYPE_CHECKING:  # the bundler reads skills too, and has no database library
    from sealift_agent.database import Database, Row

TOKEN_PREFIX = "sl_"
_NAME = re.compile(r"\w[\w.@-]{0,127}")
_EVERYONE = """(SELECT name, roles, 'token' AS known_by FROM users
    UNION ALL SELECT name, roles, 'provider' FROM identities) AS everyone"""
_VOUCH = """INSERT INTO identities VALUES (:name, :roles, :issued) ON CONFLICT (name)
    DO UPDATE SET roles = excluded.roles, issued = excluded.issued WHERE identities.issued <= excluded.issued"""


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
        token = TOKEN_PREFIX + secrets.token_urlsafe(32)
        with self._database.transaction("users") as state:
            if state.run(f"SELECT 1 FROM {_EVERYONE} WHERE name = :name", name=name):
                raise UsageError(f"the user {name} already exists")
            state.run("INSERT INTO users VALUES (:n, :roles, :hash)", n=name, roles=" ".join(roles), hash=_hash(token))
        return token

    def remove(self, name: str) -> None:
        with self._database.transaction("users") as state:
            removed = [
                state.run(f"DELETE FROM {table} WHERE name = :name RETURNING name", name=name)
                for table in ("users", "identities", "logins")
            ]
        if not any(removed):
            raise UsageError(f"there is no user {name}")

    def listed(self) -> Sequence["Row"]:
        return self._database.run(f"SELECT * FROM {_EVERYONE} ORDER BY name")

    def named(self, name: str) -> User | None:
        return _first(self._database.run(f"SELECT * FROM {_EVERYONE} WHERE name = :name", name=name))

    def with_token(self, token: str) -> User | None:
        return _first(self._database.run("SELECT * FROM users WHERE token_sha256 = :hash", hash=_hash(token)))

    def vouched_for(self, user: User, issued: float) -> User:
        """The provider's newest word holds: for the user's waiting tasks, and against their older tokens."""
        known = "SELECT * FROM identities WHERE name = :name AND issued >= :issued"
        rows = self._database.run(known, name=user.name, issued=issued)
        if rows and (rows[0].issued > issued or rows[0].roles.split() == user.roles):
            return _within(user, rows[0].roles.split())
        with self._database.transaction("users") as state:
            if state.run("SELECT 1 FROM users WHERE name = :name", name=user.name):
                raise Failure("unauthorized", "a local user has this name; `sealift-agent user remove` frees it")
            state.run(_VOUCH, name=user.name, roles=" ".join(user.roles), issued=issued)
        return user

    def log_in(self, user: User, seconds: float) -> str:
        cookie, insert = secrets.token_urlsafe(32), "INSERT INTO logins VALUES (:hash, :name, :roles, epoch() + :span)"
        self._database.run(insert, hash=_hash(cookie), name=user.name, roles=" ".join(user.roles), span=seconds)
        return cookie

    def with_cookie(self, cookie: str) -> User | None:
        live = "SELECT * FROM logins WHERE cookie_sha256 = :hash AND expires > epoch()"
        then = _first(self._database.run(live, hash=_hash(cookie)))
        return _within(then, now.roles) if then and (now := self.named(then.name)) else None

    def log_out(self, cookie: str) -> None:
        self._database.run("DELETE FROM logins WHERE cookie_sha256 = :hash", hash=_hash(cookie))


def same_person(one: str, other: str) -> bool:
    """For the rule that nobody decides on their own request, which another capital letter must not get round."""
    return one.casefold() == other.casefold()


def _first(rows: Sequence["Row"]) -> User | None:
    return User(rows[0].name, rows[0].roles.split()) if rows else None


def _within(user: User, roles: list[str]) -> User:
    return User(user.name, [role for role in user.roles if role in roles])


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
