"""The embedded backend: one SQLite file, which any number of processes may share."""

import copy
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from app.errors import Damaged, StartupError, StoreFull, Unavailable
from app.store.backends.backend import FORMAT_VERSION, REST_SECONDS, Entries, OutcomeUnknown, check_format
from ops.errors import Refusal

# An error message that quotes a damaged schema may not be text.
_FAILURES = (sqlite3.Error, UnicodeDecodeError)
_APPLICATION_ID = int.from_bytes(b"opsv")
_KEYS_PER_QUERY = 500
_PAGES_PER_VACUUM = 128
_LOCK_POLL_SECONDS = 0.0005
# Deleting writes to the log too, so growth stops this far short of a full disk.
_SPARE_BYTES = 4 << 20
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN;
    CREATE TABLE entries (space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (space, key));
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_UPSERT = "INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT (space, key) DO UPDATE SET value = excluded.value"
# SQLite has no checksums. A damaged index may lose a key or lead to another row, so a twin is asked too, and the
# key then reads as empty, which fails our checksum.
_INDEX, _TWIN = "INDEXED BY sqlite_autoindex_entries_1", "INDEXED BY twin"
_SELECT = f"""
    SELECT wanted.column1, coalesce(held.value, x'') FROM (VALUES {{keys}}) AS wanted
    LEFT JOIN entries AS listed {_INDEX} ON listed.key = wanted.column1 AND listed.space = ?{{space}}
    LEFT JOIN entries AS held ON held.rowid = listed.rowid AND held.key = listed.key AND held.space = listed.space
    WHERE listed.rowid NOT NULL
        OR EXISTS (SELECT 1 FROM entries {_TWIN} WHERE key = wanted.column1 AND space = ?{{space}})
"""
_SCAN = f"""
    SELECT key FROM entries {_INDEX} WHERE space = ?1 AND key >= ?2 AND key < ?3
    UNION SELECT key FROM entries {_TWIN} WHERE space = ?1 AND key >= ?2 AND key < ?3 ORDER BY key LIMIT ?4
"""
_DELETE = f"""
    DELETE FROM entries WHERE rowid = coalesce(
        (SELECT rowid FROM entries {_INDEX} WHERE space = ?1 AND key = ?2),
        (SELECT rowid FROM entries {_TWIN} WHERE space = ?1 AND key = ?2)
    )
"""


@dataclass(eq=False)
class _Swap:
    namespace: str
    expect: Entries
    changes: Entries
    durable: bool
    grows: bool
    outcome: bool | Exception | None = None


