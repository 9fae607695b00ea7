"""A text file as blocks of numbered lines, so that each line can be matched and found again without Python."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import base
from .base import Batch, Part, TextOptions
from .errors import FileError

BLOCK_BYTES = 1 << 23
LONGEST_ROW = 1 << 26
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_FEED, _RETURN = b"\n\r"


@dataclass(frozen=True)
class Lines:
    # Binary, each with its line break.
    text: pa.Array
    numbers: Any
    # How many of the file's bytes they stand for.
    size: int

    def __len__(self) -> int:
        return len(self.text)

    def match(self, pattern: str) -> Any:
        return pc.match_substring_regex(self.text, pattern).to_numpy(zero_copy_only=False)

    def only(self, kept: Any) -> "Lines":
        return self if kept.all() else replace(self, text=self.text.filter(kept), numbers=self.numbers[kept])

    def without_blanks(self) -> "Lines":
        return self.only(~pc.ascii_is_space(self.text.view(pa.string())).to_numpy(zero_copy_only=False))

    def cut(self, start: int, end: int) -> "Lines":
        text = self.text[start:end]
        return Lines(text, self.numbers[start:end], self.size * len(text) // max(len(self), 1))

    def in_batches(self) -> Iterator["Lines"]:
        return (self.cut(start, start + base.BATCH_ROWS) for start in range(0, len(self), base.BATCH_ROWS))

    def line(self, at: int) -> str:
        return str(self.text[at].as_py(), "utf-8", "replace").rstrip("\r\n")


class TextPart(Part):
    def __init__(self, path: Path, size: int, options: TextOptions) -> None:
        super().__init__(path, size)
        self.options = options

    def blocks(self, block_bytes: int | None = None) -> Generator[Lines]:
        """The file in UTF-8, without its byte order mark."""
        compression = COMPRESSIONS.get(self.path.suffix.lower())
        with pa.input_stream(self.location, compression) as start:
            first = start.read(4)
        marked = (encoding for mark, encoding in _MARKS.items() if first.startswith(mark))
        encoding = next(marked, self.options.encoding)
        with (
            pa.OSFile(str(self.location)) as file,
            pa.transcoding_input_stream(pa.input_stream(file, compression), encoding, "utf-8") as stream,
        ):
            rest, number, counted = stream.read(3).removeprefix(codecs.BOM_UTF8), 1, 0
            while data := rest + (more := stream.read(max(block_bytes or BLOCK_BYTES, len(rest)))):
                ends = _line_ends(data, is_last=not more)
                rest = data[ends[-1] :]
                if count := len(ends) - 1:
                    yield Lines(cut_at(ends, pa.py_buffer(data)), np.arange(count) + number, file.tell() - counted)
                    number, counted = number + count, file.tell()
                if len(rest) > LONGEST_ROW:
                    raise FileError(f"{self.path}, line {number}: A line may have at most {LONGEST_ROW >> 20} MiB.")

    def first_lines(self, block_bytes: int | None = None) -> Lines:
        """The first block that is not blank, without its blank lines."""
        with closing(self.blocks(block_bytes)) as blocks:
            return next(filter(None, map(Lines.without_blanks, blocks)), Lines(pa.array([], pa.binary()), [], 0))

    def batch_of(self, lines: Lines, columns: dict[str, pa.Array]) -> Batch:
        return Batch(pa.table(columns), lines.size, f"{self.path}, line", lines.numbers)


def suffix_of(path: Path) -> str:
    """The one that tells the format, before any that tells the compression."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def cut_at(offsets: Any, data: pa.Buffer) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets.astype(np.int32)), data])


def _line_ends(data: bytes, *, is_last: bool) -> Any:
    """From 0. A return that ends the data may be half of a line break."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == _FEED
    if _RETURN in data:
        is_end[:-1] |= (codes[:-1] == _RETURN) & ~is_end[1:]
    is_end[-1] |= is_last
    return np.concatenate([[0], np.flatnonzero(is_end) + 1])
