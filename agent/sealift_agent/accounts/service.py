"""Add, change, remove and find users. Only the hash of a token or a login cookie is stored."""

import hashlib
import math
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sealift_agent import values
from sealift_agent.accounts.provider import ProviderClaims, is_up_to_date, save_claims
from sealift_agent.accounts.removal import remove_user
from sealift_agent.accounts.sources import Source, similar_user, source_of
from sealift_agent.accounts.validation import (
    AccountError,
    expiry,
    is_email,
    require_local,
    require_same_account,
    require_user,
    validate_email,
    validate_names,
)
from sealift_agent.audit.log import AuditLog
from sealift_agent.audit.outbox import Outbox
from sealift_agent.errors import Failure, UsageError
from sealift_agent.records.restore import Records
from sealift_agent.store.database import Lock, Store, Transaction
from sealift_agent.store.executor import Row
from sealift_agent.users import User

TOKEN_PREFIX, PERSONAL_TOKEN_PREFIX = "sl_", "slp_"
MAX_LOGIN_SECONDS = 8 * 3600
_LOCKS = (Lock.USERS, Lock.TASKS, Lock.APPROVALS)  # a removal also ends the user's tasks and requests


class Person(NamedTuple):
    name: str
    roles: list[str]
    source: Source
    email: str | None
    token_expires: float | None  # of a local user's token, or of anyone else's personal token


class Authenticated(NamedTuple):
    user: User
    expires: float


