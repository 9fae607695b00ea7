"""load, dump and ls, against a real server."""

import codecs
import csv
import gzip
import random
import signal
import subprocess
import sys
import time
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from opserve_client import Index, Map
from opserve_client._command import main
from opserve_client._reader import base, lines
from tests.servers import clean_environment, wait_until

BIG = 2**53 + 1
CLEAN = f"id,title,row\n7,a,1\n{BIG},b,2\n-5,c,3\n"
LIVE = {1: 1}
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.fixture
def command(server, capfd, monkeypatch):
    """Runs the command in this process, and gives its status and all that it printed."""
    monkeypatch.setenv("OPSERVE_URL", server.url)
    before = signal.getsignal(signal.SIGTERM)
    yield lambda *arguments: (main(list(map(str, arguments))), "".join(capfd.readouterr()))
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def load(command, session, tmp_path):
    def run(content, *flags):
        path = tmp_path / "file"
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return command("load", session, "m", path, "--key", "id", "--value", "row", *flags)

    return run


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 256)
    monkeypatch.setattr(base, "BATCH_ROWS", 30)


def names(stored):
    return [blob.name for blob in stored.blobs()]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("id,title,row", '"ID"," Title","Row "'),
        CLEAN.replace(",c,", ',"c,\n""c""",'),
        CLEAN.replace(",c,", ',"c,\n""c""",').replace(",", "\t"),
        CLEAN.replace(",a,", ',"a" b,').replace(",c,", ',"c, d",'),
        CLEAN.replace(",a,", ',"a,'),
        CLEAN.replace(",a,", ',"a,').replace(",b,", ',"b",').replace(",", "\t"),
        CLEAN.replace(",a,", ',"a,').replace(",c,", ',c",').replace(",", "\t"),
        CLEAN.replace(",1\n", ",1.0\n"),
        CLEAN.encode().replace(b",c,", b",caf\xe9,"),
        "\ufeff" + CLEAN,
        "Items; by id, as exported\n\n" + CLEAN,
        "Items,,\n,,\n" + CLEAN,
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16-be"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "   ").replace("\n", " \n  "),
        f'id,row,"long\ntitle"\n7,1,a\n{BIG},2,b\n-5,3,c\n',
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(load, stored, content):
    assert load(content) == (0, f"Loaded 3 keys (int64 to int64) into {stored.name}/m.\n")
    assert stored.get("m").to_dict() == {7: 1, BIG: 2, -5: 3}
    assert names(stored) == ["m"]


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("id,row\n12,1\n007,2\n7,3\n", [], {"12": 1, "007": 2, "7": 3}),
        ("id,row\nNA,1\nnull,2\n'80s,3\n#a\\x41,4\n", [], {"NA": 1, "null": 2, "'80s": 3, "#a\\x41": 4}),
        ("id,row\n12,1\n a,2\n", ["--key-dtype", "string"], {"12": 1, " a": 2}),
        ("id,row\n007,1\n", ["--key-dtype", "int32"], {7: 1}),
        ("id,row\n1,\n2,5\n,6\n", ["--skip-empty"], {2: 5}),
        ("id,row\n1,5\n1,6\n", ["--on-duplicate", "last"], {1: 6}),
        ("id,row\né,1\n".encode("cp1252"), ["--encoding", "cp1252"], {"é": 1}),
        ("Items\nid\trow\né\t1\n".encode("utf-16"), ["--encoding", "utf-16"], {"é": 1}),
        ("Item Id,row\n1,2\n", ["--key", "item_id"], {1: 2}),
        ("id,row", [], {}),
        ("id,row\n+15550100,+1\n15550100,2\n", [], {"+15550100": 1, "15550100": 2}),
        ("id,row\n-07,1\n-7,2\n", [], {"-07": 1, "-7": 2}),
        ("id,row\n+7,1\n", ["--key-dtype", "int64"], {7: 1}),
        ('id,row\n" ",0\na,1\n', ["--key-dtype", "string"], {" ": 0, "a": 1}),
        ('id,row\n" ",0\na,1\n', [], {" ": 0, "a": 1}),
        ('"id","row"\n99999,0\n1e+05,1\n1.2e+07,2e+05\n', [], {99999: 0, 100000: 1, 12000000: 200000}),
        (f"id,row\n7,1\n{2**63},2\n", [], {7: 1, 2**63: 2}),
        (",id\n0,a\n1,b\n", ["--value", "index"], {"a": 0, "b": 1}),
        ("/m/a\t0\n/m/b,c\t1\n", ["--no-header", "--key", "1", "--value", "2"], {"/m/a": 0, "/m/b,c": 1}),
        ("5 x a\n6 y b\n", ["--no-header", "--key", "3", "--value", "1"], {"a": 5, "b": 6}),
        ("a,b;1\n", ["--no-header", "--key", "1", "--value", "2", "--separator", ";"], {"a,b": 1}),
        ({"id": pa.array([7, 2**63 + 5], pa.uint64()), "row": [0, 1]}, [], {7: 0, 2**63 + 5: 1}),
        ({"id": pa.array([b"FR", b"DE"], pa.binary(2)), "row": [0, 1]}, [], {"FR": 0, "DE": 1}),
        ({"id": pa.array([uuid.UUID(UUID).bytes], pa.uuid()), "row": [4]}, [], {UUID: 4}),
        ("id,row\ntotal,1\na,2\n", [], {"total": 1, "a": 2}),
        ("id,row\na,1\nTotal,1\n", ["--key-dtype", "string"], {"a": 1, "Total": 1}),
        ({"ID": pa.array([BIG], pa.uint64()), "row": [2.0]}, [], {BIG: 2}),
        ({"id": pa.array(["7", ""]).dictionary_encode(), "row": ["1", "2"]}, [], {"7": 1, "": 2}),
        ({"id": [Decimal(BIG)], "row": pa.array([1], pa.int8())}, ["--key-dtype", "string"], {str(BIG): 1}),
    ],
)
def test_what_a_file_means(load, stored, content, flags, expected):
    status, printed = load(content, *flags)
    assert status == 0, printed
    assert stored.get("m").to_dict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nid,row\n1,2\n\n  \n3,\n", "line 7: row is empty"),
        ("id,row,title\n1,2,a\n,,b\n", "line 3: id is empty"),
        ("id,row\n1,2\n3,4\n\n1,5\n", "line 5: id 1 is in an earlier row"),
        ("id,row\n1,2\n1.23E+17,3\n", "line 3: id '1.23E+17' has an exponent"),
        ("id;row\n1,23E+17;3\n", "line 2: id '1,23E+17' has an exponent"),
        ("id,row\n1,2\n2,3\nN/A,4\n", "line 4: id 'N/A' is not an integer"),
        ("id,row\n1,1.000\n", "line 2: row '1.000' is not an integer"),
        ("id,row\n1,0x10\n", "line 2: row '0x10' is not an integer"),
        (f"id,row\n{BIG}.0,1\n", "line 2: id"),
        (f"id,row\n1,1\n{2**64},2\n", f"line 3: id '{2**64}' is not an integer that fits uint64"),
        ("id,row\n1,1\n1.23457E+11,2\n", "line 3: id '1.23457E+11' has an exponent"),
        ("id,row\n1,1\n1.23457e+11,2\n", "line 3: id '1.23457e+11' has an exponent"),
        ("id,row\n1,0.25\n", "line 2: row '0.25' is not an integer in plain digits (the map 'm' has int64 values"),
        ("id,row\n1,2\n ,3\n", "line 3: id is empty"),
        ("7\t0\n8\t1\n", "pass --no-header"),
        ("id,row\n1,2\n3,4,5\n6,7,8\n", "line 3: The header has 2 cells, and this row 3"),
        ('id,row,title\n1,2,"a, b\n3,4,b\n', "line 2: A quote is never closed"),
        ("id,row\n1,\x1b[2J\n", r"line 2: row '\x1b[2J'"),
        (b"id,row\n1,1\n\xe9,2\n", "line 3: id b'\\xe9' is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
        ("item;row\n1;2\n", "the columns are 'item', 'row'"),
        ("id,row,row\n1,2,3\n", "2 columns are named 'row'"),
        ("", "The file is empty"),
        ("id,row\n", "--allow-empty"),
        ("id,row\na,1\n", "say which you mean with --key-dtype"),
        (b"PAR1 cut short", "Parquet"),
        ({"id": [1, None], "row": [1, 2]}, "row 2: id is empty"),
        ({"id": [1, 2], "row": [1, float("nan")]}, "row 2: row is empty"),
        ({"id": [1, 2], "row": [1, 2.5]}, "row 2: row 2.5 is not an integer"),
        ({"id": [1.0, 2.0**53], "row": [1, 2]}, "row 2: id 9007199254740992.0 is stored as a float"),
        ({"id": pa.array([2**24], pa.float32()), "row": [1]}, "row 1: id 16777216.0 is stored as a float"),
        ({"id": [b"FR", b"\xff\xfe"], "row": [1, 2]}, "row 2: id b'\\xff\\xfe' is not UTF-8"),
        ({"id": [1], "row": [[0.5, 1.5]]}, "row 1: row [0.5, 1.5] is a list (the map 'm' has int64 values; see"),
        ({"id": [1], "row": ["red"]}, "row 1: row 'red' is not an integer in plain digits (the map 'm' has int64"),
        ({"id": [True], "row": [1]}, "must hold integers or text; got bool"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(load, stored, content, message):
    live = stored.put("m", LIVE)
    status, printed = load(content)
    assert (status, printed.count("\n")) == (1, 1)
    assert message in printed
    assert stored.blobs() == [live]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("5,0", "is in an earlier row"),
        ("0999,0", "would lose its leading zero"),
        ("+999,0", "or sign"),
        ("999,", "is empty"),
        ("9", "cells"),
    ],
)
@pytest.mark.usefixtures("small_batches")
def test_rows_are_counted_across_batches(load, stored, last, message):
    live = stored.put("m", LIVE)
    status, printed = load("Title\nid,row\n" + "".join(f"{n},{n}\n \n\n" for n in range(200)) + last)
    assert status == 1
    assert "line 603: " in printed
    assert message in printed
    assert stored.blobs() == [live]


