"""What type of value a file holds for each key, and its cells as values of that type."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opserve_client._reader.cells import NO_NUMBER, convert, integers, is_list, type_that_keeps
from opserve_client._reader.errors import CellError, refuse_any
from opserve_client._values import Array, FlatRows

Shape = tuple[int | None, ...]

LIST: Shape = (None,)
IDS = ("int32", "int64")
_SAMPLE_CELLS = 100_000
# Also as a spreadsheet shows them, so that "1,5", "$3" and "12%" are refused, where they would turn all into text.
_DIGITS = r"0x[0-9a-f]+|[.,]?\d[\d,.' \x{a0}\x{202f}]*(e[-+]?\d+)?|nan|inf(inity)?"
_NUMBER = rf"(?i)^['(+\-\x{{2212}}\p{{Sc}}\s]*({_DIGITS})[)%\p{{Sc}}\s]*$"
_FRACTION = r"(?i)^[-+]?(\d*\.\d*[1-9]\d*(e-\d+)?|[\d.]+e-\d+|inf(inity)?)$"
_ANY_FLOAT = r"(?i)[.e]|nan|inf"
_JSON_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$"
_WITH_EXPONENT = r"(?i)^[-+]?\d\.\d+e\+?\d+$"
_MAY_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


class ValueType(NamedTuple):
    dtype: str
    shape: Shape

    def __str__(self) -> str:
        return self.dtype + "".join(f"[{size or 'null'}]" for size in self.shape)

    @property
    def is_id(self) -> bool:
        """Such a map need not state a value_shape."""
        return self.dtype in IDS and not self.shape

    @property
    def item(self) -> pa.DataType:
        return pa.type_for_alias(self.dtype)


def dtype_of(kind: pa.DataType) -> str | None:
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return str(kind) if pa.types.is_integer(kind) or kind in (pa.string(), pa.bool_()) else None


def stated_type(kind: pa.DataType) -> ValueType:
    """Of a column that `dump` has written."""
    if not is_list(kind):
        return ValueType(str(dtype_of(kind)), ())
    return ValueType(str(dtype_of(kind.value_type)), (getattr(kind, "list_size", None),))


def split(cells: pa.Array, separator: str) -> pa.Array:
    """Text such as `a|b` as lists. Space around an item is dropped."""
    trimmed = pc.utf8_trim_whitespace(cells)
    text = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    return pc.split_pattern_regex(text, rf"\s*\x{{{ord(separator):x}}}\s*")


def guess_type(cells: pa.Array, stated: pa.DataType | None, dtype: str | None, shape: Shape | None) -> ValueType:
    """From a file's first cells, where `dtype` and `shape` leave it open. Raises CellError."""
    if cells.type == pa.string() and (shape or (shape is None and stated != pa.string() and _are_arrays(cells))):
        stated = pa.list_(pa.string() if pc.match_substring(cells, '"').true_count else pa.null())
        cells = convert(cells, pa.list_(pa.string()))
    if not is_list(cells.type):
        return ValueType(dtype or _dtype_of_scalars(cells, stated), shape or ())
    dtype = dtype or _dtype_of_items(cells.flatten(), stated.value_type if stated and is_list(stated) else None)
    if shape is None:
        lengths = pc.unique(pc.list_value_length(cells).drop_null()).to_pylist()
        is_fixed = pa.types.is_fixed_size_list(cells.type) or (dtype.startswith("float") and len(lengths) == 1)
        shape = (lengths[0],) if is_fixed and lengths and lengths[0] else LIST
    return ValueType(dtype, shape)


def _are_arrays(text: pa.Array) -> bool:
    """A token such as [PAD] is not one."""
    arrays = pc.match_substring_regex(text[:_SAMPLE_CELLS], r"""^\s*\[\s*([-+\d."']|\]|(?i:nan|inf|true|false))""")
    return bool(arrays.true_count > arrays.false_count)


def _is_meant_as_text(cells: pa.Array, stated: pa.DataType | None) -> bool:
    """The reader also states text for JSON's numbers, where no dtype holds them all just as they are written."""
    if stated != pa.string():
        return False
    are_numbers = not pc.match_substring_regex(cells, _JSON_NUMBER).false_count
    return not (
        are_numbers and pc.match_substring_regex(cells, "[.eE]").true_count and type_that_keeps(cells) == stated
    )


