"""The hash behind every in-memory table. It never reaches a reply or the store."""

import secrets
from typing import Any

import numpy as np

from ops.kernels.jit import helper

# Passed to kernels as an argument: a global would be frozen into their cached code.
SEED = secrets.randbits(63)


@helper
def mix(key: Any, seed: int) -> Any:
    """Spread a key over 64 bits. Real ids are sequential, or multiples of 2^32."""
    bits = np.uint64(np.int64(key) ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
