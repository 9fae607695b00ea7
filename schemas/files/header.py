"""Which line of a delimited file names its columns, and what separates them."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from .base import find_columns, positions_of
from .errors import FileError
from .lines import TextPart, suffix_of

SEPARATORS = ",;\t|"
_WITHIN_LINES = 100
_WITHIN_BYTES = 1 << 20
# `dump` states a type after a column's name, unless it is int64. Vectors have [64] after the dtype, and lists [null].
_TYPE = r"(?:u?int(?:8|16|32|64)|float(?:16|32|64)|bool|string)(?:\[(?:null|[1-9][0-9]{0,8})\])?"
_HEADING = re.compile(rf"(.*?)(?::({_TYPE})\s*)?", re.DOTALL | re.IGNORECASE)


class Header(NamedTuple):
    # 0 if the file has none.
    line: int
    text: str
    separator: str
    names: list[str]
    dtypes: dict[int, str]


def find_header(part: TextPart, wanted: Collection[str]) -> Header:
    """The header is the first line that names every wanted column, which also settles the separator.

    A sniffer that goes by the rows' widths can take good rows for a title, and drop them unseen.
    """
    lines = _first_lines(part)
    if not lines:
        raise FileError(f"{part.path}: The file is empty.")
    if "\0" in next(iter(lines.values())):
        kinds = f"Parquet nor {part.options.encoding} text"
        raise FileError(f"{part.path}: The file is neither {kinds}. Save it as CSV, or try --encoding utf-16.")
    if part.options.no_header:
        header = _numbered(part, list(lines.values()), by_spaces=set(wanted) != {"1"})
    else:
        header = _naming(wanted, part, lines) or _likeliest(wanted, part, lines)
    hint = " Name the file's --encoding, such as cp1252." if "\ufffd" in header.text else ""
    positions_of(wanted, header.names, part.path, hint)
    return header


def has_header(part: TextPart, wanted: Collection[str]) -> bool:
    return _naming(wanted, part, _first_lines(part)) is not None


def split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)) or [""]
    except csv.Error:
        return line.split(separator)


def _first_lines(part: TextPart) -> dict[int, str]:
    lines = part.first_lines(_WITHIN_BYTES).cut(0, _WITHIN_LINES)
    return {int(number): lines.line(at) for at, number in enumerate(lines.numbers)}


def _usual_separator(part: TextPart) -> str:
    return "\t" if suffix_of(part.path) in (".tsv", ".tab") else ","


def _candidates(part: TextPart, lines: dict[int, str]) -> Iterator[Header]:
    """Spaces come last, and only in the first line, since any title has them."""
    stated = part.options.separator
    for number, text in lines.items():
        separators = [stated] if stated else [each for each in SEPARATORS if each in text]
        for separator in separators or [_usual_separator(part)]:
            yield _header(number, text, separator)
    number, text = next(iter(lines.items()), (0, ""))
    if not stated and " " in text.strip() and not any(each in text for each in SEPARATORS):
        yield _header(number, text, " ")


def _header(number: int, text: str, separator: str) -> Header:
    headings = [match for cell in split(text, separator) if (match := _HEADING.fullmatch(cell))]
    names = [heading[1] for heading in headings]
    # pandas writes its index first, often without a name.
    if not names[0] and "index" not in names:
        names[0] = "index"
    return Header(number, text, separator, names, {at: each[2].lower() for at, each in enumerate(headings) if each[2]})


def _naming(wanted: Collection[str], part: TextPart, lines: dict[int, str]) -> Header | None:
    # An empty row above the header would pass for pandas's index.
    filled = {number: text for number, text in lines.items() if text.strip(f'{SEPARATORS} "')}
    above = {number: filled[before] for before, number in pairwise(filled)}
    for header in _candidates(part, filled) if wanted else ():
        if all(find_columns(wanted, header.names).values()):
            # One name alone may be a cell of the data, if a row as full stands above it.
            cells_above = split(above.get(header.line, ""), header.separator)
            if len(wanted) > 1 or sum(map(bool, cells_above)) < len(header.names):
                return header
    return None


def _likeliest(wanted: Collection[str], part: TextPart, lines: dict[int, str]) -> Header:
    """For listing the columns: a line that names the most of those wanted, or else the first that is no title."""
    following = {number: lines[after] for number, after in pairwise(lines)}

    def merits(header: Header) -> tuple[int, bool, int, int]:
        below = split(following.get(header.line, header.text), header.separator)
        fits = len(header.names) == len(below) and 2 * sum(map(bool, header.names)) > len(below)
        named = sum(map(bool, find_columns(wanted, header.names).values())) if len(wanted) > 1 else 0
        return named, fits, -header.line, len(header.names)

    return max(_candidates(part, lines), key=merits)


def _numbered(part: TextPart, lines: list[str], *, by_spaces: bool) -> Header:
    present = [each for each in SEPARATORS if len(split(lines[0], each)) > 1]
    possible = [each for each in present if all(each in line for line in lines)] or present
    separator = part.options.separator or _usual_separator(part)
    if not part.options.separator and possible != [separator]:
        if len(possible) > 1 and not (separator == "\t" and separator in possible):
            either = " or ".join(map(repr, possible))
            raise FileError(f"{part.path}: Cells may be separated by {either}; say which with --separator.")
        if len(possible) == 1:
            [separator] = possible
        elif not possible and by_spaces:
            separator = " "
    return Header(0, "", separator, [str(at + 1) for at in range(len(split(lines[0], separator)))], {})