@pytest.mark.usefixtures("small_batches")
def test_batches_keep_their_order_and_the_old_map_can_be_kept(load, stored):
    stored.put("m", LIVE)
    keys = random.Random(1).sample(range(10**6), 100)
    assert load({"id": keys, "row": pa.array(range(100), pa.int32())}, "--previous", "old")[0] == 0
    loaded = stored.get("m")
    assert (loaded.keys.tolist(), loaded.values.tolist(), loaded.values.dtype) == (keys, list(range(100)), np.int32)
    assert stored.get("old").to_dict() == LIVE


@pytest.mark.parametrize(
    ("content", "flags", "keys"),
    [
        ('id\trow\n"Blue\t0\ncat\t1\n12"\t2\n', [], ['"Blue', "cat", '12"']),
        ('id\trow\n"\t0\ncat\t1\n"s\t2\n', [], ['"', "cat", '"s']),
        ('id\trow\r\n!\t0\r\n"\t1\r\ndog\t2', [], ["!", '"', "dog"]),
        ('id,row\n"Blue" hat,0\n12",1\n', [], ['"Blue" hat', '12"']),
        ('id,row\n"a",0\n"12""",1\n"b\nc",2\n', [], ["a", '12"', "b\nc"]),
        ('\ufeff"id"\t"row"\n"a"\t0\n', [], ["a"]),
        ('id\trow\n"a\tb"\t0\n"c"\t1\n', [], ["a\tb", "c"]),
        ('id\trow\n"12"""\t0\n', ["--quoting", "csv"], ['12"']),
        ('id\trow\n"12"""\t0\n', ["--quoting", "none"], ['"12"""']),
        ('id,row\n"a,0\nb",0\n', ["--quoting", "csv"], ["a,0\nb"]),
        ('id,row\n"a,0\nb",1\n', ["--quoting", "none"], ['"a', 'b"']),
    ],
)
def test_a_quote_that_wraps_no_cell_is_text(load, stored, content, flags, keys):
    status, printed = load(content, *flags)
    assert status == 0, printed
    assert stored.get("m").to_dict() == {key: row for row, key in enumerate(keys)}


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ('id\trow\na\t0\n"b"\t1\n', [], "line 3: id '\"b\"' can be read in two ways"),
        ('id,row\n"a",0\n"b" c,1\n', [], "line 2: id '\"a\"' can be read in two ways"),
        ('Title\nid,row\n"a\nb",0\n"Blue,1\ncat,2\n12",3\n', [], "line 5: Quotes join 3 lines"),
        ('"id"\t"row"\n"Blue\t0\n12"\t1\n', [], "line 2: Quotes join 2 lines"),
        ('id,row\n"a,b",0\n"Blue" hat,1\n', [], "line 3: A quote closes before the end"),
        ('id,row,title\na,0,"x, y\nb,1,"z"\n', [], "line 2: A quote closes before the end"),
        ('id\trow\n"\t0\na\t1\n', ["--quoting", "csv"], "line 2: A quote is never closed"),
    ],
)
def test_quotes_in_doubt_are_refused_with_the_option(load, content, flags, message):
    status, printed = load(content, *flags)
    assert status == 1
    assert message in printed
    assert "--quoting" in printed


