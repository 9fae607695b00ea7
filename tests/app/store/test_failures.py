"""A change that fails at any point leaves the cache and the store in agreement."""

import itertools

import numpy as np
import pytest

from app.errors import Unavailable
from app.store.view import Access
from ops.errors import TooLarge
from ops.tables.tables import Index
from tests.app.store.helpers import change, filled_map, new_store, put, read
from tests.faults import failing_line
from tests.ops.models import tensor
from tests.servers import ROOT


@pytest.mark.parametrize("dtype", ["int64", "string"])
@pytest.mark.parametrize("for_good", [False, True], ids=["once", "in the rollback too"])
def test_no_failure_gives_a_key_another_id(sqlite, session_key, dtype, for_good):
    keys = tensor([str(n) if dtype == "string" else n for n in range(40)], dtype)
    store, old, new = new_store(sqlite), keys[:10], keys[::-1].copy()

    def reload_and_grow(index):
        index.load(new[:5])
        index.ids(new)

    for countdown in itertools.count():
        put(store, session_key, "b/i", Index.of(old))
        with failing_line(countdown, ROOT / "ops", for_good=for_good) as failed:
            try:
                change(store, session_key, "b/i", reload_and_grow)
                possible = [new]
            except MemoryError:
                possible = [old]
            except Unavailable as refusal:
                possible = [old, new] if refusal.code == "commit_unknown" else []
        (stored,) = read(new_store(sqlite), session_key, "b/i")
        assert stored in [each.tolist() for each in possible]
        cached = store.run(session_key, Access(["b/i"]), lambda view: view.value("b/i").find(keys).tolist())
        assert cached == [stored.index(key) if key in stored else -1 for key in keys.tolist()]
        if not failed:
            break
    assert countdown > 100


def test_a_map_too_large_for_the_cache_can_still_be_changed_and_erased_from(sqlite, session_key):
    put(new_store(sqlite), session_key, "b/m", filled_map(10_000, 1))
    store = new_store(sqlite, cache_bytes=100_000)
    with pytest.raises(TooLarge):
        change(store, session_key, "b/m", lambda table: table.upsert(np.arange(20_000), np.arange(20_000)))
    change(store, session_key, "b/m", lambda table: table.upsert(np.array([0]), np.array([7])))
    change(store, session_key, "b/m", lambda table: table.erase(np.array([9_999])))
    assert read(new_store(sqlite), session_key, "b/m") == [list(range(9_999)), [7] + [1] * 9_998]


def test_growth_that_would_fit_after_a_restart_fits_now(sqlite, session_key):
    store = new_store(sqlite, cache_bytes=300_000)
    put(store, session_key, "b/m", filled_map(10_000, 1))
    change(store, session_key, "b/m", lambda table: table.upsert(np.arange(11_000), np.arange(11_000)))
    assert (len(read(store, session_key, "b/m")[0]), store.cache.bytes <= 300_000) == (11_000, True)
