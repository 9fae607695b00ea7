"""Notice of a long change, so that other workers can apply it to copies before it is committed.

After the commit, a reader may not be answered from the old version, and would wait for its worker to catch up.
A notice only saves that time. Whatever happens to it, nobody reads a copy until its record is in the store.
"""

import itertools
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from app.errors import Damaged
from app.store import layout, records
from app.store.backends.backend import Backend, after, best_effort, prefix_range, scan_all
from app.store.cache import Cache, Entry
from app.store.layout import NOTICE, Garbage, Head, Record
from app.store.records import Upload

# The heads that a commit is about to write, with their newest records, whose chunks are in the store already.
Coming = list[tuple[Head, Record]]

# In times what the change has taken so far: how long workers have to speak up, and then to get ready.
_HEARING_SHARE, _PREPARING_SHARE = 0.1, 3.0
_POLL_SECONDS = 0.005
_POLLS_PER_SIGN_OF_LIFE = 50
_START, _STOP = prefix_range(NOTICE)


def give(backend: Backend, session_key: str, coming: Coming, uploads: list[Upload], spent: float) -> None:
    """Return once the workers that are reading those tables are ready, or have had time enough."""
    notice = layout.encode(coming)
    # A crash leaves the notice to housekeeping.
    marker = {layout.GARBAGE + layout.new_id(): layout.encode(Garbage(_START, _STOP, alive_at=time.time()))}
    # The new generation brings it to the readers of kept views.
    changes = layout.new_generation() | marker | {NOTICE: notice}
    with best_effort:
        if backend.swap(session_key, {each.marker_key: each.marker for each in uploads}, changes, durable=False):
            _wait_for_workers(backend, session_key, notice, uploads, spent)
            posted = [*marker, *scan_all(backend, session_key, _START, _STOP)]
            backend.swap(session_key, {}, dict.fromkeys(posted), durable=False, grows=False)


def _wait_for_workers(backend: Backend, session_key: str, notice: bytes, uploads: list[Upload], spent: float) -> None:
    started = time.monotonic()
    for poll in itertools.count(1):
        time.sleep(_POLL_SECONDS)
        preparing = backend.scan(session_key, after(NOTICE), _STOP, 1)
        if time.monotonic() - started > spent * (_PREPARING_SHARE if preparing else _HEARING_SHARE):
            return
        if not poll % _POLLS_PER_SIGN_OF_LIFE:
            # Or housekeeping would take the chunks for abandoned.
            for upload in uploads:
                upload.write(NOTICE, notice)


def heed(backend: Backend, cache: Cache, notice: bytes, entries: Iterable[Entry]) -> None:
    """Start preparing those of a reader's values that the notice is about. It waits for nothing."""
    unaware = {entry.id: entry for entry in entries if entry.last_notice != notice[:8]}
    if not unaware:
        return
    for entry in unaware.values():
        entry.last_notice = notice[:8]
    # With no thread to be had, the worker catches up after the commit.
    with suppress(Damaged, RuntimeError):
        for head, record in layout.decode(notice, Coming):
            if head.id in unaware:
                arguments = (backend, cache, notice, unaware[head.id], head, record)
                threading.Thread(target=_prepare, args=arguments, name="preparing", daemon=True).start()


def _prepare(backend: Backend, cache: Cache, notice: bytes, entry: Entry, head: Head, record: Record) -> None:
    # Whoever has the turn is the writer itself, or is about to get in before it.
    if not entry.turn.acquire(blocking=False):
        return
    own_key = NOTICE + layout.new_id()
    try:
        with best_effort, suppress(MemoryError):
            asking = {own_key: layout.encode(head.id)}
            if backend.swap(entry.session_key, {NOTICE: notice}, asking, durable=False, grows=False):
                _make_successor(backend, cache, entry, head, record)
    finally:
        entry.turn.release()
        with best_effort:
            backend.swap(entry.session_key, {}, {own_key: None}, durable=False, grows=False)


def _make_successor(backend: Backend, cache: Cache, entry: Entry, head: Head, record: Record) -> None:
    entry.lock.acquire_shared(wait=True)
    try:
        if entry.version != record.parent or not cache.fits_twice([entry.value]):
            return
        copy = cache.copy(entry)
    finally:
        entry.lock.release_shared()
    try:
        records.replay_ahead(backend, entry.session_key, head, copy, record)
    except Exception:
        cache.discard_copy(entry)
        raise
    cache.propose(entry, copy, head)
    if entry.number >= head.last:
        # The writer did not wait, and a reader has caught up meanwhile.
        cache.discard_copy(entry)
