"""The writing half of a transaction: stage changes, then commit them all or none."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from app.store import layout, notices, records, sessions
from app.store.backends.backend import Backend, best_effort, committing
from app.store.cache import Cache, Entry, memory_bytes
from app.store.layout import QUEUE, SESSION, Head, Record, Session
from app.store.leases import WriteLease
from app.store.quota import Quota
from app.store.records import Blob, Conflict, Upload
from app.store.view import Access, View
from ops.errors import TooLarge
from ops.tables.keytable import Change, KeyTable
from ops.tables.tables import Index, Map
from ops.values.columns import own_copy
from ops.values.operands import content_bytes, spec_of

# Gives a key's new head from the heads as they are at commit, which compaction may have touched.
Edit = Callable[[Mapping[str, Head]], Head | None]

# What a value's MessagePack document adds to its elements, at most.
_ENVELOPE_BYTES = 128
_COMMIT_TRIES = 3
# A change is long if its batch is past this, and would take longer to apply and write than its tables take to copy.
_LONG_BYTES = 1 << 20
_BYTES_COPIED_PER_BYTE_CHANGED = 64


class Resources(NamedTuple):
    """What a store's transactions share."""

    backend: Backend
    cache: Cache
    quota: Quota
    max_blob_bytes: int
    # Given a session with garbage, and the keys in it that need compaction.
    request_tidying: Callable[..., None]


