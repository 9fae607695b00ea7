"""What each step learns, against plain Python, and that it does not depend on how the data comes."""

import math
import pickle
import random
import statistics
from bisect import bisect_left
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opserve
import opserve.functions as F
from ops.summaries import quantiles
from opserve import Invalid, Pipeline, column
from opserve._offline.fitting import Fitting
from opserve._offline.workers import Threads
from tests.operators import OPERATORS

EXAMPLES = [(name, example) for name, op in OPERATORS.items() if op.learns for example in op.examples]


def fitted_on(step, values, dtype, shape=(None,), **args):
    table = pa.table({"x": values})
    pipeline = Pipeline.of(y=step(column("x", dtype, shape), **args)).fit(table)
    return pipeline, table


def results(step, values, dtype, shape=(None,), **args):
    pipeline, table = fitted_on(step, values, dtype, shape, **args)
    return pipeline.transform(table)["y"].to_pylist()


def passes_of(pipeline, data, **options):
    titles = []
    how = Fitting(progress=lambda title, size: titles.append(title) or (lambda done: None), **options)
    return Pipeline._from_recipe(how.fit(pipeline._recipe, data)), len(titles)


@pytest.mark.parametrize(("name", "example"), EXAMPLES, ids=[f"{name}: {each.title}" for name, each in EXAMPLES])
def test_example(name, example):
    x = example.inputs["x"]
    array = pa.array(x, pa.list_(pa.int64(), len(x[0]))) if isinstance(x[0], list) else pa.array(x)
    step = {"op": name, "inputs": {"x": "x"}, "args": example.args, "outputs": {"out": "out"}}
    pipeline = Pipeline({"inputs": ["x"], "steps": [step], "outputs": ["out"]})
    with pytest.raises(Invalid, match="fit the pipeline first"):
        pipeline(x=x)
    assert pipeline.fit(pa.table({"x": array}))(x=x)["out"].tolist() == example.gives["out"]


@pytest.mark.parametrize("seed", range(24))
def test_a_vocabulary_is_the_commonest_keys_first(seed):
    chance = random.Random(seed)
    dtype = ("string", "int64", "uint64", "int16")[seed % 4]
    edges = {"string": ["", "é", "z", "a\0", "😀", "\uff5e"], "int64": [-(2**63), 2**63 - 1], "uint64": [2**64 - 1]}
    keys = [*edges.get(dtype, [-5]), *map(str if dtype == "string" else int, range(30)), None]
    rows = [chance.choices(keys, range(1, len(keys) + 1), k=chance.randrange(4)) for _ in range(150)]
    args = {
        "min_count": chance.choice([1, 3]),
        "max_size": chance.choice([None, 0, 7]),
        "unknown_buckets": seed % 2 + 1,
    }
    counts = Counter(key for row in rows for key in row if key is not None)
    ranked = sorted((key for key in counts if counts[key] >= args["min_count"]), key=lambda key: (-counts[key], key))
    first = 1 + args["unknown_buckets"]
    ids = {key: first + rank for rank, key in enumerate(ranked[: args["max_size"]])} | {None: 0}
    got = results(F.Categorify, pa.array(rows, pa.list_(pa.type_for_alias(dtype))), dtype, (None, None), **args)
    for row, numbers in zip(rows, got, strict=True):
        for key, number in zip(row, numbers, strict=True):
            assert number == ids[key] if key in ids else 0 < number < first


@pytest.mark.parametrize(
    "numbers",
    [
        [1e9 + n / 7 for n in range(500)],
        [1e16, 1.0, -1e16, 3.0, 5e-324],
        [random.Random(n).lognormvariate(0, 20) * (-1) ** n for n in range(500)],
        [1e300, -1e300, 1e300],
    ],
    ids=["far from zero", "cancelling", "many magnitudes", "squares overflow"],
)
def test_the_mean_and_deviation_are_exactly_rounded(numbers):
    mean, deviation = statistics.mean(numbers), statistics.pstdev(numbers)
    pipeline, _ = fitted_on(F.Standardize, [*numbers, None, math.nan], "float64")
    assert pipeline(x=numbers)["y"].tolist() == [(x - mean) / deviation for x in numbers]


