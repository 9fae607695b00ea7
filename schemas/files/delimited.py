"""CSV and TSV files, as programs and spreadsheets save them."""

import codecs
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from .base import Batch, positions_of
from .cells import bytes_of, decode, type_that_keeps, without
from .errors import FileError, first_failing, refuse_any, show
from .escaping import unescape
from .header import Header, find_header, split
from .lines import Lines, TextPart
from .quoting import CHOOSE, blank_row, has_quotes, join_quoted, quotes_wrap_cells


class DelimitedPart(TextPart):
    def _names(self) -> list[str]:
        return find_header(self, ()).names

    def _stated_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        header = find_header(self, names)
        positions = positions_of(names, header.names, self.path)
        return {name: _type_named(header.dtypes[at]) for name, at in positions.items() if at in header.dtypes}

    def _sampled_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        with closing(self._read(dict.fromkeys(names), (), ())) as batches:
            first = next(batches, None)
        found = {name: type_that_keeps(first.table[name].chunk(0)) if first else pa.null() for name in names}
        return found | self._stated_types(names)

    def _read(
        self, columns: Mapping[str, pa.DataType], carried: Collection[str], coded: Collection[str]
    ) -> Generator[Batch]:
        header = find_header(self, columns)
        positions = positions_of(columns, header.names, self.path)
        # A space after each of the header's separators belongs to the separator.
        spaced = not self.options.separator and header.text.count(f"{header.separator} ") == len(header.names) - 1
        for block, quoted in self._rows(header, set(positions.values())):
            has_bare_quotes = not quoted and not self.options.quoting and has_quotes(block)
            for rows in self._filled(block, header, quoted=quoted).in_batches():
                raw, cells = self._parse(rows, header, positions.values(), quoted=quoted), {}
                for name, at in positions.items():
                    with self.batch_of(rows, {}).naming(name):
                        text = decode(raw[str(at)].combine_chunks())
                        if spaced and at:
                            _refuse_wrapped(text, " ", "has a space before its quotes; remove it")
                            text = pc.replace_substring_regex(text, "^ ", "", max_replacements=1)
                        if has_bare_quotes:
                            _refuse_wrapped(text, "", f"can be read in two ways; {CHOOSE}")
                    text = without(text, [""])
                    cells[name] = unescape(text) if header.dtypes.get(at) == "string" else text
                yield self.batch_of(rows, cells)

    def _rows(self, header: Header, read: set[int]) -> Iterator[tuple[Lines, bool]]:
        """Blocks of rows, and whether quotes wrap their cells. Only a file that has quotes is read twice."""

        def from_header() -> Iterator[Lines]:
            return (lines.only(lines.numbers >= header.line) for lines in self.blocks())

        blocks, stated = from_header(), self.options.quoting
        for lines in blocks:
            if stated == "none" or not has_quotes(lines):
                yield lines, False
                continue
            quoted = quotes_wrap_cells(from_header, header, read, self.path, stated=bool(stated))
            rest = chain([lines], blocks)
            yield from ((rows, quoted) for rows in (join_quoted(rest, header.separator, self.path) if quoted else rest))

    def _filled(self, rows: Lines, header: Header, *, quoted: bool) -> Lines:
        rows = rows.only(rows.numbers > header.line)
        if self.options.skip_blank_rows:
            rows = rows.only(~rows.match(blank_row(header.separator)))
        # In a file of one column, an empty line is an empty cell.
        elif len(header.names) > 1 and rows.without_blanks() is not rows:
            rows = rows.only(~rows.match(r"^ *\r?\n?$" if header.separator == "\t" else r"^\s*$"))
        if header.separator == " " and not quoted:
            trimmed = pc.replace_substring_regex(rows.text, r"^ +| +(\r?\n?)$", r"\1")
            rows = replace(rows, text=pc.replace_substring_regex(trimmed, "  +", " "))
        return rows

    def _parse(self, rows: Lines, header: Header, read: Collection[int], *, quoted: bool) -> pa.Table:
        names = [str(at) for at in range(len(header.names))]
        parsing = arrow_csv.ParseOptions(
            delimiter=header.separator,
            quote_char='"' if quoted else False,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
        )
        included = [names[at] for at in sorted(set(read))] or names[:1]
        converting = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(included, pa.binary()), include_columns=included
        )

        def parse(count: int) -> pa.Table:
            data = bytes_of(rows.text[:count])
            # Arrow drops one mark from the start of whatever it is given.
            if data[:3].to_pybytes() == codecs.BOM_UTF8:
                data = pa.py_buffer(codecs.BOM_UTF8 + data.to_pybytes())
            reading = arrow_csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names)
            return arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, converting)

        try:
            return parse(len(rows))
        except pa.ArrowInvalid:
            at = first_failing(len(rows), parse)
        row, model = rows.line(at), "header" if header.line else "first row"
        count = len(split(row, header.separator) if quoted else row.split(header.separator))
        hint = " If quotes wrap cells, pass --quoting csv." if '"' in row and not quoted else ""
        detail = f"The {model} has {len(names)} cells, and this row {count}: {show(row)}.{hint}"
        raise FileError(f"{self.path}, line {rows.numbers[at]}: {detail}")


def _type_named(name: str) -> pa.DataType:
    dtype, _, size = name.removesuffix("]").partition("[")
    kind = pa.type_for_alias(dtype)
    return pa.list_(kind, -1 if size == "null" else int(size)) if size else kind


def _refuse_wrapped(text: pa.Array, before: str, rule: str) -> None:
    refuse_any(pc.match_substring_regex(text, rf'^{before}"([^"]|"")*"\s*$'), text, rule)
