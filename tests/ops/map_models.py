"""A map of any values as a plain dict, beside random changes to it."""

import numpy as np

from ops.tables.tables import Map
from ops.values.dtypes import FLOATS
from ops.values.foreign import PlainRows, adopt, release
from tests.ops.models import case, element, elements, tensor

LIST = (None,)
# Each way in which a value is kept: in a cell of each width, and in the heap.
VALUE_TYPES = [
    *((dtype, ()) for dtype in ("bool", "float16", "float32", "float64", "int64", "uint64", "string")),
    *((dtype, (3,)) for dtype in ("int8", "float32", "string")),
    *((dtype, LIST) for dtype in ("uint8", "float16", "int64", "string")),
]


def some_values(chance, dtype, shape, count):
    if shape == LIST:
        longest = chance.choice([1, 5, 40])
        return [elements(chance, dtype, chance.randint(0, longest)) for _ in range(count)]
    return elements(chance, dtype, count, *shape)


def as_values(values, dtype, shape):
    if shape == LIST:
        return PlainRows(np.array(list(map(len, values)), np.int32), tensor([x for row in values for x in row], dtype))
    return tensor(values, dtype, *shape)


def map_of(model, key_dtype, dtype, shape):
    return Map.of(tensor(list(model), key_dtype), as_values(list(model.values()), dtype, shape), value_shape=shape)


def pairs_of(table):
    """In order, and as text, in which NaN equals NaN and -0 differs from 0."""
    keys, values = (release(column).tolist() for column in table.export())
    return list(zip(keys, map(repr, values), strict=True))


def same_pairs(table, model):
    return sorted(pairs_of(table)) == sorted((key, repr(value)) for key, value in model.items())


def absent_value(dtype, shape):
    zero = {"string": "", "bool": False}.get(dtype, 0 if dtype.startswith("u") else -1)
    zero = float("nan") if dtype in FLOATS else zero
    return [] if shape == LIST else [zero] * shape[0] if shape else zero


def size_of(model, key_dtype, dtype, shape):
    """As the manual counts a blob's bytes."""

    def size(item, dtype):
        return 64 + len(item.encode()) if dtype == "string" else np.dtype(dtype).itemsize

    items = [item for value in model.values() for item in (value if shape else [value])]
    return sum(size(key, key_dtype) + 4 * (shape == LIST) for key in model) + sum(size(item, dtype) for item in items)


def random_change(chance, model, pool, key_dtype, dtype, shape):
    """Changes the model. Gives a function that does the same to a Map, and what that must count."""
    keys, before = chance.choices(pool, k=chance.choice([0, 1, 10, 200])), len(model)
    action, batch = (
        chance.choice(["upsert", "upsert", "erase", *["append"] * 4 * (shape == LIST)]),
        tensor(keys, key_dtype),
    )
    if action == "erase":
        return lambda table: table.erase(adopt(batch, "")), sum(model.pop(key, None) is not None for key in keys)
    if action == "append":
        items, most = elements(chance, dtype, len(keys)), chance.choice([None, None, 1, 3, 17])
        for key, item in zip(keys, items, strict=True):
            model[key] = [*model.get(key, []), item][-(most or 0) :]
        return lambda table: table.append(batch, tensor(items, dtype), most), len(model) - before
    values, policy = some_values(chance, dtype, shape, len(keys)), chance.choice(["first", "last", "last"])
    for key, value in zip(keys, values, strict=True):
        model[key] = model.get(key, value) if policy == "first" else value
    return lambda table: table.upsert(batch, as_values(values, dtype, shape), policy), len(model) - before


@case("MapAppend")
def map_append(chance, name):
    model = {key: [key] for key in elements(chance, "int64", 20)}
    keys = elements(chance, "int64", chance.randrange(40))
    inputs = {"map": map_of(model, "int64", "int64", LIST), "keys": tensor(keys, "int64")}
    values = tensor([element(chance, "int64") for _ in keys], "int64")
    return inputs | {"values": values}, {"max_length": chance.choice([None, 2])}, [len(set(keys) - model.keys())]