@pytest.mark.parametrize("step", [F.Standardize, F.MinMaxScale])
def test_scaling_keeps_the_dtype_and_takes_each_column_alone(step):
    pipeline, table = fitted_on(step, [[0.1, 1], [0.1, 5], [0.1, math.nan]], "float32", (None, 2))
    y = pipeline(table)["y"]
    assert (y.dtype, y[:, 0].tolist(), y[1, 1], math.isnan(y[2, 1])) == (np.float32, [0, 0, 0], 1, True)
    assert pipeline(x=[[2.1, 5]])["y"][0, 0] == np.float32(2.1) - np.float32(0.1)


@pytest.mark.parametrize(
    ("values", "dtype", "strategy", "filler"),
    [
        ([1.0, 2.0, 6.0], "float32", "mean", 3.0),
        ([1, 2, 6, 100], "int32", "median", 4.0),
        ([5.0, 1.0, 2.0], "float64", "median", 2.0),
        ([-1.0, -2.0, 3.0, -0.0], "float64", "most_frequent", -2.0),
        ([2**53 + 1, 2**53 + 1, 2**53], "int64", "most_frequent", 2**53 + 1),
        ([True, False, True], "bool", "most_frequent", True),
        (["b", "a"], "string", "most_frequent", "a"),
    ],
)
def test_impute(values, dtype, strategy, filler):
    assert results(F.Impute, [None, *values], dtype, strategy=strategy) == [filler, *values]


def test_a_matrix_and_rows_are_imputed_and_bucketized():
    assert results(F.Impute, [[1, None], [None, 4], [3, 8]], "int64", (None, 2)) == [[1, 6], [2, 4], [3, 8]]
    assert results(F.Impute, [[1.0, None], [], [3.0]], "float32", (None, None)) == [[1, 2], [], [3]]
    matrix = [[1.0, 40.0], [2.0, 30.0], [3.0, 20.0], [4.0, 10.0]]
    assert results(F.QuantileBucketize, matrix, "float32", (None, 2), bins=2) == [[0, 1], [0, 1], [1, 0], [1, 0]]


def test_few_distinct_values_get_exact_quantiles_and_no_empty_bucket_below():
    assert results(F.QuantileBucketize, [0] * 7 + [1, 2, 3], "int64", bins=5) == [0] * 7 + [1, 2, 2]


@pytest.mark.parametrize(("kind", "passes"), [("spread", 1), ("clustered", 2)])
def test_quantiles_keep_their_stated_error(kind, passes):
    generator = np.random.default_rng(0)
    values = generator.lognormal(0, 3, 200_000) * generator.choice([-1, 1], 200_000)
    if kind == "clustered":
        values[::2] = 1e9 + generator.random(100_000)
    pipeline = Pipeline.of(y=F.QuantileBucketize(column("x", "float64"), bins=10))
    fitted, taken = passes_of(pipeline, pa.table({"x": values}))
    ordered = np.sort(values)
    boundaries = fitted.definition["steps"][0]["args"]["boundaries"]
    shares = [(bisect_left(ordered, boundary) + 1) / len(values) for boundary in boundaries]
    assert (shares, taken) == (pytest.approx(np.arange(1, 10) / 10, abs=quantiles.RANK_ERROR), passes)
    assert pipeline.fit(pa.table({"x": ordered})).digest == fitted.digest


def everything():
    price, tags = column("price", "float32"), column("tags", "string", [None, None])
    filled = F.Impute(price, strategy="median")
    return Pipeline.of(
        price=F.Standardize(filled),
        band=F.QuantileBucketize(filled, bins=4),
        user=F.Categorify(column("user", "int64"), min_count=2),
        tags=F.Categorify(tags, max_size=20),
        item=F.Categorify(column("item", "string")),
    )


def some_table(rows, seed=0):
    chance = random.Random(seed)
    return pa.table(
        {
            "price": pa.array([chance.choice([None, chance.expovariate(0.1)]) for _ in range(rows)], pa.float32()),
            "tags": [[f"t{chance.randrange(40)}" for _ in range(chance.randrange(3))] for _ in range(rows)],
            "user": [chance.choice([None, 2**60 + chance.randrange(300)]) for _ in range(rows)],
            "item": [chance.choice([None, f"i{chance.randrange(50)}", "007"]) for _ in range(rows)],
        }
    )


