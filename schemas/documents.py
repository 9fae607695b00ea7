"""The documents that callers send. Pydantic checks their outline; elements are read elsewhere."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Generic, NotRequired, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, WithJsonSchema, with_config
from typing_extensions import TypedDict

from ops.dtypes import ALL, IDS, KEYS
from ops.errors import Invalid, Refusal, clip, quote, unknown_name
from ops.operator import Operator

Document = TypeVar("Document")

NAME_PATTERN = "^[A-Za-z0-9_-]{1,64}$"
MAX_BLOB_NAME = 256
_NAME = re.compile(NAME_PATTERN)

closed = with_config(ConfigDict(extra="forbid", strict=True))


def _dtype_among(names: tuple[str, ...]) -> WithJsonSchema:
    return WithJsonSchema(
        {"type": "string", "enum": list(names), "description": "Caffe2's names and numbers also work."}
    )


def see(component: str) -> WithJsonSchema:
    # Pydantic resolves every "$ref" itself, so the OpenAPI builder renames this key.
    return WithJsonSchema({"$see": component})


Data = Annotated[
    Any, WithJsonSchema({"description": "Flat or nested elements; in MessagePack, also little-endian `bin`."})
]
Column = Annotated[Any, WithJsonSchema({"type": "array", "items": {"$see": "IntegerOrString"}})]
AnyDType = Annotated[Any, _dtype_among(ALL)]
KeyDType = Annotated[Any, _dtype_among(KEYS)]
ValueDType = Annotated[Any, _dtype_among(IDS)]
Extent = Annotated[int, Field(ge=0), WithJsonSchema({"type": "integer", "format": "int64", "minimum": 0})]
Operands = dict[str, Annotated[Any, see("Value")]]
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
class Map(TypedDict):
    """A map. Keys must not repeat."""

    key_dtype: NotRequired[KeyDType]
    value_dtype: NotRequired[ValueDType]
    keys: Column
    values: Column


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
    """A tensor's dtype and shape, a map's two dtypes, or an index's key dtype. `null` is a free size."""

    dtype: AnyDType
    shape: Annotated[list[Extent | None], Field(fail_fast=True)]
    key_dtype: KeyDType
    value_dtype: ValueDType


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

    inputs: NotRequired[
        Annotated[
            Any,
            WithJsonSchema(
                {
                    "anyOf": [
                        {"type": "array", "items": {"type": "string"}},
                        {"type": "object", "additionalProperties": {"$see": "ValueSpec"}},
                    ]
                }
            ),
        ]
    ]
    steps: Annotated[list[Annotated[Any, see("Step")]], Field(min_length=1)]
    outputs: NotRequired[Annotated[list[str], Field(fail_fast=True)]]


@closed
class PipelineCall(TypedDict, total=False):
    inputs: Operands
    save: Names


@closed
class AdHocPipelineCall(TypedDict):
    pipeline: Annotated[Any, see("Pipeline")]
    inputs: NotRequired[Operands]
    save: NotRequired[Names]


@closed
class SessionSettings(TypedDict, total=False):
    """Without `ttl_seconds`, a session lasts until it is deleted."""

    ttl_seconds: Annotated[float, Field(gt=0, le=1e10)] | None


@closed
class Renames(TypedDict):
    """From each blob's present name to its new one. 412 unless the blobs in `versions` are at those versions."""

    blobs: Names
    versions: NotRequired[Names]


class Reader(Generic[Document]):
    """Checks one kind of document, and reports its first fault in a sentence."""

    def __init__(self, document_type: type[Document]) -> None:
        self._validate = TypeAdapter(document_type).validator.validate_python
        self._names = frozenset(document_type.__annotations__)

    def __call__(self, document: object, field: str = "") -> Document:
        if type(document) is not dict:
            raise Invalid(f"An object is needed; got {quote(document)}.", field or None, code="wrong_type")
        if not self._names.issuperset(document):
            raise _first_unknown("field", document, self._names, field)
        try:
            checked: Document = self._validate(document)
        except ValidationError as error:
            raise _explain(error, field) from None
        return checked


def read_arguments(operator: Operator, given: dict[str, Any]) -> Mapping[str, Any]:
    return _checked_arguments(operator, given) if given else _default_arguments(operator)


@cache
def _default_arguments(operator: Operator) -> Mapping[str, Any]:
    return _checked_arguments(operator, {})


def _checked_arguments(operator: Operator, given: dict[str, Any]) -> dict[str, Any]:
    if given.keys() - operator.arguments.keys():
        raise _first_unknown("argument", given, frozenset(operator.arguments), "args")
    try:
        return operator.arguments_model.model_validate(given).__dict__
    except ValidationError as error:
        raise _explain(error, "args") from None


def member(field: str, name: object) -> str:
    return f"{field}.{clip(str(name))}" if field else clip(str(name))


def _first_unknown(what: str, document: dict[Any, Any], valid: frozenset[str], field: str) -> Invalid:
    name = str(next(name for name in document if name not in valid))
    return unknown_name(what, name, sorted(valid), member(field, name))


def _explain(error: ValidationError, field: str) -> Refusal:
    first = error.errors(include_url=False)[0]
    for step in first["loc"]:
        field = f"{field}[{step}]" if isinstance(step, int) else member(field, step)
    if first["type"] == "missing":
        return Invalid(f"{field} is required.", field, code="missing")
    if first["type"] == "value_error":
        refusal: Refusal = first["ctx"]["error"].args[0]
        refusal.field = field
        return refusal
    rule = first["msg"].replace("Input", field, 1).replace("a valid dictionary", "an object")
    return Invalid(f"{rule}; got {quote(first['input'])}.", field, code="wrong_type")


def check_name(name: str, what: str, field: str | None = None) -> str:
    if not _NAME.fullmatch(name):
        detail = f"A {what} name has 1 to 64 letters, digits, - or _; got {quote(name)}."
        raise Invalid(detail, field, code="invalid_name")
    return name


def check_blob_name(name: str, field: str | None = None) -> str:
    if not (0 < len(name) <= MAX_BLOB_NAME and name.isprintable()):
        detail = f"A blob name has 1 to {MAX_BLOB_NAME} printable characters; got {quote(name)}."
        raise Invalid(detail, field, code="invalid_name")
    return name
