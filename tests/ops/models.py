"""Each operator in plain Python, on nested lists, beside a maker of random inputs for it.

A case gives (inputs, args, expected outputs). Floats are multiples of 1/4, so their sums are exact.
"""

import math
import operator
import struct
from itertools import accumulate, islice

import numpy as np
import xxhash

from ops.tables.tables import Index, Map
from ops.values.dtypes import ALL, BOUNDS, FLOATS, IDS, KEYS, NUMBERS
from ops.values.foreign import PlainRows

CASES = {}


def case(*names):
    def register(make):
        CASES.update(dict.fromkeys(names, make))
        return make

    return register


def element(chance, dtype, *, tame=False):
    if dtype == "string":
        return "".join(chance.choices("ab\0é😀", k=chance.randrange(3)))
    if dtype == "bool":
        return chance.random() < 0.5
    if dtype in FLOATS:
        odd = not tame and chance.random() < 0.1
        return chance.choice([math.nan, math.inf, -math.inf, -0.0]) if odd else chance.randint(-40, 40) / 4
    low, high = BOUNDS[dtype]
    if tame or chance.random() < 0.4:
        return chance.randint(max(low, -20), 20)
    return chance.choice(
        [low, high, chance.randint(low, high), chance.randint(low >> 32, high >> 32) << 32 if low < -(2**32) else 0]
    )


def elements(chance, dtype, count, width=None, **options):
    if width is None:
        return [element(chance, dtype, **options) for _ in range(count)]
    return [elements(chance, dtype, width, **options) for _ in range(count)]


def tensor(data, dtype, width=None):
    array = np.array(data, object if dtype == "string" else dtype)
    return array if width is None else array.reshape(len(data), width)


def some_lengths(chance, rows=None):
    rows = chance.choice([0, 1, 3, 20]) if rows is None else rows
    longest = chance.choice([1, 4, 12, 70])
    return [chance.randint(0, 400 if chance.random() < 0.02 else longest) for _ in range(rows)]


def ids(chance, data):
    return tensor(data, chance.choice(IDS))


def cut(items, lengths):
    rest = iter(items)
    return [list(islice(rest, length)) for length in lengths]


def joined(rows):
    return [item for row in rows for item in row]


def ragged(chance, dtypes=ALL, **options):
    """Lengths, items as lists, items as a tensor, the dtype, and the items' width."""
    lengths, dtype, width = some_lengths(chance), chance.choice(dtypes), chance.choice([None, None, 0, 1, 3, 17])
    items = elements(chance, dtype, sum(lengths), width, **options)
    return lengths, items, tensor(items, dtype, width), dtype, width


PREDICATES = {
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
}


@case(*PREDICATES)
def predicate(chance, name):
    dtype = "bool" if name in ("And", "Or", "Xor") else chance.choice(ALL)
    column, row = elements(chance, dtype, chance.randrange(4)), elements(chance, dtype, chance.randrange(5))
    inputs = {"x": tensor([[x] for x in column], dtype, 1), "y": tensor(row, dtype)}
    return inputs, {}, [[[PREDICATES[name](x, y) for y in row] for x in column]]


@case("Not")
def negate(chance, name):
    mask = elements(chance, "bool", chance.randrange(9))
    return {"x": tensor(mask, "bool")}, {}, [[not x for x in mask]]


@case("Where")
def where(chance, name):
    dtype, count = chance.choice(ALL), chance.randrange(9)
    mask, x, y = elements(chance, "bool", count), elements(chance, dtype, count), element(chance, dtype)
    inputs = {"condition": tensor(mask, "bool"), "x": tensor(x, dtype), "y": tensor(y, dtype)}
    return inputs, {}, [[a if keep else y for keep, a in zip(mask, x, strict=True)]]


@case("IsEmpty")
def is_empty(chance, name):
    shape = [chance.randrange(3) for _ in range(chance.randrange(4))]
    return {"x": np.zeros(shape)}, {}, [[0 in shape]]


