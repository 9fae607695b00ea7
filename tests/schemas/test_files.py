"""The file reader, as fit and transform use it."""

import csv
import gzip
import io
import json
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from schemas.files import base, json_lines, lines
from schemas.files.base import TextOptions
from schemas.files.errors import FileError
from schemas.files.parts import check_columns, find_parts, settle_types

BIG = 2**53 + 1
INT, FLOAT, TEXT, BOOL = pa.int64(), pa.float32(), pa.string(), pa.bool_()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100)
    monkeypatch.setattr(base, "BATCH_ROWS", 10)


def write(name, content, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), name, **options)
    else:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def batches_of(parts, columns, **options):
    return [batch for part in parts for batch in part.batches(columns, **options)]


def read(path, **columns):
    return pa.concat_tables(batch.table for batch in batches_of(find_parts([path]), columns))


def as_csv(*cells):
    text = io.StringIO()
    csv.writer(text).writerows([("n", "x"), *enumerate(cells)])
    return write("a.csv", text.getvalue())


def as_json(*values):
    return write("a.jsonl", "".join(f'{{"x": {value}}}\n' for value in values))


def refused(message):
    return pytest.raises(FileError, match=re.escape(message))


def test_folders_and_globs_give_their_data_files_in_natural_order():
    data = ["t/a/2.csv", "t/a/10.csv", "t/b.tsv.gz", "t/c.jsonl"]
    for name in [*data, "t/_SUCCESS", "t/.hidden.csv", "t/b.crc", "t/_temporary/1.csv", "_mine/[1].csv"]:
        write(name, "")
    for paths, expected in [
        (["t"], data),
        (["t/**"], data),
        (["t/*/*.csv"], data[:2]),
        ([Path("t/c.jsonl"), "t/a"], [data[3], *data[:2]]),
        (["_mine/*", "_mine/[1].csv"], ["_mine/[1].csv"] * 2),
    ]:
        assert [str(part.path) for part in find_parts(paths)] == expected


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "absent: No such file"),
        ("t/*.csv", "t/*.csv: No such file"),
        ("t", "t/notes.md: The file is not Parquet"),
        ("done", "done: No data file"),
        ("cut.parquet", "cut.parquet: "),
    ],
)
def test_nothing_is_skipped_silently(path, message):
    for name in ("t/notes.md", "done/_SUCCESS", "cut.parquet"):
        write(name, "x")
    with refused(message):
        find_parts([path])


def test_folders_give_columns():
    write("t/day=2/city=a%2Fb/0.parquet", {"x": [1, 2]})
    write("t/day=10/city=007/0.parquet", {"x": [3]})
    write("t/day=__HIVE_DEFAULT_PARTITION__/city=5/0.csv", "x\n4\n")
    parts = find_parts(["t"])
    assert parts[0].names() == parts[2].names() == ["x", "day", "city"]
    assert settle_types(parts, ["day", "city", "x"]) == {"day": INT, "city": TEXT, "x": INT}
    table = pa.concat_tables(batch.table for batch in batches_of(parts, {"day": None, "city": None}))
    assert table.to_pydict() == {"day": [2, 2, 10, None], "city": ["a/b", "a/b", "007", "5"]}


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        (
            TEXT,
            ["007", "NA", "null", "None", "", " ", 'a,"b"\r\n'],
            ["007", "NA", "null", "None", None, " ", 'a,"b"\r\n'],
        ),
        (INT, ["3.0", "", "-4", str(BIG), "1e+05", "NA", " 7 ", "nan"], [3, None, -4, BIG, 100000, None, 7, None]),
        (INT, ["1.200000000000000000e+01", "1.2345678E7"], [12, 12345678]),
        (pa.uint64(), [str(2**64 - 1)], [2**64 - 1]),
        # Just above half-way between two float32s, and exactly half-way as a float64.
        (FLOAT, ["1.00000005960464477539062501", "", "-inf", "NULL"], [1.0, None, -np.inf, None]),
        (BOOL, ["True", "false", "1", ""], [True, False, True, None]),
        (pa.list_(INT), [f"[1, {BIG}]", "[]", "", "[3.0,None, nan]"], [[1, BIG], [], None, [3, None, None]]),
        (pa.list_(TEXT), ['["a,b", "\\u00e9"]', "[]", "[null]", ""], [["a,b", "é"], [], [None], None]),
        (pa.list_(FLOAT, 2), ["", "[0.5, 1e2]"], [None, [0.5, 100.0]]),
    ],
)
def test_csv_is_read_as_the_type_asked_for(kind, cells, expected):
    column = read(as_csv(*cells), x=kind)["x"]
    assert (column.type, column.to_pylist()) == (kind, expected)


