"""Maps and indices."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self, cast

import numpy as np

from ops.errors import Invalid, quote, show_shape
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.text_order import sorted_order
from ops.tables.keytable import Change, KeyTable, all_or_nothing
from ops.tables.shapes import one_for_each, read_value_shape, require_lists, require_stated
from ops.tables.slots import first_sightings
from ops.tables.storage import find_in
from ops.tables.valued import ValuedTable, Values, default_of, from_bits, last_of_each, pick, to_bits, with_default
from ops.values.casting import convert, convert_exactly
from ops.values.columns import Column, Rows, unmasked
from ops.values.dtypes import IDS, NAME_OF
from ops.values.foreign import PlainRows, adopt
from ops.values.operands import Table, require_complete, spec_of
from ops.values.spec import Shape, Spec
from ops.values.strings import Strings, Tensor

OnDuplicate = Literal["first", "last", "error"]

_NO_LIMIT = INT32_MAX + 1


def _repeated(keys: Tensor, position: int, field: str, rule: str = "Keys must not repeat") -> Invalid:
    return Invalid(f"{rule}; got {quote(keys.item(position))} again.", f"{field}[{position}]", code="duplicate_key")


def _beside(keys_field: str) -> str:
    return keys_field.removesuffix("s").removesuffix("key") + "values"


def _in_dtype(keys: Tensor, dtype: str, field: str) -> Tensor:
    if dtype == "string":
        return cast(Strings, adopt(keys, field))
    return convert(cast(Array, keys), dtype, field)


def _from_arrow(table: Any, names: list[str]) -> KeyTable:
    from ops.tables.arrow import read_columns

    return read_columns(table, names)


def look_up(maps: Sequence["Map"], keys: Column, default: object) -> tuple[Array, Array]:
    """In maps of single numbers."""
    first, storages = maps[0], [each.storage for each in maps]
    dtype, absent = first.value_dtype, cast(int, default_of(first.value_dtype, default))
    if dtype in IDS:
        positions, values = find_in(storages, first.key_dtype, keys, dtype, absent)
    else:
        bits = to_bits(np.array(absent, dtype))
        positions, cells = find_in(storages, first.key_dtype, keys, IDS[bits.itemsize == 8], int(bits))
        values = from_bits(cells, dtype)
    return values.reshape(keys.shape), (positions >= 0).reshape(keys.shape)


class Map(ValuedTable):
    """From keys to int32 or int64 values. With a `value_shape`, to scalars, vectors or lists of any dtype."""

    def __init__(self, key_dtype: str, value_dtype: str, value_shape: Sequence[int | None] | None = None) -> None:
        stated = read_value_shape(value_shape, "value_shape")
        require_stated(value_dtype, stated, "value_dtype")
        super().__init__(key_dtype, value_dtype, stated)

    @classmethod
    def of(
        cls,
        keys: Tensor,
        values: Values | PlainRows,
        on_duplicate: OnDuplicate = "error",
        field: str = "keys",
        *,
        value_shape: Sequence[int | None] | None = None,
    ) -> Self:
        keys, given = adopt(keys, field), adopt(values, _beside(field))
        built = cls(NAME_OF[keys.dtype], spec_of(given).dtype, value_shape)
        built.upsert(keys, given, on_duplicate, field)
        return built

    @property
    def spec(self) -> Spec:
        return Spec(self.key_dtype, (self.size,), "map", self.value_dtype, False, self.value_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """The slots follow from a hash that differs between processes, so only the pairs travel."""
        return partial(Map.of, value_shape=self.value_shape), self.export()

    def __repr__(self) -> str:
        shape = show_shape(self.value_shape) if self.value_shape else ""
        return f"<Map of {self.size} {self.key_dtype} keys to {self.value_dtype}{shape}>"

    @staticmethod
    def from_arrow(table: Any) -> "Map":
        """From a table with the columns `key` and `value`. Fixed-size lists are vectors."""
        return cast(Map, _from_arrow(table, ["key", "value"]))

    def to_arrow(self) -> Any:
        from ops.tables.arrow import write_map

        keys, values = self.export()
        return write_map(keys, values, self.value_shape)

    def lookup(self, keys: Column, default: object = None) -> tuple[Any, Array]:
        """Each key's value, and whether it was found, in the shape of the keys. Lists come as rows, one a key."""
        if self._heap is None:
            return look_up((self,), keys, default)
        positions = self.find(keys)
        values, found = self._values_at(positions), positions >= 0
        if not isinstance(values, Rows):
            if not found.all():
                values = with_default(values, ~found, default_of(self.value_dtype, default))
            values = values.reshape((*keys.shape, *values.shape[1:]))
        return values, found.reshape(keys.shape)

    def count_items(self, keys: Column) -> int:
        """In the lists of these keys."""
        return int(self._runs_at(self.find(keys))[1].sum())

    def _conformed(self, values: Any, key_count: int, value_shape: Shape | None, field: str) -> Values:
        """Kernels check nothing, and a plug-in may pass anything."""
        values = adopt(values, field)
        require_complete(values, field, "A map")
        values = one_for_each(key_count, values, value_shape, field)
        items = values.values if isinstance(values, Rows) else values
        if (dtype := NAME_OF[items.dtype]) == self.value_dtype:
            return cast(Values, values)
        if "string" in (dtype, self.value_dtype):
            raise Invalid(f"The map has {self.value_dtype} values; got {dtype}.", field, code="dtype_mismatch")
        items = convert_exactly(items, self.value_dtype, field)
        return Rows(values.lengths, items) if isinstance(values, Rows) else items

    @all_or_nothing
    def upsert(
        self, keys: Tensor, values: Values | PlainRows, on_duplicate: OnDuplicate = "last", field: str = "keys"
    ) -> int:
        """Set flat keys to values, in order, and count the keys added."""
        before, keys = self.size, _in_dtype(keys, self.key_dtype, field)
        values = self._conformed(values, len(keys), self.value_shape, _beside(field))
        if before:
            positions = self.find(keys)
            if len(present := np.flatnonzero(positions >= 0)):
                if on_duplicate == "error":
                    raise _repeated(keys, int(present[0]), field, "Keys must be new to the map")
                if on_duplicate == "last":
                    changed = pick(values, present)
                    self._record("upsert", keys[present], changed)
                    self._overwrite(positions[present], changed)
                if len(present) == len(keys):
                    return 0
                absent = np.flatnonzero(positions < 0)
                keys, values = keys[absent], pick(values, absent)
        if len(keys):
            self._add(keys, values, on_duplicate, field)
        return self.size - before

    def _add(self, keys: Tensor, values: Values, on_duplicate: OnDuplicate, field: str) -> None:
        before = self.size
        positions = self._append_unset(keys)
        if self.size - before < len(keys):
            if on_duplicate == "error":
                raise _repeated(keys, int(first_sightings(positions).argmin()), field)
            if on_duplicate == "first":
                picks = np.flatnonzero(first_sightings(positions))
            else:
                picks = np.empty(self.size - before, np.int64)
                picks[positions - before] = np.arange(len(keys))
            values = pick(values, picks)
        self._fill(before, values)
        self._record_rows("upsert", before)

    @all_or_nothing
    def append(self, keys: Tensor, values: Tensor, max_length: int | None = None, field: str = "keys") -> int:
        """Add one value to each flat key's list, in order, and count the keys added."""
        require_lists(self.spec, "map")
        if max_length is not None and max_length < 1:
            raise Invalid(f"max_length must be positive; got {max_length}.", "max_length")
        before, keys = self.size, _in_dtype(keys, self.key_dtype, field)
        items = cast(Tensor, self._conformed(values, len(keys), (), _beside(field)))
        if not len(keys):
            return 0
        positions, most = self.find(keys), min(max_length or _NO_LIMIT, _NO_LIMIT)
        if len(absent := np.flatnonzero(positions < 0)):
            positions[absent] = self._append_unset(keys[absent])
        distinct, counts, picks = last_of_each(positions, most)
        self._extend_lists(distinct, counts, items.take(picks, 0), most)
        self._record("append", keys, items, np.array([most]))
        return self.size - before

    def replay(self, change: Change) -> None:
        if change.action == "append":
            keys, values, most = cast(tuple[Array, Array, Array], change.arrays)
            self.append(keys, values, most.item())
        else:
            super().replay(change)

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

    def lookup(self, keys: Column, default: object) -> tuple[Array, Array]:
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