class SqliteBackend:
    local = True

    def __init__(self, path: Path, timeout: float, *, upgrade: bool) -> None:
        self.description = f"sqlite:///{path}"
        self._path, self._log_path = path, Path(f"{path}-wal")
        self._timeout = timeout
        self._idle_readers: list[sqlite3.Connection] = []
        self._thread_lock = threading.Lock()
        self._queue = threading.Condition(threading.Lock())
        self._waiting: list[_Swap] = []
        self._taken: list[_Swap] = []
        self._durable: bool | None = None
        self._resting_until = 0.0
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)
            self._lock_file = os.open(f"{path}-lock", os.O_CREAT | os.O_RDWR, 0o600)
            with self._write_lock():
                self._prepare_file(upgrade=upgrade)
                self._writer = self._connect()
                # The first read creates the log.
                _ask(self._writer, "PRAGMA user_version")
        except (OSError, Refusal) as error:
            raise StartupError(f"cannot open {self.description}: {error}") from None

    def _prepare_file(self, *, upgrade: bool) -> None:
        with closing(sqlite3.connect(self._path, timeout=self._timeout, isolation_level=None)) as connection:
            if not _ask(connection, "SELECT count(*) FROM sqlite_schema"):
                connection.executescript(_SCHEMA)
            if _ask(connection, "PRAGMA application_id") != _APPLICATION_ID:
                raise StartupError(f"{self.description} is a database of some other program; choose another --store")
            found = _ask(connection, "PRAGMA user_version")
            check_format(found, self.description)
            # Each time, since a copy made by VACUUM INTO comes without it.
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            connection.execute("CREATE INDEX IF NOT EXISTS twin ON entries (space, key)")
            if upgrade and found < FORMAT_VERSION:
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _connect(self) -> sqlite3.Connection:
        # With mode=rw, a file that has been removed is an error and not a new, empty store.
        uri = f"{self._path.as_uri()}?mode=rw"
        connection = sqlite3.connect(
            uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        # Debian builds SQLite to overwrite whatever is deleted, which doubles the cost of a swap.
        connection.executescript(
            "PRAGMA secure_delete = FAST; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 33554432;"
        )
        return connection

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Before SQLite 3.51.3, a write beside another connection's checkpoint can corrupt the file."""
        deadline = time.monotonic() + self._timeout
        if time.monotonic() < self._resting_until or not self._thread_lock.acquire(timeout=self._timeout):
            raise _busy()
        try:
            self._lock_out_other_processes(deadline)
            yield
        except _FAILURES as error:
            if _primary_code(error) == sqlite3.SQLITE_BUSY:
                self._resting_until = time.monotonic() + REST_SECONDS
            raise _refusal(error) from None
        except OSError as error:
            raise Unavailable(f"The store cannot be used: {error.strerror}.") from None
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)
            self._thread_lock.release()

    def _lock_out_other_processes(self, deadline: float) -> None:
        """By polling, since flock has no timeout and its holder may be frozen."""
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > deadline:
                self._resting_until = time.monotonic() + REST_SECONDS
                raise _busy()
            time.sleep(_LOCK_POLL_SECONDS)

    def _make_room(self, size: int, *, grows: bool) -> None:
        """What is in the log must also fit the file, or the log could never be emptied, nor anything deleted."""
        if not self._has_room(size):
            self._empty_log()
            if grows and not self._has_room(size):
                raise _full()

    def _has_room(self, size: int) -> bool:
        disk = os.statvfs(self._log_path)
        return disk.f_bavail * disk.f_frsize > self._log_path.stat().st_size + 2 * size + _SPARE_BYTES

    def _empty_log(self) -> None:
        # Truncating waits for readers, which must not hold up the writers behind it.
        self._writer.execute("PRAGMA busy_timeout = 20")
        try:
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self._writer.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")

    def _reader(self) -> sqlite3.Connection:
        try:
            return self._idle_readers.pop()
        except IndexError:
            return self._connect()

    def get(self, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
        try:
            connection = self._reader()
            if len(keys) <= _KEYS_PER_QUERY:
                values = _select(connection, namespace, keys)
            else:
                with connection:
                    connection.execute("BEGIN")
                    values = _select(connection, namespace, keys)
        except _FAILURES as error:
            raise _refusal(error) from None
        self._idle_readers.append(connection)
        return values

    def scan(self, namespace: str, start: str, stop: str, limit: int) -> list[str]:
        try:
            connection = self._reader()
            keys = [key for (key,) in connection.execute(_SCAN, (namespace, start, stop, limit))]
        except _FAILURES as error:
            raise _refusal(error) from None
        self._idle_readers.append(connection)
        return keys

    def swap(
        self, namespace: str, expect: Entries, changes: Entries, *, durable: bool = True, grows: bool = True
    ) -> bool:
        own = _Swap(namespace, expect, changes, durable, grows)
        if swaps := self._queue_up(own):
            try:
                self._settle(swaps)
            finally:
                with self._queue:
                    self._taken = []
                    self._queue.notify_all()
        if isinstance(own.outcome, bool):
            return own.outcome
        # A copy, since other threads raise it too.
        raise copy.copy(own.outcome or OutcomeUnknown("The write to the store was cut short."))

    def _queue_up(self, own: _Swap) -> list[_Swap]:
        """Swaps that arrive during a sync share the next. Give those that this thread is to make, if any."""
        with self._queue:
            self._waiting.append(own)
            if not self._queue.wait_for(lambda: not self._taken or own not in self._waiting, self._timeout):
                self._waiting.remove(own)
                raise _busy()
            if own in self._waiting:
                self._taken, self._waiting = self._waiting, []
                return self._taken
            self._queue.wait_for(lambda: own not in self._taken)
            return []

    def _settle(self, swaps: list[_Swap]) -> None:
        try:
            for swap, applied in zip(swaps, self._commit(swaps), strict=True):
                swap.outcome = applied
        except Exception as error:
            for swap in swaps:
                if len(swaps) > 1 and isinstance(error, StoreFull | Damaged):
                    # This one may have room, or need no page that is damaged.
                    self._settle([swap])
                else:
                    # Its frames lead back to the swaps, in a cycle that would keep their bytes.
                    swap.outcome = error.with_traceback(None)

    def _commit(self, swaps: list[_Swap]) -> list[bool]:
        size = sum(len(value) for swap in swaps for value in swap.changes.values() if value)
        durable = any(swap.durable for swap in swaps)
        with self._write_lock(), self._writer as writer:
            self._make_room(size, grows=any(swap.grows for swap in swaps))
            if durable != self._durable:
                writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            writer.execute("BEGIN IMMEDIATE")
            return [_apply(writer, swap) for swap in swaps]

    def ping(self) -> None:
        self.scan("", "", "~", 1)

    def reclaim(self) -> None:
        with self._write_lock():
            free_pages = _ask(self._writer, "PRAGMA freelist_count")
        # A little at a time, so that writers get their turns in between.
        for _ in range(0, free_pages, _PAGES_PER_VACUUM):
            with self._write_lock():
                self._make_room(0, grows=False)
                self._writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
            time.sleep(4 * _LOCK_POLL_SECONDS)
        with self._write_lock():
            self._empty_log()

    def close(self) -> None:
        with self._write_lock():
            for connection in (*self._idle_readers, self._writer):
                connection.close()
        os.close(self._lock_file)


def _apply(writer: sqlite3.Connection, swap: _Swap) -> bool:
    if _select(writer, swap.namespace, list(swap.expect)) != list(swap.expect.values()):
        return False
    for key, value in swap.changes.items():
        if value is None:
            writer.execute(_DELETE, (swap.namespace, key))
        else:
            writer.execute(_UPSERT, (swap.namespace, key, value))
    return True


def _ask(connection: sqlite3.Connection, query: str) -> int:
    return int(connection.execute(query).fetchall()[0][0])


@cache
def _selection(key_count: int) -> str:
    return _SELECT.format(keys=",".join(["(?)"] * key_count), space=key_count + 1)


def _select(connection: sqlite3.Connection, namespace: str, keys: Sequence[str]) -> list[bytes | None]:
    found: dict[str, bytes] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        batch = keys[start : start + _KEYS_PER_QUERY]
        found.update(connection.execute(_selection(len(batch)), (*batch, namespace)))
    return list(map(found.get, keys))


def _busy() -> Refusal:
    return Unavailable("The store is busy with other writes; try again.")


def _full() -> Refusal:
    return StoreFull("The store's disk is full; nothing was changed.")


def _primary_code(error: Exception) -> int:
    """Python's own errors, such as text that is not UTF-8, have none."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


def _refusal(error: Exception) -> Refusal:
    primary_code = _primary_code(error)
    if primary_code == sqlite3.SQLITE_FULL:
        return _full()
    if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Damaged("The store's file is damaged, or is not a SQLite database; restore it from a backup.")
    kind = OutcomeUnknown if primary_code == sqlite3.SQLITE_IOERR else Unavailable
    return kind(f"The store cannot be used: {error}.")
