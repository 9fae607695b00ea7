"""JSON Lines. Arrow parses a block whose values are like those of its first records, and Python any other."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .base import Batch, naming_file
from .cells import EXACT_BELOW, is_list, parse_records, type_that_keeps
from .errors import CellError, FileError, NoSuchColumnError, show_names
from .lines import Lines, TextPart

_SAMPLE_RECORDS = 64
_SAMPLE_BYTES = 1 << 20


class Whole(str):
    """An integer, as it is written."""


class Real(str):
    """Any other number, as it is written."""


class Members(tuple[tuple[str, Any], ...]):
    """An object, with any name that it repeats."""

    def __repr__(self) -> str:
        return repr(dict(self))


_DECODER = json.JSONDecoder(parse_int=Whole, parse_float=Real, parse_constant=Real, object_pairs_hook=Members)


class JsonLinesPart(TextPart):
    def missing(self, names: Collection[str]) -> set[str]:
        """Those that are in no record."""
        with naming_file(self.path), closing(self.blocks()) as blocks:
            absent = set(names) - self._in_folders(names).keys()
            for lines in blocks:
                if not (absent := {name for name in absent if not self._has_member(lines, name)}):
                    break
        return absent

    def absence(self, names: Collection[str]) -> FileError:
        known = show_names(self.names())
        return NoSuchColumnError(f"{self.path}: No record has a member {min(names)!r}; the first records have {known}.")

    def _names(self) -> list[str]:
        return list({name: None for record in self._records(self.first_lines(_SAMPLE_BYTES)) for name in record})

    def _stated_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        lines = self.first_lines(_SAMPLE_BYTES)
        records, types = self._records(lines), {}
        for name in names:
            with self.batch_of(lines, {}).naming(name):
                types[name] = type_of([record.get(name) for record in records])
        return {name: kind for name, kind in types.items() if kind != pa.null()}

    def _read(
        self, columns: Mapping[str, pa.DataType], carried: Collection[str], coded: Collection[str]
    ) -> Iterator[Batch]:
        absent, has_rows = columns.keys() - self.known_names, False
        for block in self.blocks():
            for lines in block.without_blanks().in_batches():
                cells = self._by_arrow(lines, columns, carried) or self._by_python(lines, columns)
                empty = (name for name in absent if cells[name].null_count == len(lines))
                absent, has_rows = {name for name in empty if not self._has_member(lines, name)}, True
                yield self.batch_of(lines, cells)
        if absent and has_rows:
            raise self.absence(absent)

    def _by_arrow(
        self, lines: Lines, columns: Mapping[str, pa.DataType], carried: Collection[str]
    ) -> dict[str, pa.Array] | None:
        sample = self._records(lines.cut(0, _SAMPLE_RECORDS))
        schema = pa.schema({name: _as_written([each.get(name) for each in sample], columns[name]) for name in columns})
        try:
            table = parse_records(lines.text, schema)
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        cells = {name: table[name].combine_chunks() for name in columns}
        exact = (name for name, kind in columns.items() if name in carried or not pa.types.is_floating(_item(kind)))
        return None if len(table) != len(lines) or any(_may_be_rounded(cells[name]) for name in exact) else cells

    def _by_python(self, lines: Lines, columns: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
        records, cells = self._records(lines), {}
        for name, kind in columns.items():
            with self.batch_of(lines, {}).naming(name):
                cells[name] = as_text([record.get(name) for record in records], lists=is_list(kind))
        return cells

    def _records(self, lines: Lines) -> list[dict[str, Any]]:
        records = []
        for line, number in zip(lines.text.to_pylist(), lines.numbers, strict=True):
            members = parse_object(line.rstrip(), self.path, number, " Each line must be one JSON object.")
            records.append(dict(members))
            if len(records[-1]) < len(members):
                [(name, _)] = Counter(name for name, _ in members).most_common(1)
                raise FileError(f"{self.path}, line {number}: The member {name!r} is given twice.")
        return records

    def _has_member(self, lines: Lines, name: str) -> bool:
        """A line that holds the name may have it only in an inner object."""
        # Any character but a letter or digit may be escaped.
        pattern = '"' + re.sub(r"\W+", ".+", name, flags=re.ASCII) + r'"\s*:'
        holding = lines.only(lines.match(pattern))
        return any(name in self._records(holding.cut(at, at + 1))[0] for at in range(len(holding)))


def parse_object(text: bytes, path: Path, first_line: int, hint: str = "") -> Members:
    try:
        members = _DECODER.decode(text.decode())
    except UnicodeDecodeError as error:
        line = first_line + text.count(b"\n", 0, error.start)
        raise FileError(f"{path}, line {line}: The text is not UTF-8; name the file's --encoding.") from None
    except json.JSONDecodeError as error:
        detail = f"This is not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}.{hint}"
        raise FileError(f"{path}, line {first_line + error.lineno - 1}: {detail}") from None
    except RecursionError:
        raise FileError(f"{path}, line {first_line}: The JSON is nested too deeply.") from None
    if not isinstance(members, Members):
        raise FileError(f"{path}, line {first_line}: This is not a JSON object.{hint}")
    return members


def as_text(values: list[Any], *, lists: bool) -> pa.Array:
    """Parsed values as the text that a CSV file would have for them, or as lists of that."""

    def text(value: Any, position: int) -> str | None:
        if isinstance(value, list | Members):
            raise CellError(position, value, "is not a number, a string or a boolean")
        if isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise CellError(position, value, "holds half of a surrogate pair")
        return json.dumps(value) if isinstance(value, bool) else value

    def items(value: Any, position: int) -> list[str | None] | None:
        if value is not None and not isinstance(value, list):
            raise CellError(position, value, "is not a list")
        return value and [text(item, position) for item in value]

    cell, kind = (items, pa.list_(pa.string())) if lists else (text, pa.string())
    return pa.array([cell(value, position) for position, value in enumerate(values)], kind)


def type_of(values: list[Any]) -> pa.DataType:
    """The type in which no parsed value changes. A string stays one, whatever it spells."""
    lists = any(isinstance(value, list) for value in values)
    text = as_text(values, lists=lists)
    kind = pa.string() if str in map(type, _items(values)) else type_that_keeps(text.flatten() if lists else text)
    return pa.list_(kind) if lists else kind


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _item(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if is_list(kind) else kind


def _as_written(sample: list[Any], kind: pa.DataType) -> pa.DataType:
    """The type in which Arrow can parse such values, on their way to `kind`."""
    items, wanted = _items(sample), _item(kind)
    found = set(map(type, items))
    if str in found:
        parsed = pa.string()
    elif bool in found:
        parsed = pa.bool_()
    elif pa.types.is_floating(wanted) or (Real in found and pa.types.is_integer(wanted)):
        parsed = pa.float64()
    elif Whole in found or pa.types.is_integer(wanted):
        is_large = any(isinstance(item, Whole) and float(item) >= 2**63 for item in items)
        parsed = pa.uint64() if is_large or wanted == pa.uint64() else pa.int64()
    else:
        parsed = pa.bool_() if wanted == pa.bool_() else pa.string()
    return pa.list_(parsed) if is_list(kind) else parsed


def _may_be_rounded(cells: pa.Array) -> bool:
    items = cells.flatten() if is_list(cells.type) else cells
    return items.type == pa.float64() and bool(pc.greater_equal(pc.abs(items), EXACT_BELOW).true_count)
