"""Missing elements. In an array they are masked, or, among objects, None."""

import math
import sys
from typing import Any

import numpy as np

from opserve_client._values import Array


def is_pandas_na(item: object) -> bool:
    pd = sys.modules.get("pandas")
    return pd is not None and item is pd.NA


def is_gap(item: object) -> bool:
    """For an element among strings, where NaN is no value."""
    return item is None or (isinstance(item, float) and math.isnan(item)) or is_pandas_na(item)


def first_present(objects: Array) -> Any:
    """It looks under a mask too, so text that is all missing is still known for text."""
    return next((item for item in np.asarray(objects).flat if not is_gap(item)), None)


def with_gaps(present: Array, missing: Array) -> Array:
    """Spread `present` along the first axis, over the places that are not `missing`."""
    if not missing.any():
        return present
    shape = (len(missing), *present.shape[1:])
    spread = np.ma.MaskedArray(np.full(shape, "" if present.dtype == object else 0, present.dtype), mask=True)
    spread[~missing] = present
    return spread