def test_quotes_do_not_hide_a_bad_row(load):
    status, printed = load('id\trow\n"\t0\nbad\n12"\t2\n')
    assert status == 1
    assert "line 3: The header has 2 cells" in printed


@pytest.mark.usefixtures("small_batches")
def test_a_vocabulary_loads_whole(load, stored):
    tokens = ['"', *(f"word{number}" for number in range(500)), '##"', "end"]
    assert load("id\trow\n" + "".join(f"{token}\t{row}\n" for row, token in enumerate(tokens)))[0] == 0
    assert stored.get("m").keys.tolist() == tokens


@pytest.fixture
def load_named(command, session, tmp_path):
    def run(file_name, content, *flags):
        (tmp_path / file_name).write_bytes(content.encode() if isinstance(content, str) else content)
        return command("load", session, "m", tmp_path / file_name, *flags)

    return run


@pytest.mark.parametrize(
    ("file_name", "content", "flags", "expected"),
    [
        ("v.txt", '[PAD]\n"\n,\nkey\n \nsum', [], {"[PAD]": 0, '"': 1, ",": 2, "key": 3, " ": 4, "sum": 5}),
        ("v.txt", "\ufeff\r\nnew york\r\n\u2028\r\n\r\n", [], {"new york": 1, "\u2028": 2}),
        ("v.txt", "é\nb\n".encode("utf-16"), [], {"é": 0, "b": 1}),
        ("v.txt.gz", gzip.compress(b"30\n10\n", mtime=0), [], {30: 0, 10: 1}),
        ("v.txt", "key value\na 5\n", [], {"a": 5}),
        ("v.txt", "org remap\nA1 5\n", ["--key", "org", "--value", "remap"], {"A1": 5}),
        ("v.txt", "a\t5\n", ["--no-header"], {"a": 5}),
        ("v.json", '{"key": 0, "value": 1, " a": 2, "": 3}', [], {"key": 0, "value": 1, " a": 2, "": 3}),
        ("v.json", f'{{\n  "{BIG}": {BIG},\n  "7": 2.0\n}}\n', [], {BIG: BIG, 7: 2}),
        ("v.json", '{"key": "7", "value": 5}\n', [], {"7": 5}),
        ("v.json", f'{{"key": {BIG}, "value": 5}}\n{{"value": 6.0, "key": 8}}', [], {BIG: 5, 8: 6}),
    ],
)
def test_vocabularies_as_they_are_published(load_named, stored, file_name, content, flags, expected):
    status, printed = load_named(file_name, content, *flags)
    assert status == 0, printed
    assert stored.get("m").to_dict() == expected


