"""The bundle format: its digest, what survives writing and reading, and files that are not what was written."""

import copy
import hashlib
import json
import math
import random
import struct
import subprocess
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import opserve
from ops.errors import Invalid, Refusal, TooLarge
from ops.tables.tables import Index, Map
from ops.values.columns import Rows
from ops.values.dtypes import ALL
from ops.values.foreign import PlainRows, release
from ops.values.spec import ShapeLimits
from ops.values.strings import Strings
from schemas.codecs.bundle.codec import read_bundle
from schemas.reading import Unreadable
from tests.arrow import stream
from tests.bundles import (
    FORMAT_1,
    FORMAT_1_DIGEST,
    FORMAT_1_INPUTS,
    FORMAT_1_OUTPUTS,
    LIMITS,
    bundle_of,
    constant_map,
    digest,
    files_in,
    step,
    with_constant,
    with_manifest,
    zipped,
)
from tests.ops.map_models import VALUE_TYPES, map_of, same_pairs, some_values
from tests.servers import need_program

STORED = FORMAT_1.read_bytes()
SMALL = LIMITS._replace(values=ShapeLimits(32, 1 << 20))


def holding(source, **args):
    return {"steps": [step("IsEmpty", {"x": source}, {"out": "out"}, **args)], "outputs": ["out"]}


def read_back(source):
    bundle = read_bundle(bundle_of(holding(source)), LIMITS)
    assert bundle.digest == digest(holding(source)) == digest(bundle.definition)
    return bundle.definition["steps"][0]["inputs"]["x"]


def test_a_bundle_of_format_1_opens_with_its_digest_and_runs():
    definition, notes, stated = read_bundle(STORED, LIMITS)
    assert (stated, digest(definition), notes) == (FORMAT_1_DIGEST, FORMAT_1_DIGEST, {"rows": 3, "learnt": ["word_id"]})
    first, second = (each["inputs"]["index"] for each in definition["steps"][:2])
    assert (first is second, first.frozen, first.max_elements) == (True, True, 100)
    outputs = opserve.Pipeline(definition)(FORMAT_1_INPUTS)
    assert outputs["tags"].lengths.tolist() == [1, 0, 2]
    flat = {name: getattr(value, "values", value).ravel().tolist() for name, value in outputs.items()}
    assert flat == FORMAT_1_OUTPUTS
    assert (outputs["vector"].dtype, outputs["vector"].shape) == (np.float16, (3, 2))


@pytest.mark.parametrize(("dtype", "shape"), VALUE_TYPES, ids=str)
def test_a_map_of_any_values_survives(dtype, shape):
    model = dict(enumerate(some_values(random.Random(0), dtype, shape, 20)))
    table = read_back(map_of(model, "int64", dtype, shape))
    assert (table.value_dtype, table.value_shape, same_pairs(table, model)) == (dtype, shape, True)


def test_a_value_shape_counts_in_the_digest():
    shapes = [{}, *({"value_shape": shape} for shape in ([], [1], [None]))]
    constants = [{"keys": [7], "values": [[1]] if each.get("value_shape") else [1], **each} for each in shapes]
    declared = [{"inputs": {"m": {"key_dtype": "int64", "value_dtype": "int64", **each}}} for each in shapes]
    assert (
        len({digest(holding(each)) for each in constants})
        == len({digest(holding("m") | each) for each in declared})
        == 4
    )


