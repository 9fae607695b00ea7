"""Two servers on each kind of store give one answer."""

import random
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pytest

from app.store.leases import WriteLeases
from tests.app.store.helpers import (
    INDEX,
    MAP,
    contents,
    create_index,
    head_of,
    keys_in,
    look_up,
    meanwhile,
    metric,
    put_map,
    run_steps,
    step,
    try_look_up,
    update,
)
from tests.app.store.test_backend import ODD_NAMES
from tests.calls import MSGPACK, binary, blob_path, call, ok, pack, refused, run, unpack
from tests.servers import wait_until


@pytest.fixture
def pair(replicas):
    return [replica.http for replica in replicas]


def test_the_next_read_sees_a_write_also_after_recreating_the_name(pair, session):
    for number in range(6):
        writer, reader = pair[number % 2], pair[1 - number % 2]
        ok(put_map(writer, session, 2, number))
        assert look_up(reader, session, [0, 1]) == [number, number]
        ok(update(writer, session, [1], [100]))
        assert look_up(reader, session, [0, 1]) == [number, 100]
        ok(writer.delete(blob_path(session, "m") if number % 3 else f"/v1/sessions/{session}"))
        refused(try_look_up(reader, session, [0]), 404)


def test_eight_callers_grow_one_index(pair, session):
    create_index(pair[0], session)

    def grow(caller):
        chance, given = random.Random(caller), set()
        for _ in range(25):
            keys = chance.sample(range(1500), 10)
            ids = run(pair[caller % 2], "IndexGet", INDEX | {"keys": keys}, session=session)["ids"]
            given.update(zip(ids, keys, strict=True))
        return given

    with ThreadPoolExecutor(8) as pool:
        given = sorted(set().union(*pool.map(grow, range(8))))
    assert len({key for _, key in given}) == len(given)
    for http in pair:
        assert list(enumerate(ok(http.get(blob_path(session, "i")))["keys"], 1)) == given


def test_a_slow_writer_among_fast_ones_finishes(pair, session):
    ok(put_map(pair[0], session, 1, 0))
    column, written = binary(np.arange(1_000_000)), []

    def fast(count):
        ok(update(pair[0], session, [-1], [count]))
        written.append(count)

    with meanwhile(fast, fast, fast):
        wait_until(lambda: len(written) > 10)
        body = pack({"inputs": MAP | {"keys": column, "values": column}})
        unpack(pair[1].post(f"/v1/ops/MapUpdate?session={session}", content=body, headers=MSGPACK))
    assert look_up(pair[0], session, [999_999, 1_000_000]) == [999_999, -1]