@pytest.mark.parametrize(
    ("file_name", "content", "flags", "message"),
    [
        ("v.txt", "a\t5\nb\t6\n", [], "pass --no-header"),
        ("v.txt", "a\nb\na\n", [], "v.txt, line 3: key 'a' is in an earlier row"),
        ("v.csv", "a,b;1\n", ["--no-header"], "say which with --separator"),
        ("v.json", '{"a": 0, "a": 1}', [], "v.json, member 2: key 'a' is in an earlier row"),
        ("v.json", '{"a": 0.5}', ["--kind", "index"], "member 1: value '0.5' is not an integer"),
        ("v.json", '{"a": [1, 2]}', ["--kind", "index"], "must hold integers; got list"),
        ("v.json", '{\n"a": 0,\n"b" 1}', [], "v.json, line 3: This is not valid JSON"),
        ("v.json", "", [], "The file is empty"),
        ("v.json", '["a", "b"]', [], "not a JSON object"),
        ("v.json", '{"a": 0, "b": 1}', ["--kind", "index"], "key 'a' has the id 0, and would get 1"),
        ("v.csv", "key,value\na,2\nb,1\n", ["--kind", "index"], "line 2: key 'a' has the id 2, and would get 1"),
        ("v.csv", "a\nkey\nb\n", ["--kind", "index"], "pass --no-header"),
        ("v.txt", "a\nb\na\n", ["--kind", "index"], "line 3: key 'a' is in an earlier row"),
    ],
)
def test_a_vocabulary_in_doubt_is_refused(load_named, stored, file_name, content, flags, message):
    live = stored.put("other", LIVE)
    status, printed = load_named(file_name, content, *flags)
    assert (status, printed.count("\n"), stored.blobs()) == (1, 1, [live])
    assert message in printed


