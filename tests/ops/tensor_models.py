"""Plain models of the arithmetic, shape, scoring and string operators. See models.py."""

import itertools
import math
import operator
import struct

from ops.values.dtypes import ALL, BOUNDS, FLOATS, NUMBERS
from ops.values.foreign import PlainRows
from tests.ops.models import case, cut, element, elements, ids, joined, some_lengths, tensor


def rounded(number, dtype):
    if dtype not in FLOATS:
        return number
    code = {"float16": "<e", "float32": "<f", "float64": "<d"}[dtype]
    try:
        return struct.unpack(code, struct.pack(code, number))[0]
    except OverflowError:
        return math.copysign(math.inf, number)


def fits(numbers, dtype):
    return dtype in FLOATS or all(x is not None and BOUNDS[dtype][0] <= x <= BOUNDS[dtype][1] for x in numbers)


def in_rows(chance, rows, dtype, width=None):
    return PlainRows(ids(chance, list(map(len, rows))), tensor(joined(rows), dtype, width))


def some_rows(chance, dtype, count=None, width=None, **options):
    return [elements(chance, dtype, length, width, **options) for length in some_lengths(chance, count)]


def grid(shape, element_at, place=()):
    """Nested lists, from a function of each element's place."""
    if not shape:
        return element_at(place)
    return [grid(shape[1:], element_at, (*place, at)) for at in range(shape[0])]


def at(nested, place):
    for position in place:
        nested = nested[position]
    return nested


def shaped(chance, dtype, shape, **options):
    nested = grid(shape, lambda _: element(chance, dtype, **options))
    return nested, tensor(nested, dtype).reshape(shape)


def some_shape(chance, least_rank=1):
    return [chance.choice([0, 1, 2, 2, 3, 3, 5]) for _ in range(chance.randint(least_rank, 3))]


def integer_power(x, y):
    return None if y < 0 or (abs(x) > 1 and y > 64) else x**y


BINARY = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": lambda x, y: x // y if y else None,
    "Mod": lambda x, y: x % y if y else None,
    "Pow": lambda x, y: integer_power(x, y) if type(x) is int else x**y,
    "Min": lambda x, y: math.nan if x != x or y != y else min(x, y),
    "Max": lambda x, y: math.nan if x != x or y != y else max(x, y),
}


@case(*BINARY)
def binary(chance, name):
    dtype = chance.choice(FLOATS if name == "Div" else NUMBERS)
    # Python raises where a float division or power gives Infinity or NaN. ONNX's tests and the examples have those.
    is_partial = dtype in FLOATS and name in ("Div", "FloorDiv", "Mod", "Pow")
    column, row = (elements(chance, dtype, chance.randrange(3), tame=is_partial or chance.random() < 0.4) for _ in "xy")
    if is_partial:
        column, row = [abs(x) + 1 if name == "Pow" else x for x in column], [y or 1.0 for y in row]
    expected = [[rounded(BINARY[name](x, y), dtype) for y in row] for x in column]
    refused = not fits(joined(expected) + [BINARY[name](0, y) and 0 for y in row if name != "Sub"], dtype)
    return {"x": tensor(column, dtype, 1), "y": tensor(row, dtype)}, {}, None if refused else [expected]


def logarithm(function, edge):
    return lambda x: function(x) if x > edge else -math.inf if x == edge else math.nan


def whole(function):
    return lambda x: function(x) if math.isfinite(x) else x


UNARY = {
    "Neg": operator.neg,
    "Abs": abs,
    "Floor": whole(math.floor),
    "Ceil": whole(math.ceil),
    "Round": whole(round),
}
REAL = {
    "Log": logarithm(math.log, 0),
    "Log1p": logarithm(math.log1p, -1),
    "Exp": lambda x: math.inf if x > 709 else math.exp(x),
    "Sqrt": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "Sigmoid": lambda x: 0 if x < -709 else 1 / (1 + math.exp(-x)),
}


