"""Read a pipeline's many columns in one go: its `records`, or `inputs` that are all flat arrays of one length.

On anything unusual, the scanner leaves the whole body to the general path.
"""

from functools import lru_cache

import jiter
import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.jit import Bytes, BytesOut, Longs, LongsOut, helper, kernel
from ops.kernels.text import LONGEST_STRING, append_text, hash_text, length_of, same_text, span_of, u64, word_at
from schemas.codecs.json.tokens import (
    CLOSE,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    OPEN,
    OPEN_OBJECT,
    QUOTE,
    last_bracket,
    read_element,
    skip_spaces,
    string_end,
)
from schemas.forms.cells import LIST, NULL, Cells
from schemas.forms.sheets import Names, ScannedFrame, Sheet
from schemas.reading import Body, Limits, Reserve

_INPUTS, _RECORDS, _RECORDS_END = (
    u64(int.from_bytes(word, "little")) for word in (b'"inputs"', b'"records', b'records"')
)
_MOST_COLUMNS = 1024
# With fewer, the general path is as quick.
_FEWEST_COLUMNS = 3
# The fields of the scan's state.
_START, _STOP, _IS_RECORDS, _ROWS, _COLUMNS, _SIZE, _ITEMS, _ITEM_FORMS, _TEXT_END, _FIELDS = range(10)
# After them come the span of each column's name, the last row in which each was met, and a hash table of the names.
_NAMES, _LAST_ROWS, _TABLE = (_FIELDS + part * _MOST_COLUMNS for part in range(3))
_SLOTS = 2 * _MOST_COLUMNS
# A grid may have this many cells for each byte of the body. Sparser records are left to the general path.
_MOST_CELLS_PER_BYTE = 4


def scan_frame(body: Body, limits: Limits, reserve: Reserve) -> tuple[ScannedFrame, bytes] | None:
    """The frame, and the body with null in its place."""
    # Room for the densest text; pages that are never written cost nothing. The items of lists go after `room`.
    room, source = len(body) // 2 + 1, np.frombuffer(body, np.uint8)
    state, text = np.empty(_TABLE + _SLOTS, np.int64), np.empty(len(body) + 16, np.uint8)
    cells, kinds = np.empty(3 * room, np.int64), np.empty(2 * room, np.uint8)
    if not _scan(source, state, cells, kinds, text):
        return None
    start, stop, is_records, rows, columns, size, items, item_forms, text_end = state[:_FIELDS].tolist()
    written = np.empty(stop - start + 16, np.uint8)
    names = _names(written[: _join_names(source, state, written)].tobytes())
    if (
        names is None
        or len(names.position) != columns
        or columns > limits.max_inputs
        or rows * columns > _MOST_CELLS_PER_BYTE * len(body)
    ):
        return None
    reserve(17 * (size + items) + text_end + 9 * (columns + 1) * rows * is_records)
    forms = np.empty(columns + 1, np.uint8)
    if is_records:
        grid, grid_kinds = np.zeros((columns + 1) * rows, np.int64), np.empty((columns + 1) * rows, np.uint8)
        _spread(cells, kinds, size, rows, grid, grid_kinds)
    else:
        grid, grid_kinds = cells[:size], kinds[:size]
    _find_forms(grid_kinds, rows, forms)
    listed = Cells(cells[room : room + items], kinds[room : room + items], item_forms, text[: text_end + 16])
    sheet = Sheet(names, grid.reshape(-1, rows), grid_kinds.reshape(-1, rows), forms, listed, bool(is_records))
    return ScannedFrame(sheet), b"".join((body[:start], b"null", body[stop:]))


@lru_cache(maxsize=256)
def _names(written: bytes) -> Names | None:
    try:
        return Names(jiter.from_json(b"[%b]" % written[:-1]))
    except ValueError:
        return None


@helper
def _column_named(text: Array, at: int, end: int, expected: int, state: Array) -> tuple[int, int]:
    """Read a member's name and its colon. Give where the value starts and the name's column, or -1 to give up."""
    name = state[_NAMES + expected] if expected < state[_COLUMNS] else 0
    length, column = length_of(name), expected
    if not (name and at + length < end and same_text(text, span_of(at, length), text, name)):
        length = string_end(text, at) - at
        if text[at] != QUOTE or at + length >= end or length > LONGEST_STRING or state[_COLUMNS] == _MOST_COLUMNS:
            return at, -1
        name = span_of(at, length)
        slot = np.int64(hash_text(text, name, 0)) & (_SLOTS - 1)
        while state[_TABLE + slot] and not same_text(text, name, text, state[_NAMES + state[_TABLE + slot] - 1]):
            slot = (slot + 1) & (_SLOTS - 1)
        if not state[_TABLE + slot]:
            state[_NAMES + state[_COLUMNS]], state[_LAST_ROWS + state[_COLUMNS]] = name, -1
            state[_TABLE + slot] = state[_COLUMNS] = state[_COLUMNS] + 1
        column = state[_TABLE + slot] - 1
    at = skip_spaces(text, at + length)
    return (skip_spaces(text, at + 1), column) if text[u64(at)] == COLON else (at, -1)