def test_the_digest_is_as_the_manual_says():
    def hashed(*parts):
        return hashlib.sha256(b"".join(struct.pack("<Q", len(part)) + part for part in parts)).hexdigest()

    description = b'{"key_dtype":"string","keys":2,"value_dtype":"int32","values":2}'
    name = hashed(description, b"", struct.pack("<3q", 0, 1, 3), "aé".encode(), b"", struct.pack("<2i", 7, -1))
    text = (
        '{"inputs":[["k",{"dtype":"string","shape":[null]}]],"outputs":["v"],"steps":[{"args":{"default":0},'
        f'"inputs":{{"keys":"k","map":{{"constant":"{name}"}}}},"op":"MapLookup","outputs":{{"values":"v"}}}}]}}'
    )
    table = Map.of(Strings.of(["a", "é"]), np.array([7, -1], np.int32))
    steps = [step("MapLookup", {"map": table, "keys": "k"}, {"values": "v"}, default=0)]
    definition = {"inputs": {"k": {"dtype": "string", "shape": [None]}}, "steps": steps, "outputs": ["v"]}
    assert digest(definition) == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    "forms",
    [
        [
            np.array([[1, 2]], ">i4"),
            {"dtype": "INT32", "data": [[1, 2]]},
            {"dtype": 2, "shape": [1, 2], "data": [1, 2]},
        ],
        [np.arange(4.0)[::2], {"dtype": "float64", "data": np.array([0.0, 2]).tobytes()}],
        [np.float32("nan"), {"dtype": "float32", "data": "NaN"}],
        [np.array(["b", "a"]), Strings.of(["a", "x", "b"])[::-2], {"dtype": "string", "data": ["b", "a"]}],
        [np.ma.array([1, 9], mask=[False, True]), {"dtype": "int64", "data": [1, None]}],
        [
            PlainRows(np.array([0, 2]), np.array([5, 6])),
            {"dtype": "int64", "rows": [[], [5, 6]]},
            {"dtype": "int64", "offsets": [0, 0, 2], "data": [5, 6]},
        ],
        [Map.of(np.array([3, 1]), np.array([4, 5])), {"keys": [3, 1], "values": [4, 5]}],
        [
            Map.of(np.array([3, 1]), PlainRows(np.array([2, 0]), np.array([4, 5])), value_shape=[None]),
            {"value_shape": [None], "keys": [3, 1], "values": [[4, 5], []]},
            {"value_shape": [None], "keys": [3, 1], "lengths": [2, 0], "values": [4, 5]},
        ],
        [Index.of(Strings.of(["a"]), frozen=True), {"key_dtype": "string", "keys": ["a"], "frozen": True}],
    ],
)
def test_a_constant_has_one_digest_however_it_is_given(forms):
    assert len({bundle_of(holding(form)) for form in forms}) == len({digest(holding(form)) for form in forms}) == 1


def test_spelling_does_not_move_the_digest():
    plain = {
        "inputs": {"a": {"dtype": "float32", "shape": [None]}},
        "steps": [
            {"op": "Where", "inputs": {"x": "a", "y": 1, "condition": True}},
            {"op": "Bucketize", "inputs": {"data": "a"}, "args": {"boundaries": [0.5], "later": 1}},
        ],
    }
    other = {
        "outputs": [],
        "steps": [
            {"args": {}, "outputs": {}, "inputs": {"condition": True, "y": 1, "x": "a"}, "op": "Where"},
            {"op": "Bucketize", "inputs": {"data": "a"}, "args": {"later": np.int8(1), "boundaries": np.array([0.5])}},
        ],
        "inputs": {"a": {"shape": [None], "dtype": "FLOAT"}},
    }
    assert digest(plain) == digest(other) == read_bundle(bundle_of(other, any="notes"), LIMITS).digest


