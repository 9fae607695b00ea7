"""The Open Inference Protocol's documents."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, WithJsonSchema
from typing_extensions import TypedDict

from ops.values.dtypes import INTEGERS
from schemas.documents.elements import Count, FlatData, ShownAs
from schemas.documents.reader import closed
from schemas.documents.requests import Data, Extent

DATATYPES = {
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{name: name.upper() for name in (*INTEGERS, "bool")},
    "string": "BYTES",
}
# An operator has no other. A stored pipeline's others are the digests of its kept deployments.
ONLY_VERSION = "1"
DTYPE_OF_DATATYPE = {datatype: dtype for dtype, datatype in DATATYPES.items()}

Parameters = dict[str, Any] | None
Datatype = Annotated[str, WithJsonSchema({"type": "string", "enum": list(DTYPE_OF_DATATYPE)})]


@closed
class InferenceInput(TypedDict):
    name: str
    shape: Annotated[list[Extent], Field(fail_fast=True)]
    datatype: Datatype
    parameters: NotRequired[Parameters]
    data: NotRequired[Data]


@closed
class InferenceOutput(TypedDict):
    name: str
    parameters: NotRequired[Parameters]


@closed
class InferenceRequest(TypedDict):
    """An operator's arguments go in `parameters`."""

    id: NotRequired[str | None]
    model_name: NotRequired[str | None]
    model_version: NotRequired[str | None]
    parameters: NotRequired[Parameters]
    inputs: list[Annotated[Any, ShownAs(lambda: InferenceInput)]]
    outputs: NotRequired[list[Annotated[Any, ShownAs(lambda: InferenceOutput)]] | None]


class InferenceResult(TypedDict):
    """An output has `data`, or else `parameters.binary_data_size` bytes after the JSON."""

    name: str
    datatype: Datatype
    shape: list[Count]
    parameters: NotRequired[dict[str, Count]]
    data: NotRequired[FlatData]


class InferenceResponse(TypedDict):
    """`parameters` has `versions.NAME` for each stored blob that was used.

    For a stored pipeline, it has `pipeline.version` and `pipeline.digest`.
    """

    model_name: str
    model_version: str
    id: NotRequired[str]
    parameters: NotRequired[dict[str, str]]
    outputs: list[InferenceResult]


class TensorMetadata(TypedDict):
    """-1 is a free size."""

    name: str
    datatype: Datatype
    shape: list[Count]


class ModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(TypedDict):
    name: str
    data_type: str
    dims: list[Count]


class ModelConfig(TypedDict):
    name: str
    platform: str
    max_batch_size: int
    input: list[TensorConfig]
    output: list[TensorConfig]


class ModelReady(TypedDict):
    name: str
    ready: bool


class ModelEntry(TypedDict):
    name: str
    version: str
    state: str
    reason: str


class ServerMetadata(TypedDict):
    name: str
    version: str
    extensions: list[str]
