"""A session's life or a store's upgrade, in a process that kills itself just before a given step."""

import itertools
import os
import signal
import sqlite3

import numpy as np
import redis

from app.store import records
from app.store.backends.connect import connect
from app.store.housekeeping import Housekeeper
from app.store.leases import WriteLeases
from app.store.view import Access
from ops.kernels.jit import warm_kernels
from tests.app.store.helpers import change, commit, filled_map, new_store, put

SIZE = 24_000
# Two chunks to a map.
CHUNK_BYTES = 10 * SIZE
# The one value of the maps "a" and "b", at the start and after each step.
STATES = [(None, None), (1, None), (2, None), (2, None), (2, 3), (3, None), (3, None), (None, None)]

warm_kernels()


def live(store_url, session_key, fatal_write, finished):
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
        lambda: put(store, session_key, "b/a", filled_map(SIZE, 1)),
        lambda: change(store, session_key, "b/a", lambda table: table.upsert(np.arange(SIZE), np.full(SIZE, 2))),
        lambda: housekeeper.tidy(session_key, {"b/a"}),
        lambda: put(store, session_key, "b/b", filled_map(SIZE, 3)),
        lambda: commit(store, session_key, Access(touch=["b/a", "b/b"]), lambda each: each.move({"b/b": "b/a"})),
        lambda: housekeeper.tidy(session_key, set()),
        lambda: store.delete_session(session_key),
    ):
        step()
        finished.value += 1


def upgrade(store_url, fatal_command):
    """Open a store and sweep it, counting every SQL statement or Redis command that could write."""
    open_database, send, commands = sqlite3.connect, redis.Redis.execute_command, itertools.count()

    def count_or_die(command):
        if "SELECT" not in command and next(commands) == fatal_command:
            os.kill(os.getpid(), signal.SIGKILL)

    def open_traced(*arguments, **options):
        connection = open_database(*arguments, **options)
        connection.set_trace_callback(count_or_die)
        return connection

    def send_traced(client, command, *arguments, **options):
        count_or_die(command)
        return send(client, command, *arguments, **options)

    sqlite3.connect, redis.Redis.execute_command = open_traced, send_traced
    Housekeeper(new_store(connect(store_url, 10)), 30).sweep()


def hold_lease(store_url, session_key):
    with WriteLeases(connect(store_url, 10)).take(session_key):
        os.kill(os.getpid(), signal.SIGKILL)
