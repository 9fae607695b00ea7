"""A file's cells as exact keys and values. A cell that is in doubt is refused with its row."""

from bisect import bisect_left

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opserve_client._files.source import Column, show
from opserve_client._values import Array

_SAMPLE_ROWS = 100_000
# Digits that an integer would not give back as they are written, such as a postcode or a phone number.
_ZERO_OR_SIGN = r"(0\d|-0|\+\d)"
_TOTALS_LABEL = r"(?i)^((grand|sub)[ -]?)?(totals?|sum):?$"


def refusal(cells: pa.Array, position: int, rows: Array, column: Column, rule: str) -> ValueError:
    return ValueError(f"Row {rows[position]}: {column.name.strip()} {show(cells[position].as_py())} {rule}.")


def refuse_any(wrong: pa.Array, cells: pa.Array, rows: Array, column: Column, rule: str) -> None:
    if wrong.true_count:
        raise refusal(cells, pc.index(wrong, True).as_py(), rows, column, rule)


def convert_or_refuse(cells: pa.Array, kind: pa.DataType, rows: Array, column: Column, rule: str) -> pa.Array:
    def fails_by(position: int) -> bool:
        try:
            cells[: position + 1].cast(kind)
        except pa.ArrowInvalid:
            return True
        return False

    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        # Arrow does not say where.
        raise refusal(cells, bisect_left(range(len(cells)), True, key=fails_by), rows, column, rule) from None


def guess_key_dtype(cells: pa.Array) -> str:
    """Going by the majority lets a stray "N/A" among ids be refused, where it would turn them all into text."""
    if pc.match_substring_regex(cells, rf"^\s*{_ZERO_OR_SIGN}\d*\s*$").true_count:
        return "string"
    sample = cells[:_SAMPLE_ROWS]
    numbers = pc.match_substring_regex(sample, r"^\s*['+-]?\d+([,.' \x{a0}\x{202f}]\d{3})*([.,]0+)?\s*$").true_count
    return "string" if 2 * numbers <= len(sample) > 0 else "int64"


def refuse_totals(cells: pa.Array, rows: Array, column: Column) -> None:
    rule = "looks like a totals row; remove it, or keep it with --key-dtype string"
    refuse_any(pc.match_substring_regex(cells, _TOTALS_LABEL), cells, rows, column, rule)


def to_text(cells: pa.Array, rows: Array, column: Column, *, guessed: bool) -> Array:
    if cells.type != pa.string():
        cells = _integers(cells, "int64", rows, column, "").cast(pa.string())
    elif guessed:
        padded = pc.not_equal(pc.utf8_trim_whitespace(cells), cells)
        refuse_any(padded, cells, rows, column, "has space around it; remove it, or keep it with --key-dtype string")
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def to_integers(cells: pa.Array, dtype: str, rows: Array, column: Column, *, guessed: bool = False) -> Array:
    hint = "; for text keys, pass --key-dtype string" if guessed else ""
    if guessed:
        changed = pc.match_substring_regex(cells, rf"^\s*{_ZERO_OR_SIGN}")
        refuse_any(changed, cells, rows, column, f"would lose its leading zero or sign{hint}")
    return np.asarray(_integers(cells, dtype, rows, column, hint).to_numpy())


def _integers(cells: pa.Array, dtype: str, rows: Array, column: Column, hint: str) -> pa.Array:
    if pa.types.is_floating(cells.type):
        exact_below = 2.0 ** (np.finfo(f"float{cells.type.bit_width}").nmant + 1)
        cells = cells.cast(pa.float64())
        rounded = pc.greater_equal(pc.abs(cells), exact_below)
        refuse_any(rounded, cells, rows, column, "is stored as a float, and is too large to be exact")
    elif cells.type == pa.string() and pc.ascii_is_decimal(cells).false_count:
        # pandas writes 12 as 12.0 in a column with gaps. 12.000 may be twelve thousand, and is refused.
        cells = pc.replace_substring_regex(
            pc.utf8_trim_whitespace(cells), r"^(?:\+|(-))?(\d{1,15})\.00?$|^\+(\d+)$", r"\1\2\3"
        )
        unreadable = pc.invert(pc.match_substring_regex(cells, r"^-?\d+$"))
        refuse_any(unreadable, cells, rows, column, f"is not an integer in plain digits{hint}")
    return convert_or_refuse(
        cells, pa.type_for_alias(dtype), rows, column, f"is not an integer that fits {dtype}{hint}"
    )
