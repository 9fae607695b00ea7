"""Cells as the type that is asked for. A cell that is in doubt is refused."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from .errors import CellError, cast_or_refuse, first_failing, refuse_any

EXACT_BELOW = 2.0**53
# What R, databases and Python write where a number is missing.
NO_NUMBER = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N"]
_NAN = ["nan", "NaN"]
# 12.000 may be twelve thousand. R writes an exponent only for a round number, and numpy and Java write every digit.
_WHOLE_FLOAT = r"^[-+]?(\d+\.(00?|0{4,})|\d(\.\d{1,4}|\.\d{15,})?e\+?\d+|\d\.\d+E\d+)$"
_EXPONENT = r"^\s*-?\d([.,]\d+)?[eE]\+\d+\s*$"
_PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"
_PLAIN_NUMBER = r"^-?((0|[1-9]\d*)(\.\d+)?|\d(\.\d+)?[eE][-+]\d{1,3}|\d\.\d+[eE]\d{1,3}|nan|NaN|inf|Infinity)$"
_BARE_ITEM = r"(?:[-+]?[\d.][\d.eE+-]*|(?i:null|none|nan|true|false|-?inf(?:inity)?))"
_QUOTED_ITEM = r'(?:"(?:[^"\\]|\\.)*"|null)'


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def convert(cells: pa.Array, kind: pa.DataType, *, unchanged: bool = False) -> pa.Array:
    """Text, or JSON's values, as `kind`. With `unchanged`, `007` and `+7` are not numbers."""
    if cells.type == kind:
        return cells
    if is_list(kind):
        return _lists(cells if is_list(cells.type) else _split_lists(cells), kind, unchanged=unchanged)
    if is_text(kind):
        return cells.cast(kind)
    if pa.types.is_integer(kind) and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        return integers(cells, kind)
    if pa.types.is_floating(kind) and pa.types.is_floating(cells.type):
        return _rounded(cells, cells, kind)
    text = cells.cast(pa.string())
    if unchanged:
        text = without(text, [""])
        refuse_any(pc.invert(_keeps_its_value(text, kind)), text, f"does not fit {kind}")
    elif not _are_digits(text):
        text = without(pc.utf8_trim_whitespace(text), NO_NUMBER if pa.types.is_floating(kind) else NO_NUMBER + _NAN)
    if pa.types.is_integer(kind):
        return integers(text, kind)
    if pa.types.is_floating(kind):
        return _rounded(cast_or_refuse(text, pa.float64(), "is not a number such as 1234.5"), text, kind)
    return cast_or_refuse(text, kind, "is not true, false, 0 or 1" if kind == pa.bool_() else f"does not fit {kind}")


def type_that_keeps(text: pa.Array) -> pa.DataType:
    """The type in which no cell changes its value. It is null if every cell is missing."""
    if text.null_count == len(text):
        return pa.null()
    are_whole = not pc.match_substring_regex(text, _PLAIN_INTEGER).false_count
    for kind in (pa.int64(), pa.uint64()) if are_whole else (pa.float64(), pa.bool_()):
        try:
            convert(text, kind, unchanged=True)
        except CellError:
            continue
        return kind
    return pa.string()


