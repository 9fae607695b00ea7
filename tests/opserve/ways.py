"""Each way to run a pipeline, as a function from data to results that can be compared."""

import csv
import json
import signal
import struct
import sys
from unittest.mock import patch

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import opserve
import opserve_client
from opserve.__main__ import main
from tests.opserve.random_pipelines import spelt

ARROW = "application/vnd.apache.arrow.stream"
_LONG_FRAME_COPIES = 6000


class CannotCarry(Exception):
    """The format has no form for some of the values."""


def result(dtype, rows):
    """A float's repr tells all its bits, but for those of NaN, which text does not carry."""
    return [f"{dtype} {row!r}" for row in rows]


def of_arrays(outputs):
    def dtype_of(value):
        dtype = (value if isinstance(value, np.ndarray) else value.values).dtype
        return "string" if dtype.kind == "O" else dtype.name

    return {name: result(dtype_of(each), each.tolist()) for name, each in outputs.items()}


def of_table(table):
    def dtype_of(kind):
        if pa.types.is_nested(kind):
            return dtype_of(kind.value_type)
        return "string" if "string" in str(kind) else np.dtype(kind.to_pandas_dtype()).name

    return {name: result(dtype_of(table[name].type), table[name].to_pylist()) for name in table.column_names}


def of_document(value):
    dtype, data = value["dtype"], value["data"]
    if isinstance(data, bytes):
        data = np.frombuffer(data, dtype).tolist()
    elif "float" in dtype:
        data = [each if each is None else float(each) for each in data]
    items = np.array(data, object).reshape(value.get("shape", -1))
    if (lengths := value.get("lengths")) is not None:
        items = opserve.Rows(np.frombuffer(lengths, np.int32) if isinstance(lengths, bytes) else lengths, items)
    return result(dtype, items.tolist())


def joined(results):
    return {name: [row for each in results for row in each[name]] for name in results[0]}