@case(*UNARY, *REAL)
def unary(chance, name):
    dtype = chance.choice(NUMBERS)
    data = elements(chance, dtype, chance.randrange(5))
    result_dtype = "float64" if name in REAL and dtype not in FLOATS else dtype
    expected = [rounded((UNARY | REAL)[name](x), result_dtype) for x in data]
    return {"x": tensor(data, dtype)}, {}, [expected] if fits(expected, result_dtype) else None


@case("Clip")
def clip(chance, name):
    dtype = chance.choice(NUMBERS)
    rows, (low, high) = some_rows(chance, dtype), sorted(elements(chance, dtype, 2, tame=True))
    args = chance.choice([{}, {"min": low}, {"max": high}, {"min": low, "max": high}, {"min": -1000, "max": high}])
    low, high = args.get("min", -math.inf), args.get("max", math.inf)
    clipped = [[low if x < low else high if x > high else x for x in row] for row in rows]
    return {"x": in_rows(chance, rows, dtype)}, args, [clipped]


def numbered(values):
    return {f"x_{number}": value for number, value in enumerate(values)}


@case("Concat", "Stack")
def join(chance, name):
    if chance.random() < 0.4:
        return join_rows(chance, name)
    dtype, shape, stacking = chance.choice(ALL), some_shape(chance), name == "Stack"
    axis = chance.randrange(len(shape) + stacking)
    shapes = [shape.copy() for _ in range(chance.randint(1, 4))]
    for each in shapes[1:]:
        if not stacking:
            each[axis] = chance.randrange(3)
        if axis and chance.random() < 0.3:
            each[0] = 1
    lists, tensors = zip(*(shaped(chance, dtype, each) for each in shapes), strict=True)
    sources = [(number, []) for number in range(len(shapes))]
    if not stacking:
        sources = [(number, [position]) for number, each in enumerate(shapes) for position in range(each[axis])]

    def element_at(place):
        number, within = sources[place[axis]]
        first, *rest = [*place[:axis], *within, *place[axis + 1 :]]
        return at(lists[number], [first % shapes[number][0], *rest])

    expected = grid([*shape[:axis], len(sources), *shape[axis + (not stacking) :]], element_at)
    return numbered(tensors), {"axis": chance.choice([axis, axis - len(shape) - stacking])}, [expected]


def join_rows(chance, name):
    dtype, lengths, axis = chance.choice(ALL), some_lengths(chance), 2 if name == "Stack" else chance.randrange(3)
    if axis == 2:
        widths = [None if name == "Stack" else chance.randrange(3) for _ in range(chance.randint(1, 3))]
        items = [elements(chance, dtype, sum(lengths), width) for width in widths]
        values = [in_rows(chance, cut(each, lengths), dtype, width) for each, width in zip(items, widths, strict=True)]
        together = [list(parts) if name == "Stack" else joined(parts) for parts in zip(*items, strict=True)]
        return numbered(values), {"axis": 2}, [cut(together, lengths)]
    count = len(lengths)
    lists = [some_rows(chance, dtype, count), some_rows(chance, dtype, chance.choice([1, count]))]
    values = [in_rows(chance, rows, dtype) for rows in lists]
    lists.append(elements(chance, dtype, chance.choice([1, count]), 2))
    values.append(tensor(lists[-1], dtype, 2))
    within = [joined(rows[row % len(rows)] for rows in lists) for row in range(count)]
    return numbered(values), {"axis": axis}, [within if axis else joined(lists)]