@case("Cast")
def cast(chance, name):
    source, target = chance.choice([*NUMBERS, "bool"]), chance.choice([*BOUNDS, "bool", "float64", "string"])
    data = elements(chance, source, chance.randrange(4))
    inputs, args = {"x": tensor(data, source)}, {"to": target}
    if target == "string":
        return inputs, args, [list(map(str, data))]
    if source in BOUNDS and target != "bool" and chance.random() < 0.5:
        spelling = chance.choice(["{}", "{:+}", "{:025}"])
        fits = target == "float64" or all(BOUNDS[target][0] <= x <= BOUNDS[target][1] for x in data)
        expected = [list(map(float, data)) if target == "float64" else data]
        return {"x": tensor(list(map(spelling.format, data)), "string")}, args, expected if fits else None
    if target not in BOUNDS:
        return inputs, args, [list(map(bool if target == "bool" else float, data))]
    low, high = BOUNDS[target]
    if source not in FLOATS and chance.random() < 0.5:
        return inputs, args | {"overflow": "wrap"}, [[(x - low) % (high - low + 1) + low for x in data]]
    fits = all(math.isfinite(x) and low <= int(x) <= high for x in data)
    return inputs, args, [list(map(int, data))] if fits else None


@case("MergeIdLists")
def merge(chance, name):
    dtype, rows, order = (
        chance.choice([*IDS, "uint32", "uint64", "string"]),
        len(some_lengths(chance)),
        chance.choice(["ascending", "first_seen", "last_seen"]),
    )
    inputs, histories = {}, [[] for _ in range(rows)]
    for number in range(chance.randint(1, 5)):
        lengths = some_lengths(chance, rows)
        values = elements(chance, dtype, sum(lengths))
        inputs |= {f"lengths_{number}": ids(chance, lengths), f"values_{number}": tensor(values, dtype)}
        for history, row in zip(histories, cut(values, lengths), strict=True):
            history.extend(row)
    distinct = {
        "ascending": lambda row: sorted(set(row)),
        "first_seen": lambda row: list(dict.fromkeys(row)),
        "last_seen": lambda row: [x for i, x in enumerate(row) if x not in row[i + 1 :]],
    }[order]
    merged = list(map(distinct, histories))
    return inputs, {"order": order}, [list(map(len, merged)), joined(merged)]


@case("LengthsIsIn")
def is_in(chance, name):
    dtype, lengths = chance.choice(ALL), some_lengths(chance)
    other_lengths = some_lengths(chance, len(lengths))
    values, others = elements(chance, dtype, sum(lengths)), elements(chance, dtype, sum(other_lengths))
    inputs = {
        "lengths": ids(chance, lengths),
        "values": tensor(values, dtype),
        "other_lengths": ids(chance, other_lengths),
        "other_values": tensor(others, dtype),
    }
    rows = zip(cut(values, lengths), cut(others, other_lengths), strict=True)
    return inputs, {}, [[any(x == y for y in seen) for row, seen in rows for x in row]]


@case("LengthsToRanges", "LengthsToSegmentIds", "SegmentIdsToLengths")
def describe(chance, name):
    lengths = some_lengths(chance)
    segment_ids = [row for row, length in enumerate(lengths) for _ in range(length)]
    if name == "SegmentIdsToLengths":
        counts = [segment_ids.count(row) for row in range(max(segment_ids, default=-1) + 1)]
        return {"segment_ids": ids(chance, segment_ids)}, {}, [counts]
    ranges = [[end - length, length] for end, length in zip(accumulate(lengths), lengths, strict=True)]
    return {"lengths": ids(chance, lengths)}, {}, [ranges if name == "LengthsToRanges" else segment_ids]


