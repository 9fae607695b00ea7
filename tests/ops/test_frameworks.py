"""Answers recorded from Keras, TensorFlow, scikit-learn and Spark, and what the records cannot show."""

from itertools import pairwise

import numpy as np
import pytest

import opserve
from ops.tables.tables import Tables
from tests.calls import call, ok, refused, run
from tests.ops.framework_steps import RECORDS, chain_of

# Keras drops these ids silently.
STRAY_IDS = [
    f"keras_category_encoding/1/{name}"
    for name in ("multi_hot-too-high", "count-too-high", "one_hot-too-high", "one_hot-negative")
]
REFUSED_HERE = {*STRAY_IDS, "keras_hashing/1/float32-not-finite"}
ANSWERED_HERE = {
    "sklearn_feature_hasher/1/no-rows",
    "tf_ragged_cross_hashed/1/rows-differ",
    "tf_sparse_cross_hashed/1/rows-differ",
}
ANSWERED = [name for name, record in RECORDS.items() if "output" in record and name not in REFUSED_HERE]
REFUSED = [name for name in RECORDS if name not in ANSWERED and name not in ANSWERED_HERE]


def results_of(chain):
    return list(opserve.Pipeline(chain.definition)(chain.inputs).values())


def recorded(name):
    """Each output's dtype and nested lists. The frameworks' sparse indices are int32, and ours int64."""
    outputs = RECORDS[name]["output"]
    if outputs[0].get("name") == "indptr":
        starts, *outputs = outputs
        outputs = [each | {"data": [each["data"][a:b] for a, b in pairwise(starts["data"])]} for each in outputs]
    return [("int64" if each.get("name") == "indices" else each["dtype"], each["data"]) for each in outputs]


def assert_as_recorded(results, name):
    dtypes = [getattr(result, "values", result).dtype.name.replace("object", "string") for result in results]
    assert repr(list(zip(dtypes, [result.tolist() for result in results], strict=True))) == repr(recorded(name))


@pytest.mark.parametrize("name", ANSWERED)
def test_a_recorded_answer(name):
    assert_as_recorded(results_of(chain_of(RECORDS[name])), name)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal(name):
    chain = chain_of(RECORDS[name])
    with pytest.raises(opserve.Invalid) as refusal:
        results_of(chain)
    assert refusal.value.code not in ("unknown_name", "missing")


@pytest.mark.parametrize("name", STRAY_IDS)
def test_stray_ids_are_dropped_on_request(name):
    chain = chain_of(RECORDS[name])
    chain.steps[-1]["args"]["out_of_range"] = "ignore"
    assert_as_recorded(results_of(chain), name)


def test_no_rows_give_no_rows():
    results = results_of(chain_of(RECORDS["sklearn_feature_hasher/1/no-rows"]))
    assert [result.tolist() for result in results] == [[], []]


@pytest.mark.parametrize("name", ["tf_ragged_cross_hashed/1/rows-differ", "tf_sparse_cross_hashed/1/rows-differ"])
def test_one_row_is_crossed_with_every_row(name):
    chain = chain_of(RECORDS[name])
    (once,) = results_of(chain)
    chain.inputs["x_1"]["rows"] = chain.inputs["x_1"]["rows"] * 2
    assert once.tolist() == results_of(chain)[0].tolist()


def flat(data):
    return [element for item in data for element in flat(item)] if isinstance(data, list) else [data]


@pytest.mark.parametrize("name", ANSWERED[::4])
def test_a_recorded_answer_over_http(http, session, name):
    chain, path = chain_of(RECORDS[name]), f"/v1/sessions/{session}/pipelines/layer"
    ok(http.put(path, json=chain.definition))
    outputs = ok(http.post(f"{path}/run", json={"inputs": chain.inputs}))["outputs"]
    for output, (dtype, data) in zip(chain.last, recorded(name), strict=True):
        assert outputs[output]["dtype"] == dtype
        assert np.array(outputs[output]["data"], object if dtype == "string" else dtype).tolist() == flat(data)


@pytest.mark.parametrize(
    ("op", "name", "data", "dtype", "args"),
    [
        ("Hash", "x", ["5"], "string", {"like": "spark.HashingTF"}),
        ("Hash", "x", [5], "int64", {"like": "spark.HashingTF"}),
        ("Hash", "x", [5], "int32", {"like": "sklearn.murmurhash3_32"}),
        ("Hash", "x", [], "string", {"like": "sklearn.FeatureHasher"}),
        ("Hash", "x", [], "string", {"buckets": 9, "mask": ""}),
        ("Cross", "x_0", ["5"], "string", {"buckets": 0}),
        ("HashColumns", "x_0", ["5"], "string", {"like": "spark.hash"}),
        ("HashColumns", "x_0", [5], "int64", {"like": "spark.hash"}),
        ("HashColumns", "x_0", [5.0], "float64", {"like": "spark.hash"}),
    ],
)
def test_untyped_data_is_read_as_the_manual_says(http, op, name, data, dtype, args):
    assert run(http, op, {name: data}, args=args) == run(http, op, {name: {"dtype": dtype, "data": data}}, args=args)


