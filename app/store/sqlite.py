"""The embedded backend: one SQLite file, which any number of processes may share."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from app.errors import Damaged, StartupError, StoreFull, Unavailable
from app.store.backend import FORMAT_VERSION, Entries, OutcomeUnknown, check_format
from ops.errors import Refusal

_APPLICATION_ID = int.from_bytes(b"opsv")
_KEYS_PER_QUERY = 500
_PAGES_PER_VACUUM = 1024
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE entries (space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (space, key));
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_UPSERT = "INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT (space, key) DO UPDATE SET value = excluded.value"


class SqliteBackend:
    local = True

    def __init__(self, path: Path, timeout: float) -> None:
        self.description = f"sqlite:///{path}"
        self._path = path
        self._timeout = timeout
        self._idle_readers: list[sqlite3.Connection] = []
        self._thread_lock = threading.Lock()
        self._durable: bool | None = None
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)
            self._lock_file = os.open(f"{path}-lock", os.O_CREAT | os.O_RDWR, 0o600)
            with self._write_lock():
                self._prepare_file()
                self._writer = self._connect()
        except (OSError, Refusal) as error:
            raise StartupError(f"cannot open {self.description}: {error}") from None

    def _prepare_file(self) -> None:
        with closing(sqlite3.connect(self._path, self._timeout, isolation_level=None)) as connection:
            if not _ask(connection, "SELECT count(*) FROM sqlite_schema"):
                connection.executescript(_SCHEMA)
            if _ask(connection, "PRAGMA application_id") != _APPLICATION_ID:
                raise StartupError(f"{self.description} is a database of some other program; choose another --store")
            check_format(_ask(connection, "PRAGMA user_version"), self.description)

    def _connect(self) -> sqlite3.Connection:
        # With mode=rw, a file that has been removed is an error and not a new, empty store.
        uri = f"{self._path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, self._timeout, isolation_level=None, check_same_thread=False, uri=True)
        # Debian builds SQLite to overwrite whatever is deleted, which doubles the cost of a swap.
        connection.executescript(
            "PRAGMA secure_delete = FAST; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 33554432;"
        )
        return connection

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Before SQLite 3.51.3, a write beside another connection's checkpoint can corrupt the file."""
        if not self._thread_lock.acquire(timeout=self._timeout):
            raise Unavailable("The store is busy with other writes; try again.")
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX)
            yield
        except sqlite3.Error as error:
            raise _refusal(error) from None
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)
            self._thread_lock.release()

    def _reader(self) -> sqlite3.Connection:
        try:
            return self._idle_readers.pop()
        except IndexError:
            return self._connect()

    def get(self, space: str, keys: Sequence[str]) -> list[bytes | None]:
        try:
            connection = self._reader()
            if len(keys) <= _KEYS_PER_QUERY:
                values = _select(connection, space, keys)
            else:
                with connection:
                    connection.execute("BEGIN")
                    values = _select(connection, space, keys)
        except sqlite3.Error as error:
            raise _refusal(error) from None
        self._idle_readers.append(connection)
        return values

    def scan(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        query = "SELECT key FROM entries WHERE space = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?"
        try:
            connection = self._reader()
            keys = [key for (key,) in connection.execute(query, (space, start, stop, limit))]
        except sqlite3.Error as error:
            raise _refusal(error) from None
        self._idle_readers.append(connection)
        return keys

    def swap(self, space: str, expect: Entries, changes: Entries, *, durable: bool = True, grows: bool = True) -> bool:
        with self._write_lock(), self._writer as writer:
            if durable != self._durable:
                writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            writer.execute("BEGIN IMMEDIATE")
            if _select(writer, space, list(expect)) != list(expect.values()):
                return False
            for key, value in changes.items():
                if value is None:
                    writer.execute("DELETE FROM entries WHERE space = ? AND key = ?", (space, key))
                else:
                    writer.execute(_UPSERT, (space, key, value))
        return True

    def ping(self) -> None:
        self.scan("", "", "~", 1)

    def reclaim(self) -> None:
        # A little at a time, so that writers get their turns in between.
        while True:
            with self._write_lock():
                if not _ask(self._writer, "PRAGMA freelist_count"):
                    # Truncating waits for readers, which must not hold up the writers behind it.
                    self._writer.execute("PRAGMA busy_timeout = 20")
                    try:
                        self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                    finally:
                        self._writer.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")
                    return
                self._writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
            time.sleep(0.002)

    def close(self) -> None:
        with self._write_lock():
            for connection in (*self._idle_readers, self._writer):
                connection.close()
        os.close(self._lock_file)


def _ask(connection: sqlite3.Connection, query: str) -> int:
    return int(connection.execute(query).fetchall()[0][0])


def _select(connection: sqlite3.Connection, space: str, keys: Sequence[str]) -> list[bytes | None]:
    found: dict[str, bytes] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        batch = keys[start : start + _KEYS_PER_QUERY]
        query = f"SELECT key, value FROM entries WHERE space = ? AND key IN (?{',?' * (len(batch) - 1)})"
        found.update(connection.execute(query, (space, *batch)))
    return list(map(found.get, keys))


def _refusal(error: sqlite3.Error) -> Refusal:
    primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    if primary_code == sqlite3.SQLITE_FULL:
        return StoreFull("The store's disk is full; nothing was changed.")
    if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Damaged("The store's file is damaged, or is not a SQLite database; restore it from a backup.")
    kind = OutcomeUnknown if primary_code == sqlite3.SQLITE_IOERR else Unavailable
    return kind(f"The store cannot be used: {error}.")