@case("LengthsGather")
def lengths_gather(chance, name):
    lengths, items, data, *_ = ragged(chance)
    picks = chance.choices(range(len(lengths)), k=chance.randrange(6)) if lengths else []
    inputs = {"items": data, "lengths": ids(chance, lengths), "indices": ids(chance, picks)}
    return inputs, {}, [joined(cut(items, lengths)[pick] for pick in picks)]


@case("LengthsTruncate")
def truncate(chance, name):
    lengths, items, data, *_ = ragged(chance)
    most, keep = chance.choice([0, 1, 5, 2**40]), chance.choice(["first", "last"])
    rows = [row[:most] if keep == "first" else row[::-1][:most][::-1] for row in cut(items, lengths)]
    return (
        {"lengths": ids(chance, lengths), "data": data},
        {"max_length": most, "keep": keep},
        [list(map(len, rows)), joined(rows)],
    )


@case("BooleanMask", "BooleanMaskLengths")
def mask(chance, name):
    lengths, items, data, *_ = ragged(chance)
    keep = elements(chance, "bool", len(items))
    if name == "BooleanMask" and chance.random() < 0.5:
        counts, flags = ids(chance, lengths), tensor(keep, "bool")
        rows = [[x for x, kept in row if kept] for row in cut(zip(items, keep, strict=True), lengths)]
        return {"data": PlainRows(counts, data), "mask": chance.choice([flags, PlainRows(counts, flags)])}, {}, [rows]
    if name == "BooleanMask":
        return (
            {"data": data, "mask": tensor(keep, "bool")},
            {},
            [[x for x, kept in zip(items, keep, strict=True) if kept]],
        )
    return {"lengths": ids(chance, lengths), "mask": tensor(keep, "bool")}, {}, [list(map(sum, cut(keep, lengths)))]


@case("PackSegments", "UnpackSegments")
def pack(chance, name):
    lengths, items, data, dtype, item_width = ragged(chance)
    unpacking = name == "UnpackSegments"
    most, side = (-1, "right") if unpacking else (chance.choice([-1, 0, 3]), chance.choice(["left", "right"]))
    width, pad = max(lengths, default=0) if most < 0 else most, element(chance, dtype)

    def padded(row, filler):
        gap = [filler] * (width - len(row[:width]))
        return row[:width] + gap if side == "right" else gap + row[:width]

    packed = [padded(row, pad if item_width is None else [pad] * item_width) for row in cut(items, lengths)]
    if unpacking:
        batch = tensor(packed, dtype).reshape(len(lengths), width, *data.shape[1:])
        return {"lengths": ids(chance, lengths), "packed": batch}, {}, [items]
    args = {"max_length": most, "pad_side": side, "pad_value": pad, "return_presence_mask": True}
    return {"lengths": ids(chance, lengths), "data": data}, args, [packed, [padded([True] * n, False) for n in lengths]]


@case("LengthsSum", "LengthsMean", "LengthsMax", "LengthsMin", "LengthsWeightedMean")
@case("SparseLengthsSum", "SparseLengthsMean", "SparseLengthsWeightedSum", "SparseLengthsWeightedMean")
def pool(chance, name):
    lengths, items, data, _, width = ragged(chance, (*NUMBERS, "bool"), tame=name not in ("LengthsMax", "LengthsMin"))
    inputs = {"data": data, "lengths": ids(chance, lengths)}
    if name.startswith("Sparse"):
        lengths = some_lengths(chance) if items else [0, 0]
        picks = [chance.randrange(len(items)) for _ in range(sum(lengths))]
        inputs |= {"indices": ids(chance, picks), "lengths": ids(chance, lengths)}
        items = [items[pick] for pick in picks]
    vectors = [[item] if width is None else item for item in items]
    weights = [1] * len(items)
    if "Weighted" in name:
        weights_dtype = chance.choice(NUMBERS)
        weights = elements(chance, weights_dtype, len(items), tame=True)
        inputs["weights"] = tensor(weights, weights_dtype)
        vectors = [[weight * x for x in vector] for weight, vector in zip(weights, vectors, strict=True)]

    def reduce(column, total):
        if choose := {"LengthsMax": max, "LengthsMin": min}.get(name):
            return math.nan if any(x != x for x in column) else choose(column, default=0)
        return (sum(column) / total if total else 0) if name.endswith("Mean") else sum(column)

    pooled = [
        [reduce([vector[c] for vector in row], sum(row_weights)) for c in range(1 if width is None else width)]
        for row, row_weights in zip(cut(vectors, lengths), cut(weights, lengths), strict=True)
    ]
    return inputs, {}, [joined(pooled) if width is None else pooled]


