"""Files, folders and globs as parts that can be read apart from each other."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from .base import Batch, Part, TextOptions, naming_file, or_text
from .delimited import DelimitedPart
from .errors import FileError
from .json_lines import JsonLinesPart
from .lines import suffix_of
from .parquet import MAGIC, ParquetPart, parquet_parts

__all__ = ["Batch", "Part", "TextOptions", "check_columns", "find_parts", "parts_of_file", "settle_types"]

_SAMPLED_PARTS = 8
_DEFAULTS = TextOptions()


def find_parts(paths: Sequence[str | os.PathLike[str]], options: TextOptions = _DEFAULTS) -> list[Part]:
    """The parts of each path in turn. The files of a folder or glob are in natural order: 2 before 10."""
    parts = []
    for path in map(Path, paths):
        with naming_file(path):
            files = [file for match in _matches(path) for file in _files_in(match)]
        if not files:
            raise FileError(f"{path}: No data file is there.")
        for file in files:
            found = parts_of_file(file, options)
            if isinstance(found[0], DelimitedPart) and suffix_of(file) not in (".csv", ".tsv", ".tab", ".txt"):
                raise FileError(f"{file}: The file is not Parquet, and is not named *.csv, *.tsv or *.jsonl.")
            parts += found
    return parts


def parts_of_file(path: Path, options: TextOptions = _DEFAULTS) -> list[Part]:
    """A file that is neither Parquet nor named as JSON is taken for delimited text."""
    with naming_file(path):
        if path.exists() and not path.is_file():
            raise FileError(f"{path}: This must be a regular file, not a pipe or a device.")
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC or path.suffix.lower() in (".parquet", ".pq"):
                return parquet_parts(path)
        reader = JsonLinesPart if suffix_of(path) in (".jsonl", ".ndjson", ".json") else DelimitedPart
        return [reader(path, path.stat().st_size, options)]


def check_columns(parts: Sequence[Part], names: Collection[str]) -> None:
    """Refuse at once a column that a file lacks. After this, a JSON Lines file may lack a name that another has."""
    absent = set(names)
    for part in _one_for_each_file(parts):
        if not isinstance(part, JsonLinesPart):
            part.stated_types(names)
            absent.clear()
    records = [part for part in parts if isinstance(part, JsonLinesPart)]
    for part in records:
        absent = part.missing(absent) if absent else absent
    if absent and (filled := next((part for part in records if part.names()), None)):
        raise filled.absence(absent)
    for part in records:
        part.known_names |= set(names)


def settle_types(parts: Sequence[Part], names: Collection[str]) -> dict[str, pa.DataType]:
    """One type for each column that is to be carried through unchanged. The parts remember it.

    Parquet files and folders all count. Of text, the first rows of a few files do.
    """
    if not names:
        return {}
    check_columns(parts, names)
    files = _one_for_each_file(parts)
    text = [part for part in files if not isinstance(part, ParquetPart)]
    sampled = text[:: len(text) // _SAMPLED_PARTS + 1]
    types = dict.fromkeys(names, pa.null())
    for part in files:
        for name, kind in part.own_types(names, read_rows=part in sampled).items():
            is_stored = len(text) < len(files) and not part.is_in_folder(name)
            common = _common_type(types[name], kind, is_stored=is_stored)
            if common is None:
                detail = f"The column {name!r} is {kind} here, and {types[name]} in the files before"
                raise FileError(f"{part.path}: {detail}; write them with one type.")
            types[name] = common
    settled = {name: or_text(kind) for name, kind in types.items()}
    for part in parts:
        part.settled |= settled
    return settled


def _common_type(one: pa.DataType, other: pa.DataType, *, is_stored: bool) -> pa.DataType | None:
    """Text can always stay text. A type that Parquet stores can only widen."""
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    one, other = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
    if {one, other} == {pa.int64(), pa.uint64()}:
        return pa.uint64()
    try:
        schemas = [pa.schema({"column": kind}) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None if is_stored else pa.string()


def _one_for_each_file(parts: Sequence[Part]) -> list[Part]:
    return list({part.path: part for part in parts}.values())


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    # Path.glob takes no absolute pattern.
    found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not found:
        raise FileError(f"{path}: No such file or folder.")
    # What the pattern spells out is meant, even if it starts with an underscore.
    shown = {match for match in found if all(_is_data(name) or name in path.parts for name in match.parts)}
    # `**` finds a folder and also what is in it.
    return sorted((match for match in shown if shown.isdisjoint(match.parents)), key=_natural)


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir(), key=_natural):
        if _is_data(entry.name):
            yield from _files_in(entry)


def _is_data(name: str) -> bool:
    return not name.startswith((".", "_")) and not name.endswith(".crc")


def _natural(path: Path) -> list[tuple[list[str | int], str]]:
    return [
        ([int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))], name)
        for name in path.parts
    ]
