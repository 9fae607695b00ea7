"""How many keys each look-up step was asked for, and how many of them were missing or unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ops.kernels.arrays import Array
from ops.pipeline.plan import Step
from ops.values.columns import Masked, Rows


class Tally(dict[Step, Array]):
    """The counts of keys, missing keys and unknown keys."""

    def count(self, steps: Sequence[Step], keys: Any, without_id: Array) -> None:
        """Stacked steps have a row each."""
        keys = keys.values if type(keys) is Rows else keys
        misses = without_id.reshape(len(steps), without_id.size // len(steps))
        gaps = ~keys.valid.reshape(misses.shape) if type(keys) is Masked else misses[:, :0]
        for step, missed, missing in zip(steps, misses, map(np.count_nonzero, gaps), strict=True):
            counts = np.array([len(missed), missing, np.count_nonzero(missed) - missing])
            self[step] = self[step] + counts if step in self else counts
