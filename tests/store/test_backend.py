"""The primitives, on each kind of store."""

import random
from concurrent.futures import ThreadPoolExecutor

from app.store.backend import scan_all
from tests.store.helpers import contents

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


def test_random_swaps_and_scans_agree_with_a_dict(backend, space):
    chance, model = random.Random(1), {}
    keys = [f"b/{name}" for name in ODD_NAMES]
    values = [None, b"\0" * 8, b"-" * 8, b"00000000", bytes(range(256))]
    for _ in range(300):
        expect = {key: chance.choice([model.get(key)] * 9 + values) for key in chance.sample(keys, 2)}
        changes = {key: chance.choice(values) for key in chance.sample(keys, 3)}
        holds = all(model.get(key) == value for key, value in expect.items())
        assert backend.swap(space, expect, changes, durable=False) == holds
        if holds:
            model = {key: value for key, value in (model | changes).items() if value is not None}
        assert backend.get(space, keys) == [model.get(key) for key in keys]
        start, stop = sorted(chance.sample(keys, 2))
        assert backend.scan(space, start, stop, 4) == [key for key in sorted(model) if start <= key < stop][:4]


def test_spaces_are_apart(backend, space):
    backend.swap(space, {}, {"1key": b"in first"})
    backend.swap(space + "1", {}, {"key": b"in second"})
    assert contents(backend, space) == {"1key": b"in first"}
    assert contents(backend, space + "1") == {"key": b"in second"}


def test_more_keys_than_one_query_or_page_takes(backend, space):
    entries = {f"k{number:05}": b"%08d" % number for number in range(2500)}
    assert backend.swap(space, dict.fromkeys(entries), entries)
    assert list(scan_all(backend, space, "k", "l")) == list(entries)
    assert backend.get(space, list(entries)) == list(entries.values())
    assert backend.swap(space, entries, dict.fromkeys(entries))
    assert contents(backend, space) == {}


def test_racing_swaps_lose_nothing_and_are_seen_whole(backend, space):
    def count_up(_):
        while True:
            first, second = backend.get(space, ["a", "z"])
            assert first == second
            if backend.swap(space, {"a": first}, dict.fromkeys("az", b"%08d" % (int(first or 0) + 1)), durable=False):
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(100)))
    assert backend.get(space, ["a"]) == [b"00000100"]