@pytest.mark.parametrize(
    ("op", "inputs", "args", "field"),
    [
        ("Hash", {"x": ["a"]}, {}, "args.buckets"),
        ("Hash", {"x": ["a"]}, {"buckets": 9, "seed": 0}, "args.seed"),
        ("Hash", {"x": ["a"]}, {"like": "spark.HashingTF", "salt": 0}, "args.salt"),
        ("Hash", {"x": ["a"]}, {"buckets": 9, "salt": [1, 2**64]}, "args.salt"),
        ("Hash", {"x": ["0"]}, {"buckets": 9, "mask": 0}, "args.mask"),
        ("Cross", {"x_0": [1, 2], "x_1": [1, 2, 3]}, {"buckets": 9}, "inputs.x_1"),
        ("Cross", {"x_0": [1], "x_1": {"rows": [[1]]}}, {"buckets": 9}, "inputs.x_1"),
        ("Cross", {"x_0": [1], "x_1": [None]}, {"buckets": 9}, "inputs.x_1[0]"),
        ("Cross", {"x_0": [1], "x_1": [1]}, {"buckets": 9, "hash_key": 1}, "args.hash_key"),
        ("VocabularyLookup", {"keys": [7]}, {"mask": 0}, "args.mask"),
        ("VocabularyLookup", {"keys": [7]}, {"salt": 1}, "args.salt"),
        ("VocabularyLookup", {"keys": [7, None]}, {"unknown_buckets": 0}, "inputs.keys[1]"),
        ("MultiHot", {"ids": [[0]], "weights": [[2]]}, {"size": 1}, "args.counts"),
        ("MultiHot", {"ids": [[0, 0]], "weights": [[2]]}, {"size": 1, "counts": True}, "inputs.weights"),
        ("SparseMultiHot", {"ids": {"rows": [[0]]}, "weights": [[2]]}, {"counts": True}, "inputs.weights"),
        (
            "SparseMultiHot",
            {"ids": {"rows": [[0], []]}, "weights": {"rows": [[], [2]]}},
            {"counts": True},
            "inputs.weights",
        ),
    ],
)
def test_a_mistake_names_its_field(http, op, inputs, args, field):
    index = {"index": {"key_dtype": "int64", "keys": [7]}} if op == "VocabularyLookup" else {}
    assert refused(call(http, op, index | inputs, args=args))["field"] == field


@pytest.mark.parametrize(
    ("op", "inputs", "args"),
    [
        ("Cross", {f"x_{n}": [[0] * 256] for n in range(8)}, {"buckets": 9, "like": "tf.ragged.cross_hashed"}),
        ("HashColumns", {"x_0": [0] * 100_000, "x_1": "a" * 100_000}, {"like": "spark.hash"}),
        ("OneHot", {"ids": {"rows": [[0, 0]]}}, {"size": 2**30}),
        ("MultiHot", {"ids": {"rows": [[], []]}}, {"size": 2**30}),
    ],
)
def test_a_small_request_for_too_much_is_refused(http, op, inputs, args):
    assert refused(call(http, op, inputs, args=args), 413)["code"] == "too_large"


def test_an_empty_list_spares_the_product_of_the_others():
    inputs = {f"x_{number}": np.zeros((1, 256 * (number < 8)), int) for number in range(9)}
    assert opserve.run("Cross", inputs, args={"buckets": 9, "like": "tf.ragged.cross_hashed"})["out"].tolist() == [[]]


@pytest.mark.parametrize("buckets", [1, 5])
def test_look_ups_side_by_side_run_as_one_and_answer_as_each_alone(monkeypatch, buckets):
    args = {"padding": True, "mask": "-", "unknown_buckets": buckets}
    indices = {name: opserve.Index.of(np.array([name, "z"], object)) for name in "abcd"}
    steps = [
        {
            "op": "VocabularyLookup",
            "inputs": {"index": {"blob": name}, "keys": name},
            "args": args,
            "outputs": {"ids": name.upper()},
        }
        for name in indices
    ]
    keys, found, find = ["a", "b", None, "z", "-", "new", ""], [], Tables.find
    monkeypatch.setattr(Tables, "find", lambda tables, keys: found.append(keys.shape) or find(tables, keys))
    pipeline = opserve.Pipeline({"inputs": list(indices), "steps": steps, "outputs": list("ABCD")})
    together = pipeline(dict.fromkeys(indices, keys), blobs=indices)
    assert (4, len(keys)) in found
    for name, index in indices.items():
        alone = [opserve.run("VocabularyLookup", index=index, keys=[key], args=args)["ids"].item() for key in keys]
        assert (together[name.upper()].tolist(), len(index)) == (alone, 2)


def test_counts_pass_the_last_whole_float32():
    ids = np.zeros(2**24 + 2, np.int32)
    assert opserve.run("MultiHot", ids=ids, args={"size": 1, "counts": True})["out"].tolist() == [2**24 + 2]