def test_the_digest_does_not_depend_on_files_threads_order_or_format(tmp_path):
    table, pipeline = some_table(2000), everything()
    fitted, passes = passes_of(pipeline, table)
    assert passes == 2
    for number, start in enumerate(range(0, 2000, 300)):
        pq.write_table(table.slice(start, 300), tmp_path / f"{6 - number}.parquet", row_group_size=70)
    pl.from_arrow(table).write_ndjson(lines := tmp_path / "_rows.jsonl")
    sources = [
        tmp_path,
        str(tmp_path / "*.parquet"),
        [lines],
        pl.from_arrow(table),
        table.to_pandas(types_mapper=pd.ArrowDtype),
    ]
    digests = [pipeline.fit(source).digest for source in sources]
    digests += [passes_of(pipeline, tmp_path, workers=Threads(count))[0].digest for count in (1, 7)]
    assert set(digests) == {fitted.digest}
    assert pipeline.fit(table.slice(1)).digest != fitted.digest


def test_a_fitted_pipeline_is_saved_loaded_and_pickled(tmp_path):
    table = some_table(200)
    fitted = everything().fit(table)
    fitted.save(tmp_path / "a.opserve")
    for again in (
        opserve.load(tmp_path / "a.opserve"),
        pickle.loads(pickle.dumps(fitted)),
        Pipeline(fitted.definition),
    ):
        assert (again.digest, again.transform(table)) == (fitted.digest, fitted.transform(table))
    with pytest.raises(Invalid, match="fit the pipeline first"):
        everything().save(tmp_path / "b.opserve")
    assert [path.name for path in tmp_path.iterdir()] == ["a.opserve"]


def test_extending_keeps_every_id_and_statistic(tmp_path):
    old_data, new_data = some_table(60), some_table(900, seed=1)
    everything().fit(old_data).save(tmp_path / "old.opserve")
    old = opserve.load(tmp_path / "old.opserve")
    new = everything().fit(new_data, extend=old)
    both = pa.concat_tables([old_data, new_data])
    before, after = old.transform(both), new.transform(both)
    assert before.select(["price", "band"]) == after.select(["price", "band"])
    for name in ("user", "item"):
        pairs = set(zip(before[name].to_pylist(), after[name].to_pylist(), strict=True))
        assert all(was == now or was == 1 for was, now in pairs)
        added = sorted(now for was, now in pairs if was == 1 < now)
        assert added == list(range(max(before[name].to_pylist()) + 1, added[-1] + 1))
    assert max(after["tags"].combine_chunks().flatten().to_pylist()) == 21
    assert everything().fit(new_data, extend=new).digest == new.digest


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (lambda: Pipeline.of(id=F.Categorify(column("a", "string"), unknown_buckets=2)), "unknown_buckets must stay 1"),
        (lambda: Pipeline.of(renamed=F.Categorify(column("a", "string"))), "earlier name"),
        (lambda: Pipeline.of(id=F.Categorify(column("b", "string"))), "columns must stay"),
        (lambda: Pipeline.of(id=F.Categorify(F.Cast(column("a", "string"), to="int64"))), "not computed as it was"),
        (lambda: Pipeline.of(id=F.Categorify(column("a", "int64"))), "has string keys"),
    ],
)
def test_extending_refuses_what_would_renumber(later, cause):
    table = pa.table({"a": ["1"], "b": ["2"]})
    old = Pipeline.of(id=F.Categorify(column("a", "string"))).fit(table)
    with pytest.raises(Invalid, match=cause):
        later().fit(pa.table({"a": [1]}) if cause == "has string keys" else table, extend=old)


def test_a_made_up_name_that_has_moved_takes_no_other_steps_ids():
    a, table = column("a", "string"), pa.table({"a": ["a", "B"]})
    old = Pipeline.of(ids=F.Stack(F.Categorify(a), axis=1)).fit(table)
    lowered = F.Categorify(F.StringLower(a))
    with pytest.raises(Invalid, match="name that one"):
        Pipeline.of(ids=F.Stack(lowered, F.Categorify(a), axis=1)).fit(table, extend=old)
    extended = Pipeline.of(ids=F.Stack(lowered.named("lower"), F.Categorify(a), axis=1)).fit(table, extend=old)
    assert extended(table)["ids"].tolist() == [[2, 3], [3, 2]]


