"""A constant as an Arrow stream, whose columns say what kind it is. Importing this loads pyarrow."""

import json
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from ops.errors import Invalid
from ops.tables.arrow import read_table
from ops.tables.tables import Index, Map
from ops.values.arrow.reading import ColumnReader
from ops.values.arrow.writing import to_table
from ops.values.columns import Rows
from ops.values.dtypes import NAME_OF
from ops.values.frames import Wanted
from ops.values.operands import Value, standalone
from ops.values.spec import ShapeLimits, Spec
from schemas.codecs.arrow.reading import ArrowBody
from schemas.codecs.arrow.writing import stream_of
from schemas.forms.elements import check_count
from schemas.reading import Body, Limits, Reserve

_decode_shape = msgspec.json.Decoder(tuple[Annotated[int, msgspec.Meta(ge=0)], ...]).decode


def write_constant(value: Any) -> list[Body]:
    if isinstance(value, Map | Index):
        return stream_of(value.to_arrow())
    if isinstance(value, Rows):
        return stream_of(to_table({"rows": value}))
    return stream_of(to_table({"data": value.ravel()}, {"shape": json.dumps(value.shape)}))


def read_constant(stream: Body, limits: Limits, reserve: Reserve) -> Value:
    return ArrowBody(stream, limits).read_whole(_read_table, reserve)


def _read_table(table: pa.Table, limits: ShapeLimits, reserve: Reserve) -> Value:
    if table.column_names not in (["data"], ["rows"]):
        return read_table(table, limits, reserve)
    (name,), reader = table.column_names, ColumnReader(limits, reserve)
    reader.validate(table, "")
    column: Any = standalone(reader.read(table.column(0), Wanted(None, as_rows=name == "rows"), name))
    if isinstance(column, Rows):
        return column
    try:
        shape = _decode_shape((table.schema.metadata or {}).get(b"shape", b""))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Invalid("A tensor has its shape in the schema's metadata.") from None
    limits.check(Spec(NAME_OF[column.dtype], shape), name)
    check_count(column.size, shape, name)
    return standalone(column.reshape(shape))
