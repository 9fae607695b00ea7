"""Maps of any values through the client: as arrays, and from and to files."""

import random
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from opserve_client import Blob, FlatRows, Invalid, Map, Rows, Spec
from tests.client.test_command import command, small_batches  # noqa: F401  (fixtures)
from tests.ops.map_models import LIST, VALUE_TYPES, as_values, some_values

BIG = 2**53 + 1


def some_map(dtype, shape, count=30):
    values = as_values(some_values(random.Random(0), dtype, shape, count), dtype, shape)
    return Map(np.arange(count), FlatRows(values.lengths, values.values) if shape == LIST else values)


def described(table):
    items = table.values.values if isinstance(table.values, FlatRows) else table.values
    return "string" if items.dtype == object else items.dtype.name, table.value_shape or (), repr(table.to_dict())


@pytest.mark.parametrize(("dtype", "shape"), [*VALUE_TYPES, ("uint32", LIST)], ids=str)
def test_a_map_goes_and_comes_as_arrays(stored, dtype, shape):
    sent = some_map(dtype, shape)
    assert (stored.put("m", sent).value_shape or ()) == shape
    assert stored.run("MapUpdate", map=Blob("m"), keys=sent.keys, values=sent.values)["added"] == 0
    assert described(stored.get("m")) == (dtype, shape, repr(sent.to_dict()))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (Map([7], [[1, 2]], LIST), ("int64", LIST, "{7: [1, 2]}")),
        (Map([7], ["a"], ()), ("string", (), "{7: 'a'}")),
        (Map([7], Rows([[1]], np.int8)), ("int8", LIST, "{7: [1]}")),
        (Map([7], np.ones((1, 2), np.int16), LIST), ("int16", LIST, "{7: [1, 1]}")),
        (Map([7], pa.array([["a"]])), ("string", LIST, "{7: ['a']}")),
        (Map([7], pd.DataFrame({"x": [0.5], "y": [1.5]})), ("float64", (2,), "{7: [0.5, 1.5]}")),
    ],
)
def test_other_forms_of_values(stored, sent, expected):
    stored.put("m", sent)
    assert described(stored.get("m")) == expected


def test_large_lists_and_specs(stored):
    sent = Map(np.arange(70_001), FlatRows(np.arange(70_001) % 3, np.arange(69_999 + 1) / 2))
    stored.put("m", sent)
    assert stored.get("m").to_dict() == sent.to_dict()
    spec = Spec(key_dtype="int64", value_dtype="float32", value_shape=(4,))
    assert stored.infer("MapLookup", map=spec, keys=[1])["values"] == Spec("float32", (1, 4))
    assert stored.infer("CreateMap", args={"key_dtype": "int64", "value_dtype": "float32", "value_shape": (4,)}) == {
        "map": spec
    }
    with pytest.raises(Invalid, match="1-D, a matrix"):
        stored.put("m", Map([1], np.zeros((1, 2, 2))))


@pytest.fixture
def load(command, session, tmp_path):  # noqa: F811
    def run(content, *flags):
        path = tmp_path / ("f.parquet" if isinstance(content, dict) else "f.json" if content[0] == "{" else "f.csv")
        pq.write_table(pa.table(content), path) if isinstance(content, dict) else path.write_text(content)
        return command("load", session, "m", path, *flags)

    return run


def parquet(values, kind=None):
    return {"key": list("ab")[: len(values)], "value": pa.array(values, kind)}


