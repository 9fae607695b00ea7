"""Background work: compaction, garbage, expired sessions. Any process may do any of it, or die in it."""

import ctypes
import logging
import platform
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from app.store import layout, sessions
from app.store.backends.backend import prefix_range, scan_all
from app.store.layout import DIRECTORY, GENERATION, HEARTBEAT, QUEUE, SESSION, Garbage
from app.store.store import Store
from app.store.transaction import Transaction
from app.store.view import Access
from ops.errors import Refusal

# Uploads are abandoned after this many sweeps without a sign of life, and never sooner than this.
_SILENT_SWEEPS = 2
_MIN_SILENCE_SECONDS = 3.0
# Requests for tidying that come this close together are served as one.
_GATHER_SECONDS = 0.1
# Freed pages are reused first; only a store that has been quiet this long hands them back.
_QUIET_SECONDS = 1.0
# On a full disk, it is the refused uploads that keep the store from being quiet.
_LONGEST_KEPT_SECONDS = 10.0

log = logging.getLogger("opserve")


class Housekeeper:
    def __init__(self, store: Store, sweep_seconds: float) -> None:
        self._store, self._backend = store, store.backend
        self._sweep_seconds = sweep_seconds
        self._silence = max(_SILENT_SWEEPS * sweep_seconds, _MIN_SILENCE_SECONDS)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="housekeeping", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._store.untidy.put(None)
        self._thread.join()

    def _run(self) -> None:
        next_sweep = time.monotonic() + min(self._sweep_seconds, _QUIET_SECONDS)
        freed_at: float | None = None
        while not self._stopping.is_set():
            until_sweep = max(next_sweep - time.monotonic(), 0)
            wanted = self._gather(min(until_sweep, _QUIET_SECONDS) if freed_at else until_sweep)
            for session_key, keys in wanted.items():
                _attempt(self.tidy, session_key, keys)
            if time.monotonic() >= next_sweep:
                _attempt(self.sweep)
                next_sweep, freed_at = time.monotonic() + self._sweep_seconds, None
            elif freed_at and (not wanted or time.monotonic() > freed_at + _LONGEST_KEPT_SECONDS):
                _attempt(self._backend.reclaim)
                _release_free_memory()
                freed_at = None
            if wanted:
                freed_at = freed_at or time.monotonic()

    def _gather(self, timeout: float) -> dict[str, set[str]]:
        wanted: dict[str, set[str]] = {}
        with suppress(queue.Empty):
            request = self._store.untidy.get(timeout=timeout)
            self._stopping.wait(_GATHER_SECONDS)
            while request:
                wanted.setdefault(request[0], set()).update(request[1])
                request = self._store.untidy.get_nowait()
        return wanted

    def tidy(self, session_key: str, keys_to_compact: set[str]) -> None:
        for key in keys_to_compact:
            _attempt(self._compact, session_key, key)
        for key in list(scan_all(self._backend, session_key, *prefix_range(layout.GARBAGE))):
            _attempt(self._collect, session_key, key)

    def _compact(self, session_key: str, key: str) -> None:
        def rewrite(transaction: Transaction) -> None:
            head = transaction.heads.get(key)
            if head and head.needs_compaction and head.last > head.first:
                # From the store's own records, so that no reader or writer waits for it.
                transaction.compact(key, head, transaction.load(key))
                transaction.commit()

        self._store.run(session_key, Access(touch=[key], writes=True, renews=False), rewrite)

    def _collect(self, session_key: str, key: str) -> None:
        (stored,) = self._backend.get(session_key, [key])
        garbage = None if stored is None else layout.decode(stored, Garbage)
        if garbage is None or time.time() < garbage.alive_at + self._silence:
            return
        # Changing the marker first stops a slow uploader from claiming what is half deleted.
        dead = layout.encode(Garbage(garbage.start, garbage.stop))
        if dead != stored and not self._backend.swap(
            session_key, {key: stored}, {key: dead}, durable=False, grows=False
        ):
            return
        if sessions.delete_range(self._backend, session_key, (garbage.start, garbage.stop), {key: dead}):
            self._backend.swap(session_key, {}, {key: None}, durable=False, grows=False)

    def sweep(self) -> None:
        """Find what no request pointed at: the leavings of crashes, of time, and of other replicas."""
        cached = self._store.cache.ids_by_session()
        for session_key in scan_all(self._backend, DIRECTORY, *layout.EVERY_KEY):
            if self._stopping.is_set():
                return
            _attempt(self._sweep_session, session_key, cached.pop(session_key, set()))
        for blob_ids in cached.values():
            self._store.cache.drop(blob_ids)
        self._backend.reclaim()

    def _sweep_session(self, session_key: str, cached_ids: set[str]) -> None:
        stored, generation = self._backend.get(session_key, [SESSION, GENERATION])
        live = sessions.live_session(stored)
        heads = sessions.all_heads(self._backend, session_key) if live else {}
        self._store.cache.drop(cached_ids - {head.id for head in heads.values()})
        if stored and live:
            if not sessions.tracks_changes(live, generation):
                sessions.start_tracking(self._backend, session_key, stored)
            self.tidy(session_key, {key for key, head in heads.items() if head.needs_compaction})
        elif stored is not None:
            sessions.remove_session(self._backend, session_key, stored)
        else:
            self.tidy(session_key, set())
            self._delist(session_key)

    def _delist(self, session_key: str) -> None:
        (listed,) = self._backend.get(DIRECTORY, [session_key])
        if listed is None or time.time() < layout.decode(listed, float) + self._silence:
            return
        if not self._backend.scan(session_key, *prefix_range(layout.GARBAGE), 1):
            self._backend.swap(session_key, {SESSION: None}, {QUEUE: None, HEARTBEAT: None}, durable=False, grows=False)
            self._backend.swap(DIRECTORY, {session_key: listed}, {session_key: None}, durable=False, grows=False)
            # A writer that stalled after listing the session may have just come back to life.
            if self._backend.get(session_key, [SESSION]) != [None]:
                sessions.enlist(self._backend, session_key)


def _release_free_memory() -> None:
    """Compaction builds a second copy of a table, and glibc keeps what that leaves free among its small blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _attempt(chore: Callable[..., None], *arguments: object) -> None:
    """What fails now, the next sweep finds again."""
    try:
        chore(*arguments)
    except Refusal as refusal:
        log.warning("Housekeeping will try again: %s", refusal.detail)
    except Exception:
        log.exception("Housekeeping failed")
