"""Arrow's layouts as values, and streams that are broken or expand without end."""

import random
import struct
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ops.errors import Invalid, Refusal, TooLarge
from ops.values.arrow.reading import ColumnReader
from ops.values.arrow.writing import to_table
from ops.values.columns import Masked, Rows
from ops.values.dtypes import NUMBERS
from ops.values.foreign import release
from ops.values.frames import Wanted
from ops.values.operands import standalone
from ops.values.spec import ShapeLimits, Spec
from schemas.codecs.arrow.reading import ArrowBody
from schemas.reading import Limits, Unreadable
from tests.arrow import stream

SHAPES = ShapeLimits(max_rank=4, max_bytes=1 << 20)
LIMITS = Limits(SHAPES, SHAPES, max_nesting=64, max_steps=8, max_inputs=64)
ANYTHING = Wanted(None, as_rows=False)
WORDS = ["hat", None, "", "sock", "a word of more than twelve bytes", "é\0", "hat", None, "日本", "x"]
LISTS = [[1, 2], None, [], [3, None], [4], [5, 6, 7], None, [8], [], [9]]
PAIRS = [[n, None if n == 4 else -n] for n in range(10)]
LAYOUTS = {
    **{name: pa.array(np.arange(10).astype(name), mask=np.arange(10) % 4 == 1) for name in NUMBERS},
    "bool": pa.array([True, None, False, True, True, False, None, True, False, True]),
    "null": pa.nulls(10),
    **{str(kind): pa.array(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())},
    "dictionary": pa.array(WORDS).dictionary_encode(),
    "null entry": pa.array(WORDS).dictionary_encode("encode"),
    "coded views": pa.DictionaryArray.from_arrays(pa.array(range(10), "uint8"), pa.array(WORDS, pa.string_view())),
    "no entries": pa.nulls(10, pa.string()).dictionary_encode(),
    "runs": pc.run_end_encode(pa.array(["a", "a", None, None, "b", "c", "c", "c", "c", "a"])),
    **{
        make.__name__: pa.array(LISTS, make(pa.int64()))
        for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    },
    "lists of words": pa.array([[word] * (n % 3) for n, word in enumerate(WORDS)], pa.list_(pa.string_view())),
    "lists of codes": pa.ListArray.from_arrays([0, 0, 1, 1, 4, 4, 5, 7, 9, 9, 10], pa.array(WORDS).dictionary_encode()),
    "items beneath a null": pa.ListArray.from_arrays(range(11), range(10), mask=pa.array(np.arange(10) % 3 == 1)),
    "overlapping views": pa.ListViewArray.from_arrays([3, 0, 1, 0, 2] * 2, [1, 4, 0, 2, 2] * 2, WORDS),
    "matrix": pa.array(PAIRS, pa.list_(pa.int32(), 2)),
    "rows of vectors": pa.array([PAIRS[: n % 3] for n in range(10)], pa.list_(pa.list_(pa.int8(), 2))),
    "cube": pa.array([[pair, pair] for pair in PAIRS], pa.list_(pa.list_(pa.int8(), 2), 2)),
}


def read(column, dtype=None, shape=(None,), as_rows=False):
    table, reader = pa.table({"x": column}), ColumnReader(SHAPES)
    reader.validate(table, "")
    return standalone(reader.read(table["x"], Wanted(dtype and Spec(dtype, shape), as_rows), "x"))


def receive(body, reserve=lambda size: None, names="x"):
    inputs = ArrowBody(body, LIMITS).select(dict.fromkeys(names, ANYTHING), {}, reserve)
    return {name: standalone(value) for name, value in inputs.items()}


def plain(value):
    return release(value).tolist()


def expected_of(column):
    return [without_null_lists(each, column.type) for each in column.to_pylist()]


def without_null_lists(item, kind):
    if not hasattr(kind, "value_field"):
        return item
    items = [None] * getattr(kind, "list_size", 0) if item is None else item
    return [without_null_lists(each, kind.value_type) for each in items]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_whole_sliced_and_chunked_and_is_written_back(layout):
    array = LAYOUTS[layout]
    chunked = pa.chunked_array([array[7:], array[:0], array[1:4], array])
    for column in (array, array[3:], array[9:], array[2:5], array[4:4], chunked, pa.chunked_array([], array.type)):
        value = read(column)
        assert plain(value) == expected_of(column)
        written = to_table({"x": value})
        written.validate(full=True)
        assert written["x"].to_pylist() == expected_of(column)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_every_layout_comes_through_a_stream(compression):
    inputs = receive(stream(LAYOUTS, 4, compression=compression), names=LAYOUTS)
    assert {name: plain(value) for name, value in inputs.items()} == {
        name: expected_of(column) for name, column in LAYOUTS.items()
    }


def test_any_one_column_can_be_taken_from_among_the_rest():
    body = stream(LAYOUTS, 4)
    for name, column in LAYOUTS.items():
        assert plain(receive(body, names=[name])[name]) == expected_of(column)