class Transaction(View):
    def __init__(self, store: Resources, session_key: str, access: Access, lease: WriteLease) -> None:
        super().__init__(store.backend, store.cache, session_key, access)
        self._store, self._lease = store, lease
        self._journals: dict[str, list[Change]] = {}
        self._copies: dict[str, Map | Index] = {}
        self._edits: dict[str, Edit] = {}
        self._session_edit: Callable[[Session], Session] | None = None
        self._expected: dict[str, bytes | None] = {}
        self._writes: dict[str, bytes | None] = {}
        self._uploads: list[Upload] = []
        self._new_values: dict[str, Blob] = {}
        self._prepared = False
        # Bytes that the quota must have room for, beyond what the commit adds in the end.
        self._passing_growth = 0
        self.may_have_committed = False
        # The keys that existed when the commit happened, with SESSION for the session itself.
        self.replaced: set[str] = set()

    def open(self) -> None:
        super().open()
        # Work that locks no value, such as an upload or a compaction, queues only for its commit.
        if self.access.writes and self._entries and self._stored[QUEUE] is not None and not self._lease.held:
            raise Conflict
        tables: dict[str, Any] = {
            key: entry.value
            for key, entry in self._entries.items()
            if key in self.access.change and isinstance(entry.value, KeyTable)
        }
        if self.access.on_copies:
            self._open_copies(tables)
        elif tables:
            most_bytes = self._most_bytes_in_place(list(tables.values()))
            for key, table in tables.items():
                self._journals[key] = table.begin(most_bytes)

    def _most_bytes_in_place(self, tables: Sequence[Blob]) -> int | None:
        if not self.cache.fits_twice(tables):
            return None
        return max(_LONG_BYTES, sum(map(memory_bytes, tables)) // _BYTES_COPIED_PER_BYTE_CHANGED)

    def _open_copies(self, keys: Collection[str]) -> None:
        self._copying_since = time.monotonic()
        for key in keys:
            self._copies[key] = self.cache.copy(self._entries[key])
            self._unlock([key])
            self._journals[key] = self._copies[key].begin()

    def value(self, key: str) -> Any:
        return self._copies[key] if key in self._copies else self._entries[key].value

    def close(self) -> None:
        """Undo whatever was not committed."""
        try:
            while self._journals:
                key, _ = self._journals.popitem()
                (self.cache.discard_copy if key in self._copies else self._roll_back)(self._entries[key])
            self._copies.clear()
        finally:
            super().close()
        while self._uploads:
            with best_effort:
                self._uploads.pop().abandon()
            self._store.request_tidying(self.session_key)

    def _roll_back(self, entry: Entry) -> None:
        table, version, number = entry.forget()
        try:
            table.roll_back()
        except Exception:
            # Whoever needs the table next loads it from the store.
            self.cache.drop([entry.id])
        else:
            entry.value, entry.version, entry.number = table, version, number
            self.cache.weigh(entry)

    def put(self, key: str, value: Any) -> None:
        """Store a value, which the caller must not change afterwards."""
        if isinstance(value, KeyTable):
            in_use = [*self._new_values.values(), *map(self.value, self._entries)]
            value = value.copy() if value.sealed or any(value is other for other in in_use) else value
        else:
            # A view would also keep all of a request's body alive, beyond the cache's count.
            value = own_copy(value)
        self.point(key, self.stage(value))
        self._new_values[key] = value

    def stage(self, value: Blob) -> Head:
        """Write a value's records, and keep nothing of it in the cache. The caller points a key to the head."""
        self._require_fit(value)
        head = self._head_of(value, layout.new_id(), 0)
        self._stage_record(head, None, records.snapshot_of(value))
        return head

    def point(self, key: str, head: Head | None) -> None:
        self._edits[key] = lambda _: head

    def delete(self, key: str) -> None:
        self.point(key, None)

    def move(self, targets: Mapping[str, str]) -> None:
        """Rename all at once. The caller has looked at every source."""
        for source in targets:
            self.delete(source)
        for source, target in targets.items():
            self._edits[target] = lambda heads, source=source: heads[source]  # type: ignore[misc]

    def edit_session(self, edit: Callable[[Session], Session]) -> None:
        """Change the session's settings, creating it if need be."""
        self._session_edit = edit

    def compact(self, key: str, head: Head, value: Blob) -> None:
        """Replace the records up to `head` with a snapshot. Later ones may have come meanwhile."""
        last_key = layout.record_key(head.id, head.last, snapshot=False)
        (self._expected[last_key],) = self.backend.get(self.session_key, [last_key])
        last = self._expected[last_key]
        if last is None or layout.decode(last, layout.Record).version != head.version:
            raise Conflict
        snapshot_key = self._stage_record(head, None, records.snapshot_of(value))
        self._writes |= layout.mark_garbage(layout.blob_range(head.id)[0], snapshot_key)

        def rebase(heads: Mapping[str, Head]) -> Head:
            now = heads.get(key)
            if now is None or (now.id, now.first) != (head.id, head.first):
                raise Conflict
            return replace(now, first=head.last, logged_bytes=now.logged_bytes - head.logged_bytes + head.content_bytes)

        self._edits[key] = rebase

    def _require_fit(self, value: Blob) -> None:
        size = content_bytes(value)
        if size + _ENVELOPE_BYTES > self._store.max_blob_bytes:
            limit = f"{self._store.max_blob_bytes} bytes (--max-blob-bytes, --max-body-bytes)"
            raise TooLarge(f"A blob is limited to {limit}; this one would take {size + _ENVELOPE_BYTES}.")
        if memory_bytes(value) > self.cache.budget and isinstance(value, KeyTable):
            value.shrink()
        if (in_memory := memory_bytes(value)) > self.cache.budget:
            raise TooLarge(f"A blob must fit the cache of {self.cache.budget} bytes (--cache-bytes); got {in_memory}.")

    def _head_of(self, value: Blob, blob_id: str, number: int) -> Head:
        spec, size = spec_of(value), content_bytes(value)
        index = value if isinstance(value, Index) else None
        return Head(
            id=blob_id,
            version=layout.new_id(),
            first=0,
            last=number,
            kind=spec.kind,
            dtype=spec.dtype,
            shape=tuple(extent or 0 for extent in spec.shape),
            value_dtype=spec.value_dtype,
            value_shape=spec.value_shape,
            max_elements=None if index is None else index.max_elements,
            frozen=None if index is None else index.frozen,
            content_bytes=size,
            logged_bytes=size,
        )

    def _stage_record(self, head: Head, parent: str | None, changes: Sequence[Change]) -> str:
        self._prepare_session()
        key = layout.record_key(head.id, head.last, snapshot=parent is None)
        versions = (parent, head.version)
        self._writes[key] = records.write_record(self.backend, self.session_key, key, versions, changes, self._uploads)
        return key

    def _changed_head(self, key: str) -> Head:
        """With a new version, for a table that has been changed."""
        table, before = self.value(key), self.head(key)
        # A table that is past a limit can still be changed, and made smaller.
        if table.content_bytes > before.content_bytes:
            self._require_fit(table)
        return self._head_of(table, before.id, before.last + 1)

    def _stage_journal(self, key: str, head: Head, surcharge: int = 0) -> None:
        changes = self._journals[key]
        self._stage_record(head, self.head(key).version, changes)
        logged = surcharge + sum(content_bytes(array) for change in changes for array in change.arrays)
        self._edits[key] = lambda heads: replace(
            head, first=heads[key].first, logged_bytes=heads[key].logged_bytes + logged
        )

    def _prepare_session(self) -> None:
        if self.session is None and not self._prepared:
            sessions.enlist(self.backend, self.session_key)
            if (leftover := self._stored[SESSION]) is not None:
                sessions.remove_session(self.backend, self.session_key, leftover)
                self._stored = dict.fromkeys(self._stored)
            self._prepared = True

    def commit(self) -> bool:
        """Say whether there was anything to write. Afterwards, `heads` and `session` describe the new state."""
        changed = {
            key: self._changed_head(key)
            for key, changes in self._journals.items()
            if changes and key not in self._edits
        }
        for key, head in changed.items():
            self._stage_journal(key, head)
        if self._copies:
            self._propose(changed)
        return self._commit_staged()

    def _propose(self, changed: Mapping[str, Head]) -> None:
        """Have the next versions ready, here and on other workers, by the time that a reader can learn of them."""
        coming = []
        for key, head in changed.items():
            self.cache.propose(self._entries[key], self._copies[key], head)
            stored = self._writes[layout.record_key(head.id, head.last, snapshot=False)]
            if stored and (record := layout.decode(stored, Record)).upload:
                coming.append((head, record))
        if coming:
            notices.give(self.backend, self.session_key, coming, self._uploads, time.monotonic() - self._copying_since)

    def _commit_staged(self) -> bool:
        if not self._edits and not self._session_edit:
            return False
        tries = 0
        while not self._try_commit():
            tries += 1
            if not self._lease.held and (tries >= _COMMIT_TRIES or self._stored[QUEUE] is not None):
                if self._entries:
                    # Waiting for the lease with values locked would hold up their readers.
                    raise Conflict
                self._lease.take()
            self._rebase()
        return True

    def _rebase(self) -> None:
        """Read the heads again, and go on if nothing that the caller saw has changed."""
        before = self.session
        self._read_heads()
        self._prepared = False
        if (before or self._saw_session) and (before and before.id) != (self.session and self.session.id):
            # Removing the session may have taken chunks that were uploaded for this commit.
            raise Conflict
        expected = self._expected | {upload.marker_key: upload.marker for upload in self._uploads}
        if any((head and head.version) != self._seen[key] for key in self._seen for head in [self.heads.get(key)]):
            raise Conflict
        if expected and self.backend.get(self.session_key, list(expected)) != list(expected.values()):
            raise Conflict

    def _try_commit(self) -> bool:
        self._prepare_session()
        session = self.session.upgraded() if self.session else Session.new()
        if self._session_edit:
            session = self._session_edit(session).used_now()
        elif session.needs_renewal and self.access.renews:
            session = session.used_now()
        edited = {key: edit(self.heads) for key, edit in self._edits.items()}
        before = {head.id: head for key in edited if (head := self.heads.get(key))}
        after = {head.id: head for head in edited.values() if head}
        expect = self._stored | self._expected | {upload.marker_key: upload.marker for upload in self._uploads}
        if self._lease.held:
            del expect[QUEUE]
        else:
            expect[QUEUE] = None
        # Nobody expects a generation, so writers of different blobs do not collide over it.
        changes = layout.new_generation() | self._writes
        changes |= {key: layout.encode(head) if head else None for key, head in edited.items()}
        changes |= dict.fromkeys(upload.marker_key for upload in self._uploads)
        if session is not self.session:
            changes[SESSION] = layout.encode(session)
        dropped = before.keys() - after.keys()
        for blob_id in dropped:
            changes |= layout.mark_garbage(*layout.blob_range(blob_id))
        growth = sum(head.content_bytes for head in after.values()) - sum(
            head.content_bytes for head in before.values()
        )
        with self._store.quota.admit(self.session_key, growth + self._passing_growth), committing():
            self.may_have_committed = True
            if not self.backend.swap(self.session_key, expect, changes, grows=bool(self._writes) or not self.session):
                self.may_have_committed = False
                return False
        if not self.session:
            # Again, in case this writer was so slow that housekeeping took the session off the list.
            with best_effort:
                sessions.enlist(self.backend, self.session_key)
        self.replaced = {*self.heads, SESSION} if self.session else set()
        self.session = session
        self.heads = {key: head for key, head in (self.heads | edited).items() if head}
        self._uploads.clear()
        self._update_cache(dropped)
        if dropped or self._expected or any(head.needs_compaction for head in after.values()):
            self._store.request_tidying(
                self.session_key, *(key for key, head in edited.items() if head and head.needs_compaction)
            )
        return True

    def _update_cache(self, dropped: set[str]) -> None:
        self.cache.drop(dropped)
        for key in self._journals.keys() - self._new_values.keys():
            entry = self._entries[key]
            if key in self._copies:
                if self._journals[key]:
                    # Its copy now waits in the cache for the next reader.
                    del self._journals[key]
                continue
            table, _, _ = entry.forget()
            del self._journals[key]
            table.seal()
            entry.hold(table, self.heads[key])
            self.cache.weigh(entry)
        for key, value in self._new_values.items():
            if isinstance(value, KeyTable):
                value.seal()
            self.cache.offer(self.session_key, self.heads[key], value)
