"""Live values, by blob id, within a budget of bytes. The store is the truth; these may lag it."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from app.store import records
from app.store.backends.backend import Backend
from app.store.layout import Head
from app.store.records import Blob
from ops.tables.locks import SharedLock
from ops.tables.tables import Index, Map
from ops.values.columns import Rows
from ops.values.strings import Strings

# An entry's own objects, so that a million empty blobs count for something.
_ENTRY_BYTES = 2048
# Stands for a pipeline's stored bytes, of which a run needs only what is derived.
_NOT_HELD = np.empty(0, np.uint8)
# Kept views hold no value that the cache does not, but each name in one takes a few hundred bytes.
_MOST_KEPT_NAMES = 16_384

# A session key, and the keys that are read in it.
ViewKey = tuple[str, tuple[str, ...]]


class Derived(Protocol):
    @property
    def memory_bytes(self) -> int: ...


class Successor(NamedTuple):
    """A table's next version, made on a copy. Nobody reads it until the store has a record of that version."""

    table: Map | Index
    version: str
    number: int


class Entry:
    def __init__(self, session_key: str, blob_id: str) -> None:
        self.session_key, self.id = session_key, blob_id
        self.lock = SharedLock()
        # Held by whoever makes the next version, and taken before any `lock`. Writers wait here, out of readers' way.
        self.turn = threading.Lock()
        # The kept views that have this entry, for as long as the cache or a reader holds them.
        self.views: set[weakref.ref[KeptView]] = set()
        self.value: Any = None
        self.version: str | None = None
        self.number = -1
        self.bytes = 0
        self.successor: Successor | None = None
        # What the successor takes, from before it is made.
        self.copy_bytes = 0
        # The checksum of the last notice that a reader of this value came upon.
        self.last_notice = b""
        # What has been worked out from the records, such as a pipeline's plan and tables.
        self.derived: Derived | None = None
        self.deriving = threading.Lock()

    def hold(self, value: Blob, head: Head) -> None:
        self.value, self.version, self.number = value, head.version, head.last
        self._take_successor(head)

    def _take_successor(self, head: Head) -> Successor | None:
        """Once the head has come so far, the successor has either been committed or never will be."""
        successor = self.successor
        if successor is None or successor.number > head.last:
            return None
        self.successor, self.copy_bytes = None, 0
        return successor

    def forget(self) -> tuple[Any, str | None, int]:
        """Take the value out while it changes, so that a failure leaves nothing that passes for a version."""
        held = self.value, self.version, self.number
        self.value, self.version, self.number = None, None, -1
        return held

    def catch_up(self, backend: Backend, head: Head) -> None:
        """Needs the exclusive lock. Loads afresh if the log is gone, or history went another way."""
        table, version, number = self.forget()
        successor = self._take_successor(head)
        if successor and head.first <= successor.number:
            # The head alone would not do: reading a record also waits until the store's replicas have it.
            _, record = next(records.read_records(backend, self.session_key, head, successor.number))
            if record.version == successor.version:
                table, version, number = successor
        del successor
        if version != head.version and not (
            head.first <= number < head.last
            and records.replay(backend, self.session_key, head, table, number + 1, version)
        ):
            del table
            table = _NOT_HELD if head.deployment else records.load(backend, self.session_key, head)
        self.hold(table, head)


def memory_bytes(value: Blob) -> int:
    if isinstance(value, Rows):
        # Each row has a length and an offset.
        return 12 * len(value) + memory_bytes(value.values)
    if isinstance(value, Strings):
        return _ENTRY_BYTES + value.spans.nbytes + len(value.text)
    return _ENTRY_BYTES + (value.nbytes if isinstance(value, np.ndarray) else value.memory_bytes)


class KeptView:
    """The heads and entries of one generation of a session. Its one lock stands for those of all its entries."""

    def __init__(self, key: ViewKey, generation: bytes, heads: dict[str, Head], entries: dict[str, Entry]) -> None:
        self.key, self.generation, self.heads, self.entries = key, generation, heads, entries
        self._lock = SharedLock()
        self._retired = False
        self.worked_out: tuple[object, Any] | None = None

    def acquire(self) -> bool:
        if not self._lock.acquire_shared(wait=False):
            return False
        if self._retired:
            self.release()
            return False
        return True

    def release(self) -> None:
        self._lock.release_shared()

    def retire(self) -> None:
        """Wait for its readers, and admit no more."""
        self._lock.acquire_exclusive()
        self._retired = True
        self._lock.release_exclusive()


