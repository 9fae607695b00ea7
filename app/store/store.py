"""Runs work as a transaction on one session, again and again until it commits."""

import queue
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from app.errors import Overloaded, WouldBlock
from app.store import spaces
from app.store.backend import Backend, best_effort, committing, out_of_memory_in_commit
from app.store.cache import Cache
from app.store.layout import SESSION
from app.store.quota import Quota
from app.store.records import Conflict
from app.store.transaction import Transaction
from app.store.turns import Turns
from app.store.view import Access

Result = TypeVar("Result")

_OPTIMISTIC_TRIES = 2
# With the turn held, only the odd commit that was already under way can still get in between.
_MOST_TRIES = 20


class Turn:
    """A session's turn, which is taken only if needed and then held until the work ends."""

    def __init__(self, turns: Turns, space: str) -> None:
        self._turns, self._space = turns, space
        self.held: ExitStack | None = None

    def take(self) -> None:
        if not self.held:
            stack = ExitStack()
            stack.enter_context(self._turns.take(self._space))
            self.held = stack

    def give_up(self) -> None:
        if self.held:
            self.held.close()


class Store:
    def __init__(self, backend: Backend, *, cache_bytes: int, max_blob_bytes: int, tenant_quota: int | None) -> None:
        self.backend = backend
        self.cache = Cache(cache_bytes)
        self.turns = Turns(backend)
        self.quota = Quota(backend, self.turns, tenant_quota)
        self.max_blob_bytes = max_blob_bytes
        # For housekeeping: a space with garbage, and the keys in it that need compaction.
        self.untidy: queue.SimpleQueue[tuple[str, tuple[str, ...]] | None] = queue.SimpleQueue()

    def run(
        self, space: str, access: Access, work: Callable[[Transaction], Result], *, hurried: bool = False
    ) -> Result:
        """`work` calls `commit` itself, and may be called several times."""
        if hurried and (access.writes or not self.backend.local):
            raise WouldBlock(writes=access.writes)
        turn = Turn(self.turns, space)
        try:
            for attempt in range(_MOST_TRIES):
                if attempt >= _OPTIMISTIC_TRIES:
                    turn.take()
                transaction = Transaction(self, space, access, turn)
                try:
                    transaction.open(hurried=hurried)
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
            turn.give_up()
        raise Overloaded("The session keeps changing under this request; try again.")

    def delete_session(self, space: str) -> bool:
        while (stored := self.backend.get(space, [SESSION])[0]) is not None:
            existed = spaces.exists(stored)
            with committing():
                tombstone = spaces.bury_session(self.backend, space, stored)
            if tombstone:
                with best_effort:
                    spaces.remove_session(self.backend, space, tombstone)
                self.cache.drop(self.cache.ids_by_space().get(space, ()))
                self.request_tidying(space)
                return existed
        return False

    def request_tidying(self, space: str, *keys_to_compact: str) -> None:
        self.untidy.put((space, keys_to_compact))
