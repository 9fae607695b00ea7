"""What both importers ask of an expression, and how they refuse."""

from collections.abc import Sequence
from typing import Any

from ops.errors import Invalid
from ops.values.dtypes import FLOATS
from ops.values.spec import Shape
from opserve import functions as f
from opserve._expressions import Expression


def unsupported(why: str) -> Invalid:
    return Invalid(why, code="not_importable")


def dtype_of(x: Expression) -> Any:
    assert x._spec
    return x._spec.dtype


def shape_of(x: Expression) -> Shape:
    assert x._spec
    return x._spec.written_shape


def is_input(x: Expression) -> bool:
    return x._source.operator is None


def is_float(x: Expression) -> bool:
    return dtype_of(x) in FLOATS


def cast(x: Expression, dtype: Any) -> Expression:
    return x if dtype_of(x) == dtype else f.Cast(x, to=dtype)


def index_of(keys: Sequence[Any], dtype: str) -> dict[str, Any]:
    return {"key_dtype": dtype, "keys": list(keys), "frozen": True}
