"""Vocabularies as they are published: one token a line, or one JSON object. Both have the columns key and value."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import base
from .base import Batch, Part, naming_file
from .cells import bytes_of, decode, is_list
from .delimited import DelimitedPart
from .errors import FileError
from .header import has_header
from .json_lines import JsonLinesPart, Members, as_text, parse_object, type_of
from .lines import TextPart, suffix_of

_COLUMNS = ["key", "value"]


class TokensPart(TextPart):
    """Each line is a key, and its number from 0 is the value."""

    def _names(self) -> list[str]:
        return _COLUMNS

    def _stated_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        return {}

    def _read(
        self, columns: Mapping[str, pa.DataType], carried: Collection[str], coded: Collection[str]
    ) -> Iterator[Batch]:
        for block in self.blocks():
            for lines in block.only(~block.match(r"^\r?\n?$")).in_batches():
                with self.batch_of(lines, {}).naming("key"):
                    tokens = pc.ascii_rtrim(decode(lines.text), "\r\n")
                yield self.batch_of(lines, {"key": tokens, "value": pa.array(lines.numbers - 1)})


class ObjectPart(TextPart):
    """Each member is a key and its value. The file is held in memory."""

    @cached_property
    def _members(self) -> Members:
        return parse_object(b"".join(bytes_of(lines.text) for lines in self.blocks()), self.path, 1)

    def _names(self) -> list[str]:
        return _COLUMNS

    def _batch(self, start: int, count: int, columns: dict[str, pa.Array]) -> Batch:
        size = self.size * count // max(len(self._members), 1)
        return Batch(pa.table(columns), size, f"{self.path}, member", np.arange(count) + start + 1)

    def _stated_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        """Names are strings in JSON, whatever the keys were."""
        with self._batch(0, len(self._members), {}).naming("value"):
            kind = type_of([value for _, value in self._members])
        return {"value": kind} if "value" in names and kind != pa.null() else {}

    def _read(
        self, columns: Mapping[str, pa.DataType], carried: Collection[str], coded: Collection[str]
    ) -> Iterator[Batch]:
        for start in range(0, len(self._members), base.BATCH_ROWS):
            members, cells = self._members[start : start + base.BATCH_ROWS], {}
            for name, kind in columns.items():
                with self._batch(start, len(members), {}).naming(name):
                    cells[name] = as_text([member[_COLUMNS.index(name)] for member in members], lists=is_list(kind))
            yield self._batch(start, len(members), cells)


def as_vocabulary(part: Part) -> Part:
    """The file as a vocabulary if it is one, and else as it is."""
    with naming_file(part.path):
        if isinstance(part, DelimitedPart) and suffix_of(part.path) == ".txt" and _has_tokens(part):
            return TokensPart(part.path, part.size, part.options)
        if isinstance(part, JsonLinesPart) and suffix_of(part.path) == ".json" and _is_one_object(part):
            return ObjectPart(part.path, part.size, part.options)
    return part


def _has_tokens(part: TextPart) -> bool:
    if part.options.no_header or part.options.separator or has_header(part, _COLUMNS):
        return False
    lines = part.first_lines()
    return bool(lines) and not lines.match(r"[\t,]").all() and "\0" not in lines.line(0)[1:]


def _is_one_object(part: TextPart) -> bool:
    lines = part.first_lines()
    if not lines:
        return False
    try:
        first = parse_object(lines.text[0].as_py(), part.path, 1)
    except FileError:
        return True
    return len(lines) == 1 and sorted(name for name, _ in first) != _COLUMNS
