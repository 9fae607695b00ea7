"""A .keras archive: the graph, vocabularies and weights in it. It is only read, and leads to no other file."""

import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from math import prod
from typing import IO, Any

import numpy as np

from ops.errors import Invalid, TooLarge, quote
from ops.kernels.arrays import Array
from opserve._importers.common import unsupported

_WEIGHTS = "model.weights.h5"
# Keras does not compress. These leave room for an archive that someone has zipped again.
_MOST_GROWTH, _ALWAYS_ALLOWED_BYTES = 20, 32 << 20
_LARGEST_TEXT_BYTES = 512 << 20
_ENCRYPTED = 1


def damaged(how: str) -> Invalid:
    return Invalid(f"The model file is damaged: {how}.", code="damaged_model")


@contextmanager
def _refusing(how: str) -> Iterator[None]:
    try:
        yield
    except Invalid:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, KeyError):
        raise damaged(how) from None


class KerasFile:
    """`opened` closes what this opens."""

    def __init__(self, file: IO[bytes], opened: ExitStack) -> None:
        if file.read(2) != b"PK":
            raise unsupported('This is not a .keras file, which is a zip. In Keras 3, call model.save("model.keras").')
        self._opened, self._size = opened, file.seek(0, os.SEEK_END)
        with _refusing("it is cut short, or its zip directory is broken"):
            self._archive = opened.enter_context(zipfile.ZipFile(file))
        self._names = set(self._archive.namelist())
        if "config.json" not in self._names:
            raise unsupported("This is not a .keras file: it has no config.json at its top level.")
        self._unzipped_bytes = 0
        self._vocabularies: dict[str, list[str]] = {}

    def document(self, name: str) -> Any:
        with _refusing(f"{name} is not JSON"):
            return json.loads(self._read(name))

    def vocabulary(self, place: str) -> list[str] | None:
        """Only a line feed ends a token. Keras's own loader also splits at U+2028 and the like, which shifts ids."""
        name = f"assets/{place}/vocabulary.txt"
        if name in self._names and name not in self._vocabularies:
            try:
                text = self._read(name).decode()
            except UnicodeDecodeError:
                raise unsupported(f"{name} is not UTF-8; save the model again, with PYTHONUTF8=1.") from None
            is_from_windows = text.count("\r\n") == text.count("\n")
            self._vocabularies[name] = text.split("\r\n" if is_from_windows else "\n")
        return self._vocabularies.get(name)

    def weight(self, place: str, name: str) -> Array | None:
        import h5py

        path = f"{place}/vars/{name}"
        with _refusing(f"{_WEIGHTS} is not readable HDF5"):
            found = self._weights
            for part in path.split("/"):
                link = found.get(part, getlink=True) if isinstance(found, h5py.Group) else None
                if link is None:
                    return None
                if not isinstance(link, h5py.HardLink):
                    raise damaged(f"the weight {path} is a link, which is never followed")
                found = found[part]
            # External and virtual data are in other files, and the filters of chunks may load plug-ins.
            if not isinstance(found, h5py.Dataset) or found.external or found.is_virtual or found.chunks:
                raise damaged(f"the weight {path} is not stored plainly in the file, as Keras stores it")
            if found.shape is None or prod(found.shape) * found.dtype.itemsize != found.id.get_storage_size():
                raise damaged(f"the weight {path} lacks its numbers")
            if found.dtype.kind != "f" or found.nbytes > self._unzipped_bytes:
                raise damaged(f"the weight {path} is not floats that the file could hold")
            return np.asarray(found[()])

    @cached_property
    def _weights(self) -> Any:
        import h5py

        # On disk, since embeddings can be larger than memory, and seeking within a zip reads it all again.
        copy = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with self._open(_WEIGHTS) as file:
            shutil.copyfileobj(file, copy)
        return self._opened.enter_context(h5py.File(copy, "r"))

    def _read(self, name: str) -> bytes:
        with self._open(name) as file:
            if (size := self._archive.getinfo(name).file_size) > _LARGEST_TEXT_BYTES:
                raise TooLarge(f"{name} may have at most {_LARGEST_TEXT_BYTES} bytes; got {size}.")
            # With no size, zipfile would unpack all that is there before it cuts that to the stated length.
            return file.read(size)

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self._names:
            raise damaged(f"it has no {name}")
        entry = self._archive.getinfo(name)
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise unsupported(f"A model is zipped with deflate or no compression, and no password; {name} is not.")
        self._unzipped_bytes += entry.file_size
        if self._unzipped_bytes > max(_ALWAYS_ALLOWED_BYTES, _MOST_GROWTH * self._size):
            raise TooLarge(f"With {quote(name)}, the file would unzip to over {_MOST_GROWTH} times its size.")
        try:
            with self._archive.open(entry) as file:
                yield file
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
            raise damaged(f"{name} is cut short, or fails its checksum") from None
