"""The documents that the service answers with. They describe replies in OpenAPI, and type their builders."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, WithJsonSchema, with_config
from typing_extensions import TypeAliasType, TypedDict

from ops.values.dtypes import ALL
from schemas.documents.elements import Column, Count, DataWithGaps, Double, FlatData
from schemas.documents.requests import ValueSpec

DType = Annotated[str, WithJsonSchema({"type": "string", "enum": list(ALL)})]


# Without an example, /docs makes up a reply that no server would give.
@with_config(ConfigDict(json_schema_extra={"examples": [{"dtype": "int64", "shape": [2], "data": [5, 9]}]}))
class TensorResult(TypedDict):
    """`data` is flat and row-major; in MessagePack, numbers and booleans are one little-endian `bin`."""

    dtype: DType
    shape: list[Count]
    data: FlatData


class RowsResult(TypedDict):
    """`data` has the rows' items end to end, and `shape` is theirs if they are not scalars.

    In MessagePack, `lengths` is a `bin` of int32.
    """

    dtype: DType
    lengths: list[Count]
    shape: NotRequired[list[Count]]
    data: FlatData


class ResultWithGaps(TypedDict):
    """A tensor or rows with missing elements: an input that a pipeline gives back as it came."""

    dtype: DType
    lengths: NotRequired[list[Count]]
    shape: NotRequired[list[Count]]
    data: DataWithGaps


class MapResult(TypedDict):
    """`values` is flat. A map of lists has their `lengths`, which in MessagePack are a `bin` of int32."""

    key_dtype: DType
    value_dtype: DType
    value_shape: NotRequired[list[Count | None]]
    keys: Column
    lengths: NotRequired[list[Count]]
    values: FlatData


class IndexResult(TypedDict):
    key_dtype: DType
    keys: Column
    frozen: bool
    max_elements: Count


class BlobInfo(TypedDict):
    """A stored blob. `size` counts elements or keys."""

    blob: str
    kind: Literal["tensor", "rows", "map", "index"]
    version: str
    size: Count
    bytes: Count
    dtype: NotRequired[DType]
    shape: NotRequired[list[Count | None]]
    key_dtype: NotRequired[DType]
    value_dtype: NotRequired[DType]
    value_shape: NotRequired[list[Count | None]]
    frozen: NotRequired[bool]
    max_elements: NotRequired[Count]


StoredValue = TypeAliasType("StoredValue", RowsResult | TensorResult | MapResult | IndexResult)
Result = TypeAliasType("Result", RowsResult | TensorResult | ResultWithGaps | MapResult | IndexResult | BlobInfo)
TensorOrBlob = TypeAliasType("TensorOrBlob", TensorResult | BlobInfo)
RowsOrBlob = TypeAliasType("RowsOrBlob", RowsResult | BlobInfo)
ColumnOrBlob = TypeAliasType("ColumnOrBlob", RowsResult | TensorResult | BlobInfo)
MapOrBlob = TypeAliasType("MapOrBlob", MapResult | BlobInfo)
IndexOrBlob = TypeAliasType("IndexOrBlob", IndexResult | BlobInfo)
Versions = TypeAliasType(
    "Versions",
    Annotated[
        dict[str, str],
        Field(
            description="The version of each stored blob that was used, as of the request's end.",
            examples=[{"vocab": "dcd7cae87f037d93c5321382"}],
        ),
    ],
)


class CallResult(TypedDict):
    outputs: dict[str, Result]
    versions: NotRequired[Versions]


Digest = Annotated[str, Field(description="The SHA-256 of a pipeline's steps and values.", pattern="^[0-9a-f]{64}$")]


class PipelineUsed(TypedDict):
    """The deployment that answered."""

    version: str
    digest: Digest


class StoredCallResult(CallResult):
    pipeline: PipelineUsed


class ShapeResult(TypedDict):
    outputs: dict[str, ValueSpec]


class SessionInfo(TypedDict):
    session: str
    created: str
    ttl_seconds: Double | None


class PipelineInfo(TypedDict):
    pipeline: str
    version: str
    digest: Digest
    bytes: Count


class PipelineSignature(PipelineUsed):
    """What a deployment takes and gives. An input that has no declared type is null."""

    inputs: dict[str, ValueSpec | None]
    outputs: list[str]


class Deployment(PipelineUsed):
    """`time` is when it last became the current one; null if it was stored before times were kept."""

    time: str | None
    bytes: Count


class PipelineHistory(TypedDict):
    """Newest first, so the first is the current one."""

    history: list[Deployment]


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
    caffe2_name: str | None
    caffe2_number: int | None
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
