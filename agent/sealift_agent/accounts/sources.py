"""Where a user comes from: the operator, the identity provider or LDAP."""

from enum import StrEnum

from sealift_agent.store.database import Transaction
from sealift_agent.store.executor import Row
from sealift_agent.users import is_same_person


class Source(StrEnum):
    """Who says that a user is who they claim to be. A name belongs to one source at a time."""

    LOCAL = "token"
    PROVIDER = "provider"
    LDAP = "ldap"


SOURCE_NAMES = {
    Source.LOCAL: "`sealift-agent user add`",
    Source.PROVIDER: "the identity provider",
    Source.LDAP: "LDAP",
}


def source_of(row: Row) -> Source:
    return Source.LOCAL if row.token_sha256 else Source(row.source or Source.PROVIDER)


def similar_user(transaction: Transaction, name: str, source: Source) -> Row | None:
    """A user of another source whose name differs only in capitals. People and other systems would confuse the two."""
    similar = (row for row in transaction.users.all() if is_same_person(row.name, name))
    return next((row for row in similar if source_of(row) != source), None)
