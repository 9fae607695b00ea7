"""The API, sync and async, against a real server."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from opserve_client import (
    Blob,
    Forbidden,
    Index,
    Invalid,
    NotFound,
    Rows,
    Spec,
    TooLarge,
    Unauthorized,
    VersionMismatch,
    _operations,
)
from tests.operators import SERVED
from tests.servers import Server

LOOK_UP = {
    "inputs": {"ids": Spec(np.int64, (None,))},
    "steps": [
        {"op": "MapLookup", "inputs": {"map": Blob("vocab"), "keys": "ids"}, "outputs": {"values": "rows"}},
        {"op": "Gather", "inputs": {"data": np.array([0.5, 1.5, 2.5], np.float32), "indices": "rows"}},
    ],
}


@pytest.fixture
def pipeline():
    (output,) = SERVED["Gather"].outputs
    first, second = LOOK_UP["steps"]
    return LOOK_UP | {"steps": [first, second | {"outputs": {output: "scores"}}], "outputs": ["scores"]}


def test_an_operator_gives_arrays(client):
    outputs = client.run("Less", x=np.array([[1, 5], [3, 0]]), y=2)
    assert outputs["out"].tolist() == [[True, False], [False, True]]
    assert outputs.versions == {}


def test_rows_stand_for_lengths_and_values(client):
    outputs = client.run("MergeIdLists", values_0=Rows([[5, 1], [9]]), values_1=Rows([np.array([5]), np.array([2])]))
    assert outputs["merged_lengths"].tolist() == [2, 2]
    assert outputs["merged_values"].tolist() == [1, 5, 2, 9]


def test_saved_outputs_are_described_and_versions_are_given(shop):
    vocab = shop.put("vocab", {7: 1, 8: 2})
    outputs = shop.run("MapLookup", map=Blob("vocab"), keys=[8, 9], args={"default": np.int8(0)}, save={"values": "v"})
    assert outputs["found"].tolist() == [True, False]
    assert (outputs["values"].name, outputs["values"].shape) == ("v", (2,))
    assert outputs.versions == {"vocab": vocab.version, "v": outputs["values"].version}
    assert shop.get("v").tolist() == [2, 0]


def test_a_numpy_type_names_a_dtype(client):
    (result,) = client.run("Cast", {"x": [1, 2]}, args={"to": np.float16}).values()
    assert result.dtype == np.float16


def test_an_index_goes_both_ways(shop):
    shop.put("words", Index(np.array(["a", "b"]), max_elements=10))
    assert shop.run("IndexGet", index=Blob("words"), keys=["b", "c"])["ids"].tolist() == [2, 3]
    index = shop.get("words")
    assert (index.keys.tolist(), index.frozen, index.max_elements) == (["a", "b", "c"], False, 10)


def test_shapes_are_inferred(shop):
    assert shop.infer("Less", x=Spec("float32", (None, 3)), y=0.5) == {"out": Spec("bool", (None, 3))}
    made = shop.infer("KeyValueToMap", keys=Spec(str, (4,)), values=Spec(np.int32, (4,)))
    assert made == {"map": Spec(key_dtype="string", value_dtype="int32")}


def test_pipelines_are_stored_and_run(shop, pipeline):
    shop.put("vocab", {7: 2, 8: 0})
    assert shop.run_pipeline(pipeline, ids=[7, 8])["scores"].tolist() == [2.5, 0.5]
    info = shop.put_pipeline("score", pipeline)
    assert shop.pipelines() == [info]
    shop.put_pipeline("copy", shop.get_pipeline("score"), if_absent=True)
    assert shop.run_pipeline("copy", ids=np.array([8]))["scores"].tolist() == [0.5]
    shop.delete_pipeline("score", if_version=info.version)
    with pytest.raises(NotFound):
        shop.run_pipeline("score", ids=[7])


def test_an_input_may_have_any_name(client):
    names = ["save", "self", "pipeline", "inputs"]
    steps = [{"op": "Not", "inputs": {"x": name}, "outputs": {"out": f"not_{name}"}} for name in names]
    definition = {"inputs": names, "steps": steps, "outputs": [f"not_{name}" for name in names]}
    outputs = client.run_pipeline(definition, {"save": True}, self=False, pipeline=True, inputs=False)
    assert [output.item() for output in outputs.values()] == [False, True, False, True]
    with pytest.raises(TypeError, match="given twice"):
        client.run("Not", {"x": True}, x=False)


def test_blob_names_are_kept_exactly(shop):
    names = ["a/b", "/a", "a/", "a//b", ".", "..", "../rename", "a/../b", "b", "%", "%2F", "a b+c", "?x=1#y", "é/键"]
    for number, name in enumerate(names):
        assert shop.put(name, number).name == name
    assert [shop.get(name).item() for name in names] == list(range(len(names)))
    assert [blob.name for blob in shop.blobs()] == sorted(names)


@pytest.mark.parametrize("name", ["", "b\n", "a\0", "x" * 257])
def test_a_bad_blob_name_is_refused(stored, name):
    with pytest.raises(Invalid, match="printable"):
        stored.put(name, 1)


@pytest.mark.parametrize("name", ["", "..", "shop/blobs/vocab", "shop?x", "shop\n"])
def test_a_name_cannot_lead_to_another_route(client, name):
    for call in (client.session, client.run, client.session("shop").get_pipeline):
        with pytest.raises(Invalid, match="1 to 64"):
            call(name)


def test_conditional_reads_and_writes(shop):
    first = shop.put("n", 1, if_absent=True)
    assert shop.get_versioned("n") == (1, first.version)
    assert shop.get_if_changed("n", first.version) is None
    second = shop.put("n", 2, if_version=first.version)
    assert shop.get_if_changed("n", first.version) == (2, second.version)
    for stale in (
        lambda: shop.put("n", 3, if_absent=True),
        lambda: shop.put("n", 3, if_version=first.version),
        lambda: shop.put("n", 3, if_version=""),
        lambda: shop.delete("n", if_version=first.version),
        lambda: shop.run("IsEmpty", x=Blob("n", first.version)),
    ):
        with pytest.raises(VersionMismatch):
            stale()
    shop.delete("n", if_version=second.version)
    assert shop.blobs() == []


def test_rename_swaps(shop):
    old, new = shop.put("live", 1), shop.put("staged", 2)
    renamed = shop.rename({"staged": "live", "live": "previous"})
    assert {name: blob.version for name, blob in renamed.items()} == {"live": new.version, "previous": old.version}


def test_lists_follow_their_pages(shop, monkeypatch):
    monkeypatch.setattr(_operations, "_PAGE_SIZE", 2)
    for name in "abcde":
        shop.put(name, 0)
    assert [blob.name for blob in shop.blobs()] == list("abcde")


def test_a_session_s_life(client):
    made = client.create_session(ttl_seconds=600)
    assert made in client.sessions()
    session = client.session(made.name)
    assert session.create().ttl_seconds == 600
    assert session.create(ttl_seconds=None).ttl_seconds is None
    session.drop()
    with pytest.raises(NotFound):
        session.info()


def test_an_error_carries_the_server_s_words(client):
    with pytest.raises(Invalid) as caught:
        client.run("KeyValueToMap", keys=[7, 8, 7], values=[1, 2, 3], args={"on_duplicate": "error"})
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.status, error.code, error.field) == (422, "duplicate_key", "inputs.keys[2]")
        assert str(error) == f"inputs.keys[2]: {error.detail}"
        assert error.request_id
        assert not error.outcome_unknown


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    keys = f"team:{'w' * 32},team:{'r' * 32}:read"
    running = Server(tmp_path_factory.mktemp("guarded"), "--max-body-bytes", "1MiB", OPSERVE_API_KEYS=keys)
    yield running
    running.stop()


def test_keys_and_limits(connect, guarded):
    writer, reader = (connect(guarded.url, letter * 32).session("shop") for letter in "wr")
    with pytest.raises(TooLarge):
        writer.put("a", np.zeros(4_000_000))
    writer.put("a", 1)
    assert reader.get("a") == 1
    with pytest.raises(Forbidden):
        reader.put("a", 2)
    with pytest.raises(Unauthorized):
        connect(guarded.url).sessions()


def test_the_catalogue_has_every_operator(client):
    assert client.operators().keys() == SERVED.keys()


def test_the_client_needs_neither_the_server_nor_the_extra():
    code = (
        "import sys, opserve_client._command; print(*{'app', 'ops', 'schemas', 'pyarrow', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
