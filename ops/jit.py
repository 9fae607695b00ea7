"""Compiled kernels. A kernel's annotations list the types that it is compiled for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
import numpy as np

from ops.dtypes import IDS, Array
from ops.kernel_cache import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Buffer:
    """An array, contiguous unless `strided`. Parameters that list several dtypes vary together, in step."""

    dtypes: tuple[str, ...]
    writable: bool = False
    rank: int = 1
    strided: bool = False

    def numba_type(self, variant: int) -> Any:
        element = numba.from_dtype(np.dtype(self.dtypes[variant % len(self.dtypes)]))
        return numba.types.Array(element, self.rank, "A" if self.strided else "C", readonly=not self.writable)


Ids = Annotated[Array, Buffer(IDS)]
IdsOut = Annotated[Array, Buffer(IDS, writable=True)]
IdColumn = Annotated[Array, Buffer(IDS, strided=True)]
IdColumnOut = Annotated[Array, Buffer(IDS, writable=True, strided=True)]
Longs = Annotated[Array, Buffer(("int64",))]
LongsOut = Annotated[Array, Buffer(("int64",), writable=True)]
IntsOut = Annotated[Array, Buffer(("int32",), writable=True)]
Bytes = Annotated[Array, Buffer(("uint8",))]
BytesOut = Annotated[Array, Buffer(("uint8",), writable=True)]
FlagsOut = Annotated[Array, Buffer(("bool",), writable=True)]

_SCALARS = {int: numba.int64, bool: numba.boolean}
# Without numba's runtime a kernel cannot allocate, and no loop pays for atomic reference counts.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_kernels: list[Any] = []


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL. It allocates nothing and checks no bounds: validate first."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    _kernels.append(dispatcher)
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


def warm_kernels() -> None:
    """Compile or load every kernel imported so far, and forbid compiling any later."""
    while _kernels:
        dispatcher = _kernels.pop()
        signatures = _signatures(dispatcher.py_func)
        cache_on_disk(dispatcher, (signatures, _OPTIONS))
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
