"""Maps and indices."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self, cast

import numpy as np

from ops.errors import Invalid, quote
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.text_order import sorted_order
from ops.tables.keytable import KeyTable, all_or_nothing
from ops.tables.slots import first_sightings
from ops.tables.storage import find_in
from ops.values.casting import convert
from ops.values.columns import Column, unmasked
from ops.values.dtypes import NAME_OF
from ops.values.foreign import adopt
from ops.values.operands import Table
from ops.values.spec import Spec
from ops.values.strings import Strings, Tensor

OnDuplicate = Literal["first", "last", "error"]


def _repeated(keys: Tensor, position: int, field: str, rule: str = "Keys must not repeat") -> Invalid:
    return Invalid(f"{rule}; got {quote(keys.item(position))} again.", f"{field}[{position}]", code="duplicate_key")


def _in_dtype(keys: Tensor, dtype: str, field: str) -> Tensor:
    if dtype == "string":
        return cast(Strings, adopt(keys, field))
    return convert(cast(Array, keys), dtype, field)


def _from_arrow(table: Any, names: list[str]) -> KeyTable:
    from ops.tables.arrow import read_columns

    return read_columns(table, names)


def look_up(maps: Sequence["Map"], keys: Column, default: int) -> tuple[Array, Array]:
    first = maps[0]
    positions, values = find_in([each.storage for each in maps], first.key_dtype, keys, first.value_dtype, default)
    return values.reshape(keys.shape), (positions >= 0).reshape(keys.shape)


class Map(KeyTable):
    def __init__(self, key_dtype: str, value_dtype: str) -> None:
        super().__init__(key_dtype, value_dtype)
        self.value_dtype = value_dtype

    @classmethod
    def of(cls, keys: Tensor, values: Array, on_duplicate: OnDuplicate = "error", field: str = "keys") -> Self:
        built = cls(NAME_OF[keys.dtype], NAME_OF[values.dtype])
        built.upsert(keys, values, on_duplicate, field)
        return built

    @property
    def spec(self) -> Spec:
        return Spec(self.key_dtype, (self.size,), "map", self.value_dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """The slots follow from a hash that differs between processes, so only the pairs travel."""
        return Map.of, self.export()

    def __repr__(self) -> str:
        return f"<Map of {self.size} {self.key_dtype} keys to {self.value_dtype}>"

    @staticmethod
    def from_arrow(table: Any) -> "Map":
        """From a table with the columns `key` and `value`."""
        return cast(Map, _from_arrow(table, ["key", "value"]))

    def to_arrow(self) -> Any:
        from ops.tables.arrow import write_map

        return write_map(*self.export())

    def copy(self) -> "Map":
        keys, values = self.export()
        return Map.of(keys, cast(Array, values))

    def lookup(self, keys: Column, default: int) -> tuple[Array, Array]:
        """Each key's value, and whether it was found, in the shape of the keys."""
        return look_up((self,), keys, default)

    @all_or_nothing
    def upsert(self, keys: Tensor, values: Array, on_duplicate: OnDuplicate = "last", field: str = "keys") -> int:
        """Set flat keys to values, in order, and count the keys added."""
        before, keys = self.size, _in_dtype(keys, self.key_dtype, field)
        if before:
            positions = self.find(keys)
            present = positions >= 0
            if present.any():
                if on_duplicate == "error":
                    raise _repeated(keys, int(present.argmax()), field, "Keys must be new to the map")
                if on_duplicate == "last":
                    self._record("upsert", keys[present], values[present])
                    self._overwrite(1, positions[present], values[present])
                keys, values = keys[~present], values[~present]
        if len(keys):
            self._add(keys, values, on_duplicate, field)
        return self.size - before

    def _add(self, keys: Tensor, values: Array, on_duplicate: OnDuplicate, field: str) -> None:
        before = self.size
        positions = self._append(keys)
        added = self._storage.rows[before : self.size, 1]
        if len(added) == len(keys):
            added[:] = values
        elif on_duplicate == "last":
            added[positions - before] = values
        elif on_duplicate == "first":
            added[:] = values[first_sightings(positions)]
        else:
            raise _repeated(keys, int(first_sightings(positions).argmin()), field)
        self._record_rows("upsert", before)

    @all_or_nothing
    def erase(self, keys: Column) -> int:
        positions = self.find(keys)
        positions = np.sort(positions[positions >= 0])
        if len(positions):
            positions = positions[first_sightings(positions)]
            self._record("erase", self._keys_at(positions))
            self._remove(positions)
        return len(positions)


