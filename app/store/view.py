"""The reading half of a transaction: one state of a session, with its values locked in the cache."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from app.errors import Damaged, NotFound
from app.store import layout, notices, records, sessions
from app.store.backends.backend import Backend, best_effort
from app.store.cache import Cache, Entry, KeptView
from app.store.layout import GENERATION, NOTICE, QUEUE, SESSION, Head, Session
from app.store.records import Conflict
from ops.errors import quote

Result = TypeVar("Result")

# Fewer heads cost little more to read than a generation, which is a second read whenever it has changed.
_FEWEST_KEPT_NAMES = 4


class Access(NamedTuple):
    """The keys that a transaction will use, named up front so that one read covers them all."""

    # Their values are read; those in `change` may also be changed in place.
    read: Collection[str] = ()
    change: Collection[str] = ()
    # Only their heads are needed: to describe, replace, move or delete them.
    touch: Collection[str] = ()
    writes: bool = False
    # Whether this counts as use of a session that has a TTL.
    renews: bool = True
    # Whether the changes are made to copies, so that readers need not wait for them.
    on_copies: bool = False


def no_such_session(session_key: str) -> NotFound:
    return NotFound(f"There is no session {quote(session_key.partition('/')[2])}.", code="session_not_found")


class View:
    def __init__(self, backend: Backend, cache: Cache, session_key: str, access: Access) -> None:
        self.backend, self.cache, self.session_key, self.access = backend, cache, session_key, access
        self._keeps = len(access.read) >= _FEWEST_KEPT_NAMES and not (access.writes or access.change or access.touch)
        self.session: Session | None = None
        self.heads: dict[str, Head] = {}
        self._entries: dict[str, Entry] = {}
        # For each lock that is held. An entry's own lock goes by the entry's key.
        self._releases: dict[object, Callable[[], None]] = {}
        # The version of each key that the caller has looked at, and so may have relied on.
        self._seen: dict[str, str | None] = {}
        self._saw_session = False
        self._kept: KeptView | None = None

    def _read_heads(self) -> None:
        named = dict.fromkeys((*self.access.read, *self.access.touch))
        keys = [SESSION, *named]
        if self.access.writes:
            keys.append(QUEUE)
        elif any(key.startswith(layout.BLOBS) for key in self.access.read):
            keys.append(NOTICE)
        if self._keeps:
            keys.append(GENERATION)
        stored = self._stored = dict(zip(keys, self.backend.get(self.session_key, keys), strict=True))
        before, self.session = self.session, sessions.live_session(stored[SESSION])
        if before and not self.session and (raw := stored[SESSION]) and self.access.renews:
            # A session does not expire under a transaction that is using it.
            now = layout.decode_session(raw)
            self.session = now if now.id == before.id else None
        self.heads = {
            key: layout.decode_again(raw, Head) for key in named if self.session and (raw := stored[key]) is not None
        }

    def open(self) -> None:
        if self._reuse():
            return
        self._read_heads()
        if self._needs_renewal(self.session):
            with best_effort:
                self._stored[SESSION] = sessions.renew(self.backend, self.session_key, self._stored[SESSION])
        if self.access.change or not self._share(wait=True):
            self.close()
            self._lock_and_catch_up()
        self._look_ahead()

    def open_at_once(self) -> bool:
        """False, with nothing held, if a lock, a load or a write would have to be waited for."""
        if self._reuse():
            return True
        self._read_heads()
        if not self._needs_renewal(self.session) and self._share(wait=False):
            self._look_ahead()
            return True
        self.close()
        return False

    def _needs_renewal(self, session: Session | None) -> bool:
        return session is not None and session.needs_renewal and self.access.renews

    def _reuse(self) -> bool:
        """Take the heads and values of an earlier view of the same keys, if the session has not changed since."""
        kept = self.cache.kept_view((self.session_key, tuple(self.access.read))) if self._keeps else None
        if kept is None:
            return False
        stored, generation = self.backend.get(self.session_key, (SESSION, GENERATION))
        session = sessions.live_session(stored)
        if not session or generation != kept.generation or self._needs_renewal(session) or not kept.acquire():
            self.cache.drop_view(kept)
            return False
        self._releases[kept] = kept.release
        self.session, self.heads, self._entries, self._kept = session, kept.heads, kept.entries, kept
        self.cache.hits += len(kept.entries)
        return True

    def _look_ahead(self) -> None:
        """Make things quick for the next reader of the same keys."""
        if notice := self._stored.get(NOTICE):
            notices.heed(self.backend, self.cache, notice, self._entries.values())
        generation = self._stored.get(GENERATION)
        if generation and self.session and sessions.tracks_changes(self.session, generation):
            key = (self.session_key, tuple(self.access.read))
            self.cache.keep_view(KeptView(key, generation, self.heads, self._entries))

    def _wanted(self) -> list[tuple[str, str]]:
        """In order of id, so that no two transactions wait for each other."""
        return sorted([(self.heads[key].id, key) for key in self.access.read if key in self.heads])

    def _share(self, *, wait: bool) -> bool:
        for blob_id, key in self._wanted():
            entry = self._entries[key] = self.cache.entry(self.session_key, blob_id)
            if not entry.lock.acquire_shared(wait=wait):
                return False
            self._releases[key] = entry.lock.release_shared
            if entry.version != self.heads[key].version:
                return False
        self.cache.hits += len(self._entries)
        return True

    def _lock_and_catch_up(self) -> None:
        wanted = self._wanted()
        self._entries = {key: self.cache.entry(self.session_key, blob_id) for blob_id, key in wanted}
        for key, entry in self._entries.items():
            if key in self.access.change:
                entry.turn.acquire()
                self._releases[entry.turn] = entry.turn.release
        in_place = () if self.access.on_copies else self.access.change
        exclusive = self._stale().union(in_place)
        while True:
            self._lock(exclusive)
            # Now no thread here can move these values past the heads. One that is current needs no new read.
            if stale := self._stale():
                self._read_heads()
                if self._wanted() != wanted:
                    raise Conflict
                stale = self._stale()
            if stale <= exclusive:
                break
            exclusive |= stale
            self._unlock(self._entries)
        for key, entry in self._entries.items():
            if key in stale:
                self._catch_up(key, entry)
            else:
                self.cache.hits += 1
            if key in exclusive and key not in in_place:
                entry.lock.downgrade()
                self._releases[key] = entry.lock.release_shared

    def _stale(self) -> set[str]:
        return {key for key, entry in self._entries.items() if entry.version != self.heads[key].version}

    def _lock(self, exclusive: set[str]) -> None:
        for key, entry in self._entries.items():
            if key in exclusive:
                entry.lock.acquire_exclusive()
                self._releases[key] = entry.lock.release_exclusive
                self.cache.retire_views(entry)
            else:
                entry.lock.acquire_shared(wait=True)
                self._releases[key] = entry.lock.release_shared

    def _unlock(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._releases.pop(key)()

    def _catch_up(self, key: str, entry: Entry) -> None:
        self.cache.misses += 1
        with self.reading_records(key) as head:
            entry.catch_up(self.backend, head)
        self.cache.weigh(entry)

    @contextmanager
    def reading_records(self, key: str) -> Iterator[Head]:
        """Tell damage from records that vanish because their blob is replaced or compacted."""
        head = self.heads[key]
        try:
            yield head
        except Damaged:
            session, stored = self.backend.get(self.session_key, [SESSION, key])
            now = layout.decode(stored, Head) if stored and sessions.live_session(session) else None
            if now is None or (now.id, now.first) != (head.id, head.first):
                raise Conflict from None
            raise

    def close(self) -> None:
        while self._releases:
            self._releases.popitem()[1]()
        # A kept view may share the old dict.
        self._entries, self._kept = {}, None

    def find_session(self) -> Session | None:
        self._saw_session = True
        return self.session

    def require_session(self) -> Session:
        if self.session is None:
            raise no_such_session(self.session_key)
        return self.session

    def find(self, key: str) -> Head | None:
        head = self.heads.get(key)
        self._seen[key] = head.version if head else None
        return head

    def head(self, key: str, field: str | None = None) -> Head:
        head = self.find(key)
        if head is None:
            self.require_session()
            kind = "blob" if key.startswith(layout.BLOBS) else "pipeline"
            raise NotFound(f"The session has no {kind} {quote(key[2:])}.", field, code=f"{kind}_not_found")
        return head

    def value(self, key: str) -> Any:
        return self._entries[key].value

    def load(self, key: str) -> Any:
        """From the store's own records, without the cache."""
        with self.reading_records(key) as head:
            return records.load(self.backend, self.session_key, head)

    def remembered(self, owner: object, work_out: Callable[[], Result]) -> Result:
        """Something worked out from all the heads and values. A kept view holds it for the last owner that asked."""
        if self._kept is None:
            return work_out()
        last = self._kept.worked_out
        if last is None or last[0] is not owner:
            last = self._kept.worked_out = (owner, work_out())
        return cast(Result, last[1])
