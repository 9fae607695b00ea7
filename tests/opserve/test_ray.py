"""fit and transform on a real Ray with two workers, which all of these tests share."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from ipaddress import ip_address
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opserve
import opserve.functions as F
from opserve import Pipeline, column
from opserve._offline.fitting import Fitting
from opserve._offline.ray_cluster import _cause_of, connected
from opserve._offline.transforming import ToParquet
from opserve._offline.work import Work
from schemas.files.errors import FileError
from tests import servers
from tests.opserve import ways
from tests.opserve.random_pipelines import random_case

FILES, ROWS = 24, 50
# With eight tasks, this is in a task's second file, so the task has counted rows by then.
FATAL_ROW = 10 * ROWS + 7
DYING = '''
import os, signal
from contextlib import suppress
from typing import Annotated

import numpy as np
from opserve import Argument, Example, Input, op


@op(outputs={"out": "x"}, rule=lambda x, **_: x, elementwise=True, examples=[Example("none", {"x": [1]}, {"out": [1]})])
def die_once(
    x: Annotated[np.ndarray, Input("x")],
    *,
    at: Annotated[int, Argument("A value of x.")] = -1,
    note: Annotated[str, Argument("A file, for the process id.")] = "",
):
    """Kill the first process that sees the value."""
    if at in x:
        with suppress(FileExistsError):
            with open(note, "x") as file:
                file.write(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
    return x
'''


@pytest.fixture(scope="module", autouse=True)
def ray():
    """As `--ray local` starts it. Ray must not be imported before that."""
    with patch.dict(os.environ), connected("local", 2):
        yield sys.modules["ray"]


@pytest.fixture
def on_files():
    from opserve._offline.ray import OnFiles

    return OnFiles()


@pytest.fixture
def here(capsys):
    """Run a command in this process, which Ray's workers are ready for. It gives what was printed."""

    def command(*arguments):
        with patch("opserve._offline.ray_cluster.connected", return_value=redirect_stdout(io.StringIO())):
            ways.command(*arguments)
        return capsys.readouterr().out

    return command


