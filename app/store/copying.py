"""Copy sessions between stores, each as it stood at one moment, while servers go on using the source."""

from collections.abc import Iterator

from msgspec.structs import replace

from app.errors import Damaged, StartupError
from app.store import layout, records, sessions
from app.store.backends.backend import Backend, best_effort, scan_all
from app.store.layout import DIRECTORY, SESSION, Head, Session
from app.store.leases import WriteLeases
from app.store.records import Conflict, Upload

_OPTIMISTIC_TRIES = 2
_MOST_TRIES = 5


def copy_sessions(source: Backend, target: Backend) -> Iterator[tuple[str, dict[str, Head]]]:
    """Yield each session once it has been copied and verified. Versions stay as they are, and TTLs start anew."""
    listed = scan_all(source, DIRECTORY, *layout.EVERY_KEY)
    wanted = [session_key for session_key in listed if _kept_session(source.get(session_key, [SESSION])[0])]
    for session_key in wanted:
        if sessions.live_session(target.get(session_key, [SESSION])[0]):
            raise StartupError(f"{target.description} already has the session {session_key}; copy into an empty store")
    for session_key in wanted:
        heads = _copy_with_retries(source, target, session_key)
        if heads is not None:
            yield session_key, heads


def _kept_session(stored: bytes | None) -> Session | None:
    """However long unused, since nothing uses the sessions in a backup."""
    session = None if stored is None else layout.decode_session(stored)
    return None if session is None or session.deleted else session


def _copy_with_retries(source: Backend, target: Backend, session_key: str) -> dict[str, Head] | None:
    for attempt in range(_MOST_TRIES):
        try:
            if attempt < _OPTIMISTIC_TRIES:
                return _copy(source, target, session_key)
            # The session's writers now wait, so nothing more is replaced or compacted away.
            with WriteLeases(source).take(session_key):
                return _copy(source, target, session_key)
        except (Conflict, Damaged) as error:
            failure = error
    reason = failure.detail if isinstance(failure, Damaged) else "It keeps changing."
    raise StartupError(f"cannot copy the session {session_key}. {reason}")


def _copy(source: Backend, target: Backend, session_key: str) -> dict[str, Head] | None:
    keys = sessions.head_keys(source, session_key)
    stored_session, *stored = source.get(session_key, [SESSION, *keys])
    if not (session := _kept_session(stored_session)):
        return None
    if None in stored or sessions.head_keys(source, session_key) != keys:
        raise Conflict
    sessions.enlist(target, session_key)
    if (leftover := target.get(session_key, [SESSION])[0]) is not None and not sessions.exists(leftover):
        sessions.remove_session(target, session_key, leftover)
    # New ids under one prefix, so that one marker covers all that a failed copy leaves.
    prefix = f"{layout.new_id()}-"
    upload = Upload(target, session_key, layout.DATA + prefix)
    try:
        copies = {}
        for number, (key, raw) in enumerate(zip(keys, stored, strict=True)):
            head = layout.decode(raw or b"", Head)
            copies[key] = replace(head, id=f"{prefix}{number}")
            _copy_blob(source, target, session_key, head, copies[key], upload)
        changes = layout.new_generation() | {key: layout.encode(head) for key, head in copies.items()}
        changes |= {SESSION: layout.encode(session.upgraded().used_now()), upload.marker_key: None}
        if not target.swap(session_key, {SESSION: None, upload.marker_key: upload.marker}, changes):
            raise Conflict
        return copies
    finally:
        with best_effort:
            upload.abandon()


def _copy_blob(source: Backend, target: Backend, session_key: str, head: Head, copy: Head, upload: Upload) -> None:
    for key, record in records.read_records(source, session_key, head, head.first):
        upload.write(key.replace(head.id, copy.id, 1), layout.encode(record))
        for chunk_key, chunk in records.read_chunks(source, session_key, key, record):
            upload.write(chunk_key.replace(head.id, copy.id, 1), chunk)
    # Loading checks every checksum, the chain of versions from the source's head, and the size.
    records.load(target, session_key, copy)
