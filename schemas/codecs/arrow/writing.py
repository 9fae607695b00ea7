"""A run's outputs, or a stored table, as a reply in Arrow."""

import io
from collections.abc import Mapping
from typing import Any

import orjson

from ops.errors import Invalid
from ops.values.columns import Lengths, Rows
from schemas.reading import Body


def write_run(document: Mapping[str, Any]) -> list[Body]:
    from ops.values.arrow.writing import to_table

    outputs = document["outputs"]
    saved = {name: output for name, output in outputs.items() if "blob" in output}
    notes = {"versions": document.get("versions"), "saved": saved, "pipeline": document.get("pipeline")}
    columns = {name: _value_of(output) for name, output in outputs.items() if name not in saved}
    return stream_of(to_table(columns, {name: orjson.dumps(note).decode() for name, note in notes.items() if note}))


def write_blob(document: Mapping[str, Any]) -> list[Body]:
    from ops.tables.arrow import write_index, write_map

    if "keys" not in document:
        raise Invalid("Only a map or an index comes as Arrow; ask for JSON or MessagePack.", code="not_a_table")
    if "values" in document:
        keys, values, value_shape = document["keys"], document["values"], document.get("value_shape")
        if "lengths" in document:
            return stream_of(write_map(keys, Rows(Lengths(document["lengths"], ""), values), value_shape))
        return stream_of(write_map(keys, values.reshape(len(keys), *(value_shape or ())), value_shape))
    return stream_of(write_index(document["keys"], document["max_elements"], frozen=document["frozen"]))


def _value_of(output: Mapping[str, Any]) -> Any:
    items = output["data"].reshape(output["shape"]) if "shape" in output else output["data"]
    return Rows(Lengths(output["lengths"], ""), items) if "lengths" in output else items


class _Pieces(io.RawIOBase):
    """Keeps the buffers that are written to it, so that a large column is not copied."""

    def __init__(self) -> None:
        self.pieces: list[Body] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self.pieces.append(piece if type(piece) is bytes else memoryview(piece).cast("B"))
        return len(piece)


def stream_of(table: Any) -> list[Body]:
    import pyarrow as pa

    sink = _Pieces()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.pieces