@pytest.mark.parametrize("sample", [0, 1, 64])
@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (TEXT, ['"007"', '""', "null", '"2024-01-02"'], ["007", "", None, "2024-01-02"]),
        (TEXT, ["7", "1.50", "true", str(2**70)], ["7", "1.50", "true", str(2**70)]),
        (INT, ["3.0", "null", "4"], [3, None, 4]),
        (INT, ["3.0", str(BIG)], [3, BIG]),
        (INT, [f'"{BIG}"', "5"], [BIG, 5]),
        (FLOAT, ["1", "1.00000005960464477539062501", "-Infinity"], [1.0, 1.0, -np.inf]),
        (BOOL, ["true", "null"], [True, None]),
        (pa.list_(INT), ["[1.0]", "[]", "null", f"[{BIG}, null]"], [[1], [], None, [BIG, None]]),
        (pa.list_(TEXT), ["[1]", '["a"]'], [["1"], ["a"]]),
    ],
)
def test_json_is_read_as_the_type_asked_for(monkeypatch, sample, kind, values, expected):
    monkeypatch.setattr(json_lines, "_SAMPLE_RECORDS", sample)
    column = read(as_json(*values), x=kind)["x"]
    assert (column.type, column.to_pylist()) == (kind, expected)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (INT, "1", "3.5"),
        (INT, "1.0", "3.5"),
        (INT, "1.0", f"{BIG}.0"),
        (INT, "1", "1.23E+17"),
        (INT, "1", str(2**63)),
        (pa.int8(), "1", "128"),
        (pa.uint32(), "1", "-1"),
        (FLOAT, "1", "1e39"),
        (pa.float64(), "1", "1e400"),
        (FLOAT, "1", "true"),
        (BOOL, "true", "2"),
        (pa.list_(INT), "[1, 2, 3]", "[1, 2.5]"),
        (pa.list_(INT), "[1]", "[[1]]"),
        (pa.list_(INT), "[1]", "1"),
        (pa.list_(INT, 2), "[1, 2]", "[1]"),
        (pa.list_(TEXT), '["a"]', '["\\ud800"]'),
    ],
)
def test_a_bad_cell_is_named(kind, good, bad):
    with refused("a.csv, line 4: x "):
        read(as_csv(good, good, bad, good), x=kind)
    with refused("a.jsonl, line 3: x "):
        read(as_json(good, good, bad, good), x=kind)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "a,b\n1,2\n", "a.csv: No column is named 'x'; the columns are 'a', 'b'."),
        ("a.parquet", {"a": [1]}, "a.parquet: No column is named 'x'; the columns are 'a'."),
        ("a.jsonl", '{"a": {"x": null}}', "a.jsonl: No record has a member 'x'; the first records have 'a'."),
        ("a.jsonl", '{"x": 1}\n\n{"x": 2', "a.jsonl, line 3: This is not valid JSON"),
        ("a.jsonl", '{"x": 1}\n' * 70 + '{"x": 2}{"x": 3}', "a.jsonl, line 71: This is not valid JSON"),
        ("a.jsonl", '{"x": 1, "x": 2}', "line 1: The member 'x' is given twice"),
        ("a.json", '[{"x": 1}]', "line 1: This is not a JSON object"),
        ("a.csv", "x,y\n1,2\n\n3\n", "a.csv, line 4: The header has 2 cells, and this row 1"),
        ("a.csv.gz", gzip.compress(b"x\n1\n" * 100, mtime=0)[:-12], "a.csv.gz: "),
        ("a.csv", "x\n1\n".encode("utf-16")[:-1], "a.csv: The text is damaged"),
    ],
)
def test_a_bad_file_is_named(name, content, message):
    with refused(message):
        read(write(name, content), x=INT)


@pytest.mark.parametrize("cell", ["['a', 'b']", "[1 2]", "a|b", '["a", 1]'])
def test_a_list_that_is_not_json_is_refused(cell):
    with refused("is not a JSON array"):
        read(as_csv(cell), x=pa.list_(TEXT))


def test_a_line_without_end_is_refused(monkeypatch, small_batches):
    monkeypatch.setattr(lines, "LONGEST_ROW", 1000)
    with refused("a.csv, line 3: A line may have at most"):
        read(write("a.csv", "x\n1\n" + "1" * 5000), x=TEXT)


def test_a_member_may_be_absent_from_a_file_if_another_has_it():
    write("t/1.jsonl", '{"a": 1}\n')
    write("t/2.jsonl", '{"a": 2}\n{"é x": null}\n{"\\u00e9": 5}\n')
    parts = find_parts(["t"])
    with refused("No record has a member 'b'"):
        check_columns(parts, ["a", "b"])
    check_columns(parts, ["é", "é x"])
    assert [batch.table["é"].to_pylist() for batch in batches_of(parts, {"é": INT, "é x": INT})] == [
        [None],
        [None, None, 5],
    ]