def test_a_folder_is_one_table(command, stored, tmp_path):
    (tmp_path / "_SUCCESS").touch()
    for number, key in ((10, 2**63), (2, 7)):
        table = pa.table({"key": pa.array([key], pa.uint64()), "value": [float(number)]})
        pq.write_table(table, tmp_path / f"part-{number}.snappy.parquet")
    assert command("load", stored.name, "m", tmp_path)[0] == 0
    assert list(stored.get("m").to_dict().items()) == [(7, 2), (2**63, 10)]


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 9, 2), pd.Index([5, 7]), pd.RangeIndex(5, 9, 2, name="Index")])
def test_the_index_of_pandas_is_a_column(command, stored, tmp_path, index):
    pd.DataFrame({"key": ["a", "b"]}, index).to_parquet(tmp_path / "m.parquet")
    assert command("load", stored.name, "m", tmp_path / "m.parquet", "--value", "index")[0] == 0
    assert stored.get("m").to_dict() == {"a": 5, "b": 7}


@pytest.mark.parametrize(
    ("file_name", "content", "flags"),
    [
        ("v.txt", "b c\na d\n", []),
        ("v.csv", "key\nb c\n\na d\n", []),
        ("v.csv", "b c\na d\nb c\n", ["--no-header", "--on-duplicate", "first"]),
        ("v.csv", "key,value\nb c,9\na d,0\n", ["--key", "key"]),
        ("v.json", '{"b c": 1, "a d": 2}', []),
    ],
)
def test_an_index_numbers_its_keys_in_the_file_s_order(load_named, stored, file_name, content, flags):
    status, printed = load_named(file_name, content, "--kind", "index", *flags)
    assert status == 0, printed
    assert (stored.get("m").keys.tolist(), stored.get("m").frozen) == (["b c", "a d"], False)


@pytest.mark.parametrize("file_name", ["out.csv", "out.parquet"])
@pytest.mark.usefixtures("small_batches")
def test_an_index_loads_back_and_keeps_the_settings_of_the_one_it_replaces(command, stored, tmp_path, file_name):
    keys = ["=1", "007", *(f"word{number}" for number in range(100, 0, -1))]
    stored.put("m", Index(np.array(keys, object)))
    stored.put("live", Index(np.array(["old"], object), frozen=True, max_elements=500))
    assert command("dump", stored.name, "m", tmp_path / file_name)[0] == 0
    for name, flags in (("live", ["--previous", "old"]), ("live", ["--previous", "old"]), ("new", ["--frozen"])):
        status, printed = command("load", stored.name, name, tmp_path / file_name, "--kind", "index", *flags)
        assert status == 0, printed
        assert (stored.get(name).keys.tolist(), stored.get(name).frozen) == (keys, True)
    assert (stored.get("live").max_elements, stored.get("old").keys.tolist()) == (500, ["old"])
    assert "pass --kind index" in command("load", stored.name, "live", tmp_path / file_name)[1]


