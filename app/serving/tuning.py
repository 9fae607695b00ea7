"""How the interpreter and the allocator are set up in a process that serves requests."""

import ctypes
import gc
import platform
import sys

# How long a thread that wants the GIL waits before it asks. Python's 5 ms would be many requests' worth.
_SWITCH_SECONDS = 0.0002
# Requests make next to no cycles, and at the usual 700 a body of many rows is walked again and again.
_ALLOCATIONS_PER_COLLECTION = 50_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# By default glibc hands a request's buffers back to the system, and the next request faults them in again.
_MALLOC_SETTINGS = {_M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_ARENA_MAX: 1}


def tune_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    # The collector need never again walk what was imported.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)