@pytest.mark.parametrize(
    ("content", "flags", "dtype", "shape", "values"),
    [
        ("key,value\na,0.25\nb,0.5\n", [], "float64", (), [0.25, 0.5]),
        ("key,value\na,2\nb,1e-3\n", [], "float64", (), [2.0, 0.001]),
        ("key,value\na,1.500000000000000000e+00\nb,nan\n", [], "float64", (), [1.5, float("nan")]),
        ("key,value\na,1.250\nb,2\n", ["--value-dtype", "float32"], "float32", (), [1.25, 2.0]),
        ("key,value\na,1.0\nb,2\n", [], "int64", (), [1, 2]),
        (f"key,value\na,{2**63}\nb,2\n", [], "uint64", (), [2**63, 2]),
        ("key,value\na,TRUE\nb,false\n", [], "bool", (), [True, False]),
        ("key,value\na,Laura\nb,NA\n", [], "string", (), ["Laura", "NA"]),
        ("key,value\na,[PAD]\nb,[UNK]\n", [], "string", (), ["[PAD]", "[UNK]"]),
        ("key,value\na,007\nb,12\n", ["--value-dtype", "string"], "string", (), ["007", "12"]),
        ('key,value\na,"[1.0, 2.0]"\nb,"[1.125, 0]"\n', [], "float64", (2,), [[1.0, 2.0], [1.125, 0.0]]),
        ('key,value\na,"[1, 2]"\nb,\n', [], "int64", LIST, [[1, 2], []]),
        ('key,value\na,"[1, 2]"\nb,"[3, 4]"\n', ["--value-shape", "[2]"], "int64", (2,), [[1, 2], [3, 4]]),
        ('key,value\na,"[""1""]"\nb,[]\n', [], "string", LIST, [["1"], []]),
        ("key,value\na,Noir | Jazz\nb,Folk\n", ["--item-separator", "|"], "string", LIST, [["Noir", "Jazz"], ["Folk"]]),
        ("key,value\na,0.5  1\nb,2 3\n", ["--item-separator", " "], "float64", (2,), [[0.5, 1.0], [2.0, 3.0]]),
        ("a 0.5 1\nb -2 3\n", ["--no-header", "--value", "2.."], "float64", (2,), [[0.5, 1.0], [-2.0, 3.0]]),
        ("key,x,y,z\na,0.5,1,no\n", ["--value", "x..y", "--value-dtype", "float16"], "float16", (2,), [[0.5, 1.0]]),
        ('{"a": 1.125, "b": 2}', [], "float64", (), [1.125, 2.0]),
        ('{"a": 1e2, "b": 0.5}', [], "float64", (), [100.0, 0.5]),
        ('{"a": "1.5", "b": "2"}', [], "string", (), ["1.5", "2"]),
        ('{"a": [1, 2], "b": []}', [], "int64", LIST, [[1, 2], []]),
        ('{"a": [1, 0.5], "b": [2, 3]}', [], "float64", (2,), [[1.0, 0.5], [2.0, 3.0]]),
        ('{"key": "a", "value": ["x"]}\n{"key": "b", "value": null}\n', [], "string", LIST, [["x"], []]),
        (f'{{"key": "a", "value": [{BIG}]}}\n{{"key": "b", "value": [1]}}\n', [], "int64", LIST, [[BIG], [1]]),
        (parquet([0.5, float("nan")], pa.float32()), [], "float32", (), [0.5, float("nan")]),
        (parquet(["007", "12"], pa.large_string()), [], "string", (), ["007", "12"]),
        (parquet([True, False]), [], "bool", (), [True, False]),
        (parquet([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)), [], "int8", (2,), [[1, 2], [3, 4]]),
        (parquet([[1, 2], [3, 4]], pa.list_(pa.float32())), [], "float32", (2,), [[1.0, 2.0], [3.0, 4.0]]),
        (parquet([[1.5], [2]]), ["--value-shape", "[null]"], "float64", LIST, [[1.5], [2.0]]),
        (parquet([["x", "y"], None], pa.large_list(pa.large_string())), [], "string", LIST, [["x", "y"], []]),
        ({"key": ["a"], "x": [1], "y": [0.5]}, ["--value", "x..y"], "float64", (2,), [[1.0, 0.5]]),
    ],
)
def test_what_the_values_of_a_file_are(load, stored, content, flags, dtype, shape, values):
    status, printed = load(content, *flags)
    assert status == 0, printed
    assert described(stored.get("m")) == (dtype, shape, repr(dict(zip("ab", values, strict=False))))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("key,value\na,1.250\nb,2\n", [], "line 2: value '1.250' is not an integer"),
        ("key;value\na;0,25\nb;0,5\n", [], "line 2: value '0,25'"),
        ("key,value\na,$1.50\nb,$2\n", [], "line 2: value '$1.50'"),
        ("key,value\na,0.5\nb,1.5\nc,free\n", [], "line 4: value 'free' is not a number"),
        ("key,value\na,x\nb,y \n", [], "line 3: value 'y ' has space around it"),
        ("key,value\na,0.5\nb,NA\n", [], "line 3: value 'NA' is missing"),
        ("key,value\na,0.5\nb,\n", [], "line 3: value is empty"),
        (f"key,value\na,0.5\nb,{BIG}\n", [], "line 3: value '9007199254740993' may be an id"),
        ("key,value\na,1e39\n", ["--value-dtype", "float32"], "too large for float32"),
        ('key,value\na,"[1, 2]"\nb,[3]\n', ["--value-shape", "[2]"], "line 3: value 1 items are given, not 2"),
        ('key,value\na,[1]\nb,"[2, null]"\n', [], "line 3: value None is missing"),
        ("key,value\na,[1]\nb,[2 3]\n", [], "line 3: value '[2 3]' is not a JSON array"),
        ("key,x,y\na,1,2\n", ["--value", "y..x"], "'y' comes after 'x'"),
        ("key,x,y\na,1,\n", ["--value", "x..y"], "line 2"),
        (parquet([[[1]]]), [], "must hold numbers"),
        (parquet([1]), ["--value-shape", "[2]"], "row 1: value"),
        (parquet([[1]]), ["--item-separator", "|"], "must hold text"),
        (parquet([[0.5], None]), [], "row 2: value is empty"),
    ],
)
def test_values_in_doubt_are_refused(load, stored, content, flags, message):
    other = stored.put("other", 1)
    status, printed = load(content, *flags)
    assert (status, printed.count("\n"), stored.blobs()) == (1, 1, [other])
    assert message in printed