def _dtype_of_items(items: pa.Array, stated: pa.DataType | None) -> str:
    if stated is not None and stated not in (pa.null(), pa.string()):
        return dtype_of(stated) or "float64"
    if items.type != pa.string():
        return "int64"
    if _is_meant_as_text(items, stated):
        return "string"
    return _dtype_of_text(items, _ANY_FLOAT, in_json=stated is not None)


def _dtype_of_scalars(cells: pa.Array, stated: pa.DataType | None) -> str:
    """Whole numbers are integers however they are stored, since pandas turns a column with a gap into floats."""
    if _is_meant_as_text(cells, stated):
        are_digits = not pc.match_substring_regex(cells, r"^(0|-?[1-9]\d*)$").false_count
        return "int64" if are_digits and type_that_keeps(cells) in (pa.int64(), pa.null()) else "string"
    if cells.type == pa.string():
        return _dtype_of_text(cells, _FRACTION, in_json=stated is not None)
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if np.isinf(numbers).any() or (np.floor(numbers) < numbers).any():
            return dtype_of(cells.type) or "float64"
    if cells.type == pa.uint64() and (pc.max(cells).as_py() or 0) >= 2**63:
        return "uint64"
    return str(cells.type) if cells.type in (pa.int32(), pa.bool_()) else "int64"


def _dtype_of_text(cells: pa.Array, float_pattern: str, *, in_json: bool) -> str:
    """Going by the majority lets a stray word among numbers be refused. In JSON, a point can only be a decimal one."""
    text = pc.utf8_trim_whitespace(cells.drop_null())
    text = text.filter(pc.invert(pc.is_in(text, pa.array(NO_NUMBER))))
    if pc.ascii_is_decimal(text).false_count == 0 and (pc.max(pc.binary_length(text)).as_py() or 0) < 19:
        return "int64"
    sample = text[:_SAMPLE_CELLS]
    if not pc.match_substring_regex(sample, "(?i)^(true|false)$").false_count:
        return "bool"
    if 2 * pc.match_substring_regex(sample, _NUMBER).true_count < len(sample):
        return "string"
    fractions = text.filter(pc.match_substring_regex(text, float_pattern))
    if len(fractions) and (in_json or pc.match_substring_regex(fractions, _MAY_BE_THOUSANDS).false_count):
        return "float64"
    # numpy writes 1.5 as 1.500000000000000000e+00.
    numbers = np.asarray(text.filter(pc.match_substring_regex(text, _WITH_EXPONENT)).cast(pa.float64()))
    if (np.floor(numbers) < numbers).any():
        return "float64"
    long = text.filter(pc.ascii_is_decimal(text))
    return "uint64" if pc.greater_equal(pc.ascii_lpad(long, 20, "0"), f"{2**63:020}").true_count else "int64"


def read_values(cells: pa.Array, wanted: ValueType, *, may_round: bool) -> Array | FlatRows:
    """Raises CellError. A null list is an empty one. With `may_round`, a long integer may become a float."""
    if not wanted.shape:
        if is_list(cells.type):
            raise CellError(0, cells[0].as_py(), "is a list")
        return _elements(cells, wanted, may_round)
    lists = cells if is_list(cells.type) else convert(cells, pa.list_(pa.string()))
    lengths = pc.fill_null(pc.list_value_length(lists), 0)
    try:
        items = _elements(lists.flatten(), wanted, may_round)
    except CellError as error:
        row = np.searchsorted(np.cumsum(lengths), error.position, side="right")
        raise CellError(int(row), error.cell, error.rule) from None
    if wanted.shape == LIST:
        return FlatRows(np.asarray(lengths), items)
    refuse_any(pc.not_equal(lengths, wanted.shape[0]), lengths, f"items are given, not {wanted.shape[0]}")
    return items.reshape(len(lists), -1)


def _elements(cells: pa.Array, wanted: ValueType, may_round: bool) -> Array:
    values = (integers if pa.types.is_integer(wanted.item) else convert)(cells, wanted.item)
    if pa.types.is_floating(wanted.item) and not (may_round or pa.types.is_floating(cells.type)):
        is_long = pc.match_substring_regex(cells.cast(pa.string()), r"^\s*[-+]?\d{16,}\s*$")
        refuse_any(is_long, cells, "may be an id, which would lose digits as a float")
    refuse_any(values.is_null(), cells, "is missing, and a map holds no missing element")
    return np.asarray(values.to_numpy(zero_copy_only=False))
