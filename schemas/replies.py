"""The documents that the service answers with. They describe replies in OpenAPI, and type their builders."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import WithJsonSchema
from typing_extensions import TypedDict

from ops.dtypes import ALL
from schemas.documents import Column, see

Count = Annotated[int, WithJsonSchema({"type": "integer", "format": "int64"})]
Seconds = Annotated[float, WithJsonSchema({"type": "number", "format": "double"})]
DType = Annotated[str, WithJsonSchema({"type": "string", "enum": list(ALL)})]
FlatData = Annotated[Any, WithJsonSchema({"type": "array", "items": {"$see": "Element"}})]


class TensorResult(TypedDict):
    """`data` is flat and row-major; in MessagePack, numbers and booleans are one little-endian `bin`."""

    dtype: DType
    shape: list[Count]
    data: FlatData


class MapResult(TypedDict):
    key_dtype: DType
    value_dtype: DType
    keys: Column
    values: Column


class IndexResult(TypedDict):
    key_dtype: DType
    keys: Column
    frozen: bool
    max_elements: Count


class BlobInfo(TypedDict):
    """A stored blob. `size` counts elements or keys."""

    blob: str
    kind: Literal["tensor", "map", "index"]
    version: str
    size: Count
    bytes: Count
    dtype: NotRequired[DType]
    shape: NotRequired[list[Count]]
    key_dtype: NotRequired[DType]
    value_dtype: NotRequired[DType]
    frozen: NotRequired[bool]
    max_elements: NotRequired[Count]


class CallResult(TypedDict):
    """`versions` gives the version of each stored blob that was used, as of the request's end."""

    outputs: dict[str, Annotated[Any, see("Result")]]
    versions: NotRequired[dict[str, str]]


class ShapeResult(TypedDict):
    outputs: dict[str, Annotated[Any, see("ValueSpec")]]


class SessionInfo(TypedDict):
    session: str
    created: str
    ttl_seconds: Seconds | None


class PipelineInfo(TypedDict):
    pipeline: str
    version: str
    bytes: Count


class SessionPage(TypedDict):
    sessions: list[SessionInfo]
    next: str | None


class BlobPage(TypedDict):
    blobs: list[BlobInfo]
    next: str | None


class PipelinePage(TypedDict):
    pipelines: list[PipelineInfo]
    next: str | None


class Renamed(TypedDict):
    """Each blob under its new name. A version moves with its blob."""

    blobs: list[BlobInfo]
    versions: dict[str, str]


class OperatorInfo(TypedDict):
    name: str
    family: str
    summary: str
    description: str
    inputs: list[dict[str, Any]]
    arguments: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    examples: list[dict[str, Any]]


class OperatorList(TypedDict):
    ops: list[OperatorInfo]


class DTypeInfo(TypedDict):
    name: str
    caffe2_name: str
    caffe2_number: int
    bytes: int | None
    aliases: list[str | int]


class DTypeList(TypedDict):
    dtypes: list[DTypeInfo]


class Problem(TypedDict):
    """RFC 9457. `code` is stable, and `field` points to the part of the request at fault."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    field: NotRequired[str]


class InferenceError(TypedDict):
    error: str
