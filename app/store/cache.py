"""Live values, by blob id, within a budget of bytes. The store is the truth; these may lag it."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from app.store import records
from app.store.backends.backend import Backend
from app.store.layout import Head
from app.store.records import Blob
from ops.tables.locks import SharedLock
from ops.values.columns import Rows
from ops.values.strings import Strings

# An entry's own objects, so that a million empty blobs count for something.
_ENTRY_BYTES = 2048
# How many times its stored bytes a plan takes as Python objects, about.
_DERIVED_GROWTH = 32


class Entry:
    def __init__(self, session_key: str, blob_id: str) -> None:
        self.session_key, self.id = session_key, blob_id
        self.lock = SharedLock()
        self.value: Any = None
        self.version: str | None = None
        self.number = -1
        self.bytes = 0
        # What a user of the value has worked out from it, such as a pipeline's plan.
        self.derived: Any = None

    def hold(self, value: Blob, head: Head) -> None:
        self.value, self.version, self.number = value, head.version, head.last

    def forget(self) -> tuple[Any, str | None, int]:
        """Take the value out while it changes, so that a failure leaves nothing that passes for a version."""
        held = self.value, self.version, self.number
        self.value, self.version, self.number = None, None, -1
        return held

    def catch_up(self, backend: Backend, head: Head) -> None:
        """Needs the exclusive lock. Loads afresh if the log is gone, or history went another way."""
        table, version, number = self.forget()
        if not (
            head.first <= number < head.last
            and records.replay(backend, self.session_key, head, table, number + 1, version)
        ):
            del table
            table = records.load(backend, self.session_key, head)
        self.hold(table, head)


def memory_bytes(value: Blob) -> int:
    if isinstance(value, Rows):
        # Each row has a length and an offset.
        return 12 * len(value) + memory_bytes(value.values)
    if isinstance(value, Strings):
        return _ENTRY_BYTES + value.spans.nbytes + len(value.text)
    return _ENTRY_BYTES + (value.nbytes if isinstance(value, np.ndarray) else value.memory_bytes)


class Cache:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.bytes = self.hits = self.misses = 0
        self._entries: OrderedDict[str, Entry] = OrderedDict()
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

    def weigh(self, entry: Entry) -> None:
        """Count an entry's new size, and drop the least recently used to fit. Their users keep them alive."""
        size = memory_bytes(entry.value)
        if entry.derived is not None:
            size += entry.value.nbytes * _DERIVED_GROWTH
        with self._lock:
            if self._entries.get(entry.id) is entry:
                self.bytes += size - entry.bytes
                entry.bytes = size
                self._entries.move_to_end(entry.id)
            while self.bytes > self.budget and len(self._entries) > 1:
                self.bytes -= self._entries.popitem(last=False)[1].bytes

    def drop(self, blob_ids: Iterable[str]) -> None:
        for blob_id in blob_ids:
            with self._lock:
                if entry := self._entries.pop(blob_id, None):
                    self.bytes -= entry.bytes

    def ids_by_session(self) -> dict[str, set[str]]:
        held: dict[str, set[str]] = {}
        with self._lock:
            for entry in self._entries.values():
                held.setdefault(entry.session_key, set()).add(entry.id)
        return held
