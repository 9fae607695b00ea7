"""from_keras, held to Keras's own answers. tests/records/keras_models/make.py made the models."""

import io
import json
import random
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import opserve
from tests.bundles import files_in, zipped
from tests.calls import ok
from tests.ops.framework_steps import written
from tests.opserve.recorded import RECORDS, bits, recorded_bits, records
from tests.servers import ROOT

MODELS = records("keras_models/answers", "frameworks/keras_model")
LAYERS = {
    name: record
    for name, record in records(
        *(f"frameworks/keras_{kind}" for kind in ("normalization", "*_adapt", "discretization", "category_encoding"))
    ).items()
    # XLA rounds in its own way, and a layer that Keras cannot make or adapt is in no file.
    if "output" in record and record.get("method") != "xla" and "call" not in record and record["input"][0]["shape"]
}
DEFAULTS = {
    "Normalization": {"axis": -1, "mean": None, "variance": None, "invert": False},
    "Discretization": {"output_mode": "int"},
    "CategoryEncoding": {"output_mode": "multi_hot"},
}
LOOKUP = {"output_mode": "int", "num_oov_indices": 1, "mask_token": None, "vocabulary": None}
UNKNOWN = {"StringLookup": "[UNK]", "IntegerLookup": -1}
LOOKUP |= {"invert": False, "pad_to_max_tokens": False}
WEIGHT = "layers/normalization/vars/0"
VOCABULARY = "assets/layers/string_lookup/vocabulary.txt"


def path_of(record):
    return next(RECORDS.glob(f"*/{record['config']['file']}"))


def inputs_of(record):
    return {each["name"]: written(each) for each in record["input"]}


def assert_as_recorded(pipeline, record):
    results = {name: bits(each) for name, each in pipeline(inputs_of(record)).items()}
    assert results == {each["name"]: recorded_bits(each) for each in record["output"]}


@pytest.fixture
def changed(tmp_path):
    """Imports the wide and deep model with some of its files replaced, or with None removed."""

    def load(replaced):
        files = original() | replaced
        (path := tmp_path / "changed.keras").write_bytes(zipped({k: v for k, v in files.items() if v is not None}))
        return opserve.from_keras(path)

    return load


def original():
    return files_in(path_of(MODELS["wide_and_deep.keras"]).read_bytes())


def entry(kind, **config):
    return {"module": "keras.layers", "class_name": kind, "config": {"name": kind.lower(), **config}}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_what_keras_gave(name, tmp_path):
    opserve.from_keras(path_of(MODELS[name])).save(tmp_path / "saved.opserve")
    assert_as_recorded(opserve.load(tmp_path / "saved.opserve"), MODELS[name])


@pytest.mark.parametrize("name", LAYERS)
def test_a_recorded_layer_with_what_it_learnt(name, changed):
    record, weights, files = LAYERS[name], io.BytesIO(), {}
    kind, state, (given,) = record["layer"], record.get("state", {}), record["input"]
    config = DEFAULTS.get(kind, LOOKUP) | record["config"]
    with h5py.File(weights, "w") as file:
        if kind == "Normalization":
            config["axis"] = [] if config["axis"] is None else [config["axis"]]
            for number, statistic in enumerate(("mean", "variance") if "fit" in record else ()):
                file[f"layers/normalization/vars/{number}"] = np.array(state[statistic], np.float32)
        elif "vocabulary" in state:
            config |= {"vocabulary_size": len(state["vocabulary"]), "oov_token": UNKNOWN[kind]}
            slot = kind.lower().replace("lookup", "_lookup")
            files[f"assets/layers/{slot}/vocabulary.txt"] = "\n".join(map(str, state["vocabulary"]))
        else:
            config |= state
    source = entry("InputLayer", batch_shape=given["shape"], dtype=given["dtype"], sparse=False)
    model = entry("Sequential", layers=[source, entry(kind, **config)], dtype="float64")
    pipeline = changed(files | {"config.json": json.dumps(model), "model.weights.h5": weights.getvalue()})
    assert bits(pipeline(inputlayer=written(given))[kind.lower()]) == recorded_bits(record["output"][0])


