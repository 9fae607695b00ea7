"""Inputs of any size for any operator, made from its declaration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.wire import document_of
from benchmarks.workloads import ids_of, split
from ops.declare.operator import Operator
from ops.declare.parts import Input
from ops.kernels.arrays import Array
from ops.values.dtypes import KEYS, NAME_OF

_ROW_LENGTH = 20
_TRAILING_AXIS = 4
# A table that is only sampled stops growing here.
_LARGEST_TABLE = 1_000_000


@dataclass(frozen=True)
class Variation:
    """One departure from the plain case, which has int64 ids (or float32 numbers) in even rows."""

    name: str = "plain"
    dtype: str | None = None
    zipf: bool = False
    skewed: bool = False
    missing: bool = False
    erased: bool = False
    nan: bool = False
    # For an operator that refuses made-up numbers: those of its first example, over and over.
    like_example: bool = False
    lists: int = 4
    # How tensors are written in JSON: "nested", "rows", "untyped" or "decimal".
    form: str | None = None
    size: int = 100_000


VARIATIONS = (
    Variation("int32", dtype="int32"),
    Variation("strings", dtype="string"),
    Variation("Zipf ids", zipf=True),
    Variation("skewed rows", skewed=True),
    Variation("mostly missing keys", missing=True),
    Variation("a map after heavy erasing", erased=True),
    Variation("one NaN", nan=True, size=1_000_000),
    Variation("400 lists", lists=400),
    Variation("nested data", form="nested"),
    Variation("rows", form="rows"),
    Variation("untyped data", form="untyped"),
    Variation("ids as decimal strings", form="decimal"),
)


class Inputs:
    """About `size` elements in all. Tables are documents, and `stored` names the inputs that go as blobs."""

    def __init__(self, operator: Operator, size: int, variation: Variation) -> None:
        self.operator, self.variation = operator, variation
        # Whether the variation made any difference to this operator.
        self.varied = operator.repeats and variation.lists != Variation.lists
        self._random = np.random.default_rng(0)
        picked = {each.picks for each in operator.inputs.values()}
        cut = {name for each in operator.inputs.values() for name in each.cuts or ()}
        self.stored = [
            name
            for name, each in operator.inputs.items()
            if {"map", "index"} >= set(each.kinds)
            or (each.reads_part and name not in cut and (name in picked or len(operator.inputs) > 1))
        ]
        suffixes = [f"_{number}" for number in range(variation.lists)] if operator.repeats else [""]
        full = [name for name, each in operator.inputs.items() if name not in self.stored and each.cuts is None]
        self.count = max(size // max(len(full) * len(suffixes), 1), 1)
        reads_part = any(operator.inputs[name].reads_part for name in self.stored)
        self.table_size = min(size, _LARGEST_TABLE) if reads_part else size
        self.rows = max(self.count // _ROW_LENGTH, 1)
        self.values = {
            name + suffix: self._make(name, each) for suffix in suffixes for name, each in operator.inputs.items()
        }
        self.args = dict(operator.examples[0].args) | _ARGS.get(operator.name, {})

    def _make(self, name: str, declared: Input) -> Any:
        if special := _SPECIAL.get((self.operator.name, name)):
            return special(self)
        if declared.cuts is not None:
            return self.lengths()
        if declared.picks:
            return self.ranks(self.table_size if declared.picks in self.stored else self.rows)
        if declared.kinds == ("rows",):
            return {"rows": split(self.lengths(), self.keys(self.ranks(self.count)))}
        if "tensor" not in declared.kinds:
            return self._table(declared)
        if name in self.stored:
            return self._numbers(declared, (self.table_size, _TRAILING_AXIS))
        if self.variation.like_example:
            example: Any = self.operator.examples[0].inputs[name]
            typed = example if isinstance(example, dict) else {"data": example}
            return np.resize(np.array(typed["data"], typed.get("dtype")), self.count)
        if self._wants_floats(declared) or not set(KEYS) & set(declared.dtypes):
            return self._numbers(declared, (self.count,))
        queries = any(declared.same == self.operator.inputs[table].same for table in self.stored)
        missing = queries and self._varies(self.variation.missing)
        return self.keys(self.ranks(self.table_size * (20 if missing else 1) if queries else self.count), declared)

    def _varies(self, applies: bool) -> bool:
        self.varied |= applies
        return applies

    def _wants_floats(self, declared: Input) -> bool:
        return "float32" in declared.dtypes and ("string" not in declared.dtypes or self.variation.nan)

    def _numbers(self, declared: Input, shape: tuple[int, ...]) -> Array:
        numbers = self._random.random(shape, np.float32) * 100
        if "float32" not in declared.dtypes:
            return numbers < 50
        if self._varies(self.variation.nan):
            numbers.flat[numbers.size // 2] = np.nan
        return numbers.astype(np.int32) if self._varies(self.variation.dtype == "int32") else numbers

    def lengths(self) -> Array:
        shares = np.ones(self.rows)
        if self._varies(self.variation.skewed):
            shares[self.rows // 2] = 19 * self.rows
        return self._random.multinomial(self.count, shares / shares.sum()).astype(np.int32)

    def ranks(self, limit: int) -> Array:
        if self._varies(self.variation.zipf):
            return (self._random.zipf(1.2, self.count) - 1) % limit
        return self._random.integers(limit, size=self.count)

    def keys(self, ranks: Array, declared: Input | None = None) -> Array:
        dtypes = [dtype for dtype in ("int64", *KEYS) if not declared or dtype in declared.dtypes]
        dtype = self.variation.dtype if self._varies(self.variation.dtype in dtypes[1:]) else dtypes[0]
        if dtype == "string":
            return np.array([f"item-{key:x}" for key in ids_of(ranks, 40).tolist()], object)
        return ids_of(ranks, 31).astype(np.int32) if dtype == "int32" else ids_of(ranks)

    def _table(self, declared: Input) -> dict[str, Any]:
        # To be erased down to the usual size, and so with the same keys as the plain case.
        erased = self._varies(self.variation.erased and "map" in declared.kinds)
        ranks = np.arange(self.table_size * (10 if erased else 1))
        keys = self.keys(ranks)
        table = {"key_dtype": NAME_OF[keys.dtype], "keys": keys}
        if "map" not in declared.kinds:
            return table
        value_dtype = "int32" if keys.dtype == np.int32 else "int64"
        return table | {"value_dtype": value_dtype, "values": ranks.astype(value_dtype)}

    def written(self) -> dict[str, Any]:
        """The inputs of the request, in the variation's form."""
        written = {name: {"blob": name} if name in self.stored else value for name, value in self.values.items()}
        form = self.variation.form
        for name, value in list(written.items()):
            base, suffix = (name.rpartition("_")[0], name[name.rindex("_") :]) if self.operator.repeats else (name, "")
            declared = self.operator.inputs[base]
            if not isinstance(value, np.ndarray):
                continue
            if self._varies(form == "rows" and bool(declared.cuts)):
                for cut in (cut + suffix for cut in declared.cuts or ()):
                    written[cut] = {"rows": split(value, self.values[cut]), "dtype": NAME_OF[self.values[cut].dtype]}
                del written[name]
            elif self._varies(form == "nested" and self._takes_any_shape(declared)):
                self.values[name] = value.reshape(-1, 10) if len(value) % 10 == 0 else value.reshape(-1, 1)
                written[name] = {"dtype": NAME_OF[value.dtype], "data": self.values[name]}
            elif self._varies(form == "untyped"):
                self.values[name] = value.astype(np.float64) if value.dtype.kind == "f" else value
                written[name] = self.values[name].tolist()
            elif self._varies(form == "decimal" and value.dtype == np.int64):
                written[name] = document_of(value) | {"data": list(map(str, value.ravel().tolist()))}
        return written

    @staticmethod
    def _takes_any_shape(declared: Input) -> bool:
        return declared.rank is None and not declared.min_rank