@case("Reshape", "Transpose", "Shape")
def rearrange(chance, name):
    dtype, shape = chance.choice(ALL), some_shape(chance, 0)
    nested, x = shaped(chance, dtype, shape)
    axes = chance.sample(range(len(shape)), len(shape))
    moved = [shape[axis] for axis in axes]
    if name == "Shape":
        return {"x": x}, {}, [shape]
    if name == "Transpose":
        expected = grid(moved, lambda place: at(nested, [place[axes.index(axis)] for axis in range(len(shape))]))
        return {"x": x}, {} if axes == sorted(axes, reverse=True) else {"axes": axes}, [expected]
    flat = (at(nested, place) for place in itertools.product(*map(range, shape)))
    written = [-1, *moved[1:]] if moved and 0 not in moved[1:] else moved
    return {"x": x}, {"shape": written}, [grid(moved, lambda _: next(flat))]


@case("Slice")
def take_slice(chance, name):
    dtype, axis = chance.choice(ALL), chance.randrange(3)
    start, stop = (chance.choice([None, chance.randint(-6, 6), 2**63 - 1, -(2**63)]) for _ in "ab")
    step = chance.choice([1, 1, 2, -1, -3, 2**62])
    if chance.random() < 0.5:
        nested = some_rows(chance, dtype, width=3)
        x = in_rows(chance, nested, dtype, 3)
    else:
        nested, x = shaped(chance, dtype, some_shape(chance, 3))

    def sliced(items, depth):
        return [sliced(item, depth - 1) for item in items] if depth else items[start:stop:step]

    return {"x": x}, {"start": start, "stop": stop, "step": step, "axis": axis}, [sliced(nested, axis)]


@case("ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax")
def reduce(chance, name):
    dtype, keepdims = chance.choice([*NUMBERS, "bool"]), chance.random() < 0.3
    tame = name == "ReduceMean" or chance.random() < 0.6
    integers = "uint64" if dtype.startswith("u") else "int64"
    results = []

    def fold(items):
        if choose := {"ReduceMin": min, "ReduceMax": max}.get(name):
            results.append(0 if items else None)
            return math.nan if any(x != x for x in items) else choose(items, default=None)
        total = sum(items) if name == "ReduceSum" else sum(items) / len(items) if items else math.nan
        results.append(total if type(total) is int else 0)
        return rounded(total, dtype)

    if chance.random() < 0.4:
        rows = some_rows(chance, dtype, chance.randrange(4), tame=tame)
        x, axis, expected = in_rows(chance, rows, dtype), 1, [[fold(row)] if keepdims else fold(row) for row in rows]
    else:
        shape = some_shape(chance)
        (nested, x), axis = shaped(chance, dtype, shape, tame=tame), chance.randrange(len(shape))
        results += [None] * (name in ("ReduceMin", "ReduceMax") and not shape[axis])

        def element_at(place):
            return fold([at(nested, [*place[:axis], n, *place[axis + keepdims :]]) for n in range(shape[axis])])

        expected = grid([*shape[:axis], *[1] * keepdims, *shape[axis + 1 :]], element_at)
    return {"x": x}, {"axis": axis, "keepdims": keepdims}, [expected] if fits(results, integers) else None


@case("MatMul")
def mat_mul(chance, name):
    dtype, sums = chance.choice(NUMBERS), []
    inner, columns = chance.choice([0, 1, 2, 7]), chance.choice([0, 1, 3, 8, 19])
    batch, tame = chance.randrange(4), dtype in FLOATS or inner > 1 or chance.random() < 0.5
    matrices, y = shaped(chance, dtype, [chance.choice([1, batch]), inner, columns], tame=tame)

    def times(vector, matrix):
        row = [rounded(sum(vector[k] * matrix[k][j] for k in range(inner)), dtype) for j in range(columns)]
        sums.extend(row)
        return row

    if chance.random() < 0.5:
        rows = [elements(chance, dtype, chance.randrange(7), inner, tame=tame) for _ in range(batch)]
        x = in_rows(chance, rows, dtype, inner)
    else:
        rows, x = shaped(chance, dtype, [batch, chance.randrange(7), inner], tame=tame)
    expected = [[times(vector, matrices[n % len(matrices)]) for vector in row] for n, row in enumerate(rows)]
    if len(y) == 1 and chance.random() < 0.7:
        y = y[0]
        if columns == 1:
            y, expected = y[:, 0], [joined(row) for row in expected]
    return {"x": x, "y": y}, {}, [expected] if fits(sums, dtype) else None


