"""kill -9 before each write of an upload, an update, a compaction, a rename and a deletion."""

import itertools
import multiprocessing
import signal

from app.store import layout, records
from app.store.housekeeping import Housekeeper
from tests.app.store import crashing
from tests.app.store.helpers import filled_map, head_of, keys_in, new_store, put, read
from tests.servers import wait_until

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["pytest", "app.store.redis", crashing.__name__])


def was_killed(target, *arguments):
    process = processes.Process(target=target, args=arguments)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def only_value(columns):
    if columns is None:
        return None
    assert len(columns[0]) == crashing.SIZE
    (value,) = set(columns[1])
    return value


def is_tidy(backend, session_key):
    """A session has two keys, and a compacted map a head, a snapshot and two chunks. An empty one is off the list."""
    keys, blobs = keys_in(backend, session_key), keys_in(backend, session_key, layout.BLOBS)
    if not blobs:
        return not keys and backend.get(layout.DIRECTORY, [session_key]) == [None]
    return len(keys) == 2 + 4 * len(blobs) and not any(
        head_of(backend, session_key, key).needs_compaction for key in blobs
    )


def test_a_kill_at_any_write_leaves_a_whole_state_and_no_litter(store_url, backend, session_key, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_BYTES", crashing.CHUNK_BYTES)
    sessions, interrupted = [], set()
    for fatal_write in itertools.count():
        sessions.append(f"{session_key}-{fatal_write}")
        finished = processes.RawValue("i")
        if not was_killed(crashing.live, store_url, sessions[-1], fatal_write, finished):
            break
        interrupted.add(finished.value)
        state = tuple(only_value(read(new_store(backend), sessions[-1], key)) for key in ("b/a", "b/b"))
        assert state in crashing.STATES[finished.value : finished.value + 2]
    assert interrupted == set(range(7))
    store = new_store(backend)
    housekeeper = Housekeeper(store, 0.1)
    wait_until(lambda: housekeeper.sweep() or all(is_tidy(backend, each) for each in sessions), seconds=60)
    for each in sessions:
        store.delete_session(each)


def test_a_killed_holder_does_not_keep_the_turn(store_url, backend, session_key):
    assert was_killed(crashing.hold_lease, store_url, session_key)
    assert keys_in(backend, session_key) == [layout.QUEUE]
    put(new_store(backend), session_key, "b/m", filled_map(1, 5))
    assert read(new_store(backend), session_key, "b/m") == [[0], [5]]
    assert not keys_in(backend, session_key, layout.QUEUE)