def test_the_command_writes_a_bundle_that_a_server_runs(tmp_path, http, session):
    record, bundle, path = MODELS["nested.keras"], tmp_path / "out.opserve", f"/v1/sessions/{session}/pipelines/model"
    script = "import sys; sys.modules.update(keras=None, tensorflow=None); from opserve.__main__ import main; main()"
    command = [sys.executable, "-c", script, "import", path_of(record), "-o", bundle]
    assert "Inputs: city, tags, pair" in subprocess.check_output(command, text=True, cwd=ROOT)
    ok(http.put(path, content=bundle.read_bytes(), headers={"Content-Type": "application/zip"}))
    outputs = ok(http.post(f"{path}/run", json={"inputs": inputs_of(record)}))["outputs"]
    for each in record["output"]:
        assert np.array(outputs[each["name"]]["data"], each["dtype"]).tolist() == np.ravel(each["data"]).tolist()


def test_a_plain_column_is_a_matrix_of_one(tmp_path, http, session):
    record, path = MODELS["wide_and_deep.keras"], f"/v1/sessions/{session}/pipelines/model"
    pipeline, wanted = opserve.from_keras(path_of(record)), {each["name"]: each["data"] for each in record["output"]}
    lists = pa.table({each["name"]: each["data"] for each in record["input"]})
    plain = pa.table({each["name"]: [x for (x,) in each["data"]] for each in record["input"]})
    assert_as_recorded(
        pipeline, record | {"input": [x | {"data": plain[x["name"]].to_pylist()} for x in record["input"]]}
    )
    pipeline.save(bundle := tmp_path / "model.opserve")
    ok(http.put(path, content=bundle.read_bytes(), headers={"Content-Type": "application/zip"}))
    for table in (plain, lists, plain):
        assert pipeline.transform(table).to_pydict() == wanted
        outputs = ok(http.post(f"{path}/run", json={"records": table.to_pylist()}))["outputs"]
        assert outputs["places"]["data"] == np.ravel(wanted["places"]).tolist()
    pyarrow.csv.write_csv(plain, tmp_path / "plain.csv")
    pq.write_table(lists, tmp_path / "lists.parquet")
    for name in ("plain.csv", "lists.parquet"):
        command = [
            sys.executable,
            "-m",
            "opserve",
            "transform",
            bundle,
            tmp_path / name,
            "-o",
            tmp_path / "out.parquet",
        ]
        subprocess.run(command, cwd=ROOT, check=True)
        assert pq.read_table(tmp_path / "out.parquet").to_pydict() == wanted


def test_the_first_name_loads_no_reader():
    script = "import sys, opserve; opserve.from_keras; print(*{'h5py', 'pyarrow', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "\n"


def test_a_missing_string_is_the_empty_one():
    record = MODELS["wide_and_deep.keras"]
    pipeline, given = opserve.from_keras(path_of(record)), inputs_of(record)
    gaps = given | {"city": [[city or None] for (city,) in given["city"]["data"]]}
    assert pipeline(gaps)["places"].tolist() == pipeline(given)["places"].tolist()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lambda", r"\(Lambda\).*nothing in a model file is executed"),
        ("custom", r"\(custom Doubling\)"),
        ("text", r"\(TextVectorization\)"),
        ("line_break", "4 lines for 3 entries"),
        ("half", "mixed_float16"),
        ("random", r"\(Dropout\).*training=True"),
    ],
)
def test_a_layer_is_refused_by_name(name, message):
    with pytest.raises(opserve.Invalid, match=f'The layer "refused" .*{message}'):
        opserve.from_keras(RECORDS / "keras_models" / f"refused_{name}.keras")


