"""A fair lock on a namespace, held in the store, for writers that keep losing to others.

It gives fairness only. Safety comes from the compare-and-set of each commit, so it is harmless
to take the lease from a holder that has fallen silent.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakValueDictionary

from app.errors import Damaged
from app.store import layout
from app.store.backends.backend import Backend, best_effort
from app.store.layout import HEARTBEAT, QUEUE

_BEAT_SECONDS = 0.4
# Judged by each waiter's own clock, so the clocks of replicas need not agree.
_SILENCE_SECONDS = 2.0
_LONGEST_POLL_SECONDS = 0.02


class WriteLeases:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._local: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._local_lock = threading.Lock()

    @contextmanager
    def take(self, namespace: str) -> Iterator[None]:
        with self._local_lock:
            local = self._local.setdefault(namespace, threading.Semaphore())
        token = layout.new_id()
        done = threading.Event()
        # One thread of each process stands in the store's queue; the rest wait here.
        with local:
            try:
                self._wait(namespace, token)
                threading.Thread(target=self._beat, args=(namespace, token, done), daemon=True).start()
                yield
            finally:
                done.set()
                with best_effort:
                    self._edit(namespace, lambda queue: [other for other in queue if other != token])

    def _read(self, namespace: str) -> tuple[list[str], dict[str, bytes | None]]:
        stored, beat = self._backend.get(namespace, [QUEUE, HEARTBEAT])
        queue = []
        with suppress(Damaged):
            queue = layout.decode(stored, list[str]) if stored else []
        return queue, {QUEUE: stored, HEARTBEAT: beat}

    def _edit(self, namespace: str, edit: Callable[[list[str]], list[str]]) -> list[str]:
        while True:
            queue, stored = self._read(namespace)
            edited = edit(queue)
            changes = {QUEUE: layout.encode(edited)} if edited else dict.fromkeys(stored)
            if edited == queue or self._backend.swap(
                namespace, {QUEUE: stored[QUEUE]}, changes, durable=False, grows=False
            ):
                return edited

    def _wait(self, namespace: str, token: str) -> None:
        last_sign, since = None, time.monotonic()
        while True:
            queue, stored = self._read(namespace)
            if token not in queue:
                queue = self._edit(namespace, lambda queue: [*queue, token])
            if queue[0] == token:
                return
            sign = (queue[0], stored[HEARTBEAT])
            if sign != last_sign:
                last_sign, since = sign, time.monotonic()
            waited = time.monotonic() - since
            if waited > _SILENCE_SECONDS:
                self._backend.swap(namespace, stored, {QUEUE: layout.encode(queue[1:])}, durable=False, grows=False)
            time.sleep(min(0.0005 + waited / 4, _LONGEST_POLL_SECONDS))

    def _beat(self, namespace: str, token: str, done: threading.Event) -> None:
        while not done.wait(_BEAT_SECONDS):
            with best_effort:
                queue, stored = self._read(namespace)
                if queue[:1] == [token]:
                    beat = {HEARTBEAT: layout.encode(time.time())}
                    self._backend.swap(namespace, {QUEUE: stored[QUEUE]}, beat, durable=False, grows=False)


class WriteLease:
    """A session's write lease, which is taken only if needed and then held until the work ends."""

    def __init__(self, leases: WriteLeases, namespace: str) -> None:
        self._leases, self._namespace = leases, namespace
        self.held: ExitStack | None = None

    def take(self) -> None:
        if not self.held:
            stack = ExitStack()
            stack.enter_context(self._leases.take(self._namespace))
            self.held = stack

    def give_up(self) -> None:
        if self.held:
            self.held.close()