def test_a_totals_row_is_no_key(load):
    status, printed = load("id,row\na,1\nb,2\nTotal,3\n\n")
    assert status == 1
    assert "line 4: id 'Total' looks like a totals row" in printed


def test_a_damaged_parquet_dump_is_refused(command, stored, tmp_path):
    path, key = tmp_path / "out.parquet", 0x1122334455667788
    live = stored.put("m", {1: 1, key: 2, 2**62: 3})
    assert command("dump", stored.name, "m", path)[0] == 0
    content, written = path.read_bytes(), key.to_bytes(8, "little")
    assert content.count(written) == 1
    path.write_bytes(content.replace(written, (key + 1).to_bytes(8, "little")))
    status, printed = command("load", stored.name, "m", path)
    assert status == 1
    assert "checksum" in printed
    assert stored.blobs() == [live]


@pytest.mark.parametrize("old", [{"a": 1}, {"a": 1, "b": 3}, {"a": 1, "c": 2}])
def test_a_repeated_load_keeps_the_map_to_roll_back_to(load, stored, old):
    stored.put("old", {"older": 0})
    stored.put("m", old)
    for rows in ("a,1\nb,2\n", "a,1\nb,2\n", "b,2\na,1\n"):
        assert load("id,row\n" + rows, "--previous", "old")[0] == 0
        assert (stored.get("m").to_dict(), stored.get("old").to_dict()) == ({"a": 1, "b": 2}, old)
    assert names(stored) == ["m", "old"]


def test_previous_replaces_only_a_map(load, stored):
    before = [stored.put("m", LIVE), stored.put("old", Index(np.array([5])))]
    status, printed = load(CLEAN, "--previous", "old")
    assert (status, stored.blobs()) == (1, before)
    assert "--previous replaces only a map" in printed


def test_only_abandoned_staging_blobs_are_swept(load, stored):
    abandoned, in_use = (f".staging/{int(time.time()) - age}-{'0' * 16}" for age in (25 * 3600, 3600))
    for name in (abandoned, in_use, ".staging/mine"):
        stored.put(name, LIVE)
    assert load(CLEAN)[0] == 0
    assert names(stored) == [in_use, ".staging/mine", "m"]


def start_slow_load(server, session, path, value):
    """A process that loads 300 keys, ten for each line that it is given."""
    pq.write_table(pa.table({"key": range(300), "value": [value] * 300}), path)
    program = """
import sys
from opserve_client._command import run_and_exit
from opserve_client._files import pairs
from opserve_client._reader import base
base.BATCH_ROWS, batches = 10, pairs.PairFile.__iter__
pairs.PairFile.__iter__ = lambda file: (batch for batch, _ in zip(batches(file), sys.stdin))
run_and_exit()
"""
    arguments = [sys.executable, "-c", program, "load", session, "m", path, "--url", server.url]
    process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=clean_environment())
    process.stdin.write(b"\n\n")
    process.stdin.flush()
    return process


def wait_for_staging(stored, count):
    wait_until(lambda: [blob.size for blob in stored.blobs() if blob.name != "m"] == [20] * count, seconds=60)


def test_an_interrupted_load_leaves_nothing_behind(server, stored, tmp_path):
    live = stored.put("m", LIVE)
    with start_slow_load(server, stored.name, tmp_path / "a", 1) as process:
        wait_for_staging(stored, 1)
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (130, b"opserve-client: Interrupted.\n")
    assert stored.blobs() == [live]


def test_two_loads_at_once_do_not_mix(server, stored, tmp_path):
    stored.put("m", LIVE)
    with (
        start_slow_load(server, stored.name, tmp_path / "a", 1) as first,
        start_slow_load(server, stored.name, tmp_path / "b", 2) as second,
    ):
        wait_for_staging(stored, 2)
        for process, value in ((second, 2), (first, 1)):
            process.communicate(b"\n" * 28, timeout=60)
            assert process.returncode == 0
            assert stored.get("m").to_dict() == dict.fromkeys(range(300), value)
    assert names(stored) == ["m"]


AWKWARD = ["=1+1", "+1", "-1", "@a", "\t=1", " =1", "007", "7", "1.23E+17", "TRUE", "SEPT2", "", " ", "'", "'=a"]
AWKWARD += ["a,b", 'a"b', "a\nb", "a\r", "a\0", "a\x1b[2J", "a\x9b", "a\u202e", "a\\x41", "a\\", "é😀", "NA", "plain "]


