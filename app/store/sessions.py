"""Whole sessions: listing them and their heads, and removing them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from app.errors import Damaged
from app.store import layout
from app.store.backends.backend import Backend, after, prefix_range, scan_all
from app.store.layout import DIRECTORY, SESSION, Format1Session, Head, Session

# Deleting a chunk takes a moment, and other writers wait meanwhile.
_KEYS_PER_DELETE = 16
_HEADS_PER_READ = 256
_LISTING_TRIES = 5


def session_key_of(tenant: str, session: str) -> str:
    return f"{tenant}/{session}"


def tenant_prefix(session_key: str) -> str:
    """What the tenant's session keys start with. It also names a namespace for the tenant's own keys."""
    return session_key[: session_key.index("/") + 1]


def live_session(stored: bytes | None) -> Session | None:
    session = None if stored is None else layout.decode_session(stored)
    return None if session is None or session.gone else session


def renew(backend: Backend, session_key: str, stored: bytes | None) -> bytes | None:
    """Note the use of a live session, if that is due. Give its entry as it then is."""
    session = live_session(stored)
    if session and session.needs_renewal:
        renewed = layout.encode(session.used_now())
        if backend.swap(session_key, {SESSION: stored}, {SESSION: renewed}, grows=False):
            return renewed
    return stored


def tracks_changes(session: Session, generation: bytes | None) -> bool:
    """Whether the session's heads stay as they are for as long as it has this generation."""
    if generation is None or isinstance(session, Format1Session):
        return False
    try:
        layout.decode(generation, str)
    except Damaged:
        return False
    return True


def start_tracking(backend: Backend, session_key: str, stored: bytes) -> None:
    """Bring a session to the present format with a new generation, if its entry is still `stored`."""
    changes = layout.new_generation() | {SESSION: layout.encode(layout.decode_session(stored).upgraded())}
    backend.swap(session_key, {SESSION: stored}, changes, durable=False, grows=False)


def enlist(backend: Backend, session_key: str) -> None:
    """Comes before any other write to a new session, so that housekeeping can always find it."""
    backend.swap(DIRECTORY, {}, {session_key: layout.encode(time.time())}, durable=False)


def list_sessions(backend: Backend, prefix: str = "", start_after: str = "") -> Iterator[tuple[str, Session]]:
    start, stop = prefix_range(prefix) if prefix else layout.EVERY_KEY
    for session_key in scan_all(backend, DIRECTORY, after(start + start_after), stop):
        if session := live_session(backend.get(session_key, [SESSION])[0]):
            yield session_key, session


def list_heads(backend: Backend, session_key: str, prefix: str, start_after: str = "") -> Iterator[tuple[str, Head]]:
    return _read_heads(
        backend, session_key, scan_all(backend, session_key, after(prefix + start_after), prefix_range(prefix)[1])
    )


def _read_heads(backend: Backend, session_key: str, keys: Iterator[str]) -> Iterator[tuple[str, Head]]:
    while batch := list(islice(keys, _HEADS_PER_READ)):
        for key, stored in zip(batch, backend.get(session_key, batch), strict=True):
            if stored is not None:
                yield key, layout.decode(stored, Head)


def head_keys(backend: Backend, session_key: str) -> list[str]:
    kinds = (layout.BLOBS, layout.PIPELINES, layout.EARLIER)
    return [key for kind in kinds for key in scan_all(backend, session_key, *prefix_range(kind))]


def all_heads(backend: Backend, session_key: str) -> dict[str, Head]:
    """Look again if a name has gone meanwhile, since a rename would hide its blob."""
    for _ in range(_LISTING_TRIES):
        keys = head_keys(backend, session_key)
        heads = dict(_read_heads(backend, session_key, iter(keys)))
        if len(heads) == len(keys):
            break
    return heads


def delete_range(
    backend: Backend, session_key: str, span: Sequence[str], guard: Mapping[str, bytes | None], keep: str = ""
) -> bool:
    """Delete while the guard holds; say whether it held to the end."""
    while keys := [key for key in backend.scan(session_key, span[0], span[1], _KEYS_PER_DELETE) if key != keep]:
        if not backend.swap(session_key, guard, dict.fromkeys(keys), durable=False, grows=False):
            return False
    return True


def bury_session(backend: Backend, session_key: str, stored: bytes) -> bytes | None:
    """Hide a session behind a tombstone, if its entry is still `stored`.

    Whoever finds a tombstone finishes the work, so a crash leaves no half.
    """
    tombstone = layout.encode(Session(layout.new_id(), 0, 0, deleted=True))
    with suppress(Damaged):
        if layout.decode_session(stored).deleted:
            return stored
    return tombstone if backend.swap(session_key, {SESSION: stored}, {SESSION: tombstone}, grows=False) else None


def remove_session(backend: Backend, session_key: str, stored: bytes) -> None:
    tombstone = bury_session(backend, session_key, stored)
    if tombstone and delete_range(backend, session_key, layout.EVERY_KEY, {SESSION: tombstone}, keep=SESSION):
        backend.swap(session_key, {SESSION: tombstone}, {SESSION: None}, durable=False, grows=False)


def exists(stored: bytes) -> bool:
    """A damaged session exists, so that it can be deleted."""
    try:
        return live_session(stored) is not None
    except Damaged:
        return True