class Accounts:
    def __init__(self, store: Store, audit: AuditLog, outbox: Outbox, records: Records) -> None:
        self._store, self._audit, self._outbox, self._records = store, audit, outbox, records

    # For an operator or an admin. `by` names that person in the audit log.

    def add(
        self, name: str, roles: list[str], by: User | str, *, email: str | None = None, days: float | None = None
    ) -> str:
        """Returns the token, which cannot be shown again. It expires after `days`, if that is given."""
        validate_names(name, *roles)
        validate_email(email)
        token, expires = _new_token(TOKEN_PREFIX), expiry(days)
        with self._change("user:add", name, by, roles=roles) as transaction:
            if other := transaction.users.find(name) or similar_user(transaction, name, Source.LOCAL):
                message = f"The user {other.name} already exists. Choose another name, or remove that user first."
                raise AccountError("user_exists", message)
            transaction.users.add(name, " ".join(roles), _hash(token))
            transaction.users.update(name, email=email or None, token_days=days, token_expires=expires)
        return token

    def rotate_token(self, name: str, by: User | str, *, days: float | None = None) -> str:
        """Returns the new token. The old token and the user's console logins stop working.

        By default the new token gets the lifetime of the old one. With 0 days, it never expires.
        """
        token = _new_token(TOKEN_PREFIX)
        with self._change("user:rotate_token", name, by) as transaction:
            user = require_local(transaction, name)
            days = user.token_days if days is None else days
            transaction.users.set_token(name, _hash(token), days, expiry(days))
        return token

    def set_roles(self, name: str, roles: list[str], by: User | str) -> None:
        validate_names(*roles)
        with self._change("user:set_roles", name, by, roles=roles) as transaction:
            require_local(transaction, name)
            transaction.users.set_roles(name, " ".join(roles))

    def set_email(self, name: str, email: str | None, by: User | str) -> None:
        validate_email(email)
        with self._change("user:set_email", name, by, email=email) as transaction:
            require_local(transaction, name)
            transaction.users.update(name, email=email or None)

    def remove(self, name: str, by: User | str) -> None:
        with self._change("user:remove", name, by) as transaction:
            remove_user(transaction, require_user(transaction, name), self._outbox)

    # Who the users are. People of the identity provider or LDAP are known once they have signed in.

    def people(self) -> list[Person]:
        return [_as_person(row) for row in self._store.users.all()]

    def people_with_roles(self, roles: Collection[str]) -> list[Person]:
        """Those who have at least one of the roles."""
        return [person for person in self.people() if any(role in roles for role in person.roles)]

    def find_person(self, name: str) -> Person | None:
        row = self._store.users.find(name)
        return _as_person(row) if row else None

    def find(self, name: str) -> User | None:
        row = self._store.users.find(name)
        return _as_user(row) if row else None

    # A token for API clients, which a person of the identity provider or LDAP gets in the console

    def issue_personal_token(self, user: User, days: float) -> str:
        """Returns the token. The person's earlier one stops working."""
        token = _new_token(PERSONAL_TOKEN_PREFIX)
        with self._change("user:issue_token", user.name, user) as transaction:
            account = require_same_account(transaction, user)
            transaction.users.set_personal_token(account.name, _hash(token), expiry(days))
        return token

    def revoke_personal_token(self, user: User) -> None:
        with self._change("user:revoke_token", user.name, user) as transaction:
            transaction.users.set_personal_token(require_same_account(transaction, user).name, None, None)

    # Authentication

    def check_token(self, token: str) -> Authenticated:
        """A local user's token, or a personal token."""
        is_personal, users = token.startswith(PERSONAL_TOKEN_PREFIX), self._store.users
        row = users.find_by_personal_token(_hash(token)) if is_personal else users.find_by_token(_hash(token))
        advice = "Get a new one in the console." if is_personal else "Ask the agent's operator for a new one."
        if row is None:
            raise Failure("unauthorized", f"This token is not valid. {advice}")
        if (expires := row.token_expires or math.inf) <= time.time():
            raise Failure("unauthorized", f"This token expired at {values.timestamp(expires)}. {advice}")
        return Authenticated(_as_user(row), expires)

    def find_by_cookie(self, cookie: str) -> User | None:
        """With those roles of the login that the user still has."""
        login = self._store.logins.find(_hash(cookie), MAX_LOGIN_SECONDS)
        user = self.find(login.name) if login else None
        return _limited_to(user, login.roles.split()) if login and user else None

    def accept_provider_claims(self, claims: ProviderClaims) -> User:
        """The roles in a user's newest claims also limit their older JWTs, their logins and their waiting tasks."""
        if claims.email and not is_email(claims.email):
            claims = claims._replace(email=None)
        row = self._store.users.find(claims.name)
        if row is None or not is_up_to_date(row, claims):
            with self._store.transaction(*_LOCKS) as transaction:
                row = save_claims(transaction, claims, self._outbox)
        return _limited_to(_as_user(row), claims.roles)

    def log_in(self, user: User, seconds: float) -> str:
        """Returns the cookie."""
        cookie = secrets.token_urlsafe(32)
        self._store.logins.add(_hash(cookie), user.name, " ".join(user.roles), min(seconds, MAX_LOGIN_SECONDS))
        return cookie

    def log_out(self, cookie: str) -> None:
        self._store.logins.delete(_hash(cookie))

    def audit_wrong_password(self, name: str) -> None:
        self._audit.try_record("console:login", "error", None, name, error_code="wrong_password")

    def end_access(self, user: User, reason: str) -> None:
        """The user's logins end, and their personal token does not work until their source confirms them again."""
        with self._store.transaction(Lock.USERS) as transaction:
            if (row := transaction.users.find(user.name)) and row.id == user.id and row.confirmed_until:
                transaction.users.confirm(user.id, 0)
                transaction.logins.delete_all_of(user.name)
                self._outbox.add(
                    transaction, self._audit.event("user:access_ended", "success", None, user, reason=reason)
                )

    @contextmanager
    def _change(self, step: str, name: str, by: User | str, **facts: Any) -> Iterator[Transaction]:
        self._audit.record(step, "intent", user=by, name=name, **facts)
        try:
            with self._records.transaction("user", *_LOCKS) as transaction:
                before = transaction.users.find(name)
                yield transaction
                account_id = (before or require_user(transaction, name)).id
                done = self._audit.event(step, "success", user=by, name=name, account_id=account_id, **facts)
                self._outbox.add(transaction, done)
        except (UsageError, Failure):
            self._audit.try_record(step, "error", user=by, name=name, **facts)
            raise
        self._records.sync_accounts()


def _as_user(row: Row) -> User:
    return User(row.name, row.roles.split(), row.id)


def _as_person(row: Row) -> Person:
    return Person(row.name, row.roles.split(), source_of(row), row.email, row.token_expires)


def _limited_to(user: User, roles: list[str]) -> User:
    return user._replace(roles=[role for role in user.roles if role in roles])


def _new_token(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
