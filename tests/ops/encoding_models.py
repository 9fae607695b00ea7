"""Plain models of the operators that follow other frameworks' rules. See `models` for what a case gives."""

import math
import struct
from itertools import product

import numpy as np
import xxhash

from ops.tables.tables import Index
from ops.values.dtypes import BOUNDS, FLOATS, INTEGERS, KEYS, NUMBERS, QUERIES
from ops.values.foreign import PlainRows
from tests.ops.models import CASES, case, cut, element, elements, ids, joined, some_lengths, tensor
from tests.ops.plain_hashes import WORD, fingerprint, fold, murmur3, signed, siphash

SPARK_FORMATS = {"int8": "i", "int16": "i", "int32": "i", "int64": "q", "bool": "i", "float32": "f", "float64": "d"}


def keys_of(chance, dtype, count):
    """Strings come in every length that a hash treats in its own way."""
    if dtype != "string":
        return elements(chance, dtype, count)
    longest = chance.choice([3, 20, 70, 200])
    return ["".join(chance.choices("abcdefg-0\0é😀", k=chance.randrange(longest))) for _ in range(count)]


def with_gaps(chance, data, dtype, share):
    gaps = [chance.random() < share for _ in data]
    seen = [None if gap else x for x, gap in zip(data, gaps, strict=True)]
    return np.ma.MaskedArray(tensor(data, dtype), gaps), seen


def some_salt(chance):
    return chance.choice([None, None, 0, element(chance, "int64"), elements(chance, "uint64", 2)])


def some_buckets(chance, highest):
    return chance.choice([1, 2, 1000, 2**20, highest, chance.randint(1, highest)])


def keras_hash(key, salt):
    data = str(key).encode()
    return fingerprint(data) if salt is None else siphash(data, *(salt if isinstance(salt, list) else [salt, salt]))


def spark_bytes(x, dtype):
    if dtype == "string":
        return x.encode()
    return struct.pack("<" + SPARK_FORMATS[dtype], math.nan if x != x else x or 0)


@case("Hash")
def hash_elements(chance, name):
    like = chance.choice(["keras.Hashing"] * 3 + ["sklearn.FeatureHasher", "sklearn.murmurhash3_32", "spark.HashingTF"])
    dtype = chance.choice(["string", chance.choice(QUERIES)])
    data = keys_of(chance, dtype, chance.randint(1, 40))
    x, seen = with_gaps(chance, data, dtype, chance.choice([0, 0, 0, 0.2]))
    args = {"like": like, "buckets": some_buckets(chance, 2**31 - 1)}
    if like == "spark.HashingTF":
        if dtype.startswith("u"):
            return {"x": x}, args, None
        hashes = [42 if key is None else murmur3(spark_bytes(key, dtype), 42) for key in seen]
        return {"x": x}, args, [[each % args["buckets"] for each in hashes], None]
    if None in seen:
        return {"x": x}, args, None
    if like == "sklearn.FeatureHasher":
        if dtype != "string":
            return {"x": x}, args, None
        hashes = [murmur3(key.encode(), 0) for key in data]
        expected = [[abs(each) % args["buckets"] for each in hashes], [-1 if each < 0 else 1 for each in hashes]]
        return {"x": x}, args | {"return_signs": True}, expected
    if like == "sklearn.murmurhash3_32":
        args = {"like": like, "seed": chance.getrandbits(32), "positive": chance.random() < 0.5}
        if dtype != "string" and any(key != signed(key, 32) for key in data):
            return {"x": x}, args, None
        hashes = [murmur3(key.encode() if dtype == "string" else struct.pack("<i", key), args["seed"]) for key in data]
        return {"x": x}, args, [[each % 2**32 if args["positive"] else each for each in hashes], None]
    buckets, salt, mask = some_buckets(chance, 2**63 - 1), some_salt(chance), chance.choice([None, data[0]])
    first = mask is not None and buckets > 1
    hashes = [0 if key == mask else first + keras_hash(key, salt) % (buckets - first) for key in data]
    return {"x": x}, {"buckets": buckets, "salt": salt, "mask": mask}, [hashes, None]


def some_column(chance, dtype, rows, forms, gaps=0):
    """An input, and the list that it gives each row of the result. It may have one row for them all."""
    form, count = chance.choice(forms), 1 if chance.random() < 0.2 else rows
    width = chance.randrange(3) if form == "matrix" else 1
    lengths = [chance.randrange(4) if form == "rows" else width for _ in range(count)]
    flat, seen = with_gaps(chance, keys_of(chance, dtype, sum(lengths)), dtype, gaps)
    lists = cut(seen, lengths) * (1 if count == rows else rows)
    if form == "rows":
        return PlainRows(ids(chance, lengths), flat), lists
    return flat.reshape(count, width) if form == "matrix" else flat, lists


