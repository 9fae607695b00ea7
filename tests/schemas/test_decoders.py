"""Seeded fuzzing of the decoders: against the standard library, and for anything but a clear refusal."""

import base64
import json
import math
import random
import struct
import sys
from decimal import Decimal

import msgspec
import numpy as np
import orjson
import pytest

from app.settings import Settings
from ops.errors import Invalid, Refusal
from ops.values.columns import Rows
from ops.values.dtypes import ALL
from ops.values.foreign import adopt
from ops.values.operands import BlobRef, standalone
from ops.values.strings import Strings
from schemas.codecs.caffe2 import read_blob, write_blob
from schemas.codecs.inference.strings import read_framed, write_framed
from schemas.codecs.json.reading import read_json
from schemas.codecs.json.writing import write_json
from schemas.codecs.msgpack.codec import read_msgpack, write_msgpack
from schemas.forms.plain import to_plain
from schemas.forms.scanned import ScannedArray
from schemas.forms.values import read_operand, write_value
from schemas.reading import Unreadable
from tests.app.routes.test_conformance import load
from tests.calls import pack

LIMITS = Settings().limits
# Enough to make the array scanner run, and to make it keep an array.
PADDING = " " * 2100
ENCODINGS = [(read_json, msgspec.json.encode), (read_msgpack, msgspec.msgpack.encode)]
ODD_ELEMENTS = [
    *["0", "-0", "1", "-1", "2.0", "1.5", "300", "70000", "1e2", "1E+2", "-0.0", "1e-400", "1e400", "1e40", "4.9e-324"],
    *["true", "false", "null", "NaN", "Infinity", "-Infinity"],
    *map(str, [2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64 + 1, 10**19, 16777217]),
    *map(
        json.dumps, ["7", "-4", "007", "-0", "1.5", "", "x", "NaN", "Infinity", "-Infinity", "true", str(2**63), "1e2"]
    ),
    *map(json.dumps, ["é😀\n", "\0", str(2**64 - 1), str(2**64)]),
    str(2**64 - 1),
    "9007199254740993.0",
    "0.1234567890123456789012",
    "[]",
    "[1]",
    "{}",
]


def unlimited(size):
    pass


def decode(text):
    return read_json(text.encode(), LIMITS, unlimited)


def mutated(chance, original, alphabet=bytes(range(256))):
    data = bytearray(original)
    for _ in range(chance.randint(1, 3)):
        at = chance.choice([chance.randrange(len(data) + 1), max(len(data) - chance.randrange(9), 0)])
        data[at : at + chance.choice([0, 1, 1, 2, len(data)])] = chance.choices(alphabet, k=chance.randrange(3))
    return bytes(data)


def outcome(document):
    try:
        operand = read_operand(document, "x", LIMITS.values)
        lengths = operand.lengths.counts.tolist() if isinstance(operand, Rows) else None
        array = standalone(operand.values if isinstance(operand, Rows) else operand)
    except Invalid as refusal:
        return refusal.field
    return lengths, array.dtype, array.shape, repr(array.tolist())


def test_scanned_floats_are_the_nearest_doubles():
    chance = random.Random(0)
    doubles = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(30_000)]
    literals = [repr(x) for x in doubles if 1e-300 < abs(x) < 1e300]
    literals += [f"{chance.randrange(10 ** chance.randint(1, 19))}e{chance.randint(-290, 280)}" for _ in range(30_000)]
    literals += [f"{chance.random() / 10 ** chance.randrange(6):.19f}" for _ in range(10_000)]
    # Exactly half way between two doubles.
    literals += [
        f"{Decimal(2 * chance.randrange(2**52, 2**53) + 1) * Decimal(2) ** chance.randint(-3, 8):e}"
        for _ in range(10_000)
    ]
    scanned = decode(f"[{','.join(literals)}]")
    assert scanned.cells.to("float64", declared=True).tolist() == list(map(float, literals))


def test_scanned_integers_keep_every_digit():
    chance = random.Random(0)
    numbers = [chance.randrange(-(2**bits), 2**bits) for bits in range(64) for _ in range(200)] + [2**63 - 1, -(2**63)]
    for layout in ({}, {"separators": (",", ":")}, {"indent": 2}):
        assert decode(json.dumps(numbers, **layout)).cells.to("int64", declared=True).tolist() == numbers


def test_large_and_small_bodies_follow_the_same_rules():
    chance, scanned = random.Random(0), 0
    for _ in range(6000):
        palette = chance.sample(ODD_ELEMENTS, chance.randint(1, 2)) + chance.choice([[], ["1"], ["0.5"]])

        def nest(depth, palette=palette):
            count = chance.choice([2, 2, 2, 2, 0, 1])
            return f"[{', '.join(nest(depth - 1) for _ in range(count))}]" if depth else chance.choice(palette)

        data = nest(chance.randint(1, 3))
        dtype = chance.choice(["", *(f'"dtype": "{name}", ' for name in ALL)])
        start = f'{{{dtype}"{chance.choice(["data", "rows"])}": ['
        large = decode(f"{start}{PADDING}{data[1:]}}}")
        scanned += any(isinstance(member, ScannedArray) for member in large.values())
        assert outcome(large) == outcome(decode(f"{start}{data[1:]}}}")), (start, data)
    assert scanned > 1500


