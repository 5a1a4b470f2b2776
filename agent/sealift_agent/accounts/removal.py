"""Remove a user, with the approval requests that they have made."""

from sealift_agent.audit.approvals import withdraw_requests_of
from sealift_agent.audit.outbox import Outbox
from sealift_agent.store.database import Transaction
from sealift_agent.store.executor import Row


def remove_user(transaction: Transaction, user: Row, outbox: Outbox) -> None:
    withdraw_requests_of(user.name, transaction, outbox)
    transaction.users.remove(user.name, user.id)
