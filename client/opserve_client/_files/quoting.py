"""Whether the quotes in a delimited file wrap cells, or are text.

Arrow's parser takes any quote at the start of a cell to open it, however many rows that swallows.
So the file is checked before Arrow reads it.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

CHOOSE = "pass --quoting csv if quotes wrap cells, or --quoting none if they are text"
_INSIDE = r'[^"]*+(?:""[^"]*+)*+'
_INTEGER = re.compile(r'[\s"]*[-+]?\d+(\.0+)?[\s"]*')


class Layout(NamedTuple):
    header_row: int
    separator: str
    width: int
    key_at: int
    value_at: int


class _Misfit(NamedTuple):
    """The first row that cannot safely be read with quotes that wrap cells."""

    message: str
    is_valid_csv: bool = False


def quotes_wrap_cells(open_lines: Callable[[], Iterator[str]], layout: Layout, *, stated: bool) -> bool:
    """`open_lines` gives the file from its header on. `stated` says that the user has asked for CSV's quoting."""
    misfit = _first_misfit(open_lines(), layout, stated=stated)
    if not stated and '"' not in next(open_lines()):
        # Most programs that write tabs quote nothing, and most that write commas quote as CSV does.
        if layout.separator == "\t":
            return not (misfit or _lines_are_even(open_lines(), layout))
        if misfit and not misfit.is_valid_csv and _lines_are_even(open_lines(), layout):
            return False
    if misfit:
        raise ValueError(misfit.message)
    return True


def _lines_are_even(lines: Iterator[str], layout: Layout) -> bool:
    blank = f" \t\n{layout.separator}"
    return all(line.count(layout.separator) == layout.width - 1 or not line.strip(blank) for line in lines)


def _first_misfit(lines: Iterator[str], layout: Layout, *, stated: bool) -> _Misfit | None:
    separator = re.escape(layout.separator)
    text = rf"[^{separator}\n]*+"
    tidy_cell = rf'(?:"{_INSIDE}"|(?!"){text})'
    is_tidy = re.compile(rf"{tidy_cell}(?:{separator}{tidy_cell})*+\n?").fullmatch
    ends_in_quotes = re.compile(rf'(?:(?:"{_INSIDE}"|(?!")){text}{separator})*+"{_INSIDE}').fullmatch
    cells_of = re.compile(rf'("{_INSIDE}")?({text})(?:{separator}|\n|\Z)').findall
    remedy = "correct it, or pass --quoting none if quotes are text"
    for row, line in enumerate(lines, layout.header_row):
        if '"' not in line or is_tidy(line):
            continue
        spanned, is_open = [line], ends_in_quotes(line)
        while is_open:
            if (following := next(lines, None)) is None:
                return _Misfit(f"Row {row}: A quote is never closed; {remedy}.")
            spanned.append(following)
            is_open = ends_in_quotes(f'"{following}')
        for at, (quoted, rest) in enumerate(cells_of("".join(spanned))):
            # Arrow drops such quotes, which is harmless only within one line of a column that is not loaded.
            if quoted and rest.strip() and (at in (layout.key_at, layout.value_at) or "\n" in quoted):
                return _Misfit(f"Row {row}: A quote closes before the end of its cell; {remedy}.")
        if not stated and sum(_could_be_a_row(each, layout) for each in spanned) > 1:
            detail = f"Quotes join {len(spanned):,} lines that also read as separate rows"
            return _Misfit(f"Row {row}: {detail}; {CHOOSE}.", is_valid_csv=True)
    return None


def _could_be_a_row(line: str, layout: Layout) -> bool:
    cells = line.split(layout.separator)
    return len(cells) == layout.width and bool(_INTEGER.fullmatch(cells[layout.value_at]))