def test_long_messagepack_arrays_follow_the_rules_of_short_ones():
    chance, scanned = random.Random(0), 0
    numbers = [
        sign * (2**bits + step) for sign in (1, -1) for bits in (5, 7, 8, 15, 16, 31, 32, 53) for step in (-1, 0, 1)
    ]
    odd = [*numbers, 0, 2**63 - 1, 2**63, -(2**63), 0.5, 2.0, -0.0, 1e300, math.nan, math.inf]
    odd += [True, False, None, "7", "é" * 20, "NaN", 2**64 - 1, []]
    for _ in range(3000):
        palette = chance.sample(odd, chance.randint(1, 2)) + chance.choice([[], [1], [0.5]])
        lengths = chance.choice([None, [2] * 50, [chance.randrange(5) for _ in range(60)]])
        data = [chance.choices(palette, k=n) for n in lengths] if lengths else chance.choices(palette, k=100)
        document = {chance.choice(["data", "rows"]): data} | chance.choice([{}, *({"dtype": name} for name in ALL)])
        packed = msgspec.msgpack.encode(document)
        # As float32, which some encoders use where it is exact.
        packed = chance.choice(
            [packed, packed.replace(b"\xcb" + struct.pack(">d", 0.5), b"\xca" + struct.pack(">f", 0.5))]
        )
        read = read_msgpack(packed, LIMITS, unlimited)
        scanned += any(isinstance(member, ScannedArray) for member in read.values())
        assert outcome(read) == outcome(document), document
    assert scanned > 1500


def test_long_messagepack_arrays_that_are_no_tensors_stay_lists():
    long = list(range(200))
    document = {"args": {"boundaries": long}, "shape": long, "steps": [{"args": {"a": long}}], "x": [long, {"a": 1}]}
    document |= {"outputs": long}
    assert read_msgpack(msgspec.msgpack.encode(document), LIMITS, unlimited) == document


@pytest.mark.parametrize(("read", "encode"), ENCODINGS)
def test_a_long_array_in_an_odd_place_leaves_no_placeholder(read, encode):
    with pytest.raises(Invalid, match="must hold no objects"):
        read(encode({"y": [1, {"a": list(range(1000))}]}), LIMITS, unlimited)


@pytest.mark.parametrize(("read", "encode"), ENCODINGS)
def test_a_scanned_array_claims_memory_before_it_becomes_a_list(read, encode):
    claims = []
    scanned = read(encode({"x": [[1], *[[]] * 10_000]}), LIMITS, claims.append)["x"]
    claims.clear()
    rows = scanned.as_list()
    assert sum(claims) >= sum(map(sys.getsizeof, rows))


@pytest.mark.parametrize(("read", "encode"), ENCODINGS)
def test_an_integer_rounds_alike_in_short_and_long_arrays(read, encode):
    documents = ({"dtype": "float32", "data": [2**60 + 2**36 + 1] * count} for count in (3, 1000))
    short, long = (read_operand(read(encode(each), LIMITS, unlimited), "x", LIMITS.values) for each in documents)
    assert short[0] == long[0]


def test_framed_strings_of_every_length_survive():
    strings = ["", "\0", "é😀", *("x" * size for size in (31, 32, 255, 256, 65535, 65536)), *map(str, range(20_000))]
    framed = b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in strings)
    assert bytes(write_framed(Strings.of(strings))) == framed
    assert read_framed(memoryview(framed), (len(strings),), "x", unlimited).tolist() == strings
    with pytest.raises(Invalid, match="UTF-8") as refusal:
        read_framed(memoryview(framed + b"\1\0\0\0\xff"), (len(strings) + 1,), "x", unlimited)
    assert refusal.value.field == f"x[{len(strings)}]"


@pytest.mark.parametrize("count", [0, 1, 15, 16, 70_000])
def test_strings_are_written_as_the_libraries_write_them(count):
    chance = random.Random(count)
    alphabet = [*map(chr, range(36)), *"\\/aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\x7fé€😀"]
    sizes = [*range(34), 255, 256, 65536]
    weights = [1000] * 34 + [10, 10, 0.2]
    strings = ["".join(chance.choices(alphabet, k=size)) for size in chance.choices(sizes, weights, k=count)]
    for items in (strings, [None if len(text) == 3 else text for text in strings]):
        column = adopt(np.array(items, object), "x")
        assert b"".join(write_json(column)) == orjson.dumps(items)
        assert b"".join(write_msgpack(column)) == msgspec.msgpack.encode(items)
        read = read_json(orjson.dumps({"dtype": "string", "data": items}), LIMITS, unlimited)
        assert read_operand(read, "x", LIMITS.values).tolist() == items


