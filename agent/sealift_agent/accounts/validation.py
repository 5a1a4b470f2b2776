"""Refuse a change of a user that has invalid values, or that is for the wrong account."""

import re
import time

from sealift_agent.accounts.sources import SOURCE_NAMES, Source, source_of
from sealift_agent.errors import Failure, UsageError
from sealift_agent.store.clock import DAY
from sealift_agent.store.database import Transaction
from sealift_agent.store.executor import Row
from sealift_agent.users import User

MAX_TOKEN_DAYS = 3650
_NAME = re.compile(r"\w[\w.@-]{0,127}")
_EMAIL = re.compile(r"""[^\s@<>(),;:"\\\[\]]{1,64}@[\w.-]{1,253}""")


class AccountError(UsageError):
    """A change of a user that was refused. The console translates its `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def require_user(transaction: Transaction, name: str) -> Row:
    if (row := transaction.users.find(name)) is None:
        raise AccountError("no_such_user", f"There is no user {name}. `sealift-agent user list` shows all users.")
    return row


def require_local(transaction: Transaction, name: str) -> Row:
    if (source := source_of(row := require_user(transaction, name))) != Source.LOCAL:
        message = f"{name} signs in through {SOURCE_NAMES[source]}. Change this user there."
        raise AccountError("managed_elsewhere", message)
    return row


def require_same_account(transaction: Transaction, user: User) -> Row:
    if (row := transaction.users.find(user.name)) is None or row.id != user.id:
        raise Failure("unauthorized", "This user has been removed.")
    if source_of(row) == Source.LOCAL:
        raise Failure("forbidden", "You already have a token. Ask the agent's operator if you need a new one.")
    return row


def validate_names(*words: str) -> None:
    for word in words:
        if not _NAME.fullmatch(word):
            message = f"{word!r} is not a valid name or role. Use up to 128 letters, digits, and `.@_-`."
            raise AccountError("invalid_name", message)


def is_email(text: str) -> bool:
    return text.isprintable() and bool(_EMAIL.fullmatch(text))


def validate_email(email: str | None) -> None:
    if email and not is_email(email):
        raise AccountError("invalid_email", f"{email!r} is not a mail address. Give one such as ann@corp.example.")


def expiry(days: float | None) -> float | None:
    if days is not None and not 0 <= days <= MAX_TOKEN_DAYS:
        message = f"A token can last up to {MAX_TOKEN_DAYS} days. For a token that never expires, give 0."
        raise AccountError("invalid_lifetime", message)
    return time.time() + days * DAY if days else None
