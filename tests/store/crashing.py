"""A session's life, in a process that kills itself just before a given write."""

import itertools
import os
import signal

import numpy as np

import app.main  # noqa: F401  (declares every kernel)
from app.store import records
from app.store.connect import connect
from app.store.housekeeping import Housekeeper
from app.store.view import Access
from ops.jit import warm_kernels
from tests.store.helpers import change, commit, filled_map, new_store, put

SIZE = 24_000
# Two chunks to a map.
CHUNK_BYTES = 10 * SIZE
# The one value of the maps "a" and "b", at the start and after each step.
STATES = [(None, None), (1, None), (2, None), (2, None), (2, 3), (3, None), (3, None), (None, None)]

warm_kernels()


def live(store_url, space, fatal_write, finished):
    records.CHUNK_BYTES = CHUNK_BYTES
    backend = connect(store_url, 10)
    swap, writes = backend.swap, itertools.count()

    def swap_or_die(*arguments, **options):
        if next(writes) == fatal_write:
            os.kill(os.getpid(), signal.SIGKILL)
        return swap(*arguments, **options)

    backend.swap = swap_or_die
    store = new_store(backend)
    housekeeper = Housekeeper(store, 30)
    for step in (
        lambda: put(store, space, "b/a", filled_map(SIZE, 1)),
        lambda: change(store, space, "b/a", lambda table: table.upsert(np.arange(SIZE), np.full(SIZE, 2))),
        lambda: housekeeper.tidy(space, {"b/a"}),
        lambda: put(store, space, "b/b", filled_map(SIZE, 3)),
        lambda: commit(store, space, Access(touch=["b/a", "b/b"]), lambda each: each.move({"b/b": "b/a"})),
        lambda: housekeeper.tidy(space, set()),
        lambda: store.delete_session(space),
    ):
        step()
        finished.value += 1


def hold_turn(store_url, space):
    with new_store(connect(store_url, 10)).turns.take(space):
        os.kill(os.getpid(), signal.SIGKILL)