def test_the_scanner_accepts_only_what_is_json():
    chance = random.Random(0)
    for _ in range(20_000):
        seed = chance.choice(
            [
                b'[[1, -2.5e3], [0,"NaN"]]}',
                b'[true,false], "a\\":[": ["12",3]}',
                b"[10,0.25,-Infinity]}",
                '[null,"é\\n\\ud83d\\ude00",""]}'.encode(),
            ]
        )
        text = b'{"x": [' + PADDING.encode() + mutated(chance, seed[1:], b'[]{},:"\\ -+.eE019tfNu\n\0\xc3')
        try:
            wanted = json.loads(text)
            # A lone surrogate is no text.
            json.dumps(wanted, ensure_ascii=False).encode()
        except ValueError:
            with pytest.raises(Unreadable):
                read_json(text, LIMITS, unlimited)
        else:
            got = read_json(text, LIMITS, unlimited)
            assert got.keys() == wanted.keys()
            if isinstance(got["x"], ScannedArray) and None not in got["x"].shape:
                cells = got["x"].cells
                assert repr(list(map(cells.item, range(len(cells))))) == repr(
                    np.array(wanted["x"], object).ravel().tolist()
                )


def test_a_syntax_error_after_a_large_array_is_placed_in_the_original_text():
    with pytest.raises(Unreadable, match="line 2003 column 7"):
        decode('{"x": ' + json.dumps([1] * 2000, indent=1) + ',\n "y": oops}')


@pytest.mark.filterwarnings("ignore:invalid value")  # Random bits include signalling NaNs.
@pytest.mark.parametrize("count", [3, 100_000])
def test_replies_restore_every_bit(count):
    generator = np.random.default_rng(0)
    for dtype in ALL[:-2]:
        array = np.frombuffer(generator.bytes(count * np.dtype(dtype).itemsize), dtype)
        document = {"a": write_value(array), "b": write_value(array > 0)}
        as_json = json.loads(b"".join(write_json(document)), parse_constant=pytest.fail)
        np.testing.assert_array_equal(np.array(as_json["a"]["data"], object).astype(dtype), array)
        assert as_json["b"]["data"] == (array > 0).tolist()
        packed = b"".join(write_msgpack(document))
        assert msgspec.msgpack.decode(packed)["a"]["data"] == array.tobytes()
        assert bytes(read_msgpack(packed, LIMITS, unlimited)["a"]["data"]) == array.tobytes()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_long_arrays_of_ids_are_written_digit_for_digit(dtype):
    chance, bounds = random.Random(0), np.iinfo(dtype)
    numbers = [sign * (10**power + step) for sign in (1, -1) for power in range(19) for step in (-1, 0, 1)]
    numbers += [*range(10_000), *range(0, 10**8, 10_000), bounds.min, bounds.max]
    numbers += [chance.randrange(-(2**bits), 2**bits) for bits in range(64) for _ in range(100)]
    numbers = [number for number in numbers if bounds.min <= number <= bounds.max]
    assert b"".join(write_json(np.array(numbers, dtype))).decode() == json.dumps(numbers, separators=(",", ":"))


def test_broken_messagepack_is_refused_clearly():
    chance, accepted = random.Random(0), 0
    documents = [
        {"dtype": "int16", "shape": [2, 2], "data": np.arange(4, dtype="i2")},
        {"key_dtype": "string", "keys": ["a", "b" * 40], "values": [1, -(2**40)]},
        {"rows": [[1.5, math.nan], [], [300] * 20], "dtype": 1},
        {"rows": [[1.5, 2**40], [], [-300] * 100]},
        {"keys": np.arange(2), "key_dtype": "int64", "frozen": True, "max_elements": 9},
    ]
    for _ in range(20_000):
        try:
            document = read_msgpack(mutated(chance, pack(chance.choice(documents))), LIMITS, unlimited)
            operand = read_operand(document, "x", LIMITS.values)
            to_plain(document)
            if not isinstance(operand, BlobRef):
                standalone(operand)
            accepted += 1
        except Refusal as refusal:
            assert len(refusal.detail) < 400  # noqa: PT017
    assert 0 < accepted < 10_000


def test_a_broken_blobproto_is_refused_or_read_consistently():
    chance, accepted = random.Random(0), 0
    blobs = [base64.b64decode(record["blob_base64"]) for record in load("conformance/blobs.jsonl")]
    for _ in range(20_000):
        try:
            value = read_blob(mutated(chance, chance.choice(blobs)), LIMITS.values, unlimited)
        except Refusal:
            continue
        accepted += 1
        written = write_blob("x", write_value(value))
        assert write_blob("x", write_value(read_blob(written, LIMITS.values, unlimited))) == written
    assert 0 < accepted < 10_000