def test_only_an_empty_line_is_no_row():
    assert read(write("a.tsv", "x\ty\n\n\t\n1\t2\n \n"), x=INT)["x"].to_pylist() == [None, 1]
    assert read(write("b.csv", 'x\n\n1\n""\n'), x=INT)["x"].to_pylist() == [None, 1, None]


def test_a_space_after_each_separator_is_not_data():
    table = read(write("a.csv", "n, x, label\n1, red, 0\n2, , 1\n"), x=TEXT, label=None)
    assert table.to_pydict() == {"x": ["red", None], "label": [0, 1]}
    assert read(write("b.csv", "n,x\n1, red\n"), x=TEXT)["x"].to_pylist() == [" red"]
    with refused("c.csv, line 2: x ' \"red\"' has a space before its quotes"):
        read(write("c.csv", 'n, x\n1, "red"\n'), x=TEXT)


def test_options_settle_a_text_file():
    parts = find_parts([write("a.tsv", '"é"\t1\n'.encode("cp1252"))], TextOptions("cp1252", "none", no_header=True))
    assert batches_of(parts, {"1": TEXT})[0].table.to_pydict() == {"1": ['"é"']}


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["0", "1", ""], INT, [0, 1, None]),
        (["12", "007"], TEXT, ["12", "007"]),
        (["+1555", "1"], TEXT, ["+1555", "1"]),
        (["0.5", "1", "1e-05"], pa.float64(), [0.5, 1.0, 1e-05]),
        (["0.5", str(BIG)], TEXT, ["0.5", str(BIG)]),
        ([str(2**63)], pa.uint64(), [2**63]),
        ([str(2**64)], TEXT, [str(2**64)]),
        (["12e34", "1"], TEXT, ["12e34", "1"]),
        (["True", "False"], BOOL, [True, False]),
        (["NA", "1"], TEXT, ["NA", "1"]),
        ([""], TEXT, [None]),
    ],
)
def test_a_carried_column_changes_no_value(cells, kind, expected):
    column = read(as_csv(*cells), x=None)["x"]
    assert (column.type, column.to_pylist()) == (kind, expected)


@pytest.mark.parametrize(
    ("values", "kind"),
    [([0, 1], INT), (["1", "2"], TEXT), ([1, 0.5], pa.float64()), ([[1], [], None], pa.list_(INT)), ([True], BOOL)],
)
def test_a_carried_member_keeps_its_kind(values, kind):
    column = read(as_json(*map(json.dumps, values)), x=None)["x"]
    assert (column.type, column.to_pylist()) == (kind, values)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(("first", "late"), [("1", "007"), ("1", "0.5"), ("1", "NA"), ("0.5", str(BIG))])
@pytest.mark.parametrize("pass_the_type", [False, True])
def test_a_late_cell_that_does_not_fit_says_what_to_do(first, late, pass_the_type):
    parts = find_parts([as_csv(*[first] * 50, late)])
    types = settle_types(parts, ["x"])
    with pytest.raises(FileError, match=r"a\.csv, line 52: x .* declare it"):
        batches_of(pickle.loads(pickle.dumps(parts)), types if pass_the_type else {"x": None})


@pytest.mark.parametrize(
    ("suffix", "one", "other", "expected"),
    [
        ("csv", "x\n1\n", "x\n0.5\n", pa.array([1.0, 0.5])),
        ("csv", "x\n1\n", "x\n01\n", pa.array(["1", "01"])),
        ("csv", "x\n", "x\n1\n", pa.array([1])),
        ("jsonl", '{"y": 1}', '{"x": 2}', pa.array([None, 2])),
        ("parquet", {"x": pa.array([1], pa.int32())}, {"x": [BIG]}, pa.array([1, BIG])),
        ("parquet", {"x": [None]}, {"x": [b"\xff"]}, pa.array([None, b"\xff"])),
        ("parquet", {"x": pa.array(["a"]).dictionary_encode()}, {"x": ["b"]}, pa.array(["a", "b"])),
    ],
)
def test_types_are_settled_for_all_files(suffix, one, other, expected):
    parts = find_parts([write(f"1.{suffix}", one), write(f"2.{suffix}", other)])
    assert settle_types(parts, ["x"]) == {"x": expected.type}
    assert pa.concat_arrays([batch.table["x"].chunk(0) for batch in batches_of(parts, {"x": None})]) == expected