def _unpacked_lengths(inputs: Inputs) -> Array:
    return np.minimum(inputs.lengths(), _ROW_LENGTH)


def _in_bags(inputs: Inputs, items: Array) -> Array:
    return np.resize(items, (inputs.rows, min(inputs.count, _ROW_LENGTH)))


def _histories(inputs: Inputs) -> dict[str, Any]:
    keys = inputs.keys(np.arange(inputs.table_size))
    lists = {"lengths": np.ones(len(keys), np.int32), "values": np.arange(len(keys))}
    return {"key_dtype": NAME_OF[keys.dtype], "value_dtype": "int64", "value_shape": [None], "keys": keys, **lists}


# What a declaration does not say: that an input is sorted, distinct, or a position in another.
_SPECIAL: dict[tuple[str, str], Callable[[Inputs], Any]] = {
    ("SegmentIdsToLengths", "segment_ids"): lambda inputs: np.repeat(np.arange(inputs.rows), inputs.lengths()),
    ("UnpackSegments", "lengths"): _unpacked_lengths,
    ("UnpackSegments", "packed"): lambda inputs: inputs.keys(np.arange(inputs.rows * _ROW_LENGTH)).reshape(
        inputs.rows, -1
    ),
    ("LengthsGather", "indices"): lambda inputs: np.arange(inputs.rows)[::-1].copy(),
    ("Gather", "indices"): lambda inputs: inputs.ranks(inputs.table_size),
    ("IndexKeys", "ids"): lambda inputs: inputs.ranks(inputs.table_size) + 1,
    ("VocabularyKeys", "ids"): lambda inputs: inputs.ranks(inputs.table_size) + 1,
    ("OneHot", "ids"): lambda inputs: inputs.ranks(3),
    ("MultiHot", "ids"): lambda inputs: _in_bags(inputs, inputs.ranks(3)),
    ("MultiHot", "weights"): lambda inputs: _in_bags(inputs, inputs.ranks(100).astype(np.float32)),
    ("SparseMultiHot", "ids"): lambda inputs: _in_bags(inputs, inputs.ranks(2**20)),
    ("SparseMultiHot", "weights"): lambda inputs: _in_bags(inputs, inputs.ranks(100).astype(np.float32)),
    ("GatherElements", "indices"): lambda inputs: inputs.ranks(inputs.count),
    ("MapAppend", "map"): _histories,
    ("MapAppend", "values"): lambda inputs: ids_of(inputs.ranks(inputs.count)),
    ("IndexLoad", "items"): lambda inputs: inputs.keys(np.arange(inputs.count)),
}
# Without a limit, one long row would pad all the others to its length.
_ARGS: dict[str, dict[str, Any]] = {
    "PackSegments": {"max_length": _ROW_LENGTH},
    "MapAppend": {"max_length": _ROW_LENGTH},
    "TopK": {"k": 10},
    **{f"Reduce{each}": {"axis": 0} for each in ("Sum", "Mean", "Min", "Max")},
    **{name: {"axis": 0} for name in ("Slice", "Concat")},
    "MultiHot": {"counts": True},
    "Hash": {"like": "keras.Hashing", "return_signs": False},
}