def test_whatever_can_change_an_answer_moves_the_digest():
    pair = np.array([1, 2])
    sources = [
        *(0, 1, 1.0, True, 0.0, -0.0, math.nan, math.inf, None, [1], [[1]], {"data": "1"}, {"rows": [[1]]}),
        *(np.zeros((), dtype) for dtype in ("i8", "u8", "f8", "i1", "u1", "?")),
        *(np.float64(-0.0), np.float64("nan"), -np.float64("nan"), np.zeros(0), np.zeros((0, 1)), np.zeros((1, 0))),
        *(pair, pair[::-1], pair.reshape(1, 2), np.array([1, 0]), np.ma.array(pair, mask=[False, True])),
        *(np.array(words, object) for words in (["ab", ""], ["a", "b"], ["ab", None], ["ab\0", ""])),
        *(PlainRows(np.array(lengths), pair) for lengths in ([2], [1, 1], [2, 0], [0, 2])),
        *(Map.of(pair, pair), Map.of(pair[::-1].copy(), pair[::-1].copy()), Map.of(pair, pair.astype("i4"))),
        *(Index.of(pair), Index.of(pair[::-1].copy()), Index.of(pair, frozen=True), Index.of(pair, 9)),
        *({"blob": "a"}, {"blob": "b"}, {"blob": "a", "version": "1"}, "a"),
    ]
    typed = {"dtype": "int8", "shape": [None]}
    definitions = [
        *map(holding, sources),
        *(holding(0, k=k) for k in (1, 1.0, True, "1", [1], None, math.nan, 2**63, 2**63 + 1)),
        *(holding(0) | {"inputs": inputs} for inputs in (["a", "b"], ["b", "a"], {"a": typed, "b": typed})),
        *(holding(0) | {"inputs": inputs} for inputs in ({"b": typed, "a": typed}, {"a": typed | {"shape": [1]}})),
        *(holding(0) | {"outputs": outputs} for outputs in (["a", "out"], ["out", "a"])),
    ]
    assert len(set(map(digest, definitions))) == len(definitions)
    assert [read_bundle(bundle_of(each), LIMITS).digest for each in definitions] == list(map(digest, definitions))


def random_tensor(chance, dtype, shape):
    if dtype == "string":
        return chance.choice(np.array(["", "a\0", "é😀", "long" * 9], object), math.prod(shape)).reshape(shape)
    raw = chance.integers(0, 2 if dtype == "bool" else 256, math.prod(shape) * np.dtype(dtype).itemsize, np.uint8)
    return raw.view(dtype).reshape(shape)


def bits_of(array):
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


@pytest.mark.parametrize("dtype", ALL)
def test_tensors_and_rows_keep_their_bits(dtype):
    chance = np.random.default_rng(14)
    for shape in [(), (0,), (9,), (3, 2), (0, 4), (4, 0), (2, 0, 3), (2, 1, 3), (1,) * 32]:
        tensor = random_tensor(chance, dtype, shape)
        assert bits_of(release(read_back(tensor))) == bits_of(tensor)
        for lengths in ([0, shape[0], 0], [1] * shape[0]) if 0 < len(shape) < 32 else ():
            rows = release(read_back(PlainRows(np.array(lengths, np.int32), tensor)))
            assert (rows.lengths.tolist(), bits_of(rows.values)) == (lengths, bits_of(tensor))


@pytest.mark.parametrize("key_dtype", ["int32", "int64", "uint64", "string"])
@pytest.mark.parametrize("size", [0, 5])
def test_tables_keep_their_order_and_settings(key_dtype, size):
    keys = np.arange(size)[::-1].astype(str if key_dtype == "string" else key_dtype).tolist()
    table = read_back({"key_dtype": key_dtype, "value_dtype": "int32", "keys": keys, "values": list(range(size))})
    assert (table.key_dtype, table.value_dtype) == (key_dtype, "int32")
    assert [column.tolist() for column in table.export()] == [keys, list(range(size))]
    index = read_back({"key_dtype": key_dtype, "keys": keys, "max_elements": 2**63 - 1})
    assert (index.key_dtype, index.export()[0].tolist(), index.frozen) == (key_dtype, keys, False)
    assert index.max_elements == 2**63 - 1


def test_missing_elements_stay_missing():
    assert read_back({"dtype": "string", "data": [["a", None]]}).tolist() == [["a", None]]
    assert read_back({"dtype": "int8", "data": None}).tolist() is None
    rows = read_back({"dtype": "float32", "rows": [[None], [1, None]]})
    assert (type(rows), rows.values.tolist()) == (Rows, [None, 1, None])


def test_what_has_no_dtype_stays_as_it_was_written():
    for source in (0, 1.0, -0.0, math.inf, 2**64 - 1, [[1], [2]], {"rows": [[], ["a"]]}, {"blob": "b", "version": "v"}):
        assert repr(read_back(source)) == repr(source)
    args = {"a": [math.nan, -math.inf, -(2**63), 2**64 - 1, 1e-320], "b": {"constant": "é\0"}}
    assert repr(read_bundle(bundle_of(holding(0, **args)), LIMITS).definition["steps"][0]["args"]) == repr(args)


