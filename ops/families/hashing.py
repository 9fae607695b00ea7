"""The hashes of Keras, scikit-learn and Spark, to the bit, so that a model trained there can be served here."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from ops.declare.arguments import Argument, Choice, Flag, IntegerOrNull
from ops.declare.operator import op
from ops.declare.parts import Example, Input, Output, typed
from ops.errors import Invalid, listing, quote
from ops.kernels.arrays import INT32_MAX, Array
from ops.kernels.bits import as_signed, modulus_of, remainder, take_remainders
from ops.kernels.farmhash import fingerprint
from ops.kernels.jit import Bytes, BytesOut, IntsOut, Longs, LongsOut, kernel
from ops.kernels.murmur3 import murmur3, murmur3_of_number
from ops.kernels.siphash import siphash_buckets
from ops.kernels.text import DECIMAL_BYTES, write_decimal
from ops.kernels.text_order import compare_pairs
from ops.values.casting import convert
from ops.values.columns import Column, unmasked
from ops.values.dtypes import BOUNDS, NAME_OF, QUERIES
from ops.values.operands import require_complete
from ops.values.scalars import read_integer, read_scalar
from ops.values.spec import Spec
from ops.values.strings import NO_TEXT, Strings, Tensor, require_addressable

SPARK_SEED = 42
SPARK_INTEGERS = ("int8", "int16", "int32", "int64")
_KERAS, _FEATURE_HASHER = "keras.Hashing", "sklearn.FeatureHasher"
_MURMURHASH, _HASHING_TF = "sklearn.murmurhash3_32", "spark.HashingTF"


class _Hasher(NamedTuple):
    dtypes: tuple[str, ...]
    arguments: tuple[str, ...]
    usual_buckets: int = 0


_HASHERS = {
    _KERAS: _Hasher(QUERIES, ("buckets", "salt", "mask")),
    _FEATURE_HASHER: _Hasher(("string",), ("buckets", "return_signs"), 2**20),
    _MURMURHASH: _Hasher(QUERIES, ("seed", "positive")),
    _HASHING_TF: _Hasher((*SPARK_INTEGERS, "string"), ("buckets",), 2**18),
}


@dataclass(frozen=True)
class Salt(Argument):
    """Two words of 64 bits, or one that stands for both."""

    def read(self, written: object) -> tuple[int, int] | None:
        if written is None:
            return None
        words = written if isinstance(written, list) else [written, written]
        if len(words) != 2:
            raise Invalid(f"A salt is one integer, or two; got {len(words)}.")
        first, second = map(read_integer, words)
        for word in (first, second):
            if not BOUNDS["int64"][0] <= word <= BOUNDS["uint64"][1]:
                raise Invalid(f"A salt's integers have 64 bits; got {quote(word)}.")
        return as_signed(first), as_signed(second)

    def schema(self) -> dict[str, Any]:
        word = {"type": "integer", "format": "int64"}
        return {"anyOf": [word, {"type": "array", "items": word, "minItems": 2, "maxItems": 2}, {"type": "null"}]}


def read_key(written: object, dtype: str, field: str) -> Tensor:
    """An argument as a tensor of one element."""
    key = read_scalar(written, dtype, field)
    return Strings.of([key]) if isinstance(key, str) else np.array([key], dtype)


def differs_from(keys: Tensor, key: Tensor) -> Array:
    """For flat keys. Integers of any dtype count by value."""
    if isinstance(keys, Strings) and isinstance(key, Strings):
        return np.asarray(compare_pairs(keys.text, keys.spans, key.text, key.spans) != 0)
    return np.asarray(keys != key.item(0))


def keras_buckets(keys: Tensor, buckets: int, salt: tuple[int, int] | None = None) -> Array:
    """Flat. An integer is hashed as its digits, and with 0 buckets a hash keeps all its bits."""
    strings, hashed = keys if isinstance(keys, Strings) else _as_digits(keys), np.empty(keys.size, np.int64)
    if salt:
        siphash_buckets(strings.text, strings.spans.ravel(), salt, buckets, hashed)
    else:
        _fingerprint_buckets(strings.text, strings.spans.ravel(), buckets, hashed)
    return hashed


def _as_digits(integers: Array) -> Strings:
    text, spans = np.empty(DECIMAL_BYTES * integers.size, np.uint8), integers.astype(np.int64).ravel()
    require_addressable(len(text))
    _write_digits(spans, integers.dtype != np.uint64, text)
    return Strings(spans, text)


@kernel
def _write_digits(cells: LongsOut, signed: bool, text: BytesOut) -> None:
    """Replace each integer by the span of its digits."""
    for i in range(len(cells)):
        cells[i] = write_decimal(text, DECIMAL_BYTES * (i + 1), cells[i], signed)


@kernel
def _fingerprint_buckets(text: Bytes, spans: Longs, buckets: int, hashed: LongsOut) -> None:
    modulus = modulus_of(buckets)
    for i in range(len(spans)):
        hashed[i] = remainder(fingerprint(text, spans[i]), modulus)


def as_hashed(x: Tensor) -> tuple[Array, Array, int]:
    """Flat spans, their text and 0; or integers as int64, no text, and how many of their bytes Spark hashes."""
    if isinstance(x, Strings):
        return x.spans.ravel(), x.text, 0
    return x.astype(np.int64, copy=False).ravel(), NO_TEXT, max(x.itemsize, 4)


def _murmur3(x: Tensor, seed: int) -> Array:
    hashed = np.empty(x.size, np.int32)
    _murmur3_cells(*as_hashed(x), seed, hashed)
    return hashed


@kernel
def _murmur3_cells(cells: Longs, text: Bytes, width: int, seed: int, hashed: IntsOut) -> None:
    for i in range(len(cells)):
        hashed[i] = murmur3_of_number(cells[i], width, seed) if width else murmur3(text, cells[i], seed, False)


def _hash_rule(x: Spec, *, like: str, **args: Any) -> tuple[Spec, Spec | None]:
    hasher, buckets = _HASHERS[like], args["buckets"]
    for name, value in args.items():
        if value is not None and value is not False and name not in hasher.arguments:
            raise Invalid(f"{like} takes only {listing(hasher.arguments)}; got {name}.", f"args.{name}")
    if like == _KERAS and not buckets:
        raise Invalid(f"args.buckets is required for {like}.", "args.buckets", code="missing")
    if like != _KERAS and buckets and buckets > INT32_MAX:
        raise Invalid(f"{like} has at most {INT32_MAX} buckets; got {buckets}.", "args.buckets")
    # An untyped list that is empty says nothing of its dtype.
    if x.size != 0:
        if x.dtype not in hasher.dtypes:
            detail = f"For {like}, x must be {listing(hasher.dtypes)}; got {x.dtype}."
            raise Invalid(detail, "inputs.x", code="wrong_dtype")
        if args["mask"] is not None:
            read_key(args["mask"], x.dtype, "args.mask")
    dtype = "int64" if like != _MURMURHASH else "uint32" if args["positive"] else "int32"
    return Spec(dtype, x.shape), Spec("float64", x.shape) if args["return_signs"] else None


@op(
    name="Hash",
    outputs={
        "out": "In the shape of x: int64 buckets, or for murmurhash3_32 the hash as int32 or uint32.",
        "signs": Output("float64, in the shape of x: the 1 or -1 that FeatureHasher adds.", only_if="return_signs"),
    },
    rule=_hash_rule,
    elementwise=True,
    # The answers are the frameworks' own.
    examples=[
        Example("as Keras does", {"x": ["", "a", "A"]}, {"out": [1168, 2014, 1739]}, args={"buckets": 2765}),
        Example("integers with a mask", {"x": [157, 761, 0]}, {"out": [11, 43, 0]}, args={"buckets": 64, "mask": 0}),
        Example(
            "FeatureHasher's columns and signs",
            {"x": ["a", "A"]},
            {"out": [850, 502], "signs": [1.0, 1.0]},
            args={"like": _FEATURE_HASHER, "buckets": 1000, "return_signs": True},
        ),
        Example(
            "Spark's int is not its bigint",
            {"x": typed("int32", [0, 1])},
            {"out": [241295, 96483]},
            args={"like": _HASHING_TF},
        ),
        Example("a missing element", {"x": ["a", None]}, args={"buckets": 10}, fails="FillMissing"),
    ],
)
def hash_elements(
    x: Annotated[Column, Input("Any shape.", QUERIES, takes_missing=True, needs_scratch=True)],
    *,
    like: Annotated[str, Choice("Whose rule to follow.", tuple(_HASHERS))] = _KERAS,
    buckets: Annotated[int | None, IntegerOrNull("num_bins, n_features or numFeatures.", low=1)] = None,
    salt: Annotated[tuple[int, int] | None, Salt("Keras's salt: one integer, or two.")] = None,
    mask: Annotated[Any, Argument("Keras's mask_value, which has bucket 0 to itself.")] = None,
    return_signs: Annotated[bool, Flag("For FeatureHasher: whether to make signs.")] = False,
    seed: Annotated[int | None, IntegerOrNull("For murmurhash3_32; by default 0.", low=0, high=2**32 - 1)] = None,
    positive: Annotated[bool, Flag("For murmurhash3_32: whether the hash is unsigned.")] = False,
) -> tuple[Array, Array | None]:
    """Hash each string or integer into a bucket, as Keras, scikit-learn or Spark does.

    Keras needs `buckets`. It hashes an integer's digits, so 5 and "5" agree. FeatureHasher takes only strings, and
    has 2^20 buckets by default. murmurhash3_32 takes strings, and integers that fit int32.

    HashingTF has 2^18 buckets by default, and it alone takes missing elements. It hashes int64 (Spark's bigint)
    unlike the narrower integers (its int). Untyped integers are int64, and untyped digits in quotes are strings.
    """
    plain, valid = unmasked(x)
    if like != _HASHING_TF:
        require_complete(x, "inputs.x", like)
    buckets = buckets or _HASHERS[like].usual_buckets
    if like == _KERAS:
        return _masked_buckets(plain, buckets, salt, mask).reshape(x.shape), None
    if like == _MURMURHASH:
        narrow = plain if isinstance(plain, Strings) else convert(plain, "int32", "inputs.x")
        return _murmur3(narrow, seed or 0).view(np.uint32 if positive else np.int32).reshape(x.shape), None
    hashed = _murmur3(plain, SPARK_SEED if like == _HASHING_TF else 0).astype(np.int64)
    signs = np.copysign(1.0, hashed).reshape(x.shape) if return_signs else None
    if like == _FEATURE_HASHER:
        np.abs(hashed, out=hashed)
    elif valid is not None:
        hashed[~valid.ravel()] = SPARK_SEED
    take_remainders(hashed, True, buckets)
    return hashed.reshape(x.shape), signs


def _masked_buckets(keys: Tensor, buckets: int, salt: tuple[int, int] | None, mask: object) -> Array:
    if mask is None or buckets == 1 or not keys.size:
        return keras_buckets(keys, buckets, salt)
    hashed = keras_buckets(keys, buckets - 1, salt)
    hashed += 1
    hashed *= differs_from(keys.ravel(), read_key(mask, NAME_OF[keys.dtype], "args.mask"))
    return hashed