@case("Gather")
def gather(chance, name):
    lengths, items, data, *_ = ragged(chance)
    if chance.random() < 0.5:
        items, data = cut(items, lengths), PlainRows(ids(chance, lengths), data)
    wrap = chance.random() < 0.5
    picks = [chance.randint(-len(items) - 1, len(items)) for _ in range(chance.randrange(3))]
    valid = all((-len(items) if wrap else 0) <= pick < len(items) for pick in picks)
    expected = [[items[pick] for pick in picks]] if valid else None
    indices = ids(chance, picks)
    if not isinstance(data, PlainRows) and chance.random() < 0.5:
        indices, expected = PlainRows(ids(chance, [0, len(picks)]), indices), expected and [[[], *expected]]
    return {"data": data, "indices": indices}, {"negative": "wrap" if wrap else "error"}, expected


@case("MakeRows")
def make_rows(chance, name):
    lengths, items, data, *_ = ragged(chance)
    if chance.random() < 0.1:
        return {"lengths": ids(chance, [*lengths, 1]), "values": data}, {}, None
    counts = tensor(lengths, chance.choice([*IDS, "uint16", "uint32", "uint64"]))
    return {"lengths": counts, "values": data}, {}, [cut(items, lengths)]


@case("FillMissing", "IsMissing")
def missing(chance, name):
    dtype, lengths = chance.choice(ALL), some_lengths(chance)
    written = elements(chance, dtype, sum(lengths))
    nulls = [chance.random() < 0.3 for _ in written]
    x = np.ma.MaskedArray(tensor(written, dtype), nulls)
    gaps = [null or item != item for item, null in zip(written, nulls, strict=True)]
    in_rows = chance.random() < 0.5
    inputs = {"x": PlainRows(ids(chance, lengths), x) if in_rows else x}
    if name == "IsMissing":
        return inputs, {}, [cut(gaps, lengths) if in_rows else gaps]
    # Rows get a value each.
    values = elements(chance, dtype, len(lengths) if in_rows else len(written))
    fillers = joined([value] * length for value, length in zip(values, lengths, strict=True)) if in_rows else values
    filled = [filler if gap else item for item, gap, filler in zip(written, gaps, fillers, strict=True)]
    inputs["value"] = tensor(values, dtype, 1 if in_rows else None)
    return inputs, {}, [cut(filled, lengths) if in_rows else filled]


@case("Unique")
def unique(chance, name):
    dtype = chance.choice(ALL)
    data = elements(chance, dtype, chance.randrange(300), tame=dtype in FLOATS)
    distinct = sorted(set(data))
    expected = [distinct, [distinct.index(x) for x in data], [data.count(x) for x in distinct]]
    return {"data": tensor(data, dtype)}, {"return_counts": True}, expected


@case("Bucketize")
def bucketize(chance, name):
    dtype = chance.choice(NUMBERS)
    data = elements(chance, dtype, chance.randrange(600))
    near = [x + chance.choice([-1, 0, 0.1, 1]) for x in data if x == x] + [-1e30, 1e30, -math.inf]
    edges = sorted(chance.choices(near, k=chance.randrange(20)))
    rounded = [struct.unpack("f", struct.pack("f", edge))[0] for edge in edges] if dtype == "float32" else edges
    return {"data": tensor(data, dtype)}, {"boundaries": edges}, [[sum(edge < x for edge in rounded) for x in data]]


