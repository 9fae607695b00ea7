"""Cut, join and tidy strings, as Python's methods do."""

from functools import lru_cache, reduce
from math import prod
from typing import Annotated, cast

import numpy as np

from ops.declare.arguments import Text
from ops.declare.operator import op
from ops.declare.parts import Example, Input, Output, in_rows
from ops.kernels.arrays import Array
from ops.kernels.editing import append_parts, count_pieces, cut_pieces, lower_ascii, strip_ends
from ops.kernels.text import LONGEST_STRING
from ops.values.broadcasting import broadcast
from ops.values.columns import Column, Lengths, Rows, unmasked
from ops.values.spec import Spec
from ops.values.strings import Strings, on_one_text

_STRINGS = Input("Strings, in any shape.", ("string",))
_SAME_SHAPE = {"out": "Strings, in the shape of x."}
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def _bytes_of(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)


def _piece_counts(x: Column, separator: str) -> Array:
    strings, valid = unmasked(x)
    assert isinstance(strings, Strings)
    counts = np.empty(len(x), np.int64)
    count_pieces(strings.text, strings.spans, _bytes_of(separator), counts)
    return counts if valid is None else counts * valid


@op(
    outputs={"out": Output("One row of pieces for each string.", "rows")},
    rule=lambda x, *, separator: Spec("string", (None,)).in_rows(x.shape[0]),
    extent=lambda x, *, separator: _piece_counts(x, separator).sum(),
    independent_rows=True,
    examples=[
        Example(
            "genres, with a gap",
            {"x": ["Comedy|Drama", None, ""]},
            {"out": in_rows(["Comedy", "Drama"], [], [""])},
            args={"separator": "|"},
        )
    ],
)
def string_split(
    x: Annotated[Column, Input("The strings to cut.", ("string",), rank=1, takes_missing=True)],
    *,
    separator: Annotated[str, Text("What stands between the pieces.", shortest=1, longest=64)],
) -> Rows:
    """Cut each string at a separator.

    Empty pieces stay, so "" gives one. A missing string gives an empty row.
    """
    strings = unmasked(x)[0]
    assert isinstance(strings, Strings)
    lengths = Lengths(_piece_counts(x, separator).astype(np.int32), "inputs.x")
    pieces = np.empty(lengths.total, np.int64)
    cut_pieces(strings.text, strings.spans, _bytes_of(separator), lengths.offsets, pieces)
    return Rows(lengths, Strings(pieces, strings.text))


def _join_rule(x: list[Spec], *, separator: str) -> Spec:
    shape = x[0].shape
    for number, each in enumerate(x):
        shape = broadcast(shape, each.shape, f"inputs.x_{number}")
    return Spec("string", shape)


def _joined_shape(x: list[Strings]) -> tuple[int, ...]:
    return reduce(np.broadcast_shapes, {each.shape for each in x})


def _joined_bytes(x: list[Strings], *, separator: str) -> int:
    count = prod(_joined_shape(x))
    return count and sum(each.text_bytes * (count // each.size) for each in x) + count * len(separator.encode()) * (
        len(x) - 1
    )


@op(
    outputs={"out": "Strings, in the broadcast shape."},
    rule=_join_rule,
    text_extent=_joined_bytes,
    rereads=lambda x, *, separator: 8 * len(x) * (_join_rule(x, separator=separator).size or 0),
    elementwise=True,
    examples=[
        Example(
            "with one suffix",
            {"x_0": ["de", "fr"], "x_1": "web"},
            {"out": ["de_web", "fr_web"]},
            args={"separator": "_"},
        )
    ],
)
def string_join(
    x: Annotated[list[Strings], _STRINGS], *, separator: Annotated[str, Text("What goes between the parts.")] = ""
) -> Strings:
    """Join strings element by element. Inputs broadcast, and Cast turns numbers into strings."""
    shape = _joined_shape(x)
    text, offsets = np.empty(_joined_bytes(x, separator=separator), np.uint8), np.zeros(prod(shape) + 1, np.int64)
    parts = [np.broadcast_to(each.spans, shape).ravel() for each in x]
    between = _bytes_of(separator)
    np.cumsum(sum(part & LONGEST_STRING for part in parts) + len(between) * (len(x) - 1), out=offsets[1:])
    joined, cursors = Strings.between(offsets, text), offsets[:-1]
    for number, (each, part) in enumerate(zip(x, parts, strict=True)):
        append_parts(text, cursors, between if number else between[:0], each.text, part)
    return joined.reshape(shape)


@op(
    outputs=_SAME_SHAPE,
    rule=lambda x: x,
    # A few letters take half as many bytes again in lower case.
    text_extent=lambda x: 2 * x.text_bytes,
    elementwise=True,
    examples=[Example("two words", {"x": ["Noir", "CAFÉ"]}, {"out": ["noir", "café"]})],
)
def string_lower(x: Annotated[Strings, _STRINGS]) -> Strings:
    """Put strings in lower case, by Unicode's rules."""
    offsets, text = x.packed()
    lowered, beyond_ascii = Strings.between(offsets, text), np.zeros(x.size, bool)
    if lower_ascii(text, offsets, beyond_ascii):
        others = Strings.of([each.lower() for each in lowered[beyond_ascii].tolist()])
        lowered, others = cast(list[Strings], on_one_text((lowered, others)))
        lowered.spans[beyond_ascii] = others.spans
    return lowered.reshape(x.shape)


@op(
    outputs=_SAME_SHAPE,
    rule=lambda x, *, characters: x,
    elementwise=True,
    examples=[
        Example("white space", {"x": [" a b\n"]}, {"out": ["a b"]}),
        Example("brackets", {"x": ["(1995)"]}, {"out": ["1995"]}, args={"characters": "()"}),
    ],
)
def string_strip(
    x: Annotated[Strings, _STRINGS],
    *,
    characters: Annotated[str, Text('The characters to remove; "" for white space.', longest=64)] = "",
) -> Strings:
    """Remove characters from both ends of each string."""
    stripped = np.empty(x.shape, np.int64)
    strip_ends(x.text, x.spans.ravel(), _as_words(characters or _WHITE_SPACE), stripped.ravel())
    return Strings(stripped, x.text)


@lru_cache(maxsize=64)
def _as_words(characters: str) -> Array:
    return np.array([int.from_bytes(each.encode(), "little") for each in characters], np.int64)
