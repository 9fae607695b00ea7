"""Output that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def require_replaceable(target: Path, inputs: Iterable[Path] = ()) -> None:
    if not target.exists():
        return
    if not (target.is_file() or (target.is_dir() and not any(target.iterdir()))):
        raise FileExistsError(f"{target} is already there, and is not a file; remove it, or choose another name.")
    if any(each.exists() and each.samefile(target) for each in inputs):
        raise FileExistsError(f"{target} is one of the files to read; write to another.")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Gives a path to make a file or a folder at. It takes the target's place only if nothing goes wrong."""
    target = target.resolve()
    require_replaceable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Readers of a folder skip what starts with a dot.
    staging = Path(tempfile.mkdtemp(prefix=".opserve-", dir=target.parent))
    try:
        yield (made := staging / target.name)
        for path in [*made.rglob("*"), made]:
            _sync(path)
        if target.exists() and target.is_dir() != made.is_dir():
            (target.rmdir if target.is_dir() else target.unlink)()
        made.replace(target)
        _sync(target.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
