"""Maps of scalars, vectors and lists of any dtype, against a dict: changed, undone, replayed, copied and looked up."""

import itertools
import pickle
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

import opserve
from ops.errors import Invalid
from ops.pipeline.independence import dependent_steps
from ops.pipeline.plan import plan_call
from ops.tables.keytable import TornError
from ops.tables.tables import Map
from ops.values.dtypes import KEYS
from ops.values.foreign import PlainRows, adopt, release
from ops.values.spec import Spec
from tests.bundles import step
from tests.faults import failing_allocation, failing_line
from tests.operators import OPERATORS
from tests.ops.map_models import (
    LIST,
    VALUE_TYPES,
    absent_value,
    as_values,
    map_of,
    pairs_of,
    random_change,
    same_pairs,
    size_of,
    some_values,
)
from tests.ops.models import elements, tensor
from tests.ops.test_kernels import apply
from tests.servers import ROOT

every_type = pytest.mark.parametrize(("dtype", "shape"), VALUE_TYPES, ids=str)


@every_type
@pytest.mark.parametrize("seed", range(2))
def test_a_history_of_changes(dtype, shape, seed):
    chance = random.Random(f"{dtype} {shape} {seed}")
    key_dtype = "string" if seed else chance.choice(KEYS[:3])
    pool, types = sorted(set(elements(chance, key_dtype, 120))), (key_dtype, dtype, shape)
    table, replica, model = Map(*types), Map(*types), {}
    for _ in range(40):
        before, draft, copied = pairs_of(table), dict(model), table.copy()
        earlier, _ = table.lookup(adopt(tensor(pool, key_dtype), ""))
        changes = table.begin()
        for _ in range(chance.randint(1, 3)):
            change, count = random_change(chance, draft, pool, *types)
            assert change(table) == count
        assert pairs_of(copied) == before
        assert repr(release(earlier).tolist()) == repr([model.get(key, absent_value(dtype, shape)) for key in pool])
        if chance.random() < 0.3:
            table.roll_back()
            assert pairs_of(table) == before
        else:
            table.seal()
            model = draft
            for each in changes:
                replica.replay(each)
        assert same_pairs(table, model)
        assert pairs_of(replica) == pairs_of(table)
        assert table.content_bytes == replica.content_bytes == size_of(model, *types)
        # A copy goes on as the table would, and changes to it stay in it.
        random_change(chance, {}, pool, *types)[0](table.copy())
        table = table.copy() if chance.random() < 0.2 else table


def _changes(dtype, shape):
    chance, keys = random.Random(0), np.arange(30)
    start, more = (as_values(some_values(chance, dtype, shape, count), dtype, shape) for count in (10, 40))
    changes = [lambda table: table.upsert(np.r_[keys[5:], keys[15:]], more), lambda table: table.erase(keys[1:9])]
    if shape == LIST:
        items = tensor(elements(chance, dtype, 300), dtype)
        changes.append(lambda table: table.append(np.resize(keys[5:], 300), items, 14))
    return lambda: Map.of(keys[:10], start, value_shape=shape), changes


@pytest.mark.parametrize(("dtype", "shape"), [("float32", (3,)), ("string", ()), ("string", LIST)], ids=str)
@pytest.mark.parametrize("fault", [failing_allocation, lambda at: failing_line(at, ROOT / "ops/tables")])
def test_a_change_that_fails_anywhere_is_undone_or_leaves_a_table_that_refuses_to_answer(dtype, shape, fault):
    make, changes = _changes(dtype, shape)
    undone = 0
    for change in changes:
        before, after = make(), make()
        change(after)
        for countdown in itertools.count():
            table = before.copy()
            journal = table.begin()
            with fault(countdown) as failed, suppress(MemoryError):
                change(table)
            if not failed:
                break
            try:
                expected = after if journal else before
                assert (pairs_of(table), table.content_bytes) == (pairs_of(expected), expected.content_bytes)
                table.roll_back()
            except TornError:
                assert fault is not failing_allocation
                continue
            assert (pairs_of(table), table.content_bytes) == (pairs_of(before), before.content_bytes)
            undone += 1
    assert undone > 20


@pytest.mark.parametrize("dtype", ["int64", "string"])
def test_space_that_overwritten_and_erased_values_leave_is_reclaimed(dtype):
    table, keys = Map("int64", dtype, LIST), np.arange(200)

    def fill(length):
        items = np.full(200 * length, "x" * 30 if dtype == "string" else 7, object if dtype == "string" else dtype)
        table.upsert(keys, PlainRows(np.full(200, length), items))
        return table.memory_bytes

    first = fill(100)
    assert max(fill(length) for length in [100, 60, 101, 30] * 5) < 2.5 * first
    assert fill(1) < first / 15
    fill(100)
    table.erase(keys[1:])
    assert table.memory_bytes < first / 30


def test_histories_and_vectors_take_at_most_half_as_much_again_as_their_content():
    histories, vectors, users = Map("int64", "int64", LIST), Map("int64", "float32", (64,)), np.arange(10_000)
    for batch in np.split(np.random.default_rng(0).permutation(users.repeat(20)), 200):
        histories.append(batch, batch, 50)
    assert histories.memory_bytes <= 1.5 * (8 + 20 * 8) * len(users)
    for batch in np.split(users, 50):
        vectors.upsert(batch, np.ones((len(batch), 64), np.float32))
        assert vectors.memory_bytes <= 1.5 * (8 + 256) * len(vectors)


