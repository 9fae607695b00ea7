"""The primitives, on each kind of store."""

import random
from concurrent.futures import ThreadPoolExecutor

from app.store.backends.backend import scan_all
from tests.app.store.helpers import contents

ODD_NAMES = [
    "a'; DROP TABLE entries;--",
    'q"]]',
    "{x}",
    "}{",
    "%",
    "_",
    "*",
    "?",
    "[a",
    "(a",
    "-",
    "../..",
    "\\",
    "é😀",
]


def test_random_swaps_and_scans_agree_with_a_dict(backend, session_key):
    chance, model = random.Random(1), {}
    keys = [f"b/{name}" for name in ODD_NAMES]
    values = [None, b"\0" * 8, b"-" * 8, b"00000000", bytes(range(256))]
    for _ in range(300):
        expect = {key: chance.choice([model.get(key)] * 9 + values) for key in chance.sample(keys, 2)}
        changes = {key: chance.choice(values) for key in chance.sample(keys, 3)}
        holds = all(model.get(key) == value for key, value in expect.items())
        assert backend.swap(session_key, expect, changes, durable=False) == holds
        if holds:
            model = {key: value for key, value in (model | changes).items() if value is not None}
        assert backend.get(session_key, keys) == [model.get(key) for key in keys]
        start, stop = sorted(chance.sample(keys, 2))
        assert backend.scan(session_key, start, stop, 4) == [key for key in sorted(model) if start <= key < stop][:4]


def test_spaces_are_apart(backend, session_key):
    backend.swap(session_key, {}, {"1key": b"in first"})
    backend.swap(session_key + "1", {}, {"key": b"in second"})
    assert contents(backend, session_key) == {"1key": b"in first"}
    assert contents(backend, session_key + "1") == {"key": b"in second"}


def test_more_keys_than_one_query_or_page_takes(backend, session_key):
    entries = {f"k{number:05}": b"%08d" % number for number in range(2500)}
    assert backend.swap(session_key, dict.fromkeys(entries), entries)
    assert list(scan_all(backend, session_key, "k", "l")) == list(entries)
    assert backend.get(session_key, list(entries)) == list(entries.values())
    assert backend.swap(session_key, entries, dict.fromkeys(entries))
    assert contents(backend, session_key) == {}


def test_racing_swaps_lose_nothing_and_are_seen_whole(backend, session_key):
    def count_up(_):
        while True:
            first, second = backend.get(session_key, ["a", "z"])
            assert first == second
            if backend.swap(
                session_key, {"a": first}, dict.fromkeys("az", b"%08d" % (int(first or 0) + 1)), durable=False
            ):
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(100)))
    assert backend.get(session_key, ["a"]) == [b"00000100"]
