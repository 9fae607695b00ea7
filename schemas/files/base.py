"""What the readers of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from .cells import convert, type_that_keeps
from .errors import CellError, FileError, NoSuchColumnError, show_names

BATCH_ROWS = 1 << 17
BATCH_BYTES = 1 << 25
_NO_VALUE_IN_FOLDER = ("", "__HIVE_DEFAULT_PARTITION__")
_NOT_AS_SETTLED = "the type that the column's first rows gave it; declare it among the pipeline's inputs, as a string"


class TextOptions(NamedTuple):
    """What settles a text file that has two readings. Messages name these as the flags of the same names."""

    encoding: str = "utf-8"
    # "csv" or "none".
    quoting: str | None = None
    separator: str | None = None
    # The columns are then named "1", "2" and so on.
    no_header: bool = False
    # Whether a row of nothing but empty cells is left out.
    skip_blank_rows: bool = False


@dataclass(frozen=True, eq=False)
class Batch:
    table: pa.Table
    # About how many of the part's bytes it stands for.
    size: int
    # The file and the word for a row in it, and each row's number there.
    origin: str
    numbers: Any

    def where(self, row: int) -> str:
        return f"{self.origin} {self.numbers[row]}"

    @contextmanager
    def naming(self, column: str) -> Iterator[None]:
        """Gives a refused cell its place."""
        try:
            yield
        except CellError as error:
            raise FileError(f"{self.where(error.position)}: {column} {error}.") from None


class Part(ABC):
    """A file, or a piece of one, that is read apart from the others."""

    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size = path, size
        # Another process may have another working directory.
        self.location = path.absolute()
        # What `settle_types` and `check_columns` have learnt from all the parts.
        self.settled: dict[str, pa.DataType] = {}
        self.known_names: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}>"

    def names(self) -> list[str]:
        with naming_file(self.path):
            return list(dict.fromkeys([*self._names(), *self._folder_values()]))

    def is_in_folder(self, name: str) -> bool:
        with naming_file(self.path):
            return bool(self._in_folders([name]))

    def stated_types(self, names: Collection[str]) -> dict[str, pa.DataType]:
        """The types of those columns for which the file itself gives one."""
        with naming_file(self.path):
            in_folders = self._in_folders(names)
            return self._stated_types([name for name in names if name not in in_folders])

    def own_types(self, names: Collection[str], *, read_rows: bool = True) -> dict[str, pa.DataType]:
        """For each column, the type that holds its first rows unchanged; null if they do not tell."""
        with naming_file(self.path):
            in_folders = self._in_folders(names)
            in_file = [name for name in names if name not in in_folders]
            types = self._sampled_types(in_file) if read_rows else dict.fromkeys(in_file, pa.null())
        return types | {name: type_that_keeps(pa.array([text], pa.string())) for name, text in in_folders.items()}

    def batches(self, columns: Mapping[str, pa.DataType | None], *, coded: Collection[str] = ()) -> Iterator[Batch]:
        """Those columns, in file order. A type of None, or the one that `settle_types` gave, changes no value."""
        carried = {name for name, kind in columns.items() if kind is None or kind == self.settled.get(name)}
        unsettled = [name for name in carried if name not in self.settled]
        found = self.own_types(unsettled) if unsettled else {}
        types = {**columns, **{name: or_text(kind) for name, kind in found.items()}}
        types |= {name: kind for name, kind in self.settled.items() if name in carried}
        with naming_file(self.path):
            in_folders = self._in_folders(columns)
            in_file = {name: kind for name, kind in types.items() if name not in in_folders}
            for batch in self._read(in_file, carried, coded):
                arrays = {}
                for name, kind in types.items():
                    with batch.naming(name), _advising(name in carried):
                        if name in in_folders:
                            text = pa.array([in_folders[name]], pa.string())
                            arrays[name] = pa.repeat(convert(text, kind)[0], len(batch.numbers))
                        else:
                            arrays[name] = self._convert(batch.table[name].chunk(0), kind, unchanged=name in carried)
                yield replace(batch, table=pa.table(arrays))

    @abstractmethod
    def _names(self) -> list[str]: ...

    @abstractmethod
    def _stated_types(self, names: Sequence[str]) -> dict[str, pa.DataType]: ...

    @abstractmethod
    def _read(
        self, columns: Mapping[str, pa.DataType], carried: Collection[str], coded: Collection[str]
    ) -> Iterator[Batch]:
        """Batches that have rows, with each column in one chunk and ready for `_convert`."""

    def _sampled_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        return dict.fromkeys(names, pa.null()) | self._stated_types(names)

    def _convert(self, cells: pa.Array, kind: pa.DataType, *, unchanged: bool) -> pa.Array:
        return convert(cells, kind, unchanged=unchanged)

    def _folder_values(self) -> dict[str, str | None]:
        pairs = (folder.split("=", 1) for folder in self.path.parent.parts if "=" in folder[1:])
        return {unquote(name): None if text in _NO_VALUE_IN_FOLDER else unquote(text) for name, text in pairs}

    def _in_folders(self, names: Collection[str]) -> dict[str, str | None]:
        """A column in the file wins over a folder of its name."""
        values = {name: text for name, text in self._folder_values().items() if name in names}
        own = self._names() if values else []
        return {name: text for name, text in values.items() if name not in own}


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except UnicodeError as error:
        raise FileError(f"{path}: The text is damaged, or is in another --encoding ({error}).") from None
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"{path}: {str(error).strip()}") from None


@contextmanager
def _advising(is_carried: bool) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        if is_carried:
            raise CellError(error.position, error.cell, f"{error.rule}, {_NOT_AS_SETTLED}") from None
        raise


def or_text(kind: pa.DataType) -> pa.DataType:
    """Text holds whatever may follow rows that were all missing."""
    if pa.types.is_list(kind) and kind.value_type == pa.null():
        return pa.list_(pa.string())
    return pa.string() if kind == pa.null() else kind


def find_columns(wanted: Collection[str], names: Sequence[str]) -> dict[str, list[int]]:
    """Where each column is: by its exact name, or else whatever its letter case, and with spaces for underscores."""
    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        (exact.setdefault(name, []) if name in wanted else alike.setdefault(_folded(name), [])).append(at)
    return {name: exact.get(name) or alike.get(_folded(name), []) for name in wanted}


def positions_of(wanted: Collection[str], names: Sequence[str], path: Path, hint: str = "") -> dict[str, int]:
    found = find_columns(wanted, names)
    for name, places in found.items():
        if len(places) != 1:
            problem = f"{len(places)} columns are" if places else "No column is"
            error = FileError if places else NoSuchColumnError
            raise error(f"{path}: {problem} named {name!r}; the columns are {show_names(names)}.{hint}")
    return {name: places[0] for name, places in found.items()}


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
