"""Arrow tables to and from bodies."""

import pyarrow as pa

MEDIA_TYPE = "application/vnd.apache.arrow.stream"
ARROW, ACCEPT_ARROW = {"content-type": MEDIA_TYPE}, {"accept": MEDIA_TYPE}


def stream(columns, rows_a_batch=None, **options):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_a_batch)
    return sink.getvalue().to_pybytes()


def table_of(response):
    assert (response.status_code, response.headers["content-type"]) == (200, MEDIA_TYPE), response.text
    table = pa.ipc.open_stream(response.content).read_all()
    table.validate(full=True)
    return table
