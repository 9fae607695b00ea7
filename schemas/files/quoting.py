"""Whether the quotes in a delimited file wrap cells, or are text.

Arrow's parser takes any quote at the start of a cell to open it, however many rows that swallows.
So the file is checked before Arrow reads it.
"""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import bytes_of
from .errors import FileError
from .header import Header
from .lines import LONGEST_ROW, Lines, cut_at

CHOOSE = "pass --quoting csv if quotes wrap cells, or --quoting none if they are text"
_REMEDY = "correct it, or pass --quoting none if quotes are text"
_INSIDE = r'(?:[^"]|"")*'
_NUMBER = re.compile(r'[\s"]*[-+]?\d+(\.\d+)?[\s"]*')


class _AmbiguousError(FileError):
    """Valid CSV, whose lines are valid rows too."""


def has_quotes(lines: Lines) -> bool:
    return bool(lines) and bool((np.frombuffer(bytes_of(lines.text), np.uint8) == ord('"')).any())


def quotes_wrap_cells(
    open_blocks: Callable[[], Iterator[Lines]], header: Header, read: Collection[int], path: Path, *, stated: bool
) -> bool:
    """`read` has the positions of the columns to be read. `stated` says that the user asked for CSV's quoting."""
    by_the_rows = not stated and '"' not in header.text
    try:
        for rows in join_quoted(open_blocks(), header.separator, path):
            _check(rows, header, read, path, stated=stated)
    except FileError as misfit:
        # Most programs that write tabs quote nothing, and most that write commas quote as CSV does.
        if by_the_rows and header.separator == "\t":
            return False
        if by_the_rows and not isinstance(misfit, _AmbiguousError) and _lines_are_even(open_blocks(), header):
            return False
        raise
    return not (by_the_rows and header.separator == "\t" and _lines_are_even(open_blocks(), header))


def join_quoted(blocks: Iterator[Lines], separator: str, path: Path) -> Iterator[Lines]:
    """The blocks with one element a row, where quotes may hold line breaks."""
    between = _escaped(separator)
    after_quotes = rf'{_INSIDE}"(?:[^"{between}][^{between}]*)?{between}'
    opens = rf'(?:"{after_quotes}|(?:[^"{between}][^{between}]*)?{between})*"{_INSIDE}$'
    unfinished = None
    for block in blocks:
        lines = block
        if unfinished:
            text = pa.concat_arrays([unfinished.text, block.text])
            lines = Lines(text, np.concatenate([unfinished.numbers, block.numbers]), block.size)
        unfinished = None
        if not has_quotes(lines) or not len(opening := np.flatnonzero(lines.match(f"^{opens}"))):
            yield lines
            continue
        closing = np.flatnonzero(~lines.match(f"^(?:{_INSIDE}$|{after_quotes}{opens})"))
        ends = np.append(closing + 1, -1)[np.searchsorted(closing, opening, "right")]
        is_start, done, whole = np.ones(len(lines) + 1, bool), 0, len(lines)
        for start, end in zip(opening.tolist(), ends.tolist(), strict=True):
            if start < done:
                continue
            if end < 0:
                unfinished, whole = lines.cut(start, len(lines)), start
                break
            is_start[start + 1 : end], done = False, end
        starts = np.flatnonzero(is_start[: whole + 1])
        offsets = np.concatenate([[0], np.cumsum(pc.binary_length(lines.text).to_numpy())])
        yield Lines(cut_at(offsets[starts], bytes_of(lines.text)), lines.numbers[starts[:-1]], lines.size)
        if unfinished and unfinished.text.nbytes > LONGEST_ROW:
            break
    if unfinished:
        raise FileError(f"{path}, line {unfinished.numbers[0]}: A quote is never closed; {_REMEDY}.")


def _escaped(separator: str) -> str:
    return f"\\x{ord(separator):02x}"


def blank_row(separator: str) -> str:
    """The pattern of a row whose cells are all empty."""
    return rf'^\s*("")?(\s*{_escaped(separator)}\s*("")?)*\s*$'


def _lines_are_even(blocks: Iterator[Lines], header: Header) -> bool:
    for lines in blocks:
        counts = pc.count_substring(lines.text, header.separator).to_numpy()
        if not lines.only(counts != len(header.names) - 1).match(blank_row(header.separator)).all():
            return False
    return True


def _check(rows: Lines, header: Header, read: Collection[int], path: Path, *, stated: bool) -> None:
    """Python sees only the rows that span lines, or have text after a closing quote."""
    if not has_quotes(rows):
        return
    between = _escaped(header.separator)
    tidy_cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{between}][^{between}]*|)'
    cells_of = re.compile(rf'("[^"]*+(?:""[^"]*+)*+")?([^{between}]*+)(?:{between}|\Z)').findall
    for at in np.flatnonzero(~rows.match(rf"^{tidy_cell}(?:{between}{tidy_cell})*\r?\n?$")).tolist():
        row, place = re.sub("\r\n?", "\n", rows.line(at)), f"{path}, line {rows.numbers[at]}"
        for position, (quoted, rest) in enumerate(cells_of(row)):
            # Arrow drops such quotes, which is harmless only within one line of a column that is not read.
            if quoted and rest.strip() and (position in read or "\n" in quoted):
                raise FileError(f"{place}: A quote closes before the end of its cell; {_REMEDY}.")
        if not stated and _could_be_rows(spanned := row.split("\n"), header):
            detail = f"Quotes join {len(spanned):,} lines that also read as separate rows"
            raise _AmbiguousError(f"{place}: {detail}; {CHOOSE}.")


def _could_be_rows(lines: list[str], header: Header) -> bool:
    """Two lines have the header's width, and a number in the same column; or all have it, and no number at all."""
    rows = [cells for line in lines if len(cells := line.split(header.separator)) == len(header.names)]
    most_numbers = max((sum(map(bool, map(_NUMBER.fullmatch, cells))) for cells in zip(*rows, strict=True)), default=0)
    return most_numbers > 1 or (1 < len(rows) == len(lines) and not most_numbers)