def test_equal_constants_are_written_once_and_writing_changes_nothing():
    steps = [step("IsEmpty", {"x": source}, {}) for source in (np.array([1]), {"dtype": "int64", "data": [1]})]
    before = copy.deepcopy(steps[1])
    written = bundle_of({"steps": steps})
    first, second = (each["inputs"]["x"] for each in read_bundle(written, LIMITS).definition["steps"])
    assert (len(files_in(written)), first is second, steps[1]) == (2, True, before)
    assert bundle_of(read_bundle(written, LIMITS).definition) == written


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        (holding(0, k=object()), "steps[0]"),
        (holding(0, k=2**64), "64 bits"),
        (holding(0, k="\ud800"), "surrogate"),
        (holding({"constant": "0" * 64}), "steps[0].inputs.x"),
        (holding({"dtype": "int8", "data": [300]}), "steps[0].inputs.x.data[0]"),
        ({"steps": []}, "steps"),
    ],
)
def test_what_could_not_be_read_back_is_not_written(definition, words):
    with pytest.raises(Invalid) as caught:
        bundle_of(definition)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "command",
    [
        "cd b && zip -qr ../again.zip .",
        "zip -qr9 again.zip b",
        "zip -qr - b | cat > again.zip",
        "zip -qr -fz again.zip b",
    ],
)
def test_a_bundle_opens_after_unzip_and_zip(tmp_path, command):
    subprocess.run([need_program("unzip"), "-q", FORMAT_1, "-d", tmp_path / "b"], check=True)
    need_program("zip")
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
    assert read_bundle((tmp_path / "again.zip").read_bytes(), LIMITS).digest == FORMAT_1_DIGEST


