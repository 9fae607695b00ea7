"""Turn values into bucket numbers, with no vocabulary to keep."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from ops.declare.arguments import Argument, Choice, Integer
from ops.declare.operator import op
from ops.declare.parts import Example, Input, typed
from ops.errors import Invalid, quote, subscript
from ops.families.floats import as_tensorflow_rounds
from ops.kernels.arrays import Array
from ops.kernels.bits import as_signed, floored_remainder, modulus_of, remainder
from ops.kernels.intrinsics import choose
from ops.kernels.jit import Buffer, Bytes, Ids, IdsOut, IntsOut, Longs, LongsOut, kernel
from ops.kernels.xxh64 import xxh64
from ops.values.casting import flip_sign
from ops.values.dtypes import BOUNDS, IDS, NAME_OF, NUMBERS
from ops.values.scalars import read_scalar
from ops.values.spec import Spec
from ops.values.strings import Strings

_BLOCK = 256
_MAX_BOUNDARIES = 1 << 20
_KERAS = "keras.Discretization"
_COMPARED_AS = {"float16": "float64", "float32": "float32", "float64": "float64", "uint64": "uint64"}

Ordered = Annotated[Array, Buffer(("float32", "float64", "int64"))]


class Edges(tuple[float, ...]):
    """Boundaries as written, and as arrays that a stored pipeline need make only once."""

    @cached_property
    def _made(self) -> dict[tuple[str, bool, bool], Array]:
        return {}

    def thresholds(self, dtype: str, *, upper: bool, flush: bool) -> Array:
        """A value has passed a boundary just when it is above its threshold. Those that all pass are left out.

        With `upper`, a value on a boundary has passed it. With `flush`, subnormal numbers count as zero.
        """
        key = (dtype, upper, flush)
        if key not in self._made:
            self._made[key] = self._integers(dtype, upper) if dtype in BOUNDS else self._floats(dtype, upper, flush)
        return self._made[key]

    def _integers(self, dtype: str, upper: bool) -> Array:
        low, high = BOUNDS[dtype]
        near = (max(low - 1, min(edge, high + 1)) for edge in self)
        whole = (math.ceil(edge) - 1 if upper else math.floor(edge) for edge in near)
        thresholds = np.array([min(each, high) for each in whole if each >= low], dtype)
        return flip_sign(thresholds) if dtype == "uint64" else thresholds

    def _floats(self, dtype: str, upper: bool, flush: bool) -> Array:
        with np.errstate(over="ignore"):
            edges = np.array(self, np.float64).astype(dtype)
            if flush:
                # Zero then reaches as far as the last subnormal number.
                normal = np.finfo(dtype).smallest_normal
                edges[np.abs(edges) < normal] = np.nextafter(-normal if upper else normal, 0)
            return np.nextafter(edges[edges > -np.inf], -np.inf) if upper else edges


@dataclass(frozen=True)
class Boundaries(Argument):
    def read(self, written: object) -> Edges:
        if not isinstance(written, list) or len(written) > _MAX_BOUNDARIES:
            raise Invalid(f"An array of at most {_MAX_BOUNDARIES} numbers is needed; got {quote(written)}.")
        # Integers stay exact, for int64 data.
        rounded = [float(read_scalar(number, "float64")) for number in written]
        numbers = Edges(exact if type(exact) is int else near for exact, near in zip(written, rounded, strict=True))
        for previous, boundary in pairwise((-math.inf, *numbers)):
            if not previous <= boundary:
                raise Invalid(f"Boundaries must not be NaN or decrease; got {quote(boundary)} after {quote(previous)}.")
        return numbers

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "number", "format": "double"}}


@dataclass(frozen=True)
class ChoiceOrNull(Choice):
    def read(self, written: object) -> Any:
        return None if written is None else super().read(written)

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "null"], "enum": [*self.options, None]}


@op(
    outputs={"out": "int32, in the shape of data."},
    rule=lambda data, **_: Spec("int32", data.shape),
    elementwise=True,
    examples=[
        Example(
            "on and between boundaries", {"data": [0.5, 1, 1.5, 9]}, {"out": [0, 0, 1, 2]}, args={"boundaries": [1, 2]}
        ),
        Example(
            "a boundary starts its bucket",
            {"data": [0.5, 1, 1.5, 9]},
            {"out": [0, 1, 1, 2]},
            args={"boundaries": [1, 2], "on_boundary": "upper"},
        ),
        Example(
            "as Keras does",
            {"data": [0.5, 0.999999999, "NaN"]},
            {"out": [0, 1, 2]},
            args={"boundaries": [1, 2], "like": _KERAS},
        ),
        Example("out of order", {"data": [1]}, args={"boundaries": [2, 1]}, fails="decrease"),
    ],
)
def bucketize(
    data: Annotated[Array, Input("Any shape.", NUMBERS, needs_scratch=True)],
    *,
    boundaries: Annotated[Edges | tuple[()], Boundaries("Numbers that may repeat but not decrease.")] = (),
    like: Annotated[str, Choice("Whose rule to follow.", ("caffe2", _KERAS))] = "caffe2",
    on_boundary: Annotated[
        str | None, ChoiceOrNull("The bucket of a value on a boundary, if not that of `like`.", ("lower", "upper"))
    ] = None,
    nan: Annotated[
        str | None, ChoiceOrNull("The bucket of NaN, if not that of `like`.", ("first", "last", "error"))
    ] = None,
) -> Array:
    """Count the boundaries below each value.

    By default a value on a boundary takes the lower bucket, and NaN gives 0. For float32 data, the boundaries
    are rounded to float32 first.

    In Keras, a value on a boundary takes the upper bucket, and NaN the last. Data of any dtype and the boundaries
    are rounded to float32, and subnormal numbers count as zero.
    """
    keras = like == _KERAS
    upper, nan = on_boundary == "upper" if on_boundary else keras, nan or ("last" if keras else "first")
    values, buckets = data.ravel(), np.zeros(data.size, np.int32)
    if keras and data.dtype != np.float32:
        values = as_tensorflow_rounds(values)
    passed_by_all = 0
    if isinstance(boundaries, Edges):
        dtype = _COMPARED_AS.get(NAME_OF[values.dtype], "int64")
        edges = boundaries.thresholds(dtype, upper=upper, flush=keras)
        if len(edges):
            ordered = flip_sign(values) if dtype == "uint64" else values.astype(dtype, copy=False)
            _count_below(ordered, edges, buckets)
        if passed_by_all := len(boundaries) - len(edges):
            buckets += passed_by_all
    if data.dtype.kind == "f" and (nan != "first" or passed_by_all) and (undefined := np.isnan(values)).any():
        if nan == "error":
            place = subscript(int(undefined.argmax()), data.shape)
            raise Invalid("NaN has no bucket; replace it first, with FillMissing.", f"inputs.data{place}")
        buckets[undefined] = len(boundaries) if nan == "last" else 0
    return buckets.reshape(data.shape)


@kernel
def _count_below(values: Ordered, edges: Ordered, counts: IntsOut) -> None:
    # A block of binary searches advances in step, with no branch on the data.
    for start in range(0, len(values), _BLOCK):
        block = range(np.uint64(start), np.uint64(min(start + _BLOCK, len(values))))
        span = len(edges)
        while span > 1:
            half = span // 2
            for i in block:
                counts[i] += choose(edges[np.uint64(counts[i] + half - 1)] < values[i], half, 0)
            span -= half
        for i in block:
            counts[i] += edges[np.uint64(counts[i])] < values[i]


def _index_hash_rule(indices: Spec, *, seed: int, modulo: int) -> Spec:
    highest = BOUNDS[indices.dtype][1]
    if modulo > highest:
        raise Invalid(f"modulo must be at most {highest} for {indices.dtype} ids; got {modulo}.", "args.modulo")
    return indices


@op(
    outputs={"hashed": "The dtype and shape of indices, from 0 to modulo - 1."},
    rule=_index_hash_rule,
    elementwise=True,
    # 1 is the bytes 1, 0, 0, 0, so it hashes to 65537^3 modulo 2^32, which is 196609.
    examples=[Example("int32 ids", {"indices": typed("int32", [0, 1])}, {"hashed": [0, 609]}, args={"modulo": 1000})],
)
def index_hash(
    indices: Annotated[Array, Input("Ids, in any shape.", IDS)],
    *,
    seed: Annotated[int, Integer("Chooses the hash function.")] = 0,
    modulo: Annotated[int, Integer("The number of buckets.", low=1)],
) -> Array:
    """Hash ids into buckets, bit for bit as Caffe2 does.

    The same id hashes differently as int32 and as int64, and untyped ids are int64.
    """
    hashed = np.empty_like(indices)
    _hash_ids(indices.ravel(), seed, modulo, hashed.ravel())
    return hashed


@kernel
def _hash_ids(ids: Ids, seed: int, modulo: int, hashed: IdsOut) -> None:
    modulus = modulus_of(modulo)
    # A signed byte is the unsigned one with its top bit flipped, less 128. All the 128s go into `base`.
    base = np.uint64(seed) * np.uint64(0xDEADBEEF)
    for _ in range(ids.itemsize):
        base = base * np.uint64(65537) - np.uint64(128)
    # A narrow id is hashed as a wide one that starts with zero bytes.
    unused_bits = np.uint64(64 - 8 * ids.itemsize)
    for start in range(0, len(ids), _BLOCK):
        block = range(np.uint64(start), np.uint64(min(start + _BLOCK, len(ids))))
        # This loop vectorises. Storing its result wraps it to the width of the ids.
        for i in block:
            flipped, state = (np.uint64(ids[i]) ^ np.uint64(0x8080808080808080)) << unused_bits, np.uint64(0)
            for byte in range(8):
                state = state * np.uint64(65537) + ((flipped >> np.uint64(8 * byte)) & np.uint64(0xFF))
            hashed[i] = base + state
        for i in block:
            hashed[i] = floored_remainder(hashed[i], modulus)


@op(
    outputs={"hashed": "int64, in the shape of x, from 0 to modulo - 1."},
    rule=lambda x, *, modulo, seed: Spec("int64", x.shape),
    elementwise=True,
    # XXH64 of "" is 17241709254077376921, and of "a" 15154266338359012955.
    examples=[Example("two strings", {"x": ["", "a"]}, {"hashed": [921, 955]}, args={"modulo": 1000})],
)
def string_hash(
    x: Annotated[Strings, Input("Strings, in any shape.", ("string",))],
    *,
    modulo: Annotated[int, Integer("The number of buckets.", low=1)],
    seed: Annotated[int, Integer("The XXH64 seed.", low=0, high=2**64 - 1)] = 0,
) -> Array:
    """Hash strings into buckets: the unsigned XXH64 of their UTF-8 bytes, modulo `modulo`."""
    hashed = np.empty(x.shape, np.int64)
    _hash_strings(x.text, x.spans.ravel(), as_signed(seed), modulo, hashed.ravel())
    return hashed


@kernel
def _hash_strings(text: Bytes, spans: Longs, seed: int, modulo: int, hashed: LongsOut) -> None:
    modulus = modulus_of(modulo)
    for i in range(len(spans)):
        hashed[i] = remainder(xxh64(text, spans[i], np.uint64(seed)), modulus)