@case("IndexHash")
def index_hash(chance, name):
    dtype = chance.choice(IDS)
    size, highest = np.dtype(dtype).itemsize, BOUNDS[dtype][1]
    data, seed = elements(chance, dtype, chance.randrange(40)), element(chance, "int64")
    modulo = chance.choice([1, 2, 1000, 2**20, highest, chance.randint(1, highest)])

    def hashed(x):
        state = seed * 0xDEADBEEF
        for byte in struct.unpack(f"{size}b", x.to_bytes(size, "little", signed=True)):
            state = state * 65537 + byte
        return ((state + highest + 1) % 256**size - highest - 1) % modulo

    return {"indices": tensor(data, dtype)}, {"seed": seed, "modulo": modulo}, [list(map(hashed, data))]


@case("StringHash")
def string_hash(chance, name):
    data, seed, modulo = (
        elements(chance, "string", chance.randrange(9)),
        chance.getrandbits(64),
        chance.randint(1, 2**63 - 1),
    )
    hashes = [int(xxhash.xxh64(x.encode(), seed).hexdigest(), 16) % modulo for x in data]
    return {"x": tensor(data, "string")}, {"seed": seed, "modulo": modulo}, [hashes]


@case("KeyValueToMap", "MapToKeyValue", "MapLookup", "MapUpdate", "MapErase")
def maps(chance, name):
    key_dtype, value_dtype, count = chance.choice(KEYS), chance.choice(IDS), chance.randrange(200)
    model = dict(zip(elements(chance, key_dtype, 90), elements(chance, value_dtype, 90), strict=True))
    table = Map.of(tensor(list(model), key_dtype), tensor(list(model.values()), value_dtype))
    if name in ("MapLookup", "MapErase") and key_dtype in IDS:
        key_dtype = chance.choice(IDS)
    keys, values = elements(chance, key_dtype, count), elements(chance, value_dtype, count)
    batch = {"keys": tensor(keys, key_dtype), "values": tensor(values, value_dtype)}
    return {
        "KeyValueToMap": (batch, {}, [{key: values[keys.index(key)] for key in keys}]),
        "MapToKeyValue": ({"map": table}, {}, [list(model), list(model.values())]),
        "MapLookup": (
            {"map": table, "keys": batch["keys"]},
            {},
            [[model.get(k, -1) for k in keys], [k in model for k in keys]],
        ),
        "MapUpdate": ({"map": table, **batch}, {}, [len(set(keys) - model.keys())]),
        "MapErase": ({"map": table, "keys": batch["keys"]}, {}, [len(set(keys) & model.keys())]),
    }[name]


@case("IndexGet", "IndexKeys", "IndexStore", "IndexSize")
def indices(chance, name):
    dtype, frozen = chance.choice(KEYS), chance.random() < 0.5
    known = list(dict.fromkeys(elements(chance, dtype, chance.randrange(30))))
    inputs = {"index": Index.of(tensor(known, dtype), frozen=frozen)}
    keys, numbers = elements(chance, dtype, 40), [*elements(chance, "int32", 20), 0, len(known), len(known) + 1]
    grown = known if frozen else list(dict.fromkeys(known + keys))
    found = [0 < number <= len(known) for number in numbers]
    names = [known[n - 1] if there else "" if dtype == "string" else 0 for n, there in zip(numbers, found, strict=True)]
    return {
        "IndexGet": (
            inputs | {"keys": tensor(keys, dtype)},
            {},
            [[grown.index(k) + 1 if k in grown else 0 for k in keys]],
        ),
        "IndexKeys": (inputs | {"ids": ids(chance, numbers)}, {}, [names, found]),
        "IndexStore": (inputs, {}, [known]),
        "IndexSize": (inputs, {}, [len(known) + 1]),
    }[name]