def some_columns(chance, dtypes, forms, gaps=0):
    """Inputs by name, and for each its dtype, its value and its lists."""
    rows = chance.choice([0, 1, 2, 9])
    columns = [
        (dtype, *some_column(chance, dtype, rows, forms, gaps))
        for dtype in chance.choices([*dtypes, *["string"] * 4], k=chance.randint(1, 4))
    ]
    if all(len(value) != rows for _, value, _ in columns):
        return some_columns(chance, dtypes, forms, gaps)
    return {f"x_{number}": value for number, (_, value, _) in enumerate(columns)}, columns


@case("Cross")
def cross(chance, name):
    like = chance.choice(["keras.HashedCrossing", "tf.ragged.cross_hashed", "tf.sparse.cross_hashed"])
    keras, sparse = like.startswith("keras"), "sparse" in like
    inputs, columns = some_columns(chance, INTEGERS, ["vector"] if keras else ["vector", "matrix", "rows", "rows"])
    buckets = chance.choice([0, some_buckets(chance, 2**63 - 1)])
    key = None if keras else chance.choice([None, 0, element(chance, "int64")])
    if sparse:
        columns.sort(key=lambda column: isinstance(column[1], np.ndarray))

    def hashed(values):
        state, k = 0xDECAFCAFFE if key is None or (sparse and not key) else key, 0xC6A4A7935BD1E995
        for value in values:
            word = fingerprint(value.encode()) if isinstance(value, str) else value
            state = fold(fold((state ^ k ^ fold(word * k) * k) * k) * k)
        return state % (buckets or 2**63 - 1)

    rows = [list(map(hashed, product(*row))) for row in zip(*(lists for *_, lists in columns), strict=True)]
    return inputs, {"like": like, "buckets": buckets, "hash_key": key}, [joined(rows) if keras else rows]


@case("HashColumns")
def hash_columns(chance, name):
    like = chance.choice(["spark.hash", "spark.xxhash64"])
    inputs, columns = some_columns(chance, SPARK_FORMATS, ["vector", "matrix", "rows"], chance.choice([0, 0.3]))
    states = [42] * len(columns[0][2])
    for dtype, _, lists in columns:
        for row, items in enumerate(lists):
            for data in (spark_bytes(x, dtype) for x in items if x is not None):
                if like == "spark.hash":
                    states[row] = murmur3(data, states[row], spark=True)
                else:
                    states[row] = signed(xxhash.xxh64_intdigest(data, states[row] % WORD), 64)
    return inputs, {"like": like}, [states]


def some_vocabulary(chance):
    """The inputs and arguments that a look-up and its inverse share, the keys, and their dtype."""
    dtype, padding = chance.choice([*KEYS, "string"]), chance.random() < 0.5
    mask, *known = dict.fromkeys(keys_of(chance, dtype, chance.randint(1, 30)))
    args = {
        "padding": padding,
        "unknown_buckets": chance.choice([0, 1, 1, 2, 7, 2**31 - 1]),
        "mask": mask if padding and chance.random() < 0.5 else None,
    }
    return {"index": Index.of(tensor(known, dtype), frozen=chance.random() < 0.5)}, args, known, dtype


@case("VocabularyLookup")
def vocabulary_lookup(chance, name):
    inputs, args, known, dtype = some_vocabulary(chance)
    padding, buckets, mask = args.values()
    dtype = dtype if dtype == "string" else chance.choice([dtype, chance.choice(INTEGERS)])
    hashed = dtype == "string" or chance.random() < 0.5
    salt = some_salt(chance) if hashed else None
    pool = [*known, *[mask] * (mask is not None), *keys_of(chance, dtype, chance.choice([0, 20]))]
    pool = [key for key in pool if dtype == "string" or BOUNDS[dtype][0] <= key <= BOUNDS[dtype][1]]
    data = chance.choices(pool, k=40) if pool else []
    inputs["keys"], seen = with_gaps(chance, data, dtype, chance.choice([0, 0.2]))

    def id_of(key):
        if key is None or key == mask:
            return 0 if padding or buckets else None
        if key in known:
            return padding + buckets + known.index(key)
        return padding + (keras_hash(key, salt) if hashed else key) % buckets if buckets else None

    expected = list(map(id_of, seen))
    return inputs, args | {"salt": salt, "hash_integers": hashed}, None if None in expected else [expected]


@case("VocabularyKeys")
def vocabulary_keys(chance, name):
    inputs, args, known, dtype = some_vocabulary(chance)
    first, default = args["padding"] + args["unknown_buckets"], chance.choice([None, element(chance, dtype)])
    numbers = [0, *range(first - 2, first + len(known) + 2), *elements(chance, "int64", 9)]
    real = dict(enumerate(known, first))
    named = real if args["mask"] is None else real | {0: args["mask"]}
    keys = [named.get(number, default or ("" if dtype == "string" else 0)) for number in numbers]
    inputs["ids"] = tensor(numbers, "int64")
    return inputs, args | {"default": default}, [keys, [number in real for number in numbers]]