def random_keys():
    generator = random.Random(2)
    alphabet = "a1'\"\\xu0,;=\n\r\0 é\ufeff\u2028\U000e0001\U0010ffff"
    return list({"".join(generator.choices(alphabet, k=generator.randrange(7))): 0 for _ in range(2000)})


@pytest.mark.parametrize("file_name", ["out.csv", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize(
    "keys",
    [
        np.array(AWKWARD, object),
        np.array(random_keys(), object),
        np.array(["1", "2"], object),
        np.array([], object),
        np.array([-(2**63), 2**63 - 1, BIG]),
        np.array([-1, 0], np.int32),
    ],
    ids=["awkward", "random", "digits", "empty", "int64", "int32"],
)
def test_a_dump_loads_back_to_the_same_map(command, stored, tmp_path, keys, file_name):
    values = np.arange(len(keys), dtype=np.int64 if keys.dtype == np.int32 else np.int32) - 1
    stored.put("m", Map(keys, values))
    assert command("dump", stored.name, "m", tmp_path / file_name)[0] == 0
    status, printed = command("load", stored.name, "copy", tmp_path / file_name)
    assert status == 0, printed
    copy = stored.get("copy")
    assert (copy.keys.dtype, copy.keys.tolist()) == (keys.dtype, keys.tolist())
    assert (copy.values.dtype, copy.values.tolist()) == (values.dtype, values.tolist())
    assert [path.name for path in tmp_path.iterdir()] == [file_name]


@pytest.mark.parametrize("file_name", ["m.csv", "m.parquet"])
def test_uint64_keys_load_back(command, stored, tmp_path, file_name):
    stored.put("m", Map(np.array([2**64 - 1, 7], np.uint64), np.array([1, 2])))
    assert command("dump", stored.name, "m", tmp_path / file_name)[0] == 0
    status, printed = command("load", stored.name, "copy", tmp_path / file_name)
    assert status == 0, printed
    assert stored.get("copy").to_dict() == {2**64 - 1: 1, 7: 2}


def test_dumped_text_stays_text(command, stored, tmp_path):
    stored.put("m", dict.fromkeys(AWKWARD, 1))
    _, printed = command("dump", stored.name, "m")
    assert printed.replace("\n", "").isprintable()
    header, *rows = csv.reader(printed.splitlines())
    assert header == ["key:string", "value"]
    written = {key: cell for key, (cell, _) in zip(AWKWARD, rows, strict=True)}
    assert all(cell[0] == "'" or cell[0].isalpha() for cell in written.values())
    assert [written[key] for key in ("007", "TRUE", "SEPT2", "a\nb", "NA")] == [
        "'007",
        "'TRUE",
        "'SEPT2",
        r"a\x0ab",
        "NA",
    ]
    command("dump", stored.name, "m", tmp_path / "out.csv.gz")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == codecs.BOM_UTF8 + printed.encode()


def test_ls(command, stored):
    blobs = [stored.put("m", LIVE), stored.put("t", np.zeros((2, 3), np.int8)), stored.put("w", Index(np.array(["a"])))]
    assert stored.name in command("ls")[1].split()
    assert [line.split() for line in command("ls", stored.name)[1].splitlines()[1:]] == [
        ["m", "map", "int64", "to", "int64", "1", "16", blobs[0].version],
        ["t", "tensor", "int8[2,", "3]", "6", "6", blobs[1].version],
        ["w", "index", "string", "1", str(blobs[2].bytes), blobs[2].version],
    ]


def test_other_failures_are_one_line(command, load, stored, tmp_path):
    stored.put("m", [1])
    for (status, printed), message in [
        (load(CLEAN), "replaces only a map"),
        (command("dump", stored.name, "m"), "is not a map"),
        (command("dump", stored.name, "absent"), "absent"),
        (command("load", stored.name, "n", tmp_path / "absent.csv"), "No such file"),
        (command("ls", "--url", "127.0.0.1"), "A URL is"),
    ]:
        assert (status, printed.count("\n")) == (1, 1)
        assert message in printed