@pytest.mark.parametrize("deltas", [False, True])
def test_a_dictionary_may_change_between_batches(deltas):
    chunks = [pa.DictionaryArray.from_arrays([last, 0], ["a", "b", "c"][: last + 1]) for last in range(3)]
    body = stream({"x": pa.chunked_array(chunks)}, emit_dictionary_deltas=deltas)
    assert plain(receive(body)["x"]) == ["a", "a", "b", "a", "c", "a"]


def test_numbers_and_text_are_not_copied():
    numbers, words = np.arange(6), pa.array(["ab", "cd"])
    assert np.shares_memory(read(pa.array(numbers)[2:]), numbers)
    assert np.shares_memory(read(pa.FixedSizeListArray.from_arrays(numbers, 2)), numbers)
    assert np.shares_memory(read(pa.ListArray.from_arrays([0, 1, 6], numbers)).values, numbers)
    assert read(words).text.ctypes.data == words.buffers()[2].address
    assert to_table({"x": numbers})["x"].chunk(0).buffers()[1].address == numbers.ctypes.data


def test_what_lies_beneath_a_null_is_cleared():
    validity, numbers = pa.py_buffer(b"\x02"), pa.py_buffer(np.array([2**40, 1]))
    assert read(pa.Array.from_buffers(pa.int64(), 2, [validity, numbers]), "int8").values.tolist() == [0, 1]
    codes = pa.Array.from_buffers(pa.int64(), 2, [validity, numbers])
    assert read(pa.DictionaryArray.from_arrays(codes, ["a", "b"])).values.tolist() == ["", "b"]
    text = [validity, pa.py_buffer(np.array([0, 1, 2], np.int32)), pa.py_buffer(b"\xffb")]
    assert read(pa.Array.from_buffers(pa.string(), 2, text)).values.tolist() == ["", "b"]


def test_the_declared_shape_chooses_between_rows_and_a_matrix():
    lists, fixed = pa.array([[1, 2], [3, 4]]), pa.array([[1, 2], None], pa.list_(pa.int64(), 2))
    assert read(lists, "int32", (None, 2)).tolist() == [[1, 2], [3, 4]]
    assert read(lists[:0], "int32", (None, 2)).shape == (0, 2)
    assert type(read(lists)) is Rows
    assert (type(read(fixed)), plain(read(fixed))) == (Masked, [[1, 2], [None, None]])
    assert plain(read(fixed, as_rows=True)) == plain(read(fixed, "int8", (None, None))) == [[1, 2], []]
    assert plain(read(pa.nulls(2), "string", (None, None))) == [[], []]
    with pytest.raises(Invalid, match="must have 2 items; got one of 1"):
        read(pa.array([[1, 2], [3]]), "int64", (None, 2))
    with pytest.raises(Invalid, match="one shape"):
        read(pa.chunked_array([[[[1]]], [[[1, 2]]]]))


@pytest.mark.parametrize(
    ("column", "dtype", "expected"),
    [
        ([1, None, 300], "int16", [1, None, 300]),
        ([2.0, None], "int64", [2, None]),
        ([0.1], "float32", [float(np.float32(0.1))]),
        ([2**24], "float32", [2**24]),
        (pa.nulls(1), "string", [None]),
        (pa.nulls(1, pa.float64()), "string", [None]),
    ],
)
def test_a_column_takes_the_declared_dtype(column, dtype, expected):
    value = read(pa.array(column), dtype)
    assert (plain(value), value.dtype) == (expected, object if dtype == "string" else dtype)


@pytest.mark.parametrize(
    ("column", "dtype", "field"),
    [
        ([1, 300], "int8", "x[1]"),
        ([2.5], "int64", "x[0]"),
        ([2.0**53], "int64", "x[0]"),
        ([2**24 + 1], "float32", "x[0]"),
        ([[1], [2, -1]], "uint8", "x[1][1]"),
    ],
)
def test_a_value_that_would_change_is_refused(column, dtype, field):
    with pytest.raises(Invalid) as refusal:
        read(pa.array(column), dtype, (None, None))
    assert (refusal.value.code, refusal.value.field) == ("out_of_range", field)


@pytest.mark.parametrize("kind", [pa.binary(), pa.date32(), pa.decimal128(5), pa.list_(pa.struct({"a": pa.int8()}))])
def test_another_type_is_refused_by_name_unless_the_column_is_not_wanted(kind):
    with pytest.raises(Invalid, match=r"^inputs\.x: A column holds"):
        receive(stream({"x": pa.nulls(1, kind)}))
    assert plain(receive(stream({"other": pa.nulls(1, kind), "x": [7]}))["x"]) == [7]


