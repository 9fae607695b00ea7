"""The Open Inference Protocol's request and response, with the binary tensor extension."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from ops.errors import Invalid, quote, suggest
from ops.kernels.arrays import Array
from ops.values.columns import Masked
from ops.values.dtypes import FLOATS
from ops.values.operands import Value
from ops.values.spec import Spec
from ops.values.strings import Strings, Tensor
from schemas.codecs.inference.strings import read_framed, write_framed
from schemas.codecs.json.reading import read_json
from schemas.codecs.json.writing import write_json
from schemas.documents.inference import (
    DATATYPES,
    DTYPE_OF_DATATYPE,
    InferenceInput,
    InferenceOutput,
    InferenceRequest,
    InferenceResponse,
    InferenceResult,
)
from schemas.documents.reader import Reader
from schemas.forms.values import read_tensor
from schemas.reading import Body, Limits, Reserve, Unreadable

# Stock clients send these whether or not a server has a use for them.
_IGNORED = frozenset({"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "content_type"})
# MLServer's hints for how to hold the same elements. Its other content types say to decode them.
_PLAIN_CONTENT = (None, "np", "pd", "str")
_UNSUPPORTED = ("shared_memory_region", "classification")

_read_request, _read_input, _read_output = Reader(InferenceRequest), Reader(InferenceInput), Reader(InferenceOutput)


class Inference(NamedTuple):
    id: str | None
    inputs: dict[str, Any]
    args: dict[str, Any]
    # Whether each output that is asked for goes as binary. Empty asks for all.
    outputs: dict[str, bool]
    all_binary: bool


def read_inference(body: Body, header_length: int, limits: Limits, reserve: Reserve) -> Inference:
    if header_length > len(body):
        raise Unreadable(f"Inference-Header-Content-Length is {header_length}, but the body has {len(body)} bytes.")
    request = _read_request(read_json(body[:header_length], limits, reserve))
    binary = memoryview(body)[header_length:]
    limits.check_inputs(len(request["inputs"]))
    inputs = {}
    for number, written in enumerate(request["inputs"]):
        field = f"inputs[{number}]"
        tensor = _read_input(written, field)
        if tensor["name"] in inputs:
            raise _repeated(tensor["name"], field)
        inputs[tensor["name"]], binary = _read_tensor(tensor, binary, field, limits, reserve)
    if binary:
        raise Unreadable(f"The body has {len(binary)} bytes beyond what its inputs' binary_data_size add up to.")
    _require_plain_content(request.get("parameters") or {}, "parameters")
    args = {name: value for name, value in (request.get("parameters") or {}).items() if name not in _IGNORED}
    by_default = _flag(args.pop("binary_data_output", False), "parameters.binary_data_output")
    outputs = {}
    for number, written in enumerate(request.get("outputs") or ()):
        field = f"outputs[{number}]"
        output = _read_output(written, field)
        if output["name"] in outputs:
            raise _repeated(output["name"], field)
        as_binary = _parameters(output, field).get("binary_data", by_default)
        outputs[output["name"]] = _flag(as_binary, f"{field}.parameters.binary_data")
    return Inference(request.get("id"), inputs, args, outputs, all(outputs.values()) if outputs else by_default)


def _repeated(name: str, field: str) -> Invalid:
    return Invalid(f"Each name comes once; got {quote(name)} again.", f"{field}.name", code="duplicate_name")


def _flag(written: object, field: str) -> bool:
    if type(written) is not bool:
        raise Invalid(f"true or false is needed; got {quote(written)}.", field, code="wrong_type")
    return written


def _parameters(tensor: InferenceInput | InferenceOutput, field: str) -> dict[str, Any]:
    parameters = tensor.get("parameters") or {}
    for name in _UNSUPPORTED:
        if parameters.get(name):
            raise Invalid(f"The parameter {name} is not supported.", f"{field}.parameters.{name}")
    _require_plain_content(parameters, f"{field}.parameters")
    return parameters


def _require_plain_content(parameters: dict[str, Any], field: str) -> None:
    if (content_type := parameters.get("content_type")) not in _PLAIN_CONTENT:
        detail = f"Elements are taken as they are, so content_type must be np, pd or str; got {quote(content_type)}."
        raise Invalid(detail, f"{field}.content_type")


def _read_tensor(
    tensor: InferenceInput, binary: memoryview, field: str, limits: Limits, reserve: Reserve
) -> tuple[Any, memoryview]:
    dtype, shape = DTYPE_OF_DATATYPE.get(tensor["datatype"]), tuple(tensor["shape"])
    if dtype is None:
        detail = f"Unsupported datatype {quote(tensor['datatype'])}; {suggest(tensor['datatype'], DTYPE_OF_DATATYPE)}"
        raise Invalid(detail, f"{field}.datatype", code="unknown_dtype")
    limits.values.check(Spec(dtype, shape), f"{field}.shape")
    size, data = _parameters(tensor, field).get("binary_data_size"), tensor.get("data")
    if (size is None) == (data is None) and not (size == 0 and data == []):
        raise Invalid("An input needs either data or parameters.binary_data_size.", field, code="missing")
    if size is not None:
        if type(size) is not int or not 0 <= size <= len(binary):
            detail = f"binary_data_size must be within the {len(binary)} bytes that are left; got {quote(size)}."
            raise Unreadable(detail, f"{field}.parameters.binary_data_size")
        data, binary = binary[:size], binary[size:]
        if dtype == "string":
            return read_framed(data, shape, f"{field}.data", reserve), binary
    column = read_tensor(data, dtype, shape, f"{field}.data", limits.values)
    if isinstance(column, Masked) and dtype in FLOATS:
        # Stock clients write NaN as null.
        return np.where(column.valid, cast(Array, column.values), column.dtype.type(np.nan)), binary
    return column, binary


def write_inference(
    model: str, version: str, request: Inference, reply: dict[str, Any]
) -> tuple[list[Body], int | None]:
    """Give the body, and the length of its JSON if binary tensors follow."""
    outputs = []
    binary: list[Body] = []
    for name in request.outputs or reply["outputs"]:
        tensor = reply["outputs"][name]
        output: InferenceResult = {"name": name, "datatype": DATATYPES[tensor["dtype"]], "shape": tensor["shape"]}
        if request.outputs.get(name, request.all_binary):
            raw = _raw(tensor["data"])
            output["parameters"] = {"binary_data_size": len(raw)}
            binary.append(raw)
        else:
            output["data"] = tensor["data"]
        outputs.append(output)
    response: InferenceResponse = {"model_name": model, "model_version": version, "outputs": outputs}
    if request.id is not None:
        response["id"] = request.id
    if used := reply.get("pipeline"):
        response["parameters"] = {"pipeline.version": used["version"], "pipeline.digest": used["digest"]}
    if "versions" in reply:
        blobs = {f"versions.{blob}": each for blob, each in reply["versions"].items()}
        response["parameters"] = response.get("parameters", {}) | blobs
    header = write_json(response)
    return header + binary, sum(map(len, header)) if binary else None


def _raw(flat: Tensor) -> Body:
    return write_framed(flat) if isinstance(flat, Strings) else flat.view(np.uint8).data


def require_tensors(values: Mapping[str, Value]) -> None:
    for name, value in values.items():
        if not isinstance(value, np.ndarray | Strings):
            rule = "tensors with no missing element" if isinstance(value, Masked) else "tensors"
            raise Invalid(f"This protocol carries only {rule}; {quote(name)} is not one.", code="wrong_kind")