class Index(KeyTable):
    """A vocabulary. A key's id is its position plus one; 0 stands for "unknown"."""

    def __init__(self, key_dtype: str, max_elements: int = INT32_MAX, *, frozen: bool = False) -> None:
        super().__init__(key_dtype)
        self.max_elements = max_elements
        self.frozen = frozen

    @classmethod
    def of(cls, keys: Tensor, max_elements: int = INT32_MAX, *, frozen: bool = False, field: str = "keys") -> Self:
        built = cls(NAME_OF[keys.dtype], max_elements, frozen=frozen)
        built.load(keys, field)
        return built

    @property
    def spec(self) -> Spec:
        return Spec(self.key_dtype, (self.size,), "index")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Index.of, frozen=self.frozen), (*self.export(), self.max_elements)

    def __repr__(self) -> str:
        return f"<{'Frozen index' if self.frozen else 'Index'} of {self.size} {self.key_dtype} keys>"

    @staticmethod
    def from_arrow(table: Any) -> "Index":
        """From a table with the column `key`. Its metadata may have `frozen` and `max_elements`."""
        return cast(Index, _from_arrow(table, ["key"]))

    def to_arrow(self) -> Any:
        from ops.tables.arrow import write_index

        return write_index(self.export()[0], self.max_elements, frozen=self.frozen)

    def copy(self) -> "Index":
        return Index.of(self.export()[0], self.max_elements, frozen=self.frozen)

    def ids(self, keys: Column, field: str = "keys") -> Array:
        """Give each key's id, adding new keys unless the index is frozen. A missing key gives 0."""
        positions = self.find(keys)
        if not self.frozen:
            plain, valid = unmasked(keys.ravel())
            if len(absent := np.flatnonzero(positions < 0 if valid is None else (positions < 0) & valid)):
                positions[absent] = self.extend(_in_dtype(plain, self.key_dtype, field)[absent])
        positions += 1
        return positions.reshape(keys.shape)

    def keys_of(self, ids: Array) -> tuple[Tensor, Array]:
        found = (ids > 0) & (ids <= self.size)
        return self._keys_at(np.multiply(ids, found, dtype=np.int64) - 1), found

    @all_or_nothing
    def extend(self, absent_keys: Tensor) -> Array:
        return self._extend(absent_keys)

    def _extend(self, absent_keys: Tensor) -> Array:
        before = self.size
        positions = self._append(absent_keys)
        if self.size >= self.max_elements:
            detail = f"The index holds at most {self.max_elements - 1} keys (max_elements - 1); got {self.size}."
            raise Invalid(detail, code="index_full")
        self._record_rows("extend", before)
        return positions

    @all_or_nothing
    def load(self, keys: Tensor, field: str = "keys") -> None:
        keys = _in_dtype(keys, self.key_dtype, field)
        self._clear()
        positions = self._extend(keys)
        if self.size < len(keys):
            raise _repeated(keys, int(first_sightings(positions).argmin()), field)

    @all_or_nothing
    def clear(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._record("clear")
        self._truncate(0)

    @all_or_nothing
    def freeze(self) -> None:
        if not self.frozen:
            self._record("freeze")
            self._undo.append(lambda: setattr(self, "frozen", False))
            self.frozen = True


class Tables(Table):
    """Maps or indices of the same dtypes, only to be read. They answer as one does, for keys with a row for each."""

    def __init__(self, tables: Sequence[Any]) -> None:
        self._tables, self.key_dtype = tables, tables[0].key_dtype

    @property
    def spec(self) -> Spec:
        return cast(Spec, self._tables[0].spec)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._tables),)

    @property
    def content_bytes(self) -> int:
        return sum(each.content_bytes for each in self._tables)

    def lookup(self, keys: Column, default: int) -> tuple[Array, Array]:
        return look_up(self._tables, keys, default)

    def find(self, keys: Column) -> Array:
        return find_in([each.storage for each in self._tables], self.key_dtype, keys, None, 0)[0]

    def ids(self, keys: Column, field: str) -> Array:
        positions = self.find(keys)
        positions += 1
        return positions.reshape(keys.shape)


def distinct_strings(strings: Tensor) -> tuple[Strings, Array]:
    """The distinct strings in order of code points, and each string's position among them."""
    seen = Index("string")
    positions = seen.extend(strings.ravel())
    (distinct,) = seen.export()
    assert isinstance(distinct, Strings)
    order, ranks = sorted_order(distinct.text, distinct.spans), np.empty(len(distinct), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return distinct[order], ranks.take(positions).reshape(strings.shape)
