"""Records that leave most members out."""

import random
import tracemalloc

import pytest

from ops.errors import Invalid
from ops.values.foreign import release
from ops.values.frames import Wanted
from ops.values.operands import spec_of, standalone, typed_as
from ops.values.spec import Spec
from schemas.forms.records import RecordList

NAMES = [f"c{number}" for number in range(12)]
POOLS = [[1, 2**63], [1, 0.5, "NaN"], ["a", "", "7"], [True], [[1], [], [2, None]], [["a"], [[1]], 3], [[1, 2]]]
DECLARED = [None, Spec("int64", (None,)), Spec("int64", (None, None)), Spec("int64", (None, 2))]


def columns_of(records, wanted):
    return RecordList(records).select(wanted, {}, lambda size: None)


def outcome(records, wanted, dtype):
    try:
        columns = columns_of(records, wanted).values()
        typed = [typed_as(column, dtype) if dtype else standalone(column) for column in columns]
    except Invalid as refusal:
        return refusal.field, refusal.detail
    return list(map(spec_of, columns)), repr([release(each).tolist() for each in typed])


@pytest.mark.parametrize("dtype", [None, "float32", "string"])
def test_an_absent_member_is_just_like_null(dtype):
    for seed in range(400):
        chance = random.Random(seed)
        wanted = {name: Wanted(chance.choice(DECLARED), as_rows=chance.random() < 0.1) for name in NAMES}
        pools = {name: [*chance.choice(POOLS), None] for name in NAMES[:2]}
        records = [
            {name: chance.choice(pool) for name, pool in pools.items() if chance.random() < 0.6}
            for _ in range(chance.randint(1, 4))
        ]
        in_full = [dict.fromkeys(NAMES) | record for record in records]
        assert outcome(records, wanted, dtype) == outcome(in_full, wanted, dtype), seed


def test_absent_members_make_no_python_objects():
    wanted = dict.fromkeys(map(str, range(200)), Wanted(None, as_rows=False))
    records = [{name: 1} for name in wanted] + [{}] * 20_000
    tracemalloc.start()
    try:
        columns = columns_of(records, wanted)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(wanted) * len(records)
    assert standalone(columns["1"]).tolist()[:3] == [None, 1, None]


def test_a_member_whose_name_is_no_string_is_not_taken_for_absent():
    with pytest.raises(Invalid) as refusal:
        columns_of([{"1": 4}, {1: 5}], {"1": Wanted(None, as_rows=False)})
    assert (refusal.value.code, refusal.value.field) == ("invalid_name", "records[1]")