def in_library(pipeline):
    def of_pandas(data):
        frame = pipeline.transform(data.to_arrow().to_pandas(types_mapper=pd.ArrowDtype))
        # NaN is a value among floats, and a gap among strings.
        arrays = {name: pa.array(each, from_pandas=each.dtype.kind != "f") for name, each in frame.items()}
        return of_table(pa.table(arrays))

    def coded(data):
        table = pa.concat_tables([data.to_arrow()] * 2).combine_chunks()
        columns = [each if pa.types.is_nested(each.type) else each.dictionary_encode() for each in table.columns]
        return of_table(pipeline.transform(pa.table(columns, table.column_names)[len(table) // 2 :]))

    def each_output_alone(data):
        # No steps are stacked then.
        table = data.to_arrow()
        return {name: of_arrays(pipeline(table, outputs=[name]))[name] for name in pipeline.outputs}

    return {
        "numpy": lambda data: of_arrays(pipeline(data.to_numpy())),
        "Arrow": lambda data: of_table(pipeline.transform(data.to_arrow())),
        "Arrow, coded and sliced": coded,
        "pandas": of_pandas,
        "polars": lambda data: of_table(pipeline.transform(pl.from_arrow(data.to_arrow())).to_arrow()),
        "each output alone": each_output_alone,
    }


def in_a_long_frame(pipeline, data):
    """The first rows and the last, of a frame that is cut up among the cores."""
    table = data.to_arrow()
    long = pipeline.transform(table.take(np.tile(np.arange(len(table)), _LONG_FRAME_COPIES)))
    return of_table(long[: len(table)]), of_table(long[-len(table) :])


def command(*arguments):
    """In this process, since starting another would take longer than all the rest."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        with patch.object(sys, "argv", ["opserve", *map(str, arguments)]):
            main()
    except SystemExit as stop:
        raise AssertionError(stop.code) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def write_csv(data, path):
    if any("" in each.cells for each in data.values()):
        raise CannotCarry
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(data)
        for record in data.to_records():
            writer.writerow([json.dumps(cell) if isinstance(cell, list) else cell for cell in record.values()])


def write_json_lines(data, path):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in data.to_records()))


WRITERS = {
    "parquet": lambda data, path: pq.write_table(data.to_arrow(), path),
    "csv": write_csv,
    "jsonl": write_json_lines,
}


def write_files(folder, suffix, pieces):
    folder.mkdir()
    for number, data in enumerate(pieces):
        WRITERS[suffix](data, folder / f"{number}.{suffix}")
    return folder


def _strict(cell):
    return list(map(spelt, cell)) if isinstance(cell, list) else spelt(cell)


def _bare(column):
    cells = list(map(_strict, column.cells))
    return {"rows": cells} if column.is_rows else cells


def _typed(column, *, binary=False):
    value = column.to_numpy()
    cut = {"lengths": value.lengths.tolist()} if column.is_rows else {"shape": list(value.shape)}
    data = list(map(spelt, column.elements))
    if binary and column.dtype != "string" and None not in data:
        data = (value.values if column.is_rows else value).tobytes()
    return {"dtype": column.dtype, "data": data, **cut}


def _checked(reply):
    assert reply.status_code == 200, reply.text
    return reply


def over_http(http, session, name):
    def post(body, content_type):
        url = f"/v1/sessions/{session}/pipelines/{name}/run"
        return _checked(http.post(url, content=body, headers={"Content-Type": content_type})).content

    def documents(codec, content_type, body):
        outputs = codec.decode(post(codec.encode(body), content_type))["outputs"]
        return {name: of_document(each) for name, each in outputs.items()}

    def in_json(**body):
        return documents(msgspec.json, "application/json", body)

    def in_msgpack(**body):
        return documents(msgspec.msgpack, "application/msgpack", body)

    def records(data):
        return [{name: _strict(cell) for name, cell in each.items() if cell is not None} for each in data.to_records()]

    def arrow(data):
        table, sink = data.to_arrow(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return of_table(pa.ipc.open_stream(post(sink.getvalue().to_pybytes(), ARROW)).read_all())

    return {
        "JSON columns": lambda data: in_json(inputs={name: _bare(each) for name, each in data.items()}),
        "JSON, typed": lambda data: in_json(inputs={name: _typed(each) for name, each in data.items()}),
        "JSON records": lambda data: in_json(records=records(data)),
        "MessagePack": lambda data: in_msgpack(inputs={name: _typed(each, binary=True) for name, each in data.items()}),
        "MessagePack records": lambda data: in_msgpack(records=data.to_records()),
        "Arrow stream": arrow,
    }


_DATATYPES = {"string": "BYTES", "bool": "BOOL"} | {f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)}


def over_v2(http, model):
    """Its tensors have no rows and no gaps."""

    def tensor(name, column):
        datatype = _DATATYPES.get(column.dtype, column.dtype.upper())
        return {"name": name, "datatype": datatype, "shape": [len(column.cells), *column.shape[1:]]}

    def read(output, data):
        datatype = output["datatype"]
        dtype = next((name for name, each in _DATATYPES.items() if each == datatype), datatype.lower())
        if dtype == "string" and isinstance(data, bytes):
            rest, data = data, []
            while rest:
                end = 4 + int.from_bytes(rest[:4], "little")
                data, rest = [*data, rest[4:end].decode()], rest[end:]
        return of_document({"dtype": dtype, "shape": output["shape"], "data": data})

    def in_json(data):
        inputs = [tensor(name, each) | {"data": list(map(spelt, each.elements))} for name, each in data.items()]
        reply = _checked(http.post(f"/v2/models/{model}/infer", json={"inputs": inputs}))
        return {each["name"]: read(each, each["data"]) for each in reply.json()["outputs"]}

    def raw(column):
        if column.dtype != "string":
            return column.to_numpy().tobytes()
        return b"".join(struct.pack("<I", len(each)) + each for each in map(str.encode, column.elements))

    def in_binary(data):
        inputs = [
            tensor(name, each) | {"parameters": {"binary_data_size": len(raw(each))}} for name, each in data.items()
        ]
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body, length = b"".join([head, *map(raw, data.values())]), "Inference-Header-Content-Length"
        reply = _checked(http.post(f"/v2/models/{model}/infer", content=body, headers={length: str(len(head))}))
        start, results = int(reply.headers[length]), {}
        for each in json.loads(reply.content[:start])["outputs"]:
            stop = start + each["parameters"]["binary_data_size"]
            results[each["name"]], start = read(each, reply.content[start:stop]), stop
        return results

    return {"/v2 JSON": in_json, "/v2 binary": in_binary}


def with_client(session, name):
    def arrays(data):
        inputs = {
            name: opserve_client.FlatRows(each.lengths, each.values) if isinstance(each, opserve.Rows) else each
            for name, each in data.to_numpy().items()
        }
        return of_arrays(session.run_pipeline(name, inputs))

    return {
        "client arrays": arrays,
        "client records": lambda data: of_arrays(session.run_pipeline(name, records=data.to_records())),
        "client frame": lambda data: of_table(session.transform(name, data.to_arrow())),
    }