def test_lists_at_their_limit_and_vectors_are_changed_where_they_lie():
    keys = np.arange(1000)
    histories = Map.of(keys, np.zeros((1000, 50), np.int64), value_shape=LIST)
    vectors = Map.of(keys, np.zeros((1000, 8)), value_shape=(8,))
    heaps = histories._heap, vectors._heap
    for number in range(60):
        histories.append(keys, np.full(1000, number), 50)
        vectors.upsert(keys, np.full((1000, 8), 0.5))
    assert (histories._heap, vectors._heap) == heaps
    assert histories.lookup(keys[:1])[0].values.tolist() == list(range(10, 60))


@every_type
def test_the_operators_agree_with_a_dict(dtype, shape):
    chance = random.Random(f"{dtype} {shape}")
    keys = chance.choices(range(20), k=15)
    values = some_values(chance, dtype, shape, len(keys))
    model = {key: values[keys.index(key)] for key in keys}
    batch = {"keys": np.array(keys), "values": as_values(values, dtype, shape)}
    (table,) = apply("KeyValueToMap", batch, {"value_shape": list(shape)})
    exported = apply("MapToKeyValue", {"map": table})
    assert repr([each.tolist() for each in exported]) == repr([list(model), list(model.values())])

    def expected(asked):
        if not isinstance(asked, list):
            return model.get(asked, absent_value(dtype, shape))
        if shape == LIST and asked and isinstance(asked[0], list):
            return [[item for key in row for item in expected(key)] for row in asked]
        return list(map(expected, asked))

    flat = np.array([keys[0], 99, keys[3], keys[0]])
    with_gap = np.ma.array(flat, mask=[True, False, False, False])
    forms = [flat, flat[:0], flat[0], flat[1], flat.reshape(2, 2), with_gap, PlainRows(np.array([3, 0, 1]), with_gap)]
    for asked in forms:
        got, found = apply("MapLookup", {"map": table, "keys": asked})
        assert repr(got.tolist()) == repr(expected(asked.tolist()))
        flat_keys, flat_found = (np.ma.ravel(getattr(each, "values", each)).tolist() for each in (asked, found))
        assert flat_found == [key in model for key in flat_keys]
    assert apply("MapUpdate", {"map": table, **batch, "keys": np.array(keys) + 1}) == [
        len({k + 1 for k in keys} - {*keys})
    ]
    assert same_pairs(table, model | dict(zip((key + 1 for key in keys), values, strict=True)))
    for again in (pickle.loads(pickle.dumps(table)), Map.from_arrow(table.to_arrow())):
        assert (again.spec, pairs_of(again)) == (table.spec, pairs_of(table))


@pytest.mark.parametrize(
    ("dtype", "default"), [("float16", -0.0), ("bool", True), ("uint64", 2**64 - 1), ("int8", -128), ("string", "é?")]
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_default_is_in_every_place(dtype, default, shape):
    (value,) = some_values(random.Random(0), dtype, shape, 1)
    table = map_of({7: value}, "int64", dtype, shape)
    got = opserve.run("MapLookup", map=table, keys=[8, 7, None], args={"default": default})["values"]
    absent = [default] * 2 if shape else default
    assert repr(got.tolist()) == repr([absent, value, absent])


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", ()), ("string", ()), ("float32", (3,)), ("int64", LIST)], ids=str
)
def test_like_look_ups_and_dictionary_coded_keys_give_what_each_gives_alone(dtype, shape):
    chance, names = random.Random(0), list("abcd")
    models = {name: dict(zip("xy", some_values(chance, dtype, shape, 2), strict=True)) for name in names}
    blobs = {name: map_of(model, "string", dtype, shape) for name, model in models.items()}
    keys = ["y", "new", "x", None, "y", "y"]
    for looked_up in (names, names[:1]):
        steps = [step("MapLookup", {"map": {"blob": name}, "keys": "k"}, {"values": name}) for name in looked_up]
        pipeline = opserve.Pipeline({"inputs": ["k"], "steps": steps, "outputs": looked_up})
        for inputs in ({"k": keys}, pa.table({"k": pa.array(keys).dictionary_encode()})):
            for name, got in pipeline(inputs, blobs=blobs).items():
                assert repr(got.tolist()) == repr([models[name].get(key, absent_value(dtype, shape)) for key in keys])


@pytest.mark.parametrize("shape", [(3,), LIST])
@pytest.mark.parametrize("keys", [Spec("int64", (4,)), Spec("int64", (4, 2)), Spec("int64", (4, 9), "rows")])
def test_a_look_up_keeps_rows_apart(shape, keys):
    plan = plan_call(OPERATORS["MapLookup"], ("map", "keys"), OPERATORS["MapLookup"].read_arguments({}))
    assert not dependent_steps(plan, {"map": Map("int64", "float32", shape).spec, "keys": keys}, ["keys"])


def test_a_map_checks_what_a_plug_in_gives_it():
    vectors, lists, keys = Map("int64", "float32", (2,)), Map("int64", "int8", LIST), np.arange(2)
    for misuse in (
        lambda: vectors.upsert(keys, np.zeros((2, 3), np.float32)),
        lambda: vectors.upsert(keys, np.zeros((1, 2), np.float32)),
        lambda: vectors.upsert(keys, np.full((2, 2), "a")),
        lambda: vectors.upsert(keys, PlainRows(np.array([1, 3]), np.zeros(4, np.float32))),
        lambda: vectors.append(keys, np.zeros(2, np.float32)),
        lambda: lists.append(keys, np.array([1, 300])),
        lambda: lists.append(keys, np.array([1])),
        lambda: lists.append(keys, np.array([1, 2]), 0),
        lambda: lists.upsert(keys, PlainRows(np.array([1, 1]), np.zeros((2, 2), np.int8))),
        lambda: Map("int64", "float32"),
    ):
        with pytest.raises(Invalid):
            misuse()
    assert len(vectors) == len(lists) == 0
