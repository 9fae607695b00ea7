"""Compiled kernels. A kernel's annotations list the types that it is compiled for."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
import numpy as np

from ops.kernels.arrays import Array
from ops.kernels.cache import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Buffer:
    """A contiguous array. Parameters that list several dtypes vary together, in step."""

    # None compiles the kernel for None in place of the array.
    dtypes: tuple[str | None, ...]
    writable: bool = False
    rank: int = 1

    def numba_type(self, variant: int) -> Any:
        dtype = self.dtypes[variant % len(self.dtypes)]
        if dtype is None:
            return numba.types.none
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), self.rank, "C", readonly=not self.writable)


_IDS = ("int32", "int64")
Ids = Annotated[Array, Buffer(_IDS)]
IdsOut = Annotated[Array, Buffer(_IDS, writable=True)]
Longs = Annotated[Array, Buffer(("int64",))]
LongsOut = Annotated[Array, Buffer(("int64",), writable=True)]
Ints = Annotated[Array, Buffer(("int32",))]
IntsOut = Annotated[Array, Buffer(("int32",), writable=True)]
Bytes = Annotated[Array, Buffer(("uint8",))]
BytesOut = Annotated[Array, Buffer(("uint8",), writable=True)]
Flags = Annotated[Array, Buffer(("bool",))]
OptionalFlags = Annotated[Array | None, Buffer(("bool", None))]
FlagsOut = Annotated[Array, Buffer(("bool",), writable=True)]

_SCALARS = {int: numba.int64, bool: numba.boolean}
# Without numba's runtime a kernel cannot allocate, and no loop pays for atomic reference counts.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_waiting: list[Any] = []
_compiling = threading.Lock()


def kernel(function: Function) -> Function:
    """A serial loop that releases the GIL. It allocates nothing and checks no bounds: validate first.

    It is compiled, or loaded from the cache, when it is first called.
    """
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    # numba calls this for arguments that nothing compiled so far takes, and then calls what it gives.
    dispatcher._compile_for_args = lambda *_: _compiled(dispatcher)
    _waiting.append(dispatcher)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _signatures(function: Callable[..., Any]) -> list[tuple[Any, ...]]:
    parameters = [
        _SCALARS.get(parameter.annotation) or get_args(parameter.annotation)[1]
        for parameter in inspect.signature(function).parameters.values()
    ]
    variants = max(len(parameter.dtypes) for parameter in parameters if isinstance(parameter, Buffer))
    return [
        tuple(parameter.numba_type(variant) if isinstance(parameter, Buffer) else parameter for parameter in parameters)
        for variant in range(variants)
    ]


def _compiled(dispatcher: Any) -> Any:
    """For the declared types, and for no others later."""
    with _compiling:
        if dispatcher in _waiting:
            signatures = _signatures(dispatcher.py_func)
            cache_on_disk(dispatcher, (signatures, _OPTIONS))
            for signature in signatures:
                dispatcher.compile(signature)
            dispatcher.disable_compile()
            _waiting.remove(dispatcher)
    return dispatcher


def warm_kernels() -> None:
    """Get every kernel that has been imported ready, so that no request waits for one."""
    for dispatcher in _waiting.copy():
        _compiled(dispatcher)
