"""Counting."""

from typing import Annotated

import numpy as np

from opserve import Example, Input, Integer, Invalid, Spec, op


@op(
    outputs={"counts": "int64, one for each bin."},
    rule=lambda ids, *, bins: Spec("int64", (bins,)),
    examples=[
        Example("three bins", {"ids": [0, 2, 2]}, {"counts": [1, 0, 2]}, args={"bins": 3}),
        Example("an id too large", {"ids": [3]}, args={"bins": 3}, fails="from 0 to 2"),
    ],
)
def count_ids(
    ids: Annotated[np.ndarray, Input("The ids to count.", ("int32", "int64"), rank=1)],
    *,
    bins: Annotated[int, Integer("How many distinct ids there may be.", low=1)],
) -> np.ndarray:
    """Count how often each id occurs."""
    if ((ids < 0) | (ids >= bins)).any():
        raise Invalid(f"Ids run from 0 to {bins - 1}.", "inputs.ids")
    return np.bincount(ids, minlength=bins)