def with_replaced(column, old, new):
    body = stream({"x": column})
    assert body.count(old) == 1
    return body.replace(old, new)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{}",
        b"ARROW1\0\0" + stream({"x": [1]}),
        stream({"x": [1]})[:-12],
        stream({"x": [1]}) * 2,
        with_replaced(["hello"], b"hello", b"he\xfflo"),
        with_replaced(["a" * 77, "b"], struct.pack("<2i", 77, 78), struct.pack("<2i", 999, 78)),
        with_replaced([[1] * 77, [2]], struct.pack("<2i", 77, 78), struct.pack("<2i", -5, 78)),
        with_replaced(pa.array([*"abcdb"]).dictionary_encode(), struct.pack("<2i", 3, 1), struct.pack("<2i", 3, 4)),
    ],
    ids=["empty", "json", "file", "cut", "two", "utf-8", "string offsets", "list offsets", "dictionary index"],
)
def test_a_broken_stream_is_unreadable(body):
    with pytest.raises(Unreadable):
        receive(body)


def one_view_repeated(count, size):
    views = pa.py_buffer(struct.pack("<i4sii", size, b"aaaa", 0, 0) * count)
    return pa.Array.from_buffers(pa.string_view(), count, [None, views, pa.py_buffer(b"a" * size)])


BOMBS = {
    "nulls": lambda: pa.nulls(2**30),
    "runs": lambda: pa.RunEndEncodedArray.from_arrays([2**30], [1]),
    "a long entry": lambda: pa.DictionaryArray.from_arrays(np.zeros(1000, np.int8), ["a" * 10_000]),
    "string views": lambda: one_view_repeated(1000, 10_000),
    "list views": lambda: pa.ListViewArray.from_arrays([0] * 1000, [1000] * 1000, np.zeros(1000)),
    "lists of nulls": lambda: pa.ListArray.from_arrays([0, 2**30], pa.nulls(2**30)),
    "empty lists": lambda: pa.Array.from_buffers(pa.list_(pa.int8(), 0), 2**30, [None], children=[pa.array([], "i1")]),
    "no wide rows": lambda: pa.array([], pa.list_(pa.list_(pa.int8(), 2**30), 2**30)),
    "rank": lambda: pa.array([[[[[1]]]]]),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_stream_cannot_expand_past_the_limit(bomb):
    body, reserved = stream({"x": BOMBS[bomb]()}), []
    with pytest.raises(TooLarge):
        receive(body, reserved.append)
    assert len(body) < 30_000
    assert sum(reserved) < SHAPES.max_bytes


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_the_decompressed_size_is_bounded_and_reserved_from_the_headers_alone(compression):
    def no_memory(size):
        raise MemoryError(size)

    # Decompressing this would fail, so any other outcome came first.
    body = stream({"x": np.zeros(100_000)}, compression=compression)
    start = body.rindex(struct.pack("<q", 800_000)) + 8
    body = body[:start] + b"junk" + body[start + 4 :]
    with pytest.raises(Unreadable):
        receive(body)
    with pytest.raises(MemoryError, match=r"^8[0-4]\d{4}$"):
        receive(body, no_memory)
    with pytest.raises(TooLarge):
        receive(stream({"x": np.zeros(200_000)}, 50_000, compression=compression), no_memory)


def test_headers_cannot_ask_for_unbounded_work():
    coded = pa.DictionaryArray.from_arrays([0] * 200, ["a" * 10_000])
    with pytest.raises(TooLarge, match="dictionaries counted for each batch"):
        receive(stream({"x": coded}, 1))
    with pytest.raises(TooLarge, match="too many batches"):
        receive(stream({"x": pa.nulls(20_000)}, 1))
    with pytest.raises(TooLarge, match="schema is too large"):
        receive(stream({str(n): pa.nulls(0) for n in range(20_000)}))


def read_by_pyarrow(body):
    only_x = pa.ipc.IpcReadOptions(included_fields=[pa.ipc.open_stream(body).schema.names.index("x")])
    return pa.ipc.open_stream(body, options=only_x).read_all()["x"]


def damaged(body, dice):
    changed = bytearray(body)
    for _ in range(dice.choice((1, 1, 2, 4))):
        at = dice.randrange(len(body) - 8)
        if dice.random() < 0.5:
            changed[at] = dice.choice((0, 1, 127, 255, changed[at] ^ 1 << dice.randrange(8)))
        else:
            number = dice.choice((-1, -8, 0, 1, 3, 11, 1000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1))
            changed[at & -4 : (at & -4) + 8] = struct.pack("<q", number)
    return bytes(changed)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_stream_is_refused_or_gives_what_pyarrow_reads(layout):
    dice, outcomes = random.Random(layout), Counter()
    bodies = [stream({"x": LAYOUTS[layout]}, 6, compression=each) for each in (None, None, None, "lz4", "zstd")]
    bodies.append(stream({"unwanted": LAYOUTS["coded views"], "x": LAYOUTS[layout]}, compression="lz4"))
    for _ in range(400):
        body = damaged(dice.choice(bodies), dice)
        try:
            inputs = receive(body)
        except Refusal:
            outcomes["refused"] += 1
            continue
        if inputs:
            outcomes["read"] += 1
            column = read_by_pyarrow(body)
            # As text, so that NaN equals NaN.
            assert str(to_table(inputs)["x"].to_pylist()) == str(expected_of(column))
    assert min(outcomes["refused"], outcomes["read"]) > 20
