"""The stored format: entries that are not what was written."""

import random

import numpy as np
import pytest
import xxhash

from app.errors import Damaged
from app.store import layout
from ops.tables.tables import Index, Map
from tests.app.store.helpers import change, contents, filled_map, new_store, put, read


@pytest.fixture
def filled(sqlite, session_key):
    store = new_store(sqlite)
    put(store, session_key, "b/tensor", np.arange(6).reshape(2, 3))
    put(store, session_key, "b/chunked", np.arange(17_000))
    put(store, session_key, "b/map", filled_map(4, 1))
    change(store, session_key, "b/map", lambda table: table.erase(np.array([1])))
    put(store, session_key, "b/named", Map.of(np.array(["a", "é"], object), np.array([1, 2], np.int32)))
    put(store, session_key, "b/index", Index.of(np.array([5, 6]), 4))
    change(store, session_key, "b/index", lambda table: (table.load(np.array([7, 8, 9])), table.freeze()))
    # A generation holds no data, and one that is damaged only stops views from being kept.
    return {key: value for key, value in contents(sqlite, session_key).items() if key != layout.GENERATION}


def read_all(backend, session_key, entries):
    store = new_store(backend)
    return [read(store, session_key, key) for key in entries if key.startswith("b/")]


def test_any_changed_entry_or_chunk_is_noticed(sqlite, session_key, filled):
    chance = random.Random(4)
    for key, value in filled.items():
        for _ in range(10):
            at = chance.randrange(len(value))
            flipped = value[:at] + bytes([value[at] ^ 1 << chance.randrange(8)]) + value[at + 1 :]
            sqlite.swap(session_key, {}, {key: chance.choice([flipped, value[:at], value + b"\0"])}, durable=False)
            with pytest.raises(Damaged):
                read_all(sqlite, session_key, filled)
        sqlite.swap(session_key, {}, {key: value}, durable=False)


def test_a_record_in_another_blobs_place_is_noticed(sqlite, session_key):
    for key in ("b/a", "b/b"):
        put(new_store(sqlite), session_key, key, np.arange(3))
    records = {key: value for key, value in contents(sqlite, session_key).items() if key.startswith("d/")}
    sqlite.swap(session_key, {}, dict(zip(records, reversed(records.values()), strict=True)))
    with pytest.raises(Damaged):
        read(new_store(sqlite), session_key, "b/a")


def test_nonsense_under_a_good_checksum_is_read_or_refused(sqlite, session_key, filled):
    chance, refusals = random.Random(5), 0
    entries = [(key, value) for key, value in filled.items() if len(value) < 1000]
    for _ in range(600):
        key, value = chance.choice(entries)
        payload = bytearray(value[8:])
        payload[chance.randrange(len(payload))] = chance.choice([chance.randrange(256), chance.randrange(64), 0xFF])
        sqlite.swap(session_key, {}, {key: xxhash.xxh3_64_digest(payload) + payload}, durable=False)
        try:
            read_all(sqlite, session_key, filled)
        except Damaged:
            refusals += 1
        sqlite.swap(session_key, {}, {key: value}, durable=False)
    assert refusals > 200
