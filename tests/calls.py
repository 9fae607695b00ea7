"""Short ways to call a server and to compare what it says."""

import msgspec
import numpy as np

MSGPACK = {"content-type": "application/msgpack"}


def call(http, op, inputs=None, *, session=None, **body):
    return http.post(
        f"/v1/ops/{op}", params={"session": session} if session else {}, json={"inputs": inputs or {}, **body}
    )


def ok(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def run(http, op, inputs=None, **options):
    """Each output's flat data, or the whole document of one that is not a tensor."""
    outputs = ok(call(http, op, inputs, **options))["outputs"]
    return {name: output.get("data", output) for name, output in outputs.items()}


def refused(response, status=422):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()


def blob_path(session, name):
    return f"/v1/sessions/{session}/blobs/{name}"


def map_of(keys, values):
    return {"key_dtype": "int64", "value_dtype": "int64", "keys": keys, "values": values}


def pack(document):
    """MessagePack, with each numpy array as `bin`."""
    return msgspec.msgpack.encode(document, enc_hook=np.ndarray.tobytes)


def binary(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array}


def unpack(response):
    assert response.is_success, response.text
    return msgspec.msgpack.decode(response.content)


def array_of(tensor):
    if isinstance(tensor["data"], bytes):
        return np.frombuffer(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
    return np.array(tensor["data"], object if tensor["dtype"] == "string" else tensor["dtype"]).reshape(tensor["shape"])


def contains(whole, part):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and contains(whole[key], part[key]) for key in part)
    return whole == part