@pytest.fixture
def clicks(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "clicks"
    folder.mkdir()
    for number in range(FILES):
        items = [f"item{each}" if each else None for each in random.integers(0, 90, ROWS)]
        rows = np.arange(ROWS) + number * ROWS
        table = pa.table({"row": rows, "item": items, "price": random.normal(size=ROWS)})
        pq.write_table(table, folder / f"{number}.parquet")
    return folder


def written(row=None):
    row = column("row", "int64") if row is None else row
    return Pipeline.of(
        id=F.Categorify(column("item", "string"), min_count=13),
        bucket=F.QuantileBucketize(F.Standardize(column("price", "float32")), bins=4),
        share=F.Standardize(F.Cast(row, to="float64")),
    )


def in_a_new_process(*arguments):
    result = servers.opserve(*arguments)
    assert result.returncode == 0, result.stderr
    # Only the progress bar.
    assert all(line.startswith(("Pass", "Transform")) for line in result.stderr.splitlines() if line), result.stderr
    return result.stdout


def read_parts(folder):
    return pa.concat_tables([pq.read_table(each) for each in sorted(folder.iterdir())])


def transform(pipeline, files, target, workers):
    work = Work(pipeline._recipe, pipeline._recipe.plan.outputs, {}, {})
    return ToParquet(workers=workers).write(work, [str(files)], target)


def test_the_commands_give_what_they_give_locally_though_a_worker_is_killed(ray, here, clicks, tmp_path):
    (plugin := tmp_path / "dying.py").write_text(DYING)
    note, document, bundle, out = (tmp_path / name for name in ("pid", "clicks.json", "clicks.opserve", "out"))
    definition = written().definition
    for step in definition["steps"]:
        step["inputs"] = {name: "passed" if each == "row" else each for name, each in step["inputs"].items()}
    dying = {"op": "DieOnce", "inputs": {"x": "row"}, "args": {"at": FATAL_ROW, "note": str(note)}}
    definition["steps"].insert(0, dying | {"outputs": {"out": "passed"}})
    document.write_text(json.dumps(definition))

    def both_ways(run, *arguments):
        note.touch()
        report = here(*arguments, "--plugins", plugin)
        made = pq.read_table(out) if out.exists() else None
        note.unlink()
        assert run(*arguments, "--plugins", plugin, "--ray", ray.get_runtime_context().gcs_address) == report
        servers.wait_until(lambda: not psutil.pid_exists(int(note.read_text())))
        return report, made

    report, _ = both_ways(here, "fit", document, clicks, "-o", bundle)
    assert "Fitted on 1,200 rows" in report
    assert opserve.load(bundle, plugins=[plugin]).digest in report
    _, made = both_ways(in_a_new_process, "transform", bundle, clicks, "-o", out, "--keep", "row")
    assert made["row"].to_pylist() == list(range(FILES * ROWS))
    assert read_parts(out) == made
    names = sorted(each.name for each in out.iterdir())
    assert len(names) > 2
    assert names == [f"part-{number:05}.parquet" for number in range(len(names))]


def test_the_first_fault_is_named_as_it_is_locally_and_nothing_is_left(here, tmp_path):
    (data := tmp_path / "data").mkdir()
    for number, cell in enumerate([1, 2, 3, 2**62, "x", 4]):
        (data / f"{number}.csv").write_text(f"n\n1\n{cell}\n")
    Pipeline.of(twice=column("n", "int64") * 2).save(bundle := tmp_path / "twice.opserve")
    for where in [(), ("--ray", "auto")]:
        with pytest.raises(AssertionError, match=r'^opserve: \S+/3\.csv, line 3, column "n": .* does not fit int64.*$'):
            here("transform", bundle, data, "-o", tmp_path / "out", *where)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["data", "twice.opserve"]


def test_a_cell_that_cannot_be_read_stops_a_fit(on_files, tmp_path):
    (file := tmp_path / "a.csv").write_text("n\n1\nx\n")
    with pytest.raises(FileError, match=r"a\.csv, line 3: n 'x' is not an integer[^\n]*$"):
        Fitting(workers=on_files).fit(Pipeline.of(id=F.Categorify(column("n", "int64")))._recipe, [file])


def test_a_bug_in_a_worker_is_told_in_one_line(ray):
    def divide(block):
        return {"id": 1 // 0}

    with pytest.raises(ray.exceptions.RayTaskError) as failure:
        ray.data.from_arrow(pa.table({"id": [1]})).map_batches(divide).materialize()
    assert _cause_of(failure.value) == "ZeroDivisionError: integer division or modulo by zero"


def test_storage_that_is_not_shared_is_an_error(on_files, clicks, tmp_path, monkeypatch):
    # This path leads each process to its own working folder.
    private = Path("/proc/self/cwd")
    monkeypatch.chdir(tmp_path)
    pipeline = written().fit(clicks)
    with pytest.raises(FileError, match=r"does not see /proc/self/cwd/clicks/0\.parquet"):
        transform(pipeline, private / "clicks", tmp_path / "out", on_files)

    class Unresolved:
        def write(self, transforming, parts, path, advance):
            return on_files.write(transforming, parts, private / path.relative_to(tmp_path), advance)

    with pytest.raises(FileError, match="does not see the output's folder"):
        transform(pipeline, clicks, tmp_path / "out", Unresolved())
    assert list(tmp_path.iterdir()) == [clicks]


def test_files_without_rows_give_the_columns(on_files, tmp_path):
    (file := tmp_path / "a.csv").write_text("n\n")
    assert transform(Pipeline.of(twice=column("n", "int64") * 2), file, tmp_path / "out", on_files).rows == 0
    assert read_parts(tmp_path / "out") == pa.schema({"twice": pa.int64()}).empty_table()


def test_a_dataset_in_the_library(ray, clicks):
    table = pq.read_table(clicks).sort_by("row")
    dataset = ray.data.from_arrow([table[:0], table[:500], table[500:]])
    fitted = written().fit(dataset)
    assert fitted.digest == written().fit(table).digest
    result = fitted.transform(dataset, keep=["row"], outputs=["id", "bucket"])
    assert isinstance(result, ray.data.Dataset)
    assert table_of(result).sort_by("row") == fitted.transform(table, keep=["row"], outputs=["id", "bucket"])
    assert not dataset.context.execution_options.preserve_order


def table_of(dataset):
    return pa.concat_tables(each for each in dataset.iter_batches(batch_size=None, batch_format="pyarrow") if len(each))


def test_datasets_of_pandas_and_numpy_with_a_blob(ray):
    found = F.MapLookup({"blob": "sizes"}, column("size", "string")).values
    dataset = ray.data.from_pandas(pd.DataFrame({"size": pd.Series(["M", None], dtype=object)}))
    blobs = {"sizes": {"keys": ["S", "M"], "values": [1, 2]}}
    assert table_of(Pipeline.of(id=found).transform(dataset, blobs=blobs)).to_pydict() == {"id": [2, -1]}
    twice = Pipeline.of(matrix=column("m", "int64", [None, 2]) * 2, rows=column("r", "int64", [None, None]) * 2)
    arrays = ray.data.from_items([{"m": np.array([n, 5]), "r": np.arange(n)} for n in (1, 2)], override_num_blocks=1)
    assert table_of(twice.transform(arrays)).to_pydict() == {"matrix": [[2, 10], [4, 10]], "rows": [[0], [0, 2]]}


def test_a_dataset_is_refused_at_once_for_what_cannot_run_in_batches(ray):
    dataset, ids = ray.data.from_arrow(pa.table({"id": [1, 1]})), column("id", "int64")
    growing = {"blobs": {"seen": {"key_dtype": "int64", "keys": []}}}
    for code, output, options in [
        ("dependent_rows", F.Unique(ids).remapping, {}),
        ("changes_blob", F.IndexGet({"blob": "seen"}, ids), growing),
        ("missing", -column("other", "int64"), {}),
        ("unknown_name", -ids, {"keep": ["label"]}),
    ]:
        with pytest.raises(opserve.Invalid) as refusal:
            Pipeline.of(out=output).transform(dataset, **options)
        assert refusal.value.code == code


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPSERVE_TEST_SEEDS", "4"))))
def test_the_promise_holds_on_ray(ray, on_files, tmp_path, seed):
    pipeline, data = random_case(seed)
    fitted = pipeline.fit(data.to_arrow())
    expected = ways.of_arrays(fitted(data.to_numpy()))
    pieces = data.one_by_one() if seed % 2 else [data]
    files = ways.write_files(tmp_path / "data", "jsonl" if seed % 4 < 2 else "parquet", pieces)
    assert Pipeline._from_recipe(Fitting(workers=on_files).fit(pipeline._recipe, [files])).digest == fitted.digest
    transform(fitted, files, tmp_path / "out", on_files)
    assert ways.of_table(read_parts(tmp_path / "out")) == expected
    dataset = ray.data.from_arrow([each.to_arrow() for each in pieces])
    dataset.context.execution_options.preserve_order = True
    assert pipeline.fit(dataset).digest == fitted.digest
    assert ways.of_table(table_of(fitted.transform(dataset))) == expected


def test_a_local_ray_keeps_to_this_machine(ray):
    listening = []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            listening += [each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
        except psutil.NoSuchProcess:
            continue
    assert len(listening) > 2
    assert [each for each in listening if not ip_address(each.removeprefix("::ffff:")).is_loopback] == []


def test_a_wrong_address_or_a_missing_extra_is_named(clicks, tmp_path):
    Pipeline.of(twice=column("row", "int64") * 2).save(bundle := tmp_path / "twice.opserve")
    arguments = ["transform", str(bundle), str(clicks), "-o", str(tmp_path / "out"), "--ray"]
    for options, cause in [
        ([f"127.0.0.1:{servers.free_port()}"], "No Ray answers at 127.0.0.1:"),
        (["ray://127.0.0.1:1"], "HOST:PORT"),
        (["127.0.0.1:1", "--threads", "2"], "--threads goes with"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            ways.command(*arguments, *options)
    without_ray = "import sys; sys.modules['ray'] = None; from opserve.__main__ import main; main()"
    command = [sys.executable, "-c", without_ray, *arguments, "local"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.endswith("pip install '.[ray]'\n")) == (1, True), result.stderr
