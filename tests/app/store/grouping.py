"""Ways to run writes as a group, and to hold a store's call at a known point."""

import itertools
import os
import signal
import threading
from contextlib import contextmanager

import numpy as np

from app.store import groups
from app.store.backends.connect import connect
from app.store.groups import Write
from app.store.view import Access
from tests.app.store.helpers import change, new_store


def together(store, session_key, keys, *edits):
    """Each edit is given the transaction. Give, for each, its result and the versions that it left, or its error."""

    def committing(edit):
        def work(transaction):
            result = edit(transaction)
            transaction.commit()
            return result, [transaction.heads[key].version for key in keys]

        return work

    writes, done = [Write(committing(edit)) for edit in edits], 0
    while done < len(writes):
        done += store.run_together(session_key, Access(keys, keys, writes=True), writes[done:])
    return list(map(_outcome, writes))


def _outcome(write):
    try:
        return write.outcome()
    except Exception as error:
        return error


def setting(keys, value):
    return lambda transaction: transaction.value("b/m").upsert(np.array(keys), np.full(len(keys), value))


def erasing(keys):
    return lambda transaction: transaction.value("b/m").erase(np.array(keys))


def numbering(*keys):
    return lambda transaction: transaction.value("b/i").ids(np.array(keys)).tolist()


@contextmanager
def holding(owner, name, when=lambda *arguments, **options: True, *, after=False):
    """Stop the first matching call of a method until the block ends. The event tells that it has come."""
    method, reached, go_on = getattr(owner, name), threading.Event(), threading.Event()

    def held(*arguments, **options):
        if reached.is_set() or not when(*arguments, **options):
            return method(*arguments, **options)
        result = method(*arguments, **options) if after else None
        reached.set()
        assert go_on.wait(30)
        return result if after else method(*arguments, **options)

    setattr(owner, name, held)
    try:
        yield reached
    finally:
        go_on.set()
        setattr(owner, name, method)


def is_commit(namespace, expect, changes, **options):
    return "b/m" in changes or "b/i" in changes


def _doomed_store(store_url, fatal_point):
    """It kills its process just before or just after one of its writes."""
    backend = connect(store_url, 10)
    swap, points = backend.swap, itertools.count()

    def pass_or_die():
        if next(points) == fatal_point:
            os.kill(os.getpid(), signal.SIGKILL)

    def swap_or_die(*arguments, **options):
        pass_or_die()
        outcome = swap(*arguments, **options)
        pass_or_die()
        return outcome

    backend.swap = swap_or_die
    return new_store(backend)


def die_in_a_group(store_url, session_key, fatal_point):
    """Together, the members' changes are too large to go inline."""
    groups._LONGEST_SECONDS = 60
    members = [setting(range(5000 * number, 5000 * (number + 1)), number) for number in range(3)]
    together(_doomed_store(store_url, fatal_point), session_key, ["b/m"], *members)


def die_in_a_long_change(store_url, session_key, fatal_point, size):
    store = _doomed_store(store_url, fatal_point)
    change(store, session_key, "b/m", lambda table: table.upsert(np.arange(size), np.full(size, 2)))
