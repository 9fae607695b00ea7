"""A pipeline's deployments: the current one under its name, and the earlier ones under numbered keys.

The keys are known beforehand, so one read gives the whole history, and one commit moves all of it along.
"""

from collections.abc import Sequence

from app.errors import Damaged
from app.store import records
from app.store.layout import EARLIER, PIPELINES, Head
from app.store.transaction import Transaction
from app.store.view import View

KEPT = 10


def keys_of(name: str) -> tuple[str, ...]:
    """Newest first."""
    return (PIPELINES + name, *(f"{EARLIER}{name}/{age}" for age in range(1, KEPT)))


def is_whole(view: View, key: str) -> bool:
    """Whether all its chunks are there and pass their checksums. None is kept in memory."""
    try:
        with view.reading_records(key) as head:
            for record_key, record in records.read_records(view.backend, view.session_key, head, head.first):
                for _ in records.read_chunks(view.backend, view.session_key, record_key, record):
                    pass
    except Damaged:
        return False
    return True


def set_history(transaction: Transaction, name: str, heads: Sequence[Head]) -> None:
    """Keep the first ten, and free any other. The caller has looked at all that there were."""
    for age, key in enumerate(keys_of(name)):
        transaction.point(key, heads[age] if age < len(heads) else None)
