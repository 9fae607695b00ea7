"""What a run has read, written and claimed so far, held to its limits."""

import math
from collections.abc import Callable

from ops.errors import TooLarge
from ops.kernels.arrays import Array
from ops.pipeline.tally import Tally
from ops.values.columns import Lengths
from ops.values.spec import ShapeLimits

# A run that stays within this is too small to need anyone's leave.
_QUIET_BYTES, _UNMETERED_QUIET_BYTES = 1 << 16, 1 << 20
# Past this many bytes, the whole plan is sized up before any more of it runs.
_LOOK_AHEAD_BYTES = 8 << 20


class Meter:
    """A run's share of the machine. This one allows anything."""

    def check_work(self, size: int) -> None:
        """Announce the bytes that will have been read and written in all."""

    def reserve(self, size: int) -> None:
        """Announce bytes about to be allocated."""


UNMETERED = Meter()


class Account:
    worked = made = 0
    # How much work may be done before the run must stop, to go on elsewhere.
    allowance = math.inf
    tally: Tally | None = None

    def __init__(self, limits: ShapeLimits, meter: Meter, foresee: Callable[[], int] | None) -> None:
        """`foresee` gives the bytes that all the steps will make, as far as shapes can tell."""
        self.meter, self._most, self._foresee = meter, limits.max_bytes, foresee
        self.quiet = min(_UNMETERED_QUIET_BYTES if meter is UNMETERED else _QUIET_BYTES, limits.max_bytes)
        self._lengths: dict[int, Lengths] = {}

    def admit(self, work: int, made: int, claimed: int) -> bool:
        self._require_room(self.made + made)
        self.meter.check_work(self.worked + work)
        if self._foresee and self.made > _LOOK_AHEAD_BYTES:
            foresee, self._foresee = self._foresee, None
            self._require_room(foresee())
        if self.worked + work > self.allowance:
            return False
        self.meter.reserve(claimed)
        return True

    def add_unforeseen(self, size: int, claimed: int) -> None:
        if size > 0:
            self.worked += size
            self.made += size
            if self.worked > self.quiet:
                self._require_room(self.made)
                self.meter.reserve(max(size - claimed, 0))

    def lengths_of(self, counts: Array, field: str) -> Lengths:
        """Checked once, however many steps take them."""
        lengths = self._lengths.get(id(counts))
        if lengths is None:
            lengths = self._lengths[id(counts)] = Lengths(counts, field)
        return lengths

    def _require_room(self, size: int) -> None:
        if size > self._most:
            raise TooLarge(f"One request may make {self._most} bytes of values (--max-value-bytes); got {size}.")