class Cache:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.bytes = self.hits = self.misses = 0
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._views: OrderedDict[ViewKey, KeptView] = OrderedDict()
        self._kept_names = 0
        self._lock = threading.Lock()

    def entry(self, session_key: str, blob_id: str) -> Entry:
        """Everyone gets the same entry, so a value is loaded once however many wait for it."""
        with self._lock:
            entry = self._entries.get(blob_id)
            if entry is None:
                entry = self._entries[blob_id] = Entry(session_key, blob_id)
            self._entries.move_to_end(blob_id)
            return entry

    def offer(self, session_key: str, head: Head, value: Blob) -> None:
        """Keep a value that was just stored, unless a quicker request is loading it already."""
        entry = Entry(session_key, head.id)
        entry.hold(value, head)
        with self._lock:
            self._entries.setdefault(head.id, entry)
        self.weigh(entry)

    def derive(self, session_key: str, head: Head, work_out: Callable[[], Derived]) -> Derived:
        """Keep something worked out from records that never change. One caller does the work, and the others wait."""
        entry = self.entry(session_key, head.id)
        with entry.deriving:
            if entry.derived is None:
                entry.derived = work_out()
                self.weigh(entry)
            return entry.derived

    def fits_twice(self, tables: Iterable[Blob]) -> bool:
        return 2 * sum(map(memory_bytes, tables)) <= self.budget

    def copy(self, entry: Entry) -> Map | Index:
        """Needs the entry's turn and its lock. The copy is counted until `discard_copy`, or until it is the value."""
        entry.successor, entry.copy_bytes = None, memory_bytes(entry.value)
        self.weigh(entry)
        try:
            return cast(Map | Index, entry.value.copy())
        except MemoryError:
            self.discard_copy(entry)
            raise

    def propose(self, entry: Entry, copy: Map | Index, head: Head) -> None:
        """The first to find that head committed takes the copy, so the caller must not use it again."""
        copy.seal()
        entry.copy_bytes = memory_bytes(copy)
        entry.successor = Successor(copy, head.version, head.last)
        self.weigh(entry)

    def discard_copy(self, entry: Entry) -> None:
        entry.successor, entry.copy_bytes = None, 0
        self.weigh(entry)

    def weigh(self, entry: Entry) -> None:
        """Count an entry's new size, and drop the least recently used to fit. Their users keep them alive."""
        with self._lock:
            if self._entries.get(entry.id) is entry:
                value = entry.value
                size = memory_bytes(_NOT_HELD if value is None else value) + entry.copy_bytes
                size += entry.derived.memory_bytes if entry.derived else 0
                self.bytes += size - entry.bytes
                entry.bytes = size
                self._entries.move_to_end(entry.id)
            while self.bytes > self.budget and len(self._entries) > 1:
                self._discount(self._entries.popitem(last=False)[1])

    def drop(self, blob_ids: Iterable[str]) -> None:
        for blob_id in blob_ids:
            with self._lock:
                if entry := self._entries.pop(blob_id, None):
                    self._discount(entry)

    def _discount(self, entry: Entry) -> None:
        self.bytes -= entry.bytes
        for view in _views_of(entry):
            self._drop_view(view)

    def kept_view(self, key: ViewKey) -> KeptView | None:
        """Counts as use of its entries."""
        with self._lock:
            view = self._views.get(key)
            if view:
                self._views.move_to_end(key)
                for entry in view.entries.values():
                    self._entries.move_to_end(entry.id)
            return view

    def keep_view(self, view: KeptView) -> None:
        """The caller holds the lock of every entry, so that no writer can miss the view."""
        with self._lock:
            for entry in view.entries.values():
                if self._entries.get(entry.id) is not entry:
                    return
                entry.views.add(weakref.ref(view, entry.views.discard))
            if replaced := self._views.get(view.key):
                self._drop_view(replaced)
            self._views[view.key] = view
            self._kept_names += len(view.key[1])
            while self._kept_names > _MOST_KEPT_NAMES:
                self._drop_view(next(iter(self._views.values())))

    def drop_view(self, view: KeptView) -> None:
        with self._lock:
            self._drop_view(view)

    def _drop_view(self, view: KeptView) -> None:
        if self._views.get(view.key) is view:
            del self._views[view.key]
            self._kept_names -= len(view.key[1])

    def retire_views(self, entry: Entry) -> None:
        """The caller holds the entry's exclusive lock. Afterwards nobody else is reading its value."""
        for view in _views_of(entry):
            self.drop_view(view)
            view.retire()

    def ids_by_session(self) -> dict[str, set[str]]:
        held: dict[str, set[str]] = {}
        with self._lock:
            for entry in self._entries.values():
                held.setdefault(entry.session_key, set()).add(entry.id)
        return held


def _views_of(entry: Entry) -> list[KeptView]:
    # A copy, since a view leaves the set in whichever thread lets go of it last.
    return [view for reference in entry.views.copy() if (view := reference())]