def test_every_reply_during_swaps_is_all_old_or_all_new(pair, session):
    size, swapped_in = 20_000, [0]
    ok(put_map(pair[0], session, size, 0))

    def reader(http):
        def check(_):
            at_least = swapped_in[0]
            (generation,) = set(look_up(http, session, list(range(0, size, 500))))
            assert generation >= at_least

        return check

    with meanwhile(*map(reader, pair * 2)):
        for generation in range(1, 9):
            http = pair[generation % 2]
            ok(put_map(http, session, size // 2, generation, "staged"))
            rest = {"keys": list(range(size // 2, size)), "values": [generation] * (size // 2)}
            ok(call(http, "MapUpdate", {"map": {"blob": "staged"}} | rest, session=session))
            ok(http.post(f"/v1/sessions/{session}/rename", json={"blobs": {"staged": "m"}}))
            swapped_in[0] = generation


def test_a_failed_pipeline_leaves_no_trace(pair, session, backend, session_key):
    http = pair[0]
    ok(put_map(http, session, 10, 7))
    create_index(http, session)

    def state():
        return contents(backend, session_key), [http.get(blob_path(session, name)).text for name in "mi"]

    before, misses = state(), metric(http, "opserve_cache_misses_total")
    steps = [
        step("MapErase", MAP | {"keys": [0, 3]}),
        step("MapUpdate", MAP | {"keys": [1, 50], "values": [8, 8]}),
        step("IndexGet", INDEX | {"keys": [5]}, "ids"),
        step("IndexFreeze", INDEX),
        step("MapLookup", MAP | {"keys": [3]}, "values", missing="error"),
    ]
    refused(run_steps(http, session, steps, save={"ids": "saved"}))
    assert state() == before
    assert metric(http, "opserve_cache_misses_total") == misses


def test_an_index_get_that_adds_nothing_writes_nothing(pair, session, backend, session_key):
    create_index(pair[0], session)
    run(pair[0], "IndexGet", INDEX | {"keys": [5, 6]}, session=session)
    before = contents(backend, session_key)
    # A writer would wait for this turn.
    with WriteLeases(backend).take(session_key):
        for http in pair:
            assert run(http, "IndexGet", INDEX | {"keys": [6, 5]}, session=session)["ids"] == [2, 1]
    assert contents(backend, session_key) == before


def test_order_after_erasing_survives_replay_compaction_and_restart(replicas, pair, session, backend, session_key):
    chance, model = random.Random(2), dict.fromkeys(range(200), 0)
    ok(put_map(pair[0], session, 200, 0))
    for number in range(45):
        erased, added = chance.sample(sorted(model), 5), chance.sample(range(400), 5)
        run(chance.choice(pair), "MapErase", MAP | {"keys": erased}, session=session)
        ok(update(chance.choice(pair), session, added, [number] * 5))
        model = {key: value for key, value in model.items() if key not in erased} | dict.fromkeys(added, number)
    wait_until(lambda: head_of(backend, session_key, "b/m").first and len(keys_in(backend, session_key, "d/")) < 45)
    first, second = (ok(http.get(blob_path(session, "m"))) for http in pair)
    assert dict(zip(first["keys"], first["values"], strict=True)) == model
    replicas[1].restart()
    assert first == second == ok(replicas[1].http.get(blob_path(session, "m")))


def test_odd_names_stay_text(pair, session):
    for number, name in enumerate(ODD_NAMES):
        ok(pair[0].put(blob_path(session, quote(name, safe="")), json=[number]))
    for number, name in enumerate(ODD_NAMES):
        assert ok(pair[1].get(blob_path(session, quote(name, safe=""))))["data"] == [number]
    listed = ok(pair[1].get(f"/v1/sessions/{session}/blobs"))["blobs"]
    assert [blob["blob"] for blob in listed] == sorted(ODD_NAMES)


@pytest.mark.parametrize("rows", [4, 100_000], ids=["inline", "in a chunk"])
def test_a_loaded_tensor_feeds_a_kernel(pair, session, rows):
    table = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
    unpack(pair[0].put(blob_path(session, "t"), content=pack(binary(table)), headers=MSGPACK))
    inputs = {"data": {"blob": "t"}, "indices": [1, 3], "lengths": [2]}
    assert list(run(pair[1], "SparseLengthsSum", inputs, session=session).values()) == [[8, 10]]


def test_no_stale_answer_after_the_store_goes_back(pair, session, backend, session_key):
    ok(put_map(pair[0], session, 3, 0))
    earlier = contents(backend, session_key)
    for updates_after in range(3):
        ok(update(pair[0], session, [0], [1]))
        backend.swap(session_key, {}, dict.fromkeys(contents(backend, session_key)) | earlier)
        # The other history ends before, at or after the record that the first replica has cached.
        for number in range(updates_after):
            ok(update(pair[1], session, [1], [number + 1]))
        assert look_up(pair[0], session, [0, 1]) == [0, updates_after]
        backend.swap(session_key, {}, dict.fromkeys(contents(backend, session_key)) | earlier)


@pytest.mark.parametrize("position", [0, 1, 2, 3], ids=["snapshot", "first chunk", "last chunk", "change"])
def test_a_lost_entry_is_an_error_until_the_blob_is_written_again(pair, session, backend, session_key, position):
    ok(put_map(pair[0], session, 200_000, 1))
    ok(update(pair[0], session, [0], [2]))
    backend.swap(session_key, {}, {keys_in(backend, session_key, "d/")[position]: None})
    assert refused(try_look_up(pair[1], session, [0]), 503)["code"] == "store_damaged"
    ok(put_map(pair[1], session, 1, 3))
    assert look_up(pair[0], session, [0]) == [3]
