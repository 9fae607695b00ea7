"""Whether keys that a file has as text are integers or strings, and what is in doubt about either."""

import pyarrow as pa
import pyarrow.compute as pc

from opserve_client._reader.cells import integers
from opserve_client._reader.errors import CellError, refuse_any

_SAMPLE_ROWS = 100_000
# Digits that an integer would not give back as they are written, such as a postcode or a phone number.
_ZERO_OR_SIGN = r"(0\d|-0|\+\d)"
_NUMBER = r"^\s*['+-]?\d+([,.' \x{a0}\x{202f}]\d{3})*([.,]0+)?\s*$|^-?\d([.,]\d+)?[eE]\+\d+$"
_TOTALS_LABEL = r"(?i)^((grand|sub)[ -]?)?(totals?|sum):?$"


def guess_dtype(cells: pa.ChunkedArray) -> str:
    """Going by the majority lets a stray "N/A" among ids be refused, where it would turn them all into text."""
    if pc.any(pc.match_substring_regex(cells, rf"^\s*{_ZERO_OR_SIGN}\d*\s*$")).as_py():
        return "string"
    cells = cells.filter(pc.invert(pc.ascii_is_space(cells)))
    sample = cells[:_SAMPLE_ROWS].combine_chunks()
    if 2 * pc.match_substring_regex(sample, _NUMBER).true_count <= len(sample) > 0:
        return "string"
    long = cells.filter(pc.and_(pc.greater(pc.binary_length(cells), 18), pc.ascii_is_decimal(cells)))
    past_int64 = pc.greater_equal(pc.ascii_lpad(long, 20, "0"), f"{2**63:020}")
    return "uint64" if pc.any(past_int64).as_py() else "int64"


def guessed_integers(cells: pa.Array, dtype: str) -> pa.Array:
    try:
        refuse_any(
            pc.match_substring_regex(cells, rf"^\s*{_ZERO_OR_SIGN}"), cells, "would lose its leading zero or sign"
        )
        return integers(cells, pa.type_for_alias(dtype))
    except CellError as error:
        text = str(error.cell)
        fits = text.isdecimal() and len(text) <= 20 and 2**63 <= int(text) < 2**64
        hint = "pass --key-dtype uint64" if fits else "for text keys, pass --key-dtype string"
        raise CellError(error.position, error.cell, f"{error.rule}; {hint}") from None


def refuse_padding(cells: pa.Array, option: str = "--key-dtype") -> None:
    """A key of nothing but space has nothing to pad."""
    trimmed = pc.utf8_trim_whitespace(cells)
    padded = pc.and_(pc.not_equal(trimmed, cells), pc.not_equal(trimmed, ""))
    refuse_any(padded, cells, f"has space around it; remove it, or keep it with {option} string")


def refuse_totals(cells: pa.Array) -> None:
    if pc.match_substring_regex(cells[-1:], _TOTALS_LABEL).true_count:
        rule = "looks like a totals row; remove it, or keep it with --key-dtype string"
        raise CellError(len(cells) - 1, cells[-1].as_py(), rule)
