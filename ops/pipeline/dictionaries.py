"""Strings that repeat: a step that takes each one alone need only run on a dictionary's entries."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.kernels.moving import select
from ops.kernels.repeats import code_repeats
from ops.values.columns import Column, Masked, unmasked
from ops.values.strings import Strings

# In a shorter column, too few strings have come before.
_FEWEST_TO_CODE = 1 << 14


def on_entries(function: Callable[..., Any], position: int, *, is_costly: bool) -> Callable[..., Any]:
    """For an elementwise function that changes nothing, whose other operands are tables or scalars.

    If it `is_costly`, a dictionary is worth making for a long column that came without one.
    """

    def run(*operands: Any) -> Any:
        if coded := _as_dictionary(operands[position], is_costly):
            entries, codes = coded
            # An entry that no row uses may be refused, and an error must name a row.
            with suppress(Invalid):
                results = function(*operands[:position], entries, *operands[position + 1 :])
                if type(results) is tuple:
                    return tuple(each if each is None else each.take(codes, 0, mode="clip") for each in results)
                return results.take(codes, 0, mode="clip")
        return function(*operands)

    return run


def _as_dictionary(column: Any, may_make: bool) -> tuple[Column, Array] | None:
    strings, valid = unmasked(column)
    if type(strings) is not Strings:
        return None
    if strings.coded:
        return strings.coded if len(strings.coded[0]) < len(strings) else None
    if not (may_make and strings.ndim == 1 and len(strings) >= _FEWEST_TO_CODE):
        return None
    if (repeats := code_repeats(strings.text, strings.spans)) is None:
        return None
    spans, codes = repeats
    if valid is None:
        return Strings(spans, strings.text), codes
    # The missing strings get an entry of their own.
    entries = Masked(Strings(np.append(spans, 0), strings.text), np.arange(len(spans) + 1) < len(spans))
    return entries, select(valid, codes, np.array(len(spans)))