@helper
def _read_list(
    text: Array, at: int, end: int, cells: Array, kinds: Array, size: int, strings: Array, used: int
) -> tuple[int, int, int, int]:
    """Add the elements of the flat array at `at`. Give its end, or 0 to give up; `size`; their kinds; and `used`."""
    at, forms = skip_spaces(text, at + 1), 0
    while text[u64(at)] != CLOSE or forms:
        at, kind, bits, used = read_element(text, at, end, strings, used)
        if not kind:
            return 0, size, forms, used
        cells[u64(size)], kinds[u64(size)] = bits, kind
        size, forms, at = size + 1, forms | kind, skip_spaces(text, at)
        if text[u64(at)] != COMMA:
            break
        at = skip_spaces(text, at + 1)
    return at + 1 if text[u64(at)] == CLOSE and at + 1 < end else 0, size, forms, used


@helper
def _read_inputs(text: Array, at: int, end: int, state: Array, cells: Array, kinds: Array, strings: Array) -> int:
    """Give the object's end, or 0."""
    size = used = 0
    while text[at] == (COMMA if size else OPEN_OBJECT):
        before, known = size, state[_COLUMNS]
        at, column = _column_named(text, skip_spaces(text, at + 1), end, known, state)
        if column != known or text[at] != OPEN:
            return 0
        at, size, _, used = _read_list(text, at, end, cells, kinds, size, strings, used)
        state[_ROWS] = state[_ROWS] or size
        if not (at and size) or size - before != state[_ROWS]:
            return 0
        at = skip_spaces(text, at)
    state[_SIZE], state[_TEXT_END] = size, used
    return at + 1 if text[at] == CLOSE_OBJECT and state[_COLUMNS] >= _FEWEST_COLUMNS else 0


@helper
def _read_records(text: Array, at: int, end: int, state: Array, cells: Array, kinds: Array, strings: Array) -> int:
    """Give the array's end, or 0. The last third of `cells` gets each member's row and column."""
    room = len(kinds) // 2
    size = used = rows = item_forms = 0
    items = room
    while text[u64(at)] == (COMMA if rows else OPEN):
        at, column = skip_spaces(text, at + 1), -1
        while text[u64(at)] == (OPEN_OBJECT if column < 0 else COMMA):
            at, column = _column_named(text, skip_spaces(text, at + 1), end, column + 1, state)
            if column < 0 or state[_LAST_ROWS + column] == rows:
                return 0
            if text[u64(at)] == OPEN:
                first = items
                at, items, forms, used = _read_list(text, at, end, cells, kinds, items, strings, used)
                kind, bits = LIST if at else 0, u64(span_of(first - room, items - first))
                item_forms |= forms | LIST
            else:
                at, kind, bits, used = read_element(text, at, end, strings, used)
            if not kind:
                return 0
            cells[u64(size)], kinds[u64(size)], cells[u64(2 * room + size)] = bits, kind, rows * _MOST_COLUMNS + column
            state[_LAST_ROWS + column] = rows
            size, at = size + 1, skip_spaces(text, at)
        if column < 0 or text[u64(at)] != CLOSE_OBJECT or at + 1 >= end:
            return 0
        rows, at = rows + 1, skip_spaces(text, at + 1)
    state[_ROWS], state[_SIZE], state[_ITEMS], state[_ITEM_FORMS], state[_TEXT_END] = (
        rows,
        size,
        items - room,
        item_forms,
        used,
    )
    return at + 1 if rows and text[at] == CLOSE else 0


@kernel
def _scan(text: Bytes, state: LongsOut, cells: LongsOut, kinds: BytesOut, strings: BytesOut) -> bool:
    """Read the root's first member that is a frame."""
    end, at, depth = last_bracket(text), 0, 0
    while at < end:
        byte = text[u64(at)]
        if byte != QUOTE:
            depth += (byte | 32 == OPEN_OBJECT) - (byte | 32 == CLOSE_OBJECT)
            at += 1
            continue
        name, at = at, string_end(text, at)
        is_records = word_at(text, name, 8) == _RECORDS and word_at(text, name + 1, 8) == _RECORDS_END
        if (
            depth == 1
            and at < end
            and (is_records or word_at(text, name, 8) == _INPUTS)
            and text[skip_spaces(text, at)] == COLON
        ):
            for field in range(_FIELDS):
                state[field] = 0
            for slot in range(_SLOTS):
                state[_TABLE + slot] = 0
            state[_START], state[_IS_RECORDS] = skip_spaces(text, skip_spaces(text, at) + 1), is_records
            if is_records:
                state[_STOP] = _read_records(text, state[_START], end, state, cells, kinds, strings)
            else:
                state[_STOP] = _read_inputs(text, state[_START], end, state, cells, kinds, strings)
            # Inputs of other forms may be large, and are not worth a second look.
            return state[_STOP] > 0  # type: ignore[no-any-return]
    return False


@kernel
def _join_names(text: Bytes, state: Longs, written: BytesOut) -> int:
    at = 0
    for column in range(state[_COLUMNS]):
        at = append_text(written, at, text, state[_NAMES + column]) + 1
        written[at - 1] = COMMA
    return at


@kernel
def _spread(cells: Longs, kinds: Bytes, size: int, rows: int, grid: LongsOut, grid_kinds: BytesOut) -> None:
    for i in range(len(grid_kinds)):
        grid_kinds[i] = NULL
    for i in range(size):
        place = u64(cells[len(kinds) + i])
        at = place % u64(_MOST_COLUMNS) * u64(rows) + place // u64(_MOST_COLUMNS)
        grid[at], grid_kinds[at] = cells[i], kinds[i]


@kernel
def _find_forms(kinds: Bytes, rows: int, forms: BytesOut) -> None:
    for column in range(len(kinds) // rows):
        every = np.uint8(0)
        for row in range(rows):
            every = np.uint8(every | kinds[u64(column * rows + row)])
        forms[column] = every