def test_stored_types_that_disagree_are_refused():
    with refused("2.parquet: The column 'x' is string here, and int64"):
        settle_types(find_parts([write("1.parquet", {"x": [1]}), write("2.parquet", {"x": ["a"]})]), ["x"])


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("group", [1, 7, 100])
def test_parquet_parts_are_read_apart(monkeypatch, group):
    words = [None if number % 9 == 0 else f"w{number % 4}" for number in range(95)]
    frame = pd.DataFrame({"n": np.arange(95, dtype=np.int16), "w": words, "l": [[1, 2]] * 95}, range(100, 195))
    frame.to_parquet("a.parquet", row_group_size=group)
    parts = pickle.loads(pickle.dumps(find_parts(["a.parquet"])))
    assert len(parts) == {1: 10, 7: 7, 100: 1}[group]
    monkeypatch.chdir("/")
    columns = {"w": TEXT, "n": FLOAT, "index": None, "l": None}
    with ThreadPoolExecutor(4) as pool:
        batches = [
            b for some in pool.map(lambda part: batches_of([part], columns, coded=["w", "n"]), parts) for b in some
        ]
    assert max(len(batch.table) for batch in batches) == {1: 10, 7: 7, 100: 10}[group]
    assert [batch.where(row) for batch in batches for row in range(len(batch.table))] == [
        f"a.parquet, row {number}" for number in range(1, 96)
    ]
    table = pa.concat_tables(batch.table for batch in batches)
    assert table.to_pydict() == {"w": words, "n": [*range(95)], "index": [*range(100, 195)], "l": [[1, 2]] * 95}
    assert (pa.types.is_dictionary(table["w"].type), table["n"].type) == (True, pa.int16())


@pytest.mark.parametrize("column", [["a" * 5000] * 300, [[7] * 600] * 300, [f"{n:5000}" for n in range(300)]])
@pytest.mark.parametrize("coded", [(), ["x"]])
def test_wide_rows_make_short_batches(monkeypatch, column, coded):
    monkeypatch.setattr(base, "BATCH_BYTES", 100_000)
    parts = find_parts([write("a.parquet", {"x": column})])
    batches = batches_of(parts, {"x": TEXT}, coded=coded)
    assert max(batch.table.nbytes for batch in batches) < 110_000
    assert [cell for batch in batches for cell in batch.table["x"].to_pylist()] == column


def test_a_parquet_file_without_rows_has_columns_and_no_batch():
    pq.ParquetWriter("a.parquet", pa.schema({"x": INT})).close()
    [part] = find_parts(["a.parquet"])
    assert (part.names(), list(part.batches({"x": INT}))) == (["x"], [])


def test_a_parquet_file_that_changes_is_refused():
    parts = find_parts([write("a.parquet", {"x": [1]})])
    write("a.parquet", {"x": [1, 2, 3]})
    with refused("a.parquet: The file changed"):
        batches_of(parts, {"x": INT})


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("seed", range(12))
def test_random_text_comes_back_with_its_lines(seed):
    generator = random.Random(seed)
    ending, encoding = generator.choice(["\n", "\r\n", "\r"]), generator.choice(["utf-8", "utf-8-sig", "utf-16"])
    cells = ["".join(generator.choices('ab é\ufeff",\n\r', k=generator.choice([1, 3, 60]))) for _ in range(60)]
    text, starts = f"x,n{ending}", []
    for number, cell in enumerate(cells):
        starts.append(len(re.findall("\r\n?|\n", text)) + 1)
        written = '"' + cell.replace('"', '""') + '"' if re.search('[",\r\n]', cell) else cell
        text += f"{written},{number}" + ending * generator.choice([1, 1, 2])
    [part] = find_parts([write("a.csv.gz", gzip.compress(text.encode(encoding)))], TextOptions(quoting="csv"))
    batches = list(part.batches({"n": INT, "x": TEXT}))
    assert pa.concat_tables(batch.table for batch in batches).to_pydict() == {"n": [*range(60)], "x": cells}
    assert [batch.where(row) for batch in batches for row in range(len(batch.table))] == [
        f"a.csv.gz, line {start}" for start in starts
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.bz2", "a.jsonl.gz"])
def test_what_pandas_writes_needs_no_python_for_a_row(monkeypatch, name):
    monkeypatch.delattr(json_lines.JsonLinesPart, "_by_python")
    frame = pd.DataFrame({"gaps": [1, None] * 100, "id": [BIG, 2] * 100, "tags": [[1, 2], []] * 100, "w": ["07"] * 200})
    if "json" in name:
        frame.to_json(name, orient="records", lines=True)
    else:
        frame.to_csv(name, sep="\t" if "tsv" in name else ",")
    [part] = find_parts([name])
    [batch] = part.batches({"gaps": INT, "id": INT, "tags": pa.list_(INT), "w": TEXT})
    assert batch.table.to_pydict() == frame.to_dict("list") | {"gaps": [1, None] * 100}
    assert (batch.size, part.names()[-4:]) == (part.size, list(frame))
