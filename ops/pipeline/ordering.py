"""Untyped digit strings may be large ids or text, which are ordered differently: 9 < 10, but "10" < "9"."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ops.errors import Invalid
from ops.kernels.arrays import Array
from ops.kernels.editing import read_integers
from ops.values.strings import Strings, concatenate


def requiring_one_order(function: Callable[..., Any], field: str) -> Callable[..., Any]:
    """For an operator all of whose inputs are such strings, unless some turn out to be other text."""

    def checked(*texts: Strings) -> Any:
        results = function(*texts)
        if ranks := _ranks_as_integers(texts):
            readings = [each if type(each) is tuple else (each,) for each in (results, function(*ranks))]
            for as_text, as_ids in zip(*readings, strict=True):
                if not isinstance(as_text, Strings) and not np.array_equal(as_text, as_ids):
                    detail = "These digits sort one way as integers and another as text; declare the dtype."
                    raise Invalid(detail, field, code="ambiguous_dtype")
        return results

    return checked


def _ranks_as_integers(texts: Sequence[Strings]) -> list[Array] | None:
    joined = concatenate([text.ravel() for text in texts])
    assert isinstance(joined, Strings)
    # Pairs of a sign and a magnitude, since the ids may be signed or unsigned.
    signs, magnitudes = np.empty(len(joined), bool), np.empty(len(joined), np.int64)
    if not read_integers(joined.text, joined.spans, signs, magnitudes):
        return None
    ranks = np.unique(magnitudes.view(np.uint64), return_inverse=True)[1] + 1
    parts = np.split(np.where(signs, -ranks, ranks), np.cumsum([text.size for text in texts[:-1]], dtype=int))
    return [part.reshape(text.shape) for part, text in zip(parts, texts, strict=True)]
