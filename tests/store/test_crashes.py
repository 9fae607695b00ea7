"""kill -9 before each write of an upload, an update, a compaction, a rename and a deletion."""

import itertools
import multiprocessing
import signal

from app.store import layout, records
from app.store.housekeeping import Housekeeper
from tests.servers import wait_until
from tests.store import crashing
from tests.store.helpers import filled_map, head_of, keys_in, new_store, put, read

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


def is_tidy(backend, space):
    """A compacted map is a head, a snapshot and two chunks. An empty space is off the list."""
    keys, blobs = keys_in(backend, space), keys_in(backend, space, layout.BLOBS)
    if not blobs:
        return not keys and backend.get(layout.DIRECTORY, [space]) == [None]
    return len(keys) == 1 + 4 * len(blobs) and not any(head_of(backend, space, key).needs_compaction for key in blobs)


def test_a_kill_at_any_write_leaves_a_whole_state_and_no_litter(store_url, backend, space, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_BYTES", crashing.CHUNK_BYTES)
    spaces, interrupted = [], set()
    for fatal_write in itertools.count():
        spaces.append(f"{space}-{fatal_write}")
        finished = processes.RawValue("i")
        if not was_killed(crashing.live, store_url, spaces[-1], fatal_write, finished):
            break
        interrupted.add(finished.value)
        state = tuple(only_value(read(new_store(backend), spaces[-1], key)) for key in ("b/a", "b/b"))
        assert state in crashing.STATES[finished.value : finished.value + 2]
    assert interrupted == set(range(7))
    store = new_store(backend)
    housekeeper = Housekeeper(store, 0.1)
    wait_until(lambda: housekeeper.sweep() or all(is_tidy(backend, each) for each in spaces), seconds=60)
    for each in spaces:
        store.delete_session(each)


def test_a_killed_holder_does_not_keep_the_turn(store_url, backend, space):
    assert was_killed(crashing.hold_turn, store_url, space)
    assert keys_in(backend, space) == [layout.QUEUE]
    put(new_store(backend), space, "b/m", filled_map(1, 5))
    assert read(new_store(backend), space, "b/m") == [[0], [5]]
    assert not keys_in(backend, space, layout.QUEUE)