def test_a_late_row_that_does_not_fit_the_first_ones_names_the_options(load, small_batches):  # noqa: F811
    status, printed = load("key,value\n" + "".join(f"{key},1\n" for key in range(200)) + "200,0.5\n")
    assert (status, "line 202" in printed, "the first rows read as int64 values; see --value-dtype" in printed) == (
        1,
        True,
        True,
    )


def test_a_load_keeps_the_type_of_the_map_that_it_replaces(load, stored):
    load("key,value\na,0.5\n", "--value-dtype", "float32")
    assert load("key,value\na,2\n")[0] == 0
    assert described(stored.get("m")) == ("float32", (), "{'a': 2.0}")
    assert "the map 'm' has float32 values" in load("key,value\na,two\n")[1]
    assert "(string to string)" in load("key,value\na,two\n", "--value-dtype", "string")[1]


def test_a_repeated_load_of_vectors_with_nan_keeps_the_previous_map(load, stored):
    for value in (0.5, float("nan"), float("nan")):
        assert load(parquet([[value, 1]]), "--previous", "old")[0] == 0
    assert stored.get("old").to_dict() == {"a": [0.5, 1]}


@pytest.mark.parametrize("name", ["m.csv", "m.parquet"])
@pytest.mark.parametrize(
    "sent",
    [
        *(some_map(dtype, shape) for dtype, shape in VALUE_TYPES),
        some_map("float32", (3,), 0),
        Map(np.arange(2), np.array([1, 2], np.float32)),
        Map(np.arange(2), np.array(["1", "2"], object)),
        Map(np.arange(3), np.array(["=1+1", "\x1b[2J", "[1]"], object)),
        Map(np.arange(1), FlatRows(np.array([2]), np.array([0.1, 1e30], np.float32))),
    ],
    ids=lambda sent: str(described(sent)[0]),
)
def test_a_dump_loads_back_the_same(command, stored, tmp_path, name, sent):  # noqa: F811
    stored.put("m", sent)
    assert command("dump", stored.name, "m", tmp_path / name)[0] == 0
    status, printed = command("load", stored.name, "copy", tmp_path / name)
    assert status == 0, printed
    assert described(stored.get("copy")) == described(stored.get("m"))
    if name == "m.csv":
        assert not re.search('\x1b|"=', (tmp_path / name).read_text())
