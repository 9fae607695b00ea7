"""CSV files, as programs and spreadsheets save them."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from opserve_client._files.cells import convert_or_refuse, refuse_any
from opserve_client._files.escaping import escape, unescape
from opserve_client._files.quoting import CHOOSE, Layout, quotes_wrap_cells
from opserve_client._files.source import Batch, Column, Source, position_of, positions_of, show

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_LONGEST_HEADER = 100_000
_BLOCK_BYTES = 1 << 23
_WRITE_ROWS = 1 << 20
# `dump` states a dtype after a column's name, unless it is int64.
_HEADING = re.compile(r"(.*?)(?::(int32|int64|uint64|string)\s*)?", re.DOTALL | re.IGNORECASE)


class _Header(NamedTuple):
    row: int
    separator: str
    columns: list[Column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def read_csv(path: Path, key: str, value: str, *, encoding: str, quoting: str | None, keep_spaces: bool) -> Source:
    """With `keep_spaces`, a key of nothing but space is not empty."""
    key, value = _column(key).name, _column(value).name
    header = _find_header(path, key, value, encoding)
    key_at, value_at = position_of(key, header.names), position_of(value, header.names)
    layout = Layout(header.row, header.separator, len(header.columns), key_at, value_at)
    has_quotes = quoting != "none" and _has_quotes(path, encoding)
    lines = partial(_lines_from, header.row, path, encoding)
    quoted = has_quotes and quotes_wrap_cells(lines, layout, stated=quoting == "csv")

    def batches() -> Iterator[Batch]:
        for cells, rows in _filled_rows(path, header, encoding, quoted=quoted):
            keys = _text(cells[key_at], rows, header.columns[key_at], keep_spaces=keep_spaces)
            values = _text(cells[value_at], rows, header.columns[value_at], keep_spaces=False)
            if has_quotes and not quoted:
                for text, at in ((keys, key_at), (values, value_at)):
                    wrapped = pc.match_substring_regex(text, r'^"([^"]|"")*"\s*$')
                    refuse_any(wrapped, text, rows, header.columns[at], f"can be read in two ways; {CHOOSE}")
            yield Batch(keys, values, rows)

    return Source(header.columns[key_at], header.columns[value_at], batches())


def _column(heading: str) -> Column:
    match = _HEADING.fullmatch(heading)
    assert match
    return Column(match[1], match[2] and match[2].lower())


def _open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace")


def _has_quotes(path: Path, encoding: str) -> bool:
    with _open_text(path, encoding) as text:
        return any('"' in block for block in iter(lambda: text.read(_BLOCK_BYTES), ""))


def _lines_from(row: int, path: Path, encoding: str) -> Iterator[str]:
    with _open_text(path, encoding) as text:
        yield next(islice(text, row - 1, None)).lstrip("\ufeff")
        yield from text


def _find_header(path: Path, key: str, value: str, encoding: str) -> _Header:
    """The header is the first line that names both columns, which also settles the separator.

    A sniffer that goes by the rows' widths can take good rows for a title, and drop them unseen.
    """
    with _open_text(path, encoding) as text:
        lines = list(islice(iter(lambda: text.readline(_LONGEST_HEADER), ""), _HEADER_WITHIN_LINES))
    candidates = []
    for row, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            headings = next(csv.reader([line.lstrip("\ufeff")], delimiter=separator, skipinitialspace=True))
            header = _Header(row, separator, list(map(_column, headings)))
            if positions_of(key, header.names) and positions_of(value, header.names):
                return header
            candidates.append(header.names)
    if not "".join(lines).strip():
        raise ValueError("The file is empty.")
    if "\0" in lines[0]:
        raise ValueError(f"The file is neither Parquet nor {encoding} text. Save it as CSV, or try --encoding utf-16.")
    likeliest = max(
        candidates, key=lambda names: (bool(positions_of(key, names) + positions_of(value, names)), len(names))
    )
    hint = " Name the file's --encoding, such as cp1252." if "\ufffd" in "".join(likeliest) else ""
    raise ValueError(
        f"No header names both {key!r} and {value!r} (--key and --value); "
        f"the columns seem to be {', '.join(map(show, likeliest[:30]))}.{hint}"
    )


def _filled_rows(path: Path, header: _Header, encoding: str, *, quoted: bool) -> Iterator[tuple[list[pa.Array], Any]]:
    """Every column as bytes, and the row numbers that a spreadsheet would show, without the blank rows."""
    uneven: list[Any] = []
    dropped: list[int] = []

    def on_uneven(row: Any) -> str:
        if row.text.strip(f" \t{header.separator}"):
            uneven.append(row)
            return "error"
        dropped.append(row.number)
        return "skip"

    # The header is read as a row, so that a file with no other row is not taken for an empty one.
    names, next_row = [str(at) for at in range(len(header.columns))], header.row
    reading = arrow_csv.ReadOptions(
        use_threads=False, block_size=_BLOCK_BYTES, skip_rows=header.row - 1, column_names=names, encoding=encoding
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=header.separator,
        quote_char='"' if quoted else False,
        newlines_in_values=quoted,
        ignore_empty_lines=False,
        invalid_row_handler=on_uneven,
    )
    converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
    try:
        with arrow_csv.open_csv(path, reading, parsing, converting) as reader:
            for batch in filter(len, reader):
                rows = np.arange(next_row, next_row + len(batch))
                while dropped and dropped[0] <= rows[-1]:
                    rows[rows >= dropped.pop(0)] += 1
                next_row = rows[-1] + 1
                wanted = _is_filled(batch) & (rows > header.row)
                yield (batch.columns, rows) if wanted.all() else (batch.filter(wanted).columns, rows[wanted])
    except pa.ArrowInvalid:
        if not uneven:
            raise
        row = uneven[0]
        detail = f"The header has {row.expected_columns} cells, and this row {row.actual_columns}: {show(row.text)}."
        hint = " If quotes wrap cells, pass --quoting csv." if '"' in row.text and not quoted else ""
        raise ValueError(f"Row {row.number}: {detail}{hint}") from None


def _is_filled(batch: pa.RecordBatch) -> Any:
    filled = (pc.not_equal(pc.ascii_trim_whitespace(cells.view(pa.string())), "") for cells in batch.columns)
    return reduce(pc.or_, filled).to_numpy(zero_copy_only=False)


def _text(raw: pa.Array, rows: Any, column: Column, *, keep_spaces: bool) -> pa.Array:
    """An empty cell becomes null."""
    rule = "is not UTF-8; name the file's --encoding, such as cp1252"
    cells = convert_or_refuse(raw, pa.string(), rows, column, rule)
    empty = pc.equal(cells if keep_spaces else pc.ascii_trim_whitespace(cells), "")
    if empty.true_count:
        cells = pc.if_else(empty, None, cells)
    if column.dtype == "string":
        return unescape(cells)
    if pc.match_substring(cells, "+").true_count:
        rounded = pc.match_substring_regex(cells, r"^\s*-?\d([.,]\d+)?[eE]\+\d+\s*$")
        refuse_any(
            rounded, cells, rows, column, "has an exponent, so a spreadsheet may have rounded it; export plain digits"
        )
    return cells


def write_csv(table: pa.Table, output: BinaryIO, *, mark_encoding: bool) -> None:
    is_text = table.schema[0].type == pa.string()
    if mark_encoding and is_text and not pc.all(pc.string_is_ascii(table[0]), min_count=0).as_py():
        # Without it, Excel assumes a legacy encoding.
        output.write(codecs.BOM_UTF8)
    headings = (field.name if field.type == pa.int64() else f"{field.name}:{field.type}" for field in table.schema)
    output.write(f"{','.join(headings)}\n".encode())
    for batch in table.to_batches(_WRITE_ROWS):
        written = batch.set_column(0, "key", escape(batch[0])) if is_text else batch
        arrow_csv.write_csv(written, output, arrow_csv.WriteOptions(include_header=False, batch_size=1 << 16))
