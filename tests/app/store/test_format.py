"""The stored format: a store that an earlier version wrote, and entries that are not what was written."""

import gzip
import random
from pathlib import Path

import numpy as np
import pytest
import xxhash

from app.errors import Damaged
from ops.tables.tables import Index, Map
from ops.values.dtypes import NUMPY
from tests.app.store.helpers import change, contents, filled_map, new_store, put, read
from tests.calls import blob_path, contains, ok
from tests.servers import Server

# Written by opserve 0.1.0. Never write it again: a new format gets a new file beside it.
FORMAT_1 = Path(__file__).with_name("format-1.sqlite.gz")
BLOBS = {
    **{dtype: {"dtype": dtype, "shape": [2, 1], "data": [1, 0]} for dtype in NUMPY if dtype != "string"},
    "string": {"dtype": "string", "shape": [3], "data": ["", "a\0b", "é😀"]},
    "scalar": {"dtype": "float64", "shape": [], "data": [0.5]},
    "empty": {"dtype": "int32", "shape": [0, 3], "data": []},
    "chunked": {"dtype": "int64", "shape": [300_000], "data": [7] * 300_000},
    "logged": {"key_dtype": "int64", "value_dtype": "int32", "keys": [4, 2, 3], "values": [40, 21, 30]},
    "compacted": {"key_dtype": "int32", "value_dtype": "int64", "keys": [1], "values": [79]},
    "by/name": {"key_dtype": "string", "value_dtype": "int64", "keys": ["b"], "values": [2]},
    "words": {"key_dtype": "string", "keys": ["x", "y", "z"], "frozen": True, "max_elements": 10},
    "reloaded": {"key_dtype": "int64", "keys": [9, 8], "frozen": False},
}


def test_a_store_of_format_1_opens(own, tmp_path):
    (tmp_path / "store.db").write_bytes(gzip.decompress(FORMAT_1.read_bytes()))
    http = own(Server(tmp_path)).http
    assert [blob["blob"] for blob in ok(http.get("/v1/sessions/kept/blobs"))["blobs"]] == sorted(BLOBS)
    for name, expected in BLOBS.items():
        assert contains(ok(http.get(blob_path("kept", name))), expected), name
    reply = ok(http.post("/v1/sessions/kept/pipelines/remap/run", json={"inputs": {"ids": [2, 1]}}))
    assert reply["outputs"]["rows"]["data"] == [21, -1]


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
    return contents(sqlite, session_key)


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