def test_values_at_the_edges_of_their_dtypes():
    moment = 17 * 10**17
    assert results(F.QuantileBucketize, [moment + 1] * 2 + [moment + 10**9] * 2, "int64", bins=2) == [0, 0, 1, 1]
    assert results(F.MinMaxScale, [-6e4, 0, 6e4], "float16") == [0, 0.5, 1]
    step = {"op": "Categorify", "inputs": {"x": "x"}, "outputs": {"out": "y"}}
    with pytest.raises(Invalid, match="declare it"):
        Pipeline({"inputs": ["x"], "steps": [step]}).fit(pa.table({"x": [None]}))


def test_two_columns_share_a_vocabulary(tmp_path):
    item, history = column("item", "int32"), column("history", "int64", [None, None])
    pipeline = Pipeline.of(a=F.Categorify(item, vocabulary="items"), b=F.Categorify(history, vocabulary="items"))
    table = pa.table({"item": [5, 6], "history": [[7, 6], [7, 6]]})
    pipeline.fit(table).save(tmp_path / "old.opserve")
    later = pa.table({"item": [1], "history": [[5, 1]]})
    extended = pipeline.fit(later, extend=opserve.load(tmp_path / "old.opserve"))
    assert extended.transform(table).to_pydict() == {"a": [4, 2], "b": [[3, 2], [3, 2]]}
    assert extended.transform(later).to_pydict() == {"a": [5], "b": [[4, 5]]}


def test_fitting_declares_the_types_that_the_data_had():
    steps = [
        {"op": "Log1p", "inputs": {"x": "x"}, "outputs": {"out": "log"}},
        {"op": "Categorify", "inputs": {"x": "k"}, "outputs": {"out": "id"}},
    ]
    table = pa.table({"x": pa.array([0.1], pa.float32()), "k": ["7"]})
    fitted = Pipeline({"inputs": ["x", "k"], "steps": steps, "outputs": ["log", "id"]}).fit(table)
    assert fitted(x=[0.1], k=["7"])["log"].tobytes() == fitted(table)["log"].tobytes()


def test_a_step_learns_from_a_blob_that_the_caller_supplies():
    pipeline = Pipeline.of(y=F.MinMaxScale(F.MapLookup({"blob": "ages"}, column("user", "string")).values))
    table, blobs = pa.table({"user": ["a", "b"]}), {"ages": {"keys": ["a", "b"], "values": [20, 60]}}
    assert pipeline.fit(table, blobs=blobs)(table, blobs=blobs)["y"].tolist() == [0, 1]
    with pytest.raises(Invalid, match='Supply the blob "ages"'):
        pipeline.fit(table)


@pytest.mark.parametrize(
    ("make", "values", "cause"),
    [
        (
            F.Standardize,
            [1.0, 2.0, math.inf],
            r'Row 2, column "x": In steps\[0\] \(Standardize\).*Infinity',
        ),
        (F.Impute, [None, math.nan], "missing in every row"),
        (F.Impute, pa.array([], pa.float64()), "no rows"),
        (lambda x: F.Standardize(x - F.ReduceMean(x)), [1.0], r"steps\[0\] \(ReduceMean\).*other rows"),
        (lambda x: F.MinMaxScale(F.Standardize(x)), [1.0, None], r'Row 1, column "x": In steps\[0\] \(Standardize\)'),
        (lambda x: F.MinMaxScale(F.Cast(x, to="float32")), [-3e38, 3e38], "too far apart"),
    ],
)
def test_what_cannot_be_learnt_is_refused(make, values, cause):
    with pytest.raises(Invalid, match=cause):
        Pipeline.of(y=make(column("x", "float64"))).fit(pa.table({"x": values}))


@pytest.mark.parametrize("kind", [pa.table, pl.from_arrow, pa.Table.to_pandas, lambda table: table.to_batches()[0]])
def test_a_long_frame_is_transformed_in_order_on_all_cores(kind):
    count = 150_000
    frame = kind(pa.table({"x": np.arange(count), "label": np.arange(count) % 2 == 0}))
    x = column("x", "int64")
    result = Pipeline.of(y=x * 2).transform(frame, keep=["label"])
    assert (type(result), np.array_equal(result["y"], np.arange(count) * 2)) == (type(frame), True)
    assert np.array_equal(result["label"], frame["label"])
    assert np.array_equal(Pipeline.of(y=x - F.ReduceMax(x)).transform(frame)["y"], np.arange(count) - count + 1)
    with pytest.raises(Invalid) as refusal:
        Pipeline.of(y=1 // (x - 140_000).named("d")).transform(frame)
    assert refusal.value.field == "steps[1].inputs.y[140000]"
