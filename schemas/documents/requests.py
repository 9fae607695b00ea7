"""The documents that callers send. Pydantic checks their outline; elements are read elsewhere."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, WithJsonSchema
from typing_extensions import TypeAliasType, TypedDict

from ops.tables.shapes import FORMS, SCHEMA
from ops.values.dtypes import ALL, KEYS
from schemas.documents.elements import Column, Element, ShownAs
from schemas.documents.reader import closed


def _dtype_among(names: tuple[str, ...]) -> WithJsonSchema:
    return WithJsonSchema(
        {"type": "string", "enum": list(names), "description": "Caffe2's names and numbers also work."}
    )


Data = Annotated[
    Any, WithJsonSchema({"description": "Flat or nested elements; in MessagePack, also little-endian `bin`."})
]
AnyDType = Annotated[Any, _dtype_among(ALL)]
KeyDType = Annotated[Any, _dtype_among(KEYS)]
StatedShape = Annotated[Any, WithJsonSchema(SCHEMA | {"description": f"With it, values may have any dtype: {FORMS}."})]
Extent = Annotated[int, Field(ge=0), WithJsonSchema({"type": "integer", "format": "int64", "minimum": 0})]
Names = dict[str, str]


@closed
class Tensor(TypedDict):
    """A tensor. Without a dtype, it takes one from the operator or from its content."""

    dtype: NotRequired[AnyDType]
    shape: NotRequired[Annotated[list[Extent], Field(fail_fast=True)]]
    data: Data


@closed
class Rows(TypedDict):
    """Ragged rows, standing for an input and the lengths that cut it."""

    rows: Annotated[Any, WithJsonSchema({"type": "array", "items": {"type": "array", "items": {}}})]
    dtype: NotRequired[AnyDType]


@closed
class CutRows(Tensor):
    """Ragged rows, as their items end to end, with each row's length or with the offsets between rows."""

    lengths: NotRequired[Column]
    offsets: NotRequired[Column]


@closed
class Map(TypedDict):
    """A map. Keys must not repeat. Values are int32 or int64, unless it states a `value_shape`.

    Vectors and lists are nested, with an array for each key. They may also be flat, which for lists needs `lengths`.
    """

    key_dtype: NotRequired[KeyDType]
    value_dtype: NotRequired[AnyDType]
    value_shape: NotRequired[StatedShape]
    keys: Column
    lengths: NotRequired[Column]
    values: Annotated[Any, ShownAs(lambda: list[Element | list[Element]])]


@closed
class Index(TypedDict):
    """A vocabulary, whose keys have the ids 1, 2, 3 and so on."""

    key_dtype: NotRequired[KeyDType]
    keys: Column
    frozen: NotRequired[bool]
    max_elements: NotRequired[Annotated[Any, WithJsonSchema({"type": "integer", "format": "int64", "minimum": 1})]]


@closed
class BlobReference(TypedDict):
    """A stored blob in the request's session. With a version, 412 unless it is that one."""

    blob: str
    version: NotRequired[str]


@closed
class ValueSpec(TypedDict, total=False):
    """A tensor's dtype and shape, a map's dtypes and value_shape, or an index's key dtype. `null` is a free size."""

    dtype: AnyDType
    shape: Annotated[list[Extent | None], Field(fail_fast=True)]
    key_dtype: KeyDType
    value_dtype: AnyDType
    value_shape: StatedShape


Value = TypeAliasType("Value", Tensor | Rows | CutRows | Map | Index | BlobReference | Element | list[Any])
Operands = dict[str, Annotated[Any, ShownAs(lambda: Value)]]
Records = Annotated[
    Any,
    WithJsonSchema(
        {
            "type": "array",
            "items": {"type": "object", "additionalProperties": {}},
            "description": "One object for each row. An absent member is missing.",
        }
    ),
]
Selection = Annotated[
    list[str],
    Field(fail_fast=True, description="The values to give, of any steps, in place of the pipeline's outputs."),
]


@closed
class ShapeCall(TypedDict, total=False):
    inputs: dict[str, Annotated[Any, ShownAs(lambda: ValueSpec | Value)]]
    args: dict[str, Any]
    save: Names


@closed
class Call(TypedDict, total=False):
    inputs: Operands
    args: dict[str, Any]
    save: Names


@closed
class Step(TypedDict):
    """One operator. An input is the name of an earlier value, a stored blob or a literal."""

    op: str
    inputs: NotRequired[Operands]
    args: NotRequired[dict[str, Any]]
    outputs: NotRequired[Names]


@closed
class Pipeline(TypedDict):
    """Operators that run in order, as one transaction."""

    inputs: NotRequired[Annotated[Any, ShownAs(lambda: list[str] | dict[str, ValueSpec])]]
    steps: Annotated[list[Annotated[Any, ShownAs(lambda: Step)]], Field(min_length=1)]
    outputs: NotRequired[Annotated[Any, ShownAs(lambda: list[str] | Names)]]


@closed
class PipelineCall(TypedDict, total=False):
    inputs: Operands
    records: Records
    outputs: Selection
    save: Names


@closed
class AdHocPipelineCall(TypedDict):
    pipeline: Annotated[Any, ShownAs(lambda: Pipeline)]
    inputs: NotRequired[Operands]
    records: NotRequired[Records]
    outputs: NotRequired[Selection]
    save: NotRequired[Names]


@closed
class Rollback(TypedDict):
    """The kept deployment that is to be the current one again."""

    digest: str


@closed
class SessionSettings(TypedDict, total=False):
    """Without `ttl_seconds`, a session lasts until it is deleted."""

    ttl_seconds: Annotated[float, Field(gt=0, le=1e10)] | None


@closed
class Renames(TypedDict):
    """From each blob's present name to its new one. 412 unless the blobs in `versions` are at those versions."""

    blobs: Names
    versions: NotRequired[Names]
