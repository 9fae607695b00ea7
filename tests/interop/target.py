"""The servers that .ci/interop has started, and the cases that both stock clients are given."""

import os
import uuid

import httpx
import numpy as np

URL = os.environ["INTEROP_URL"]
KEYED_URL, KEY = os.environ["INTEROP_KEYED_URL"], os.environ["INTEROP_KEY"]
LARGE_ID = 2**53 + 1

TENSORS = {
    "BOOL": np.array([True, False, True]),
    "INT8": np.array([-128, 0, 127], np.int8),
    "INT16": np.array([-32768, 0, 32767], np.int16),
    "INT32": np.array([[-(2**31), 0], [1, 2**31 - 1]], np.int32),
    "INT64": np.array([-(2**63), LARGE_ID, 2**63 - 1]),
    "UINT8": np.array([0, 255], np.uint8),
    "UINT16": np.array([0, 65535], np.uint16),
    "UINT32": np.array([0, 2**32 - 1], np.uint32),
    "UINT64": np.array([0, 2**64 - 1], np.uint64),
    "FP16": np.array([0.1, -65504, 6e-8], np.float16),
    "FP32": np.array([0.1, 3.4e38, -1e-45], np.float32),
    "FP64": np.array([0.1, 1.7e308, 5e-324]),
    "BYTES": np.array([b"jazz", b"", "né\0e 🎷".encode()], object),
}


def store_lookup(url=URL, **options):
    """Store a map, and a pipeline that looks ids up in it. Give the model's name."""
    session = uuid.uuid4().hex
    pipeline = {
        "inputs": {"ids": {"dtype": "int64", "shape": [None]}},
        "steps": [
            {
                "op": "MapLookup",
                "inputs": {"map": {"blob": "vocab"}, "keys": "ids"},
                "outputs": {"values": "rows", "found": "known"},
            }
        ],
        "outputs": ["rows", "known"],
    }
    vocab = {"value_dtype": "int32", "keys": [7, LARGE_ID], "values": [1, 2]}
    with httpx.Client(base_url=f"{url}/v1/sessions/{session}", trust_env=False, **options) as http:
        http.put("/blobs/vocab", json=vocab).raise_for_status()
        http.put("/pipelines/lookup", json=pipeline).raise_for_status()
    return f"{session}.lookup"


def assert_same(found, wanted):
    """The clients give BYTES as bytes or as str, depending on the encoding."""
    if wanted.dtype == object:
        items = [item.encode() if isinstance(item, str) else item for item in found.ravel()]
        found = np.array(items, object).reshape(found.shape)
    np.testing.assert_array_equal(found, wanted, strict=True)