@case("OneHot", "MultiHot", "SparseMultiHot")
def indicators(chance, name):
    size, skip, ignore = chance.randint(1, 12), chance.choice([0, 0, 1, 2]), chance.random() < 0.5
    lengths, dtype = some_lengths(chance), chance.choice(["float32", "float64", "int32", "int64"])
    in_rows, width = chance.random() < 0.5, chance.randrange(5)
    lengths = lengths if in_rows else [width] * len(lengths)
    stray = 2 * (chance.random() < 0.4)
    data = [chance.randrange(-stray, skip + size + stray) for _ in range(sum(lengths))]

    def shaped(flat):
        return PlainRows(ids(chance, lengths), flat) if in_rows else flat.reshape(len(lengths), width)

    inputs, args = {"ids": shaped(tensor(data, chance.choice(INTEGERS[:4] if stray else INTEGERS)))}, {"dtype": dtype}
    counts, weights = name != "OneHot" and chance.random() < 0.7, [1] * len(data)
    if counts and dtype in FLOATS and chance.random() < 0.7:
        weights_dtype = chance.choice(NUMBERS)
        weights = elements(chance, weights_dtype, len(data), tame=True)
        inputs["weights"] = shaped(tensor(weights, weights_dtype))
    bags = []
    for row in cut(zip(data, weights, strict=True), lengths):
        bags.append({x: sum(weight for y, weight in row if y == x) if counts else 1 for x in sorted(dict(row))})
    if name == "SparseMultiHot":
        return inputs, args | {"counts": counts}, [list(map(list, bags)), [list(bag.values()) for bag in bags]]
    args |= {"size": size, "skip": skip, "out_of_range": "ignore" if ignore else "error"}
    columns = range(skip, skip + size)
    if name == "OneHot":
        expected = cut([[x == column for column in columns] for x in data], lengths)
    else:
        args["counts"], expected = counts, [[bag.get(column, 0) for column in columns] for bag in bags]
    return inputs, args, [expected] if ignore or all(0 <= x < skip + size for x in data) else None


@case("Rescale")
def rescale(chance, name):
    dtype, invert = chance.choice(NUMBERS), chance.random() < 0.5
    data = elements(chance, dtype, 9) + [2.0**-127, -(2.0**-125)] * (dtype in FLOATS[1:])
    scale, offset = chance.choice([0.1, -3, 2.0**-4, 16]), chance.choice([0, 0.3, 2.0**-130])

    def rounded(x):
        (x,) = struct.unpack("f", struct.pack("f", x))
        return 0 if abs(x) < 2.0**-126 else x

    a, b = rounded(scale), rounded(offset)
    results = [rounded(rounded(x - b) / a if invert else rounded(x * a) + b) for x in map(rounded, data)]
    inputs = {"x": tensor(data, dtype), "scale": np.array(scale), "offset": np.array(offset)}
    return inputs, {"invert": invert}, [results]


@case("RequireFinite")
def require_finite(chance, name):
    dtype, allow_nan = chance.choice(FLOATS), chance.random() < 0.5
    data = elements(chance, dtype, 9)
    passes = all(math.isfinite(x) or (allow_nan and math.isnan(x)) for x in data)
    return {"x": tensor(data, dtype)}, {"allow_nan": allow_nan}, [data] if passes else None


plain_bucketize = CASES["Bucketize"]


@case("Bucketize")
def bucketize(chance, name):
    inputs, args, expected = plain_bucketize(chance, name)
    if chance.random() < 0.3:
        return inputs, args, expected
    dtype, data, edges = inputs["data"].dtype.name, inputs["data"].tolist(), args["boundaries"]
    keras, side = chance.random() < 0.5, chance.choice([None, "lower", "upper"])
    nan = chance.choice([None, None, "first", "last", "error"])
    if dtype in FLOATS[1:]:
        tiny = [sign * 2.0**power for sign in (-1, 1) for power in (-149, -127, -126)]
        data, edges = data + tiny, sorted(edges + chance.sample([*tiny, 0, math.inf, -math.inf], 3))
    inputs, args = {"data": tensor(data, dtype)}, {"boundaries": edges, "on_boundary": side, "nan": nan}

    def rounded(x):
        x = float(np.float32(x)) if keras or dtype == "float32" else x
        return 0 if keras and abs(x) < 2.0**-126 else x

    if keras:
        args["like"], side, nan = "keras.Discretization", side or "upper", nan or "last"
    if nan == "error" and any(x != x for x in data):
        return inputs, args, None
    edges = list(map(rounded, edges))
    buckets = [
        len(edges) * (nan == "last") if x != x else sum(edge <= x if side == "upper" else edge < x for edge in edges)
        for x in map(rounded, data)
    ]
    return inputs, args, [buckets]
