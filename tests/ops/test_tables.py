"""Maps and indices through random histories: against a dict, undone, and replayed elsewhere."""

import itertools
import random

import numpy as np
import pytest

from ops.errors import Invalid
from ops.tables.keytable import SealedError
from ops.tables.tables import Index, Map
from ops.values.dtypes import KEYS
from tests.faults import failing_allocation
from tests.ops.models import elements, tensor


def contents(table):
    return [column.tolist() for column in table.export()]


@pytest.mark.parametrize("dtype", KEYS)
@pytest.mark.parametrize("seed", range(5))
def test_map_history(dtype, seed):
    chance = random.Random(seed)
    pool = list({*elements(chance, dtype, 600), *([str(n) for n in range(200)] if dtype == "string" else [])})
    pool.sort()
    table, replica, model = Map(dtype, "int64"), Map(dtype, "int64"), {}
    for _ in range(60):
        before, exported, draft = contents(table), table.export(), dict(model)
        changes = table.begin()
        for _ in range(chance.randint(1, 3)):
            keys = chance.choices(pool, k=chance.choice([1, 10, 500]))
            if chance.random() < 0.4:
                assert table.erase(tensor(keys, dtype)) == sum(draft.pop(key, None) is not None for key in keys)
                continue
            values, policy, size = elements(chance, "int64", len(keys)), chance.choice(["first", "last"]), len(draft)
            for key, value in zip(keys, values, strict=True):
                draft[key] = draft.get(key, value) if policy == "first" else value
            assert table.upsert(tensor(keys, dtype), np.array(values, np.int64), policy) == len(draft) - size
        assert [column.tolist() for column in exported] == before
        if chance.random() < 0.3:
            table.roll_back()
            assert contents(table) == before
        else:
            table.seal()
            model = draft
            for change in changes:
                replica.replay(change)
        assert contents(replica) == contents(table)
        assert table.content_bytes == table.copy().content_bytes
        values, found = table.lookup(tensor(pool, dtype), 0)
        assert (values.tolist(), found.tolist()) == ([model.get(k, 0) for k in pool], [k in model for k in pool])


def test_strings_that_differ_only_in_length_or_in_their_last_byte_stay_apart():
    words = [*("\0" * size for size in range(40)), *(f"{'x' * size}{end}" for size in range(40) for end in "ab")]
    index = Index("string")
    assert index.ids(tensor(words, "string")).tolist() == list(range(1, 121))
    assert index.find(tensor([*words[::-1], "x" * 9], "string")).tolist() == [*range(119, -1, -1), -1]


def test_a_growing_index_stays_within_32_bytes_a_string_beyond_its_text():
    index = Index("string")
    for start in range(0, 100_000, 1000):
        index.ids(tensor([f"item-{number:011}" for number in range(start, start + 1000)], "string"))
        assert index.memory_bytes <= (32 + 16) * index.size


def test_a_refused_update_is_undone_whole():
    table = Map.of(np.array([1, 2]), np.array([10, 20]))
    table.begin()
    with pytest.raises(Invalid) as refusal:
        table.upsert(np.array([3, 4, 3]), np.array([0, 0, 0]), "error")
    table.roll_back()
    assert (refusal.value.field, contents(table)) == ("keys[2]", [[1, 2], [10, 20]])


def test_index_changes_are_undone_and_replayed():
    index, replica = Index.of(np.array([5, 6]), 5), Index.of(np.array([5, 6]), 5)
    for commit in (False, True):
        changes = index.begin()
        index.load(np.array([8]))
        assert index.ids(np.array([7, 8, 7])).tolist() == [2, 1, 2]
        index.freeze()
        if not commit:
            index.roll_back()
            assert (contents(index), index.frozen) == ([[5, 6]], False)
    for change in changes:
        replica.replay(change)
    assert (contents(replica), replica.frozen) == ([[8, 7]], True)


def test_a_sealed_index_answers_known_keys_and_refuses_to_grow():
    index = Index.of(np.array([5]))
    index.seal()
    assert index.ids(np.array([5])).tolist() == [1]
    with pytest.raises(SealedError):
        index.ids(np.array([5, 6]))
    assert index.size == 1


def test_a_growing_map_stays_within_32_bytes_a_pair():
    table = Map("int64", "int64")
    for start in range(0, 200_000, 1000):
        keys = np.arange(start, start + 1000) << 32
        table.upsert(keys, keys)
        assert table.memory_bytes <= 32 * table.size


def _map_changes(dtype):
    keys = tensor([str(n) if dtype == "string" else n for n in range(60)], dtype)
    for change in (
        lambda table: table.upsert(np.concatenate([keys[10:], keys[30:]]), np.arange(80)),
        lambda table: table.erase(keys[3:19]),
    ):
        yield lambda: Map.of(keys[:20], -np.arange(20)), change, keys
    for change in (lambda index: index.ids(keys[::-1].copy()), lambda index: index.load(keys[15:]), Index.freeze):
        yield lambda: Index.of(keys[:20]), change, keys


@pytest.mark.parametrize("dtype", KEYS)
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_change_is_all_or_nothing_whichever_allocation_fails(dtype, in_transaction):
    failures = 0
    for make, change, keys in _map_changes(dtype):
        before, after = make(), make()
        change(after)
        for countdown in itertools.count():
            table = make()
            changes = table.begin() if in_transaction else []
            with failing_allocation(countdown) as failed:
                try:
                    change(table)
                    expected = after
                except MemoryError:
                    expected = before
                    assert not changes
            assert (contents(table), table.content_bytes) == (contents(expected), expected.content_bytes)
            assert table.find(keys).tolist() == expected.find(keys).tolist()
            if not failed:
                break
            failures += 1
    assert failures > 20
