"""Runs work as a transaction on one session, again and again until it commits."""

import queue
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from app.errors import Overloaded, StoreFull
from app.store import sessions
from app.store.backends.backend import Backend, best_effort, committing, out_of_memory_in_commit
from app.store.cache import Cache
from app.store.groups import Group, Write
from app.store.layout import SESSION
from app.store.leases import WriteLease, WriteLeases
from app.store.quota import Quota
from app.store.records import Conflict
from app.store.transaction import Resources, Transaction
from app.store.view import Access, View
from ops.tables.keytable import LongChange, TornError

Result = TypeVar("Result")
Kind = TypeVar("Kind", bound=Transaction)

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
        return self._run(Transaction, session_key, access, work)

    def run_together(self, session_key: str, access: Access, writes: Sequence[Write[Any]]) -> int:
        """Settle at least the first of the writes, and say how many. All must have been asked for before this call."""
        if len(writes) > 1 and not writes[0].alone:
            try:
                if done := self._run(Group, session_key, access, lambda group: group.run(writes)):
                    return done
            except (StoreFull, MemoryError, TornError):
                # Nothing was committed, and only some of them may be at fault.
                for write in writes:
                    write.alone = True
            except Exception as error:
                for write in writes:
                    write.fail_with_group(error)
                return len(writes)
        try:
            writes[0].succeed(self.run(session_key, access, writes[0].work))
        except Exception as error:
            writes[0].fail(error)
        return 1

    def _run(self, kind: type[Kind], session_key: str, access: Access, work: Callable[[Kind], Result]) -> Result:
        lease, transaction = WriteLease(self._leases, session_key), None
        try:
            try:
                for attempt in range(_MOST_TRIES):
                    if attempt >= _OPTIMISTIC_TRIES:
                        lease.take()
                    transaction = kind(self._resources, session_key, access, lease)
                    try:
                        transaction.open()
                        result = work(transaction)
                        break
                    except Conflict:
                        continue
                    except LongChange:
                        access = access._replace(on_copies=True)
                    finally:
                        transaction.close()
                else:
                    raise Overloaded("The session keeps changing under this request; try again.")
            finally:
                lease.give_up()
        except MemoryError:
            if transaction and transaction.may_have_committed:
                raise out_of_memory_in_commit() from None
            raise
        if access.on_copies:
            # Reading them puts the copies in their tables' places, and frees those.
            with best_effort, suppress(MemoryError):
                self.run(session_key, Access(access.change), lambda _: None)
        return result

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
