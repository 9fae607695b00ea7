"""from_sklearn, held to recorded answers and to scikit-learn itself."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.feature_extraction import FeatureHasher
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import opserve
import opserve.functions as F
from tests.calls import ok
from tests.opserve.recorded import array_of, bits, recorded_bits, records

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RECORDS = {
    name: record
    for name, record in records(*(f"frameworks/sklearn_*{end}" for end in ("coder", "aler", "puter", "tizer"))).items()
    if "method" not in record
}
NUMBERS, WORDS = ["age", "price", "visits"], ["city", "plan"]


def frame(seed, words):
    chance = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": chance.choice([*chance.normal(40, 9, 30), np.nan, -0.0], 60).astype(np.float32),
            "city": chance.choice(np.array([*words, np.nan], object), 60),
            "price": chance.normal(0, 5, 60),
            "plan": chance.choice(words, 60, p=np.arange(len(words)) / sum(range(len(words)))),
            "visits": chance.integers(0, len(words), 60),
            "stars": chance.choice([0.0, -0.0, 0.1, 4.5, np.nan, len(words)], 60),
            "member": chance.random(60) < 0.5,
        }
    )


FIT, NEW = frame(0, ["a", "007", "é", "", "b"]), frame(1, ["a", "007", "é", "", "b", "7", "new"])


def dense(matrix):
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def one_hot(**options):
    return pre.OneHotEncoder(**{"handle_unknown": "ignore"} | options)


def ordinal(**options):
    return pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, **options)


def fitted_on(record):
    config = {name: np.nan if each == "NaN" else each for name, each in record["config"].items()}
    config |= {name: tuple(config[name]) for name in config.keys() & {"feature_range"}}
    kind = SimpleImputer if record["layer"] == "SimpleImputer" else getattr(pre, record["layer"])
    return kind(**config).fit(array_of(record["fit"][0]))


def run(fitted, tensor):
    given = array_of(tensor)
    pipeline = opserve.from_sklearn(fitted, dtypes=None if tensor["dtype"] == "string" else tensor["dtype"])
    columns = [given] if isinstance(fitted, pre.LabelEncoder) else given.T
    named = {f"x{at}": {"dtype": tensor["dtype"], "data": each.tolist()} for at, each in enumerate(columns)}
    return pipeline(named)["features"]


@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if "output" in record])
def test_a_recorded_answer(name):
    record = RECORDS[name]
    (wanted,) = record["output"]
    # For no labels, scikit-learn gives floats.
    wanted = wanted | {"dtype": "int64"} if wanted["shape"] == [0] else wanted
    assert bits(run(fitted_on(record), record["input"][0])) == recorded_bits(wanted)


@pytest.mark.parametrize(
    "name",
    # scikit-learn will not fit an unknown_value that is a code in use.
    [name for name, record in RECORDS.items() if "error" in record and record["config"].get("unknown_value") != 2],
)
def test_a_recorded_refusal(name):
    fitted = fitted_on(RECORDS[name])
    with pytest.raises(opserve.Invalid) as refusal:
        run(fitted, RECORDS[name]["input"][0])
    assert refusal.value.field.startswith("inputs.x")


CASES = {
    "the usual": make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median", add_indicator=True), pre.StandardScaler()), NUMBERS),
        (make_pipeline(SimpleImputer(strategy="constant"), one_hot(min_frequency=9)), WORDS),
    ),
    "remainder": make_column_transformer((ordinal(), WORDS), ("drop", ["member"]), remainder="passthrough"),
    "a fitted remainder": make_column_transformer(("drop", [1, 3, 6]), remainder=pre.MaxAbsScaler()),
    "selections": make_column_transformer(
        (pre.RobustScaler(), make_column_selector(dtype_include="float32")),
        (pre.MinMaxScaler((0.1, 0.7), clip=True), slice("age", "age")),
        (pre.Binarizer(threshold=0.1), FIT.columns == "price"),
        (one_hot(), []),
    ),
    "float categories": make_column_transformer(
        (ordinal(max_categories=3, encoded_missing_value=-2), ["stars"]),
        (one_hot(drop="if_binary"), ["stars", "member", "visits"]),
    ),
    "rare and dropped": make_column_transformer(
        (one_hot(handle_unknown="infrequent_if_exist", max_categories=3, drop="first", dtype=np.uint8), WORDS),
        (one_hot(max_categories=1, drop="first", dtype=np.uint8), ["plan"]),
    ),
    "scaled while sparse": make_pipeline(
        make_column_transformer((one_hot(), WORDS), ("passthrough", NUMBERS), sparse_threshold=1),
        "passthrough",
        pre.StandardScaler(with_mean=False),
    ),
    "weights": ColumnTransformer(
        [("bins", pre.KBinsDiscretizer(3), ["price"]), ("plain", "passthrough", NUMBERS)],
        transformer_weights={"bins": 2, "plain": 0.3},
    ),
    "frames between steps": make_pipeline(
        make_column_transformer((ordinal(), WORDS), ("passthrough", NUMBERS), verbose_feature_names_out=False),
        make_column_transformer((pre.StandardScaler(), ["age"]), (one_hot(sparse_output=False), ["plan"])),
    ).set_output(transform="pandas"),
    "objects between steps": make_pipeline(
        make_column_transformer(("passthrough", ["age", "member"])), pre.StandardScaler()
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_matrix_of_transform(name, tmp_path):
    fitted = sklearn.clone(CASES[name]).fit(FIT)
    opserve.from_sklearn(fitted, dtypes=dict(FIT.dtypes.drop(WORDS))).save(tmp_path / "saved.opserve")
    assert bits(opserve.load(tmp_path / "saved.opserve")(NEW)["features"]) == bits(dense(fitted.transform(NEW)))


def test_a_server_takes_records_with_gaps(tmp_path, http, session):
    fitted, path = sklearn.clone(CASES["the usual"]).fit(FIT), f"/v1/sessions/{session}/pipelines/model"
    opserve.from_sklearn(fitted).save(bundle := tmp_path / "saved.opserve")
    ok(http.put(path, content=bundle.read_bytes(), headers={"Content-Type": "application/zip"}))
    rows = [{name: x for name, x in row.items() if x == x} for row in NEW[NUMBERS + WORDS].to_dict("records")]
    features = ok(http.post(f"{path}/run", json={"records": rows}))["outputs"]["features"]
    assert features["data"] == dense(fitted.transform(NEW)).ravel().tolist()


@pytest.mark.parametrize("signs", [True, False])
def test_feature_hasher(signs):
    hasher, rows = FeatureHasher(4, input_type="string", alternate_sign=signs), [["a", "b", "a", "é"], [], [""]]
    assert bits(opserve.from_sklearn(hasher)(x0={"rows": rows})["features"]) == bits(dense(hasher.transform(rows)))


def test_inputs_have_the_dtypes_that_the_object_tells():
    parts = (pre.StandardScaler(), ["price"]), (pre.MinMaxScaler(), ["age"]), (one_hot(), ["visits", "city"])
    fitted = make_column_transformer(*parts).fit(FIT)

    def declared(**options):
        inputs = opserve.from_sklearn(fitted, **options).definition["inputs"]
        return [(name, each["dtype"]) for name, each in inputs.items()]

    assert declared() == [("age", "float32"), ("city", "string"), ("price", "float64"), ("visits", "int64")]
    assert [dtype for _, dtype in declared(dtypes=np.float32)] == ["float32", "string", "float32", "float32"]
    with pytest.raises(opserve.Invalid, match='nearest valid name is "price"'):
        declared(dtypes={"prices": "float32"})
    with pytest.raises(opserve.Invalid, match="categories are string, and the column is int64"):
        declared(dtypes={"city": "int64"})


def test_an_older_release_scales_float32_in_float64(monkeypatch):
    ages = FIT[["age"]].dropna().to_numpy()
    scaler = pre.StandardScaler().fit(ages)
    wanted = ((ages - scaler.mean_).astype(np.float32) / scaler.scale_).astype(np.float32)
    assert bits(wanted) != bits(scaler.transform(ages))
    monkeypatch.setattr(sklearn, "__version__", "1.5.2")
    assert bits(opserve.from_sklearn(scaler, dtypes="float32")(x0=ages[:, 0])["features"]) == bits(wanted)
    monkeypatch.setattr(sklearn, "__version__", "1.4.2")
    with pytest.raises(opserve.Invalid, match=r"1\.5 or later"):
        opserve.from_sklearn(scaler)


class StandardScaler(pre.StandardScaler):
    pass


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (StandardScaler().fit([[1]]), "test_from_sklearn.StandardScaler cannot"),
        (make_pipeline(pre.MinMaxScaler(), pre.Normalizer()).fit([[1]]), "Normalizer cannot"),
        (
            make_column_transformer((pre.FunctionTransformer(np.exp), [0])).fit(np.ones((1, 1))),
            "FunctionTransformer cannot",
        ),
        (make_pipeline(pre.MinMaxScaler(), Ridge()).fit([[1]], [1]), r"Ridge cannot.*pipeline\[:-1\]"),
        (pre.OneHotEncoder(), "OneHotEncoder is not fitted"),
        (one_hot().fit([["a"], [None], [np.nan]]), "both None and NaN"),
        (FeatureHasher(8), "input_type"),
        (FeatureHasher(input_type="string"), "SparseMultiHot"),
        (SimpleImputer(strategy="most_frequent").fit(FIT[["city", "price"]]), "both strings and numbers"),
        ("model.pkl", "builtins.str cannot"),
        (None, "NoneType cannot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_name(estimator, message):
    with pytest.raises(opserve.Invalid, match=message):
        opserve.from_sklearn(estimator)


INVERSES = {name: each for name, each in records("frameworks/sklearn_label_encoder").items() if "method" in each}
INDEXERS = records("frameworks/spark_string_indexer")


@pytest.mark.parametrize("name", INVERSES)
def test_gather_gives_labels_back(name):
    record = INVERSES[name]
    inputs = {"data": fitted_on(record).classes_.tolist(), "indices": array_of(record["input"][0])}
    if "error" in record:
        with pytest.raises(opserve.Invalid, match="indices"):
            opserve.run("Gather", inputs)
    else:
        assert bits(opserve.run("Gather", inputs)["out"]) == recorded_bits(record["output"][0])


@pytest.mark.parametrize("name", INDEXERS)
def test_sparks_string_indexer_by_the_manual(name):
    record = INDEXERS[name]
    # Where Spark failed, no labels were recorded. They are those of the same data under another setting.
    twin = next(each for each in INDEXERS.values() if each["fit"] == record["fit"] and "state" in each)
    labels, (given,) = record.get("state", twin["state"])["labels"], record["input"]
    index, invalid = {"key_dtype": "string", "keys": labels}, record["config"].get("handleInvalid", "error")
    x = opserve.column("x", given["dtype"])
    x = x if given["dtype"] == "string" else F.Cast(x, to="string")
    if invalid == "error":
        ids = F.VocabularyLookup(index, x, unknown_buckets=0)
    else:
        ids = F.VocabularyLookup(index, x) - 1
        ids = ids % (len(labels) + 1) if invalid == "keep" else F.BooleanMask(ids, ids >= 0)
    pipeline = opserve.Pipeline.of(ids=F.Cast(ids, to="float64"))
    if "error" in record:
        with pytest.raises(opserve.Invalid, match="every key must be in the index"):
            pipeline(x=given["data"])
    else:
        assert bits(pipeline(x=given["data"])["ids"]) == recorded_bits(record["output"][0])
