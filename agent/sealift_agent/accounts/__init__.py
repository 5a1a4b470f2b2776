"""Users and their tokens. `Accounts` is the entry point."""

from sealift_agent.accounts.provider import ProviderClaims
from sealift_agent.accounts.service import (
    MAX_LOGIN_SECONDS,
    PERSONAL_TOKEN_PREFIX,
    TOKEN_PREFIX,
    Accounts,
    Authenticated,
    Person,
)
from sealift_agent.accounts.sources import Source, source_of
from sealift_agent.accounts.validation import MAX_TOKEN_DAYS, AccountError

__all__ = [
    "MAX_LOGIN_SECONDS",
    "MAX_TOKEN_DAYS",
    "PERSONAL_TOKEN_PREFIX",
    "TOKEN_PREFIX",
    "AccountError",
    "Accounts",
    "Authenticated",
    "Person",
    "ProviderClaims",
    "Source",
    "source_of",
]
