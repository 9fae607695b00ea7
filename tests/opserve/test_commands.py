"""fit, transform and show, as a user runs them."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opserve
import opserve.functions as F
from opserve import Pipeline, column
from opserve._offline.threads import in_order

ROWS = 'label,zip,price,tags\n1,007,2.5,"[""a"", ""b""]"\n0,7,,[]\n1,007,7.5,\n0,,5,"[""b""]"\n'


@pytest.fixture
def run(tmp_path):
    def command(*arguments, fails=False):
        done = subprocess.run(
            [sys.executable, "-m", "opserve", *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert (done.returncode, len(done.stderr.splitlines()) == 1 or not fails) == (fails, True), done.stderr
        return done.stderr if fails else done.stdout

    return command


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_whole_job_on_a_csv_file(run, tmp_path):
    pipeline = Pipeline.of(
        zip=F.Categorify(column("zip", "string"), min_count=2),
        price=F.MinMaxScale(F.Impute(column("price", "float32"))),
        tags=F.Categorify(column("tags", "string", [None, None])),
    )
    (tmp_path / "p.json").write_text(json.dumps(pipeline.definition), "utf-8-sig")
    (tmp_path / "rows.csv").write_text(ROWS)
    fitted = run("fit", "p.json", "rows.csv", "-o", "p.opserve")
    transformed = run("transform", "p.opserve", "rows.csv", "-o", "out/features.parquet", "--keep", "label")
    assert pq.read_table(tmp_path / "out/features.parquet").to_pydict() == {
        "zip": [2, 1, 2, 0],
        "price": [0, 0.5, 1, 0.5],
        "tags": [[3, 2], [], [], [2]],
        "label": [1, 0, 1, 0],
    }
    shown, digest = run("show", "p.opserve"), opserve.load(tmp_path / "p.opserve").digest
    for report in (fitted, transformed, shown):
        lines = [line.split() for line in report.splitlines()]
        assert (["zip", "25.0%", "1", "33.3%"] in lines, ["price", "25.0%"] in lines, "4 rows" in report) == (True,) * 3
    assert (digest in fitted, digest in shown, "<index of 2 string keys>" in shown) == (True,) * 3
    (tmp_path / "more.jsonl").write_text('{"zip": "7", "tags": ["c"]}\n{"zip": "7", "price": 100}\n')
    run("fit", "p.json", "more.jsonl", "-o", "p.opserve", "--extend", "p.opserve")
    extended = opserve.load(tmp_path / "p.opserve")(zip=["007", "7"], price=[5, None], tags={"rows": [["a"], ["c"]]})
    assert {name: each.tolist() for name, each in extended.items()} == {
        "zip": [2, 3],
        "price": [0.5, 0.5],
        "tags": [[3], [4]],
    }


def test_row_order_and_types_across_many_files(run, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(12):
        x = np.arange(30_000) + 30_000 * number
        pq.write_table(
            pa.table({"x": x[: len(x) * (number != 5)]}), tmp_path / f"data/part-{number}.parquet", row_group_size=7000
        )
    x = column("x", "int64")
    Pipeline.of(pair=F.Stack(x, x * -(2**40), axis=1), text=F.Cast(x, to="string"), odd=x % 2 == 1).save(
        tmp_path / "p.opserve"
    )
    run("transform", "p.opserve", "data", "-o", "out.parquet", "--keep", "x", "--threads", "5")
    table, expected = pq.read_table(tmp_path / "out.parquet"), np.delete(np.arange(360_000), np.s_[150_000:180_000])
    assert table.schema.types == [pa.list_(pa.int64(), 2), pa.string(), pa.bool_(), pa.int64()]
    assert np.array_equal(
        table["pair"].combine_chunks().flatten(), np.stack([expected, expected * -(2**40)], 1).ravel()
    )
    assert np.array_equal(table["text"].cast(pa.int64()), table["x"])
    run("transform", "p.opserve", "data/part-5.parquet", "-o", "none.parquet")
    assert pq.read_table(tmp_path / "none.parquet").shape == (0, 3)


def test_an_index_comes_as_it_is_dumped(run, tmp_path):
    Pipeline.of(id=F.IndexGet({"blob": "ids"}, column("key", "string"))).save(tmp_path / "p.opserve")
    command = ["transform", "p.opserve", "ids.parquet", "-o", "out.parquet", "--blob", "ids=ids.parquet"]
    pq.write_table(pa.table({"key": ["b", "a"], "value": [2, 1]}), tmp_path / "ids.parquet")
    assert "must be the ids 1, 2, 3" in run(*command, fails=True)
    pq.write_table(pa.table({"key": ["b", "a"], "value": [1, 2]}), tmp_path / "ids.parquet")
    run(*command)
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == [1, 2]


def test_blobs_come_from_files(run, tmp_path):
    rows = F.MapLookup({"blob": "rows"}, column("item", "string"), default=0).values
    Pipeline.of(vector=F.Gather({"blob": "vectors"}, rows)).save(tmp_path / "p.opserve")
    pq.write_table(pa.table({"key": ["a"], "value": [1]}), tmp_path / "rows.parquet")
    np.save(tmp_path / "vectors.npy", np.array([[0, 0], [1, 2]], np.float32))
    (tmp_path / "items.tsv").write_text("item\tn\na\t1\nb\t2\n")
    command = ["transform", "p.opserve", "items.tsv", "-o", "out.parquet", "--blob", "rows=rows.parquet"]
    assert 'Supply the blob "vectors"' in run(*command, fails=True)
    assert "50.0%" in run(*command, "--blob", "vectors=vectors.npy")
    assert pq.read_table(tmp_path / "out.parquet")["vector"].to_pylist() == [[1, 2], [0, 0]]


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda x: F.Log1p(x + 1), [], 'b.csv, line 3, column "x": In steps[0] (Add): Add takes no missing element'),
        (lambda x: F.Cast(F.FillMissing(x, 300), to="int8"), [], 'b.csv, line 3, column "x": In steps[1] (Cast)'),
        (lambda x: F.Unique(x).remapping, [], "In steps[0] (Unique): A row's result would depend on the other rows"),
        (lambda x: F.IndexGet({"blob": "ids"}, x), [], 'In steps[0] (IndexGet): The step would change the blob "ids"'),
        (lambda x: F.IndexGet(F.IndexCreate(), x), [], "In steps[1] (IndexGet): A row's result would depend"),
        (lambda x: F.BooleanMask(F.FillMissing(x, 0), F.IsMissing(x)), [], "does not have a row for each row"),
        (lambda x: F.OneHot(F.FillMissing(x, 0), size=2) @ np.zeros((2, 0), "f4"), [], "width of 0"),
        (lambda x: F.SplitRows(F.StringSplit(F.Cast(x, to="string"), separator="|")).values, [], "a row for each row"),
        (lambda x: F.LengthsSum(x, lengths=x), [], "In steps[0] (LengthsSum): A row's result would depend"),
        (lambda x: F.BooleanMask(x, x > 0) + x, [], "In steps[2] (Add): A row's result would depend"),
        (F.IsMissing, ["--keep", "lable"], "No column is named 'lable'"),
        (F.IsMissing, ["-o", "a.csv"], "one of the files to read"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_output(run, tmp_path, make, options, cause):
    Pipeline.of(y=make(column("x", "int64"))).save(tmp_path / "p.opserve")
    for name, text in (("a.csv", "x,label\n1,0\n"), ("b.csv", "x,label\n1,0\n,1\n"), ("out.parquet", "old")):
        (tmp_path / name).write_text(text)
    before = listing(tmp_path)
    assert cause in run("transform", "p.opserve", "a.csv", "b.csv", "-o", "out.parquet", *options, fails=True)
    assert (listing(tmp_path), (tmp_path / "out.parquet").read_text()) == (before, "old")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "rows.csv"], "rows.csv: This is not a bundle"),
        (["show", "absent.opserve"], "No such file"),
        (["fit", "broken.json", "rows.csv", "-o", "x"], "broken.json is not UTF-8 JSON"),
        (["fit", "p.json", "-o", "x", "absent/"], "absent: No such file or folder"),
        (["fit", "p.json", "*.csv", "-o", "rows.csv"], "one of the files to read"),
        (["transform", "p.json", "rows.csv", "-o", "x"], "fit the pipeline first"),
    ],
)
def test_a_wrong_file_is_named(run, tmp_path, arguments, cause):
    (tmp_path / "p.json").write_text(json.dumps(Pipeline.of(y=F.Categorify(column("zip", "string"))).definition))
    (tmp_path / "rows.csv").write_text(ROWS)
    (tmp_path / "broken.json").write_text("{")
    assert cause in run(*arguments, fails=True)


def test_a_stopped_transform_leaves_nothing(tmp_path):
    Pipeline.of(y=F.Cast(column("x", "float64"), to="string")).save(tmp_path / "p.opserve")
    pq.write_table(pa.table({"x": np.random.default_rng(0).random(50_000)}), tmp_path / "a.parquet")
    command = [sys.executable, "-m", "opserve", "transform", "p.opserve", *["a.parquet"] * 2000, "-o", "out.parquet"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not list(tmp_path.glob(".opserve-*/out.parquet")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, listing(tmp_path)) == (143, ["a.parquet", "p.opserve"])


def test_threads_keep_the_order_and_hold_only_a_few_batches():
    read = []

    def stream(first):
        for number in range(first, first + 20):
            read.append(number)
            yield number

    for done, result in enumerate(in_order(map(stream, range(0, 200, 20)), lambda number: -number, 3)):
        assert (result, len(read) - done <= 8) == (-done, True)
    assert len(read) == 200