def test_a_vocabulary_that_was_saved_on_windows(changed):
    pipeline = changed({VOCABULARY: original()[VOCABULARY].replace(b"\n", b"\r\n")})
    assert_as_recorded(pipeline, MODELS["wide_and_deep.keras"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": None}, "no config.json"),
        ({"config.json": "{"}, "config.json is not JSON"),
        ({"config.json": "[" * 100_000}, "config.json is not JSON"),
        ({"config.json": "[]"}, "not as Keras writes it"),
        ({"config.json": b" " * (40 << 20)}, "over 20 times its size"),
        ({"config.json": '{"module": "mine", "class_name": "Ranker", "config": {}}'}, 'got "custom Ranker"'),
        ({"metadata.json": '{"keras_version": "2.15.0"}'}, "Keras 3"),
        ({"model.weights.h5": None}, "no model.weights.h5"),
        ({"model.weights.h5": "text"}, "not readable HDF5"),
        ({VOCABULARY: None}, "lacks the layer's vocabulary"),
        ({VOCABULARY: "a\nb\nc\nd\ne\nf"}, "entries for unknown values"),
        ({VOCABULARY: b"caf\xe9"}, "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_model_is_refused(changed, files, message):
    with pytest.raises(opserve.Refusal, match=message):
        changed(files)


@pytest.mark.parametrize("way", ["link", "external", "virtual", "compressed", "unwritten"])
def test_weights_lead_to_no_other_file(changed, tmp_path, way):
    other, weights = str(tmp_path / "other.h5"), io.BytesIO(original()["model.weights.h5"])
    with h5py.File(other, "w") as file:
        file["numbers"] = np.ones(1, np.float32)
    with h5py.File(weights, "r+") as file:
        del file[WEIGHT]
        if way == "link":
            file[WEIGHT] = h5py.ExternalLink(other, "numbers")
        elif way == "virtual":
            layout = h5py.VirtualLayout((1,), "f4")
            layout[:] = h5py.VirtualSource(other, "numbers", (1,))
            file.create_virtual_dataset(WEIGHT, layout)
        else:
            options = {"external": {"external": [(other, 0, 4)]}, "compressed": {"compression": "gzip"}}
            file.create_dataset(WEIGHT, (2**40 if way == "unwritten" else 1,), "f4", **options.get(way, {}))
    with pytest.raises(opserve.Invalid, match=f"damaged: the weight {WEIGHT}"):
        changed({"model.weights.h5": weights.getvalue()})


def test_models_that_call_each_other_without_end(changed, monkeypatch):
    monkeypatch.setattr("opserve._importers.keras._MOST_CALLS", 500)

    def tensor(name, call):
        return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, 0]}}

    model = entry("Identity")
    for _ in range(40):
        calls = [{"args": [tensor(*source)], "kwargs": {}} for source in (("inputlayer", 0), ("inner", 0))]
        source = entry("InputLayer", batch_shape=[None], dtype="float32", sparse=False)
        layers = [source, model | {"name": "inner", "inbound_nodes": calls}]
        last = ["inner", 1 + (model["class_name"] == "Functional"), 0]
        model = entry("Functional", layers=layers, input_layers=["inputlayer", 0, 0], output_layers=last)
    with pytest.raises(opserve.TooLarge, match="call layers at most"):
        changed({"config.json": json.dumps(model)})


def test_changed_bytes_give_the_same_pipeline_or_a_refusal(tmp_path):
    whole, path = zipped(original(), zipfile.ZIP_STORED), tmp_path / "model.keras"
    digest, chance, refusals = opserve.from_keras(path_of(MODELS["wide_and_deep.keras"])).digest, random.Random(1), 0
    for _ in range(100):
        at = chance.choice([chance.randrange(len(whole)), len(whole) - chance.randrange(1, 300)])
        path.write_bytes(chance.choice([whole[:at], whole[:at] + bytes([chance.randrange(256)]) + whole[at + 1 :]]))
        try:
            assert opserve.from_keras(path).digest == digest
        except opserve.Refusal:
            refusals += 1
    assert refusals > 50
