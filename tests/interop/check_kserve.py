"""KServe's REST client."""

import asyncio

import httpx
import numpy as np
import pytest
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype
from target import LARGE_ID, TENSORS, URL, assert_same, store_lookup

both_encodings = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


def call(method, *arguments, **options):
    async def connected():
        async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
            return await getattr(client, method)(URL, *arguments, **options)

    return asyncio.run(connected())


def infer(model, arrays, binary=True, **options):
    inputs = [InferInput(name, list(array.shape), from_np_dtype(array.dtype)) for name, array in arrays.items()]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        # The client refuses to send FP16 as JSON.
        tensor.set_data_from_numpy(array, binary_data=binary or array.dtype == np.float16)
    return call("infer", InferRequest(model, inputs, **options), model_name=model)


def echo(array, binary):
    """Where(true, x, x) is x."""
    outputs = [RequestedOutput("out", {"binary_data": binary})]
    response = infer("Where", {"condition": np.array(True), "x": array, "y": array}, binary, request_outputs=outputs)
    return response.outputs[0].as_numpy()


@both_encodings
@pytest.mark.parametrize("datatype", TENSORS)
def test_every_datatype(datatype, binary):
    assert_same(echo(TENSORS[datatype], binary), TENSORS[datatype])


@both_encodings
@pytest.mark.parametrize("array", [np.array(LARGE_ID), np.array(0.5, np.float32)], ids=["integer", "float"])
def test_scalars(array, binary):
    assert_same(echo(array, binary), array)


@both_encodings
@pytest.mark.parametrize("array", [np.zeros(0, np.int64), np.zeros((2, 0), np.float16), np.zeros(0, object)])
def test_empty_tensors(array, binary):
    assert infer("IsEmpty", {"x": array}, binary).outputs[0].as_numpy().tolist() == [True]
    given = {"condition": np.array(True), "x": array, "y": array}
    assert_same(infer("Where", given, binary).outputs[0].as_numpy(), array)


def test_arguments():
    response = infer("Bucketize", {"data": np.array([0.5, 7.0])}, parameters={"boundaries": [1, 5]}, request_id="r1")
    assert (response.id, response.model_name) == ("r1", "Bucketize")
    assert_same(response.outputs[0].as_numpy(), np.array([0, 2], np.int32))


@both_encodings
def test_stored_pipeline(binary):
    response = infer(
        store_lookup(), {"ids": np.array([LARGE_ID, 8])}, binary, parameters={"binary_data_output": binary}
    )
    assert_same(response.get_output_by_name("rows").as_numpy(), np.array([2, -1], np.int32))
    assert_same(response.get_output_by_name("known").as_numpy(), np.array([True, False]))
    assert response.parameters["versions.vocab"]


def test_health():
    assert call("is_server_live") is True
    assert call("is_server_ready") is True
    assert call("is_model_ready", "Less") is True
    assert call("is_model_ready", "Les") is False


def test_errors():
    with pytest.raises(httpx.HTTPStatusError, match=r"Unknown model.*Less.*404"):
        infer("Les", {"x": np.ones(1)})
    lossy = InferRequest("IsEmpty", [InferInput("x", [2], "INT64", data=[1, 1.5])])
    with pytest.raises(httpx.HTTPStatusError, match=r"data\[1\].*1\.5.*422"):
        call("infer", lossy, model_name="IsEmpty")
