"""A look-up through tritonclient, from numpy to numpy."""

from functools import cache

from tritonclient.http import InferenceServerClient, InferInput

_client = cache(InferenceServerClient)


def lookup(address, keys):
    tensor = InferInput("keys", list(keys.shape), "INT64")
    tensor.set_data_from_numpy(keys, binary_data=True)
    return _client(address).infer("lookup", [tensor]).as_numpy("values")
