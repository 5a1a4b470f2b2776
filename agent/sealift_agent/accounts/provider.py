"""Keep a user up to date with what the identity provider or LDAP says about them."""

from typing import NamedTuple

from sealift_agent.accounts.removal import remove_user
from sealift_agent.accounts.sources import SOURCE_NAMES, Source, similar_user, source_of
from sealift_agent.accounts.validation import require_user
from sealift_agent.audit.outbox import Outbox
from sealift_agent.errors import Failure
from sealift_agent.store.database import Transaction
from sealift_agent.store.executor import Row


class ProviderClaims(NamedTuple):
    """What a verified JWT, or the LDAP directory, says about a person."""

    name: str
    roles: list[str]
    subject: str | None
    issued: float
    expires: float
    email: str | None = None
    source: Source = Source.PROVIDER


def save_claims(transaction: Transaction, claims: ProviderClaims, outbox: Outbox) -> Row:
    name, roles = claims.name, " ".join(claims.roles)
    row = transaction.users.find(name)
    holder = row or similar_user(transaction, name, claims.source)
    if holder and source_of(holder) != claims.source:
        raise Failure(
            "unauthorized",
            f"The name {holder.name} belongs to a user from {SOURCE_NAMES[source_of(holder)]}. "
            "An operator can free the name with `sealift-agent user remove`.",
        )
    if row is None and claims.issued < int(transaction.users.provider_user_removed_at(name)):
        raise Failure("unauthorized", "This token was issued before its user was removed. Sign in again.")
    if row and _is_another_person(row, claims):
        if claims.issued <= row.issued:
            raise Failure("unauthorized", f"The identity provider has since given the name {name} to someone else.")
        remove_user(transaction, row, outbox)
        removed = outbox.audit.event("user:remove", "success", user="provider:", name=name, account_id=row.id)
        outbox.add(transaction, removed)
        row = None
    if row is None:
        transaction.users.add_from_provider(name, roles, claims.issued, claims.source)
    transaction.users.update_from_provider(name, roles, claims.issued, claims.subject)
    if claims.email and (row is None or claims.issued >= row.issued):
        transaction.users.update(name, email=claims.email)
    return require_user(transaction, name)


def _is_another_person(row: Row, claims: ProviderClaims) -> bool:
    return bool(row.subject and claims.subject and row.subject != claims.subject)


def is_up_to_date(row: Row, claims: ProviderClaims) -> bool:
    if source_of(row) != claims.source or (claims.subject and claims.subject != row.subject):
        return False
    is_the_same = row.roles.split() == claims.roles and claims.email in (None, row.email)
    return bool(row.issued > claims.issued or (row.issued == claims.issued and is_the_same))
