"""Text keys in a CSV file that stay text in a spreadsheet, are harmless in a terminal, and can be read back."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

# Control and formatting characters, line separators, and the escape character itself.
_TO_ESCAPE = r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\\]"
_ESCAPE = re.compile(r"\\(?:\\|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
# What a spreadsheet may take for a formula, number, boolean or date.
_NOT_PLAINLY_TEXT = r"(?i)^($|\PL|(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*[-/., ]*\d)"


def escape(keys: pa.Array) -> pa.Array:
    keys = _change_matches(keys, _TO_ESCAPE, lambda key: "".join(map(_escape_character, key)))
    marked = pc.binary_join_element_wise("'", keys, "")
    return pc.if_else(pc.match_substring_regex(keys, _NOT_PLAINLY_TEXT), marked, keys)


def unescape(cells: pa.Array) -> pa.Array:
    cells = pc.if_else(pc.starts_with(cells, "'"), pc.utf8_slice_codeunits(cells, 1), cells)
    return _change_matches(cells, r"\\", lambda cell: _ESCAPE.sub(_unescape_character, cell))


def _escape_character(character: str) -> str:
    code = ord(character)
    if character == "\\":
        return "\\\\"
    if character.isprintable() or code > 0xFFFFF:
        return character
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def _unescape_character(match: re.Match[str]) -> str:
    return "\\" if match[0] == "\\\\" else chr(int(match[0][2:], 16))


def _change_matches(cells: pa.Array, pattern: str, change: Callable[[str], str]) -> pa.Array:
    """Only the few cells that match pass through Python."""
    matches = pc.fill_null(pc.match_substring_regex(cells, pattern), False)
    changed = [change(cell) for cell in cells.filter(matches).to_pylist()]
    return pc.replace_with_mask(cells, matches, pa.array(changed, cells.type)) if changed else cells
