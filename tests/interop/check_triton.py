"""NVIDIA's tritonclient, sync and aio."""

import asyncio

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from target import KEY, KEYED_URL, LARGE_ID, TENSORS, URL, assert_same, store_lookup
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

both_encodings = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


class Awaited:
    """The aio client behind the sync client's interface, so that every test runs on both."""

    def __init__(self, address):
        self._address = address

    def __getattr__(self, method):
        async def call(*arguments, **options):
            async with triton_aio.InferenceServerClient(self._address) as client:
                return await getattr(client, method)(*arguments, **options)

        return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


@pytest.fixture(params=[triton.InferenceServerClient, Awaited], ids=["sync", "aio"])
def connect(request):
    return lambda url: request.param(url.removeprefix("http://"))


@pytest.fixture
def client(connect):
    return connect(URL)


def inputs(binary=True, **arrays):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]


def echo(client, array, binary, **options):
    """Where(true, x, x) is x."""
    outputs = [triton.InferRequestedOutput("out", binary_data=binary)]
    given = inputs(binary, condition=np.array(True), x=array, y=array)
    result = client.infer("Where", given, outputs=outputs, **options)
    assert ("data" not in result.get_output("out")) == binary
    return result.as_numpy("out")


@both_encodings
@pytest.mark.parametrize("datatype", TENSORS)
def test_every_datatype(client, datatype, binary):
    assert_same(echo(client, TENSORS[datatype], binary), TENSORS[datatype])


@both_encodings
@pytest.mark.parametrize(
    "array",
    [
        np.array(LARGE_ID),
        np.array(b"one", object),
        np.zeros(0, np.int32),
        np.zeros((2, 0), np.float16),
        np.zeros(0, object),
        np.array([np.nan, np.inf, -np.inf, 1.5], np.float32),
    ],
    ids=["scalar", "string scalar", "empty", "empty matrix", "no strings", "non-finite"],
)
def test_odd_tensors(client, array, binary):
    assert_same(echo(client, array, binary), array)


@both_encodings
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm, binary):
    array = np.arange(200_000)
    options = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    assert_same(echo(client, array, binary, **options), array)


def test_mixed_encodings_and_the_clients_own_parameters(client):
    given = [
        *inputs(False, lengths_0=np.array([2, 1], np.int32), lengths_1=np.array([1, 1], np.int32)),
        *inputs(True, values_0=np.array([5, 1, 9]), values_1=np.array([5, 2])),
    ]
    options = {"request_id": "r1", "sequence_id": 3, "sequence_start": True, "priority": 1, "timeout": 10**7}
    result = client.infer("MergeIdLists", given, model_version="1", parameters={"order": "first_seen"}, **options)
    assert result.get_response()["id"] == "r1"
    assert_same(result.as_numpy("merged_lengths"), np.array([2, 2], np.int32))
    assert_same(result.as_numpy("merged_values"), np.array([5, 1, 9, 2]))


def test_stored_pipeline(client):
    model = store_lookup()
    result = client.infer(model, inputs(ids=np.array([LARGE_ID, LARGE_ID - 1, 7])))
    assert_same(result.as_numpy("rows"), np.array([2, -1, 1], np.int32))
    assert_same(result.as_numpy("known"), np.array([True, False, True]))
    assert client.get_model_metadata(model)["outputs"][0] == {"name": "rows", "datatype": "INT32", "shape": [-1]}
    assert client.get_model_config(model)["input"] == [{"name": "ids", "data_type": "TYPE_INT64", "dims": [-1]}]
    assert {model, "Less"} <= {entry["name"] for entry in client.get_model_repository_index()}


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("Less")
    assert client.is_model_ready("Less", "1")
    assert not client.is_model_ready("Less", "2")
    assert not client.is_model_ready("nowhere.nothing")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert [tensor["name"] for tensor in client.get_model_metadata("Less", "1")["inputs"]] == ["x", "y"]


@pytest.mark.parametrize(
    ("model", "arrays", "status", "message"),
    [
        ("Les", {"x": np.ones(1)}, "404", "Less"),
        ("Less", {"x": np.ones(2), "y": np.ones(3)}, "422", "broadcast"),
        ("Less", {"x": np.ones(2), "y": np.ones(2, np.float32)}, "422", "Cast"),
        ("IsEmpty", {"x": np.array([b"\xff"], object)}, "422", "UTF-8"),
    ],
)
def test_errors(client, model, arrays, status, message):
    with pytest.raises(InferenceServerException, match=message) as raised:
        client.infer(model, inputs(**arrays))
    assert raised.value.status() == status


def test_api_key(connect):
    client, headers = connect(KEYED_URL), {"Authorization": f"Bearer {KEY}"}
    model, given = store_lookup(KEYED_URL, headers=headers), inputs(ids=np.array([7]))
    assert client.infer(model, given, headers=headers).as_numpy("rows").tolist() == [1]
    with pytest.raises(InferenceServerException, match="API key"):
        client.infer(model, given)