@case("TopK")
def top_k(chance, name):
    dtype, k, largest = chance.choice(NUMBERS), chance.choice([0, 1, 3, 10, 300, 2**40]), chance.random() < 0.5
    if chance.random() < 0.5:
        rows = [*some_rows(chance, dtype), *([elements(chance, dtype, 900)] if chance.random() < 0.2 else [])]
        x = in_rows(chance, rows, dtype)
    else:
        rows, x = shaped(chance, dtype, [chance.randrange(4), chance.choice([0, 1, 9, 300, 700])])

    def ranked(row):
        numbers = sorted((i for i, x in enumerate(row) if x == x), key=lambda i: -row[i] if largest else row[i])
        return (numbers + [i for i, x in enumerate(row) if x != x])[:k]

    indices = list(map(ranked, rows))
    values = [[row[i] for i in picks] for row, picks in zip(rows, indices, strict=True)]
    return {"x": x}, {"k": k, "largest": largest}, [values, indices]


@case("GatherElements")
def gather_elements(chance, name):
    dtype, count, wrap = chance.choice(ALL), chance.randint(2, 4), chance.random() < 0.5
    (data_is_ragged, picks_are_ragged), width = (chance.random() < 0.5 for _ in "ab"), chance.randrange(3)
    rows = [
        elements(chance, dtype, chance.randint(1, 5) if data_is_ragged else 4) for _ in range(chance.choice([1, count]))
    ]
    own = [rows[n % len(rows)] for n in range(count)]
    picks = [
        [
            chance.randrange(-len(row) * wrap, len(row))
            for _ in range(chance.randrange(3) if picks_are_ragged else width)
        ]
        for row in own
    ]
    expected = [[[row[i] for i in each] for row, each in zip(own, picks, strict=True)]]
    if picks[-1] and chance.random() < 0.2:
        picks[-1][0], expected = chance.choice([len(own[-1]), -len(own[-1]) - 1 if wrap else -1]), None
    inputs = {
        "data": in_rows(chance, rows, dtype) if data_is_ragged else tensor(rows, dtype, 4),
        "indices": in_rows(chance, picks, "int16") if picks_are_ragged else tensor(picks, "int64", width),
    }
    return inputs, {"negative": "wrap" if wrap else "error"}, expected


def words(chance, count):
    alphabet = chance.choice(["aB|", "aB|, \t\n\x1c\0", "AΣİß|é\u00a0\u3000\u200b😀ȺZ@["])
    return ["".join(chance.choices(alphabet, k=chance.choice([0, 1, 3, 9, 40]))) for _ in range(count)]


@case("StringSplit", "StringJoin", "StringLower", "StringStrip")
def text(chance, name):
    data, marks = words(chance, chance.randrange(7)), chance.choice(["|", "||", "a|", "é", "\0", "😀A"])
    x = tensor(data, "string")
    if name == "StringSplit":
        data = [None if chance.random() < 0.2 else each for each in data]
        rows = [[] if each is None else each.split(marks) for each in data]
        return {"x": tensor(data, "string")}, {"separator": marks}, [rows]
    if name == "StringLower":
        return {"x": x}, {}, [[each.lower() for each in data]]
    marks = chance.choice(["", marks])
    if name == "StringStrip":
        return {"x": x}, {"characters": marks}, [[each.strip(marks or None) for each in data]]
    column, last = words(chance, chance.randrange(3)), words(chance, 1)[0]
    parts = [tensor(column, "string", 1), x, tensor(last, "string")]
    return numbered(parts), {"separator": marks}, [[[marks.join([a, b, last]) for b in data] for a in column]]
