"""The zip file around a bundle's parts."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ops.errors import TooLarge, quote
from ops.kernels.arrays import aligned_bytes
from schemas.reading import Body, Reserve, Unreadable

# Their entries fit the largest directory, also with the extra ones that macOS adds.
MOST_FILES = 20_000
_LARGEST_DIRECTORY_BYTES = 8 << 20
# How many times its bytes a directory takes as Python objects, about.
_DIRECTORY_GROWTH = 16
_PIECE_BYTES = 1 << 18
_ENCRYPTED, _UNIX, _PLAIN_FILE = 1, 3, 0o100644


def write_archive(files: Iterable[tuple[str, Sequence[Body]]]) -> bytes:
    """With no time or system in it, and no compression, whose bytes would depend on zlib's version."""
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w") as archive:
        for path, pieces in files:
            entry = zipfile.ZipInfo(path)
            entry.create_system, entry.external_attr, entry.file_size = _UNIX, _PLAIN_FILE << 16, sum(map(len, pieces))
            with archive.open(entry, "w") as file:
                file.writelines(pieces)
    return written.getvalue()


def damaged(how: str) -> Unreadable:
    return Unreadable(f"The bundle is damaged: {how.rstrip('.')}.", code="damaged_bundle")


class Archive:
    """Files go by their own names, whatever folder they are in, since people zip a folder as often as its contents."""

    def __init__(self, data: Body, reserve: Reserve) -> None:
        if data[:2] != b"PK":
            raise Unreadable("This is not a bundle: it is not a zip file.", code="damaged_bundle")
        self._reserve, source = reserve, _Source(memoryview(data), reserve)
        with _refusing("it is cut short, or its zip directory is broken"):
            self._archive = zipfile.ZipFile(source)
        source.reserve = None
        self._entries: dict[str, list[zipfile.ZipInfo]] = {}
        for entry in self._archive.infolist():
            self._entries.setdefault(entry.filename.replace("\\", "/").rpartition("/")[2], []).append(entry)

    def size_of(self, name: str) -> int:
        """Once unzipped. No more than this is ever read, whatever the file holds."""
        return self._entry(name).file_size

    def read(self, name: str) -> memoryview:
        entry = self._entry(name)
        self._reserve(entry.file_size)
        content, filled = aligned_bytes(entry.file_size).data, 0
        with _refusing(f"{name} is cut short, or fails its checksum"), self._archive.open(entry) as file:
            while piece := file.read(_PIECE_BYTES):
                content[filled : filled + len(piece)] = piece
                filled += len(piece)
        return content[:filled]

    def _entry(self, name: str) -> zipfile.ZipInfo:
        entries = self._entries.get(name, [])
        if len(entries) != 1:
            raise damaged(f"it has {len(entries) or 'no'} file{'s' if entries else ''} named {name}")
        (entry,) = entries
        # zipfile sets no bound on what the other methods unpack at once.
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            rule = "A bundle is zipped with deflate or no compression, and no password"
            raise Unreadable(f"{rule}; zip {quote(name)} again that way.", code="damaged_bundle")
        return entry


class _Source(io.RawIOBase):
    """Bytes as a file, with no copy. zipfile reads the directory in one go, so this can refuse a huge one."""

    def __init__(self, data: memoryview, reserve: Reserve) -> None:
        self._data, self._position = data, 0
        # Set until the directory has been read.
        self.reserve: Reserve | None = reserve

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        piece = self._data[self._position : None if size < 0 else self._position + size]
        if self.reserve:
            if len(piece) > _LARGEST_DIRECTORY_BYTES:
                raise TooLarge(f"A bundle has at most {MOST_FILES} files; this zip file lists far more.")
            self.reserve(_DIRECTORY_GROWTH * len(piece))
        self._position += len(piece)
        return bytes(piece)


@contextmanager
def _refusing(how: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, NotImplementedError):
        raise damaged(how) from None
