"""Compiled kernels on disk, named by all that went into them.

numba's own cache watches only a kernel's file, and so would outlive a change to a helper or an intrinsic.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np
from numba.core import caching, config


def fingerprint(function: FunctionType, settings: object) -> str:
    """Taken from the loaded code, since an upgrade may already have replaced its files."""
    digest = hashlib.sha256(repr((settings, config.BOUNDSCHECK, llvmlite.__version__)).encode())
    for part in _ingredients(function, set()):
        digest.update(b"%d:%b" % (len(part), part))
    return digest.hexdigest()[:16]


def _ingredients(thing: Any, seen: set[FunctionType]) -> Iterator[bytes]:
    # Kernels, helpers and intrinsics all wrap a plain function.
    thing = getattr(thing, "__wrapped__", thing)
    if isinstance(thing, FunctionType):
        if thing not in seen:
            seen.add(thing)
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            for used in (thing.__code__, thing.__defaults__, *cells, *_globals_used(thing)):
                yield from _ingredients(used, seen)
    elif isinstance(thing, CodeType):
        yield thing.co_code
        yield from _ingredients((thing.co_names, thing.co_consts), seen)
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _ingredients(item, seen)
    elif isinstance(thing, np.ndarray):
        yield from (repr((thing.dtype, thing.shape)).encode(), thing.tobytes())
    elif " at 0x" not in (text := thing.__name__ if isinstance(thing, ModuleType) else repr(thing)):
        yield text.encode()


def _globals_used(function: FunctionType) -> list[object]:
    names = list(_names_in(function.__code__))
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(each) for each in found if isinstance(each, ModuleType) and not _is_compiler(each)]
    return found + [module[name] for module in modules for name in names if name in module]


def _is_compiler(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("numba", "llvmlite", "numpy")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def cache_on_disk(dispatcher: Any, settings: object) -> None:
    """With nowhere writable there is no cache, and every process compiles."""
    function = dispatcher.py_func
    stem = f"{Path(function.__code__.co_filename).stem}.{function.__name__}-"
    current = stem + fingerprint(function, settings)

    class Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
        def get_filename_base(self, fullname: str, abiflags: str) -> str:
            return str(super().get_filename_base(current, abiflags))

    class Cache(caching.FunctionCache):  # type: ignore[misc]
        _impl_class = Files

        def save_overload(self, sig: Any, data: Any) -> None:
            with suppress(OSError):
                for path in Path(self.cache_path).glob(f"{stem}*.nb[ic]"):
                    if not path.name.startswith(current):
                        path.unlink(missing_ok=True)
                super().save_overload(sig, data)

    with suppress(RuntimeError):
        dispatcher._cache = Cache(function)