def test_a_bundle_opens_as_windows_macos_and_editors_leave_it():
    files = files_in(STORED)
    pretty = json.dumps(json.loads(files["manifest.json"]), indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    litter = {".DS_Store": b"x", **{f"__MACOSX/._{name.rpartition('/')[2]}": b"x" for name in files}}
    for changed in (
        {f"b/{name}".replace("/", "\\"): content for name, content in files.items()},
        dict(reversed(files.items())) | litter,
        files | {"manifest.json": pretty},
    ):
        assert read_bundle(zipped(changed), LIMITS).digest == FORMAT_1_DIGEST


MAPPED = bundle_of(constant_map(5))
OUTLINE = json.loads(files_in(MAPPED)["manifest.json"])["definition"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not a zip file"),
        (b'{"steps": []}', "not a zip file"),
        (STORED[:-30], "cut short"),
        (MAPPED.replace(b"MapLookup", b"MapUpdate"), "manifest.json is cut short, or fails its checksum"),
        (zipped({"config.json": "{}"}), "no file named manifest.json"),
        (zipped({"a/manifest.json": "{}", "b/manifest.json": "{}"}), "2 files named manifest.json"),
        (zipped({"manifest.json": files_in(MAPPED)["manifest.json"]}), "no file named"),
        (zipped({"manifest.json": "[" * 9999}), "not UTF-8 JSON"),
        (zipped(files_in(MAPPED), zipfile.ZIP_BZIP2), "zipped with deflate"),
        (with_manifest(MAPPED, format=0), "no format 0"),
        (with_manifest(MAPPED, definition=OUTLINE | {"outputs": []}), "do not have the digest"),
        (with_manifest(MAPPED, definition=holding({"constant": "../x"})), "named by its SHA-256"),
        (with_manifest(MAPPED, definition=holding({"keys": [1]})), "a file of its own"),
        (with_constant(MAPPED, stream({"key": [0, 1, 2], "value": [5, 5, 6]})), "does not hold the value"),
        (with_constant(MAPPED, stream({"key": [0, 0], "value": [5, 5]})), "must not repeat"),
        (with_constant(MAPPED, stream({"data": [1]})), "shape"),
        (with_constant(MAPPED, b"\x80\x04K\x01."), "not an Arrow IPC stream"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_is_named(data, words):
    with pytest.raises(Unreadable, match=words):
        read_bundle(data, LIMITS)


def test_a_newer_format_and_an_unknown_operator_are_refused_before_any_constant_is_read():
    with pytest.raises(Invalid, match=r"format 2.*upgrade opserve"):
        read_bundle(zipped({"manifest.json": '{"format": 2, "something": "else"}'}), LIMITS)
    with pytest.raises(Invalid, match=r'steps\[0\].*Unknown operator "MapLookup"'):
        read_bundle(with_constant(MAPPED, b""), LIMITS, operators=["Less"])


def bombs():
    zeros = bytes(70 << 20)
    yield zipped({"manifest.json": zeros}), TooLarge
    yield (declared := with_constant(MAPPED, zeros)), TooLarge
    yield declared.replace(struct.pack("<I", len(zeros)), struct.pack("<I", 64)), Unreadable
    yield with_constant(MAPPED, stream({"data": np.frombuffer(zeros, "i1")}, compression="zstd")), TooLarge
    yield with_constant(MAPPED, stream({"data": pa.RunEndEncodedArray.from_arrays([2**30], [1])})), TooLarge
    directory = (b"PK\1\2" + bytes(42)) * 400_000
    yield directory + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 9, 9, len(directory), 0, 0), TooLarge


def test_a_bomb_is_refused_without_its_memory():
    read_bundle(MAPPED, LIMITS)
    for bomb, refusal in bombs():
        tracemalloc.start()
        try:
            with pytest.raises(refusal):
                read_bundle(bomb, LIMITS)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()


def test_the_limit_is_on_all_the_constants_together():
    steps = [step("IsEmpty", {"x": np.full(50_000, number)}, {}) for number in range(3)]
    read_bundle(bundle_of({"steps": steps[:2]}), SMALL)
    with pytest.raises(TooLarge, match="may unpack to 1048576 bytes"):
        read_bundle(bundle_of({"steps": steps}), SMALL)


def test_memory_is_claimed_before_it_is_taken():
    data, claims = zipped(files_in(bundle_of(constant_map(1, 200_000)))), []
    read_bundle(MAPPED, LIMITS)
    tracemalloc.start()
    try:
        read_bundle(data, LIMITS, claims.append)
        assert 200_000 * 32 < tracemalloc.get_traced_memory()[1] < sum(claims) + (3 << 20)
    finally:
        tracemalloc.stop()


def mutated(chance, data):
    changed = bytearray(data)
    for _ in range(chance.choice([1, 1, 3])):
        at = chance.randrange(len(changed))
        width = chance.choice([1, 1, 2, 4, 8])
        changed[at : at + width] = chance.choice([chance.randbytes(width), b"\xff" * width, bytes(width), b"", b"1"])
    return bytes(changed)


def with_odd_member(chance, node):
    if not isinstance(node, dict | list) or not node or chance.random() < 0.15:
        return chance.choice([None, 1, -1.5, 10**30, "", "x", [], {}, [[]], [{}], {"constant": 1}, {"data": []}])
    place = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
    changed = copy.copy(node)
    changed[place] = with_odd_member(chance, node[place])
    return changed


def test_any_change_is_refused_or_changes_no_value():
    chance, files, refusals = random.Random(14), files_in(STORED), 0
    for _ in range(500):
        name = chance.choice(list(files))
        odd_manifest = json.dumps(with_odd_member(chance, json.loads(files["manifest.json"])))
        for data in (
            mutated(chance, STORED),
            STORED[:-900] + mutated(chance, STORED[-900:]),
            zipped(files | {name: mutated(chance, files[name])}, zipfile.ZIP_STORED),
            zipped(files | {"manifest.json": odd_manifest}, zipfile.ZIP_STORED),
        ):
            try:
                assert digest(read_bundle(data, SMALL).definition) == FORMAT_1_DIGEST
            except Refusal:
                refusals += 1
    assert refusals > 1200
