"""Runs work as a transaction on one session, again and again until it commits."""

import queue
from collections.abc import Callable
from typing import TypeVar

from app.errors import Overloaded
from app.store import sessions
from app.store.backends.backend import Backend, best_effort, committing, out_of_memory_in_commit
from app.store.cache import Cache
from app.store.layout import SESSION
from app.store.leases import WriteLease, WriteLeases
from app.store.quota import Quota
from app.store.records import Conflict
from app.store.transaction import Resources, Transaction
from app.store.view import Access, View

Result = TypeVar("Result")

_OPTIMISTIC_TRIES = 2
# With the lease held, only the odd commit that was already under way can still get in between.
_MOST_TRIES = 20


class Store:
    def __init__(self, backend: Backend, cache: Cache, *, max_blob_bytes: int, tenant_quota: int | None) -> None:
        self.backend, self.cache, self.max_blob_bytes = backend, cache, max_blob_bytes
        self._leases = WriteLeases(backend)
        quota = Quota(backend, self._leases, tenant_quota)
        self._resources = Resources(backend, cache, quota, max_blob_bytes, self.request_tidying)
        # For housekeeping: a session with garbage, and the keys in it that need compaction.
        self.untidy: queue.SimpleQueue[tuple[str, tuple[str, ...]] | None] = queue.SimpleQueue()

    def view_at_once(self, session_key: str, access: Access) -> View | None:
        """For reading, if that takes no waiting for the network, a lock or a load. The caller closes it."""
        view = View(self.backend, self.cache, session_key, access)
        return view if self.backend.local and view.open_at_once() else None

    def run(self, session_key: str, access: Access, work: Callable[[Transaction], Result]) -> Result:
        """`work` calls `commit` itself, and is called again after a conflict."""
        lease = WriteLease(self._leases, session_key)
        try:
            for attempt in range(_MOST_TRIES):
                if attempt >= _OPTIMISTIC_TRIES:
                    lease.take()
                transaction = Transaction(self._resources, session_key, access, lease)
                try:
                    transaction.open()
                    return work(transaction)
                except Conflict:
                    continue
                except MemoryError:
                    if transaction.may_have_committed:
                        raise out_of_memory_in_commit() from None
                    raise
                finally:
                    transaction.close()
        finally:
            lease.give_up()
        raise Overloaded("The session keeps changing under this request; try again.")

    def delete_session(self, session_key: str) -> bool:
        while (stored := self.backend.get(session_key, [SESSION])[0]) is not None:
            existed = sessions.exists(stored)
            with committing():
                tombstone = sessions.bury_session(self.backend, session_key, stored)
            if tombstone:
                with best_effort:
                    sessions.remove_session(self.backend, session_key, tombstone)
                self.cache.drop(self.cache.ids_by_session().get(session_key, ()))
                self.request_tidying(session_key)
                return existed
        return False

    def request_tidying(self, session_key: str, *keys_to_compact: str) -> None:
        self.untidy.put((session_key, keys_to_compact))