def integers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Text or numbers as exactly the integers that they state."""
    if pa.types.is_floating(cells.type):
        exact_below = 2.0 ** (np.finfo(f"float{cells.type.bit_width}").nmant + 1)
        cells = cells.cast(pa.float64())
        refuse_any(_is_past(cells, exact_below), cells, "is stored as a float, and is too large to be exact")
    elif cells.type == pa.string() and not _are_digits(cells):
        cells = _as_digits(pc.utf8_trim_whitespace(cells))
    return cast_or_refuse(cells, kind, f"is not an integer that fits {kind}")


def refuse_exponents(text: pa.Array) -> None:
    if pc.match_substring(text, "+").true_count:
        rule = "has an exponent, so a spreadsheet may have rounded it; export plain digits"
        refuse_any(pc.match_substring_regex(text, _EXPONENT), text, rule)


def decode(raw: pa.Array, rule: str = "is not UTF-8; name the file's --encoding, such as cp1252") -> pa.Array:
    return cast_or_refuse(raw, pa.string(), rule)


def without(text: pa.Array, missing: list[str]) -> pa.Array:
    """The cells, with null for each of those spellings."""
    found = pc.equal(text, missing[0]) if len(missing) == 1 else pc.is_in(text, pa.array(missing))
    return pc.if_else(found, None, text) if found.true_count else text


def _are_digits(text: pa.Array) -> bool:
    """Arrow's own parser takes 0x10 too."""
    return not (pc.ascii_is_decimal(text).false_count and pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")).false_count)


def _is_past(numbers: pa.Array, limit: float) -> pa.Array:
    return pc.greater_equal(pc.abs(numbers), limit)


def _as_digits(text: pa.Array) -> pa.Array:
    is_plain = pc.match_substring_regex(text, r"^[-+]?\d+$")
    others = pc.if_else(is_plain, None, text)
    is_float = pc.match_substring_regex(others, _WHOLE_FLOAT)
    refuse_exponents(pc.if_else(is_float, None, others))
    refuse_any(pc.invert(is_float), text, "is not an integer in plain digits")
    floats = others.cast(pa.float64())
    refuse_any(_is_past(floats, EXACT_BELOW), text, "is written as a float, and is too large to be exact")
    refuse_any(pc.not_equal(pc.floor(floats), floats), text, "is not an integer")
    return pc.if_else(is_plain, pc.ascii_ltrim(text, "+"), floats.cast(pa.int64()).cast(pa.string()))


def _rounded(floats: pa.Array, written: pa.Array, kind: pa.DataType) -> pa.Array:
    rounded = floats.cast(kind)
    infinite = pc.is_inf(rounded.cast(pa.float64()))
    if infinite.true_count:
        meant = pc.match_substring(written.cast(pa.string()), "inf", ignore_case=True)
        refuse_any(pc.and_not(infinite, meant), written, f"is too large for float{kind.bit_width}")
    return rounded


def _keeps_its_value(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.bool_():
        return pc.match_substring_regex(text, "(?i)^(true|false)$")
    if pa.types.is_integer(kind):
        # pandas adds .0 in those of its files that have a gap.
        return pc.match_substring_regex(text, r"^(0|-?[1-9]\d*)(\.0)?$")
    is_number = pc.match_substring_regex(text, _PLAIN_NUMBER)
    too_long = pc.match_substring_regex(text, r"^-?\d{16,}(\.|$)")
    return pc.and_not(is_number, too_long)


def _split_lists(text: pa.Array) -> pa.Array:
    """JSON arrays as lists of text."""
    text = without(pc.utf8_trim_whitespace(text.cast(pa.string())), NO_NUMBER + _NAN)
    has_strings = pc.match_substring(text, '"').true_count
    item = _QUOTED_ITEM if has_strings else _BARE_ITEM
    is_array = pc.match_substring_regex(text, rf"^\[\s*({item}(\s*,\s*{item})*\s*)?\]$")
    refuse_any(pc.invert(is_array), text, 'is not a JSON array of one type, such as [1, 2] or ["a", "b"]')
    if has_strings:
        try:
            return _parse_arrays(text)
        except pa.ArrowInvalid:
            position = first_failing(len(text), lambda count: _parse_arrays(text[:count]))
            raise CellError(position, text[position].as_py(), "is not valid JSON") from None
    inside = pc.ascii_trim(text, "[] \t\r\n")
    lists = pc.if_else(pc.equal(inside, ""), pa.scalar([], pa.list_(pa.string())), pc.split_pattern(inside, ","))
    return _with_items(lists, without(pc.ascii_trim_whitespace(lists.flatten()), ["null", "None"]))


def _parse_arrays(text: pa.Array) -> pa.Array:
    records = pc.binary_join_element_wise('{"items":', pc.fill_null(text, "null"), "}\n", "")
    return parse_records(records, pa.schema({"items": pa.list_(pa.string())}))["items"].combine_chunks()


def parse_records(lines: pa.Array, schema: pa.Schema) -> pa.Table:
    data = bytes_of(lines)
    reading = arrow_json.ReadOptions(use_threads=False, block_size=data.size + 1)
    parsing = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    return arrow_json.read_json(pa.BufferReader(data), reading, parsing)


def bytes_of(lines: pa.Array) -> pa.Buffer:
    """The elements end to end, as they lie."""
    _, offsets, data = lines.buffers()
    start, end = np.frombuffer(offsets, np.int32, lines.offset + len(lines) + 1)[[lines.offset, -1]]
    return data.slice(start, end - start)


def _lists(lists: pa.Array, kind: pa.DataType, *, unchanged: bool) -> pa.Array:
    try:
        items = convert(lists.flatten(), kind.value_type, unchanged=unchanged)
    except CellError as error:
        raise CellError(pc.list_parent_indices(lists)[error.position].as_py(), error.cell, error.rule) from None
    if pa.types.is_fixed_size_list(kind):
        lengths = pc.list_value_length(lists)
        refuse_any(pc.not_equal(lengths, kind.list_size), lengths, f"items are given, not {kind.list_size}")
    return _with_items(lists, items).cast(kind)


def _with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(pc.fill_null(pc.list_value_length(lists), 0).to_numpy())])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=lists.is_null())
