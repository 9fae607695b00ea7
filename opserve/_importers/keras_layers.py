"""Keras's layers and operations as expressions. Each takes the layer, and then what the layer was called with."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from ops.errors import quote, show_shape
from ops.families.floats import as_tensorflow_rounds, rescale
from opserve import functions as f
from opserve._expressions import Expression
from opserve._importers.common import cast, dtype_of, index_of, is_float, shape_of, unsupported
from opserve._importers.keras_config import Layer
from opserve._importers.keras_file import damaged

RANDOM_IN_TRAINING = ("Dropout", "GaussianDropout", "GaussianNoise")
_LEAST_DEVIATION = np.float32(1e-7)
# Adding this changes no float, not even the sign of a zero.
_NOTHING = np.float32(-0.0)


def _rescale(x: Any, scale: Any, offset: Any, *, invert: bool = False) -> Expression:
    result: Expression = f.call(rescale, x, scale, offset, invert=invert)
    return result


def converted(x: Expression, dtype: Any) -> Expression:
    """As TensorFlow casts."""
    if dtype_of(x) == dtype:
        return x
    if "string" in (dtype_of(x), dtype):
        raise unsupported(f"It needs {dtype}, and is given {dtype_of(x)}; state the dtype of the model's Input.")
    if is_float(x) and dtype in ("float32", "float64"):
        return cast(_rescale(x, 1, _NOTHING), dtype)
    return f.Cast(x, to=dtype, overflow="wrap")


def autocast(layer: Layer, x: Expression) -> Expression:
    return converted(x, layer.dtype) if is_float(x) else x


def reshaped(x: Expression, row: tuple[Any, ...]) -> Expression:
    """`row` is the shape after the first axis."""
    shape = shape_of(x)
    if row == shape[1:]:
        return x
    size = prod(extent or 0 for extent in shape[1:])
    row = tuple(size // -prod(row) if extent == -1 else extent for extent in row) if size else row
    if not size or prod(row) != size:
        raise unsupported(f"Only rows of a fixed size can be reshaped, each by itself; got {show_shape(shape)}.")
    return f.Reshape(x, shape=[-1, *row])


def _without_last_one(x: Expression) -> Expression:
    return reshaped(x, shape_of(x)[1:-1]) if shape_of(x)[1:][-1:] == (1,) else x


def _encoded(ids: Expression, mode: str, size: int, dtype: Any, weights: Any = None, **args: Any) -> Expression:
    if mode == "int":
        return converted(ids, dtype)
    if mode == "one_hot":
        return f.OneHot(_without_last_one(ids), size=size, dtype=dtype, **args)
    if mode not in ("multi_hot", "count") or len(shape_of(ids)) > 2:
        raise unsupported(f"There is no output_mode {quote(mode)} here for the shape {show_shape(shape_of(ids))}.")
    return f.MultiHot(ids, weights=weights, size=size, counts=mode == "count", dtype=dtype, **args)


def _hashing(layer: Layer, x: Expression) -> Expression:
    size, mode, mask = layer.config["num_bins"], layer.config["output_mode"], layer.config["mask_value"]
    hashed = partial(f.Hash, salt=layer.config["salt"])
    x = _without_last_one(x) if mode == "one_hot" else x
    if not is_float(x):
        ids = hashed(x, buckets=size, mask=mask).out
    elif mask is None or size == 1:
        ids = hashed(cast(x, "int64"), buckets=size).out
    else:
        # The mask is compared before the fraction is dropped, and a subnormal number equals zero.
        is_mask = abs(x) < np.finfo(dtype_of(x)).smallest_normal if mask == 0 else x == mask
        ids = f.Where(is_mask, 0, hashed(cast(x, "int64"), buckets=size - 1).out + 1)
    return _encoded(ids, mode, size, layer.dtype)


def _crossing(layer: Layer, x: list[Expression]) -> Expression:
    size = layer.config["num_bins"]
    return _encoded(f.Cross(*x, buckets=size), layer.config["output_mode"], size, layer.dtype)


def _discretization(layer: Layer, x: Expression) -> Expression:
    boundaries, mode = layer.config["bin_boundaries"], layer.config["output_mode"]
    if boundaries is None:
        raise unsupported("It has no boundaries; adapt it before saving.")
    if layer.dtype == "float64":
        raise unsupported('It computes in "float64".')
    ids = f.Bucketize(x, boundaries=boundaries, like="keras.Discretization")
    return _encoded(ids, mode, len(boundaries) + 1, "int32" if mode == "int" else layer.dtype)


def category_encoding(ids: Expression, mode: str, size: int, dtype: str, weights: Any = None) -> Expression:
    ids = ids if dtype_of(ids) == "int32" else converted(ids, "int64")
    if mode == "one_hot":
        return _encoded(ids, mode, size, dtype, out_of_range="ignore")
    # Keras refuses a negative id, but drops one that is too high. Those go to one more column, which is cut off.
    return f.Slice(_encoded(f.Min(ids, size), mode, size + 1, dtype, weights), stop=size, axis=-1)


def _category_encoding(layer: Layer, x: Expression, count_weights: Expression | None = None) -> Expression:
    weights = None if count_weights is None else _in_float32(layer, count_weights, 1, _NOTHING)
    encoded = category_encoding(x, layer.config["output_mode"], layer.config["num_tokens"], layer.dtype, weights)
    return encoded if weights is None else _in_float32(layer, encoded, 1, _NOTHING)


def _keys(layer: Layer, dtype: str) -> list[Any]:
    """The vocabulary, without its special entries."""
    config = layer.config
    has_mask = config["mask_token"] is not None and config["output_mode"] == "int"
    given, size, unknown = config["vocabulary"], config["vocabulary_size"], config["num_oov_indices"]
    if isinstance(given, str):
        raise unsupported("Its vocabulary is in another file; load the model in a newer Keras, and save it again.")
    if not size:
        raise unsupported("It has no vocabulary; adapt it before saving.")
    if given is None:
        lines = layer.state(layer.file.vocabulary, "vocabulary")
        if len(lines) != size:
            why = "a token with a line break in it, which Keras cannot save, or damage"
            raise unsupported(f"Its vocabulary has {len(lines)} lines for {size} entries. The cause is {why}.")
        if lines[has_mask : has_mask + unknown] != [str(config["oov_token"])] * min(unknown, size):
            raise damaged("the layer's vocabulary does not start with its entries for unknown values")
        tokens = lines[has_mask + unknown :]
        return tokens if dtype == "string" else list(map(int, tokens))
    # Keras puts a given vocabulary in a numpy array, which loses trailing NULs.
    given = [each.rstrip("\0") for each in given] if dtype == "string" else given
    special = [config["mask_token"]] * has_mask + [config["oov_token"]] * min(unknown, len(given) + 1)
    tokens = given[len(special) :] if given[: len(special)] == special else given
    if has_mask + unknown + len(tokens) != size:
        raise unsupported("Its vocabulary was changed after it was made, and Keras saves only the first one.")
    return tokens


def _lookup(dtype: str, layer: Layer, x: Expression) -> Expression:
    config = layer.config
    for name, only in (("encoding", "utf-8"), ("vocabulary_dtype", dtype)):
        if config.get(name, only) != only:
            raise unsupported(f"Its {name} must be {only}; got {quote(config[name])}.")
    index, mask, mode = index_of(_keys(layer, dtype), dtype), config["mask_token"], config["output_mode"]
    args = {"padding": mask is not None, "mask": mask, "unknown_buckets": config["num_oov_indices"]}
    if config["invert"]:
        return f.VocabularyKeys(index, converted(x, "int64"), default=config["oov_token"], **args).keys
    args |= {"salt": config.get("salt"), "hash_integers": config.get("oov_method") == "farmhash"}
    ids = f.VocabularyLookup(index, converted(x, dtype), **args)
    size = config["max_tokens" if config["pad_to_max_tokens"] else "vocabulary_size"]
    encoded = _encoded(ids, "count" if mode == "tf_idf" else mode, size, "int64", skip=int(mask is not None))
    return _rescale(encoded, layer.weight("idf_weights"), _NOTHING) if mode == "tf_idf" else encoded


def _in_float32(layer: Layer, x: Expression, scale: Any, offset: Any, *, invert: bool = False) -> Expression:
    if layer.dtype != "float32":
        raise unsupported(f"It computes in {quote(layer.dtype)}.")
    x = converted(x, "float32") if dtype_of(x) in ("bool", "string") else x
    scale, offset = (as_tensorflow_rounds(np.asarray(each, np.float64)) for each in (scale, offset))
    return _rescale(x, scale, offset, invert=invert)


def _normalization(layer: Layer, x: Expression) -> Expression:
    config, rank = layer.config, len(layer.built_for or shape_of(x))
    is_given = config["mean"] is not None
    mean, variance = (config["mean"], config["variance"]) if is_given else map(layer.weight, "01")
    mean, variance = (as_tensorflow_rounds(np.asarray(each, np.float64)) for each in (mean, variance))
    # The statistics lie along the last of the layer's axes.
    axes = sorted(axis % rank for axis in config["axis"])[::-1]
    extents = dict(zip(axes, mean.shape[::-1], strict=False))
    shape = [extents.get(axis, 1) for axis in range(min(extents), rank)] if mean.size != 1 else []
    with np.errstate(invalid="ignore"):
        deviation = np.maximum(np.sqrt(variance), _LEAST_DEVIATION)
    return _in_float32(layer, x, deviation.reshape(shape), mean.reshape(shape), invert=not config["invert"])


def _arithmetic(name: str, x: Any, y: Any) -> Expression:
    tensors = [each for each in (x, y) if isinstance(each, Expression)]
    if {dtype_of(each) for each in tensors} != {"float32"} or len({len(shape_of(each)) for each in tensors}) > 1:
        raise unsupported("Arithmetic is imported only for float32 tensors of one rank, and plain numbers.")
    x, y = (each if isinstance(each, Expression) else np.array(float(each)) for each in (x, y))
    scale, offset = {"Add": (1, y), "Subtract": (1, y), "Multiply": (y, _NOTHING), "Divide": (y, 0)}[name]
    return _rescale(x, scale, offset, invert=name in ("Subtract", "Divide"))


def _merging(name: str, layer: Layer, x: list[Expression]) -> Expression:
    return reduce(partial(_arithmetic, name), [autocast(layer, each) for each in x])


def _operation(name: str, layer: Layer, x1: Any, x2: Any) -> Expression:
    return _arithmetic(name, x1, x2)


def concatenated(x: list[Expression], axis: int) -> Expression:
    """Unlike in numpy, integers do not widen a float."""
    dtypes = {dtype_of(each) for each in [each for each in x if is_float(each)] or x}
    dtype = "string" if "string" in dtypes else np.result_type(*dtypes).name
    if dtype not in dtypes:
        raise unsupported(f"It joins {' and '.join(sorted(dtypes))}; cast them to one dtype.")
    return f.Concat(*[converted(each, dtype) for each in x], axis=axis)


def _flatten(layer: Layer, x: Expression) -> Expression:
    if layer.config.get("data_format") == "channels_first" and len(shape_of(x)) > 2:
        x = f.Transpose(x, axes=[0, *range(2, len(shape_of(x))), 1])
    return autocast(layer, x if len(shape_of(x)) == 2 else reshaped(x, (-1,)))


def _expand_dims(layer: Layer, x: Expression) -> Expression:
    shape = list(shape_of(x))
    shape.insert(layer.config["axis"] % (len(shape) + 1), 1)
    return _with_shape(x, shape)


def _squeeze(layer: Layer, x: Expression) -> Expression:
    shape, axes = shape_of(x), layer.config["axis"]
    gone = range(len(shape)) if axes is None else np.atleast_1d(axes) % len(shape)
    return _with_shape(x, [extent for axis, extent in enumerate(shape) if extent != 1 or axis not in gone])


def _with_shape(x: Expression, shape: list[int | None]) -> Expression:
    if shape[0] not in (None, -1):
        raise unsupported("It changes the first axis, which is the batch.")
    return reshaped(x, tuple(shape[1:]))


LAYERS: dict[str, Callable[..., Expression]] = {
    "CategoryEncoding": _category_encoding,
    "Discretization": _discretization,
    "HashedCrossing": _crossing,
    "Hashing": _hashing,
    "IntegerLookup": partial(_lookup, "int64"),
    "StringLookup": partial(_lookup, "string"),
    "Normalization": _normalization,
    "Rescaling": lambda layer, x: _in_float32(layer, x, layer.config["scale"], layer.config["offset"]),
    "Flatten": _flatten,
    "Reshape": lambda layer, x: autocast(layer, reshaped(x, tuple(layer.config["target_shape"]))),
    # FeatureSpace builds its graph with the two TFD layers.
    **dict.fromkeys(
        ("Concatenate", "TFDConcat"),
        lambda layer, x: concatenated([autocast(layer, each) for each in x], layer.config["axis"]),
    ),
    **dict.fromkeys(("Identity", "TFDIdentity", *RANDOM_IN_TRAINING), autocast),
    **{name: partial(_merging, name) for name in ("Add", "Subtract", "Multiply")},
    **{f"ops.{name}": partial(_operation, name) for name in ("Add", "Subtract", "Multiply", "Divide")},
    "ops.TrueDivide": partial(_operation, "Divide"),
    "ops.Cast": lambda layer, x: converted(x, layer.dtype),
    "ops.Concatenate": lambda layer, xs: concatenated(xs, layer.config["axis"]),
    "ops.ExpandDims": _expand_dims,
    "ops.Reshape": lambda layer, x: _with_shape(x, np.atleast_1d(layer.config["newshape"]).tolist()),
    "ops.Squeeze": _squeeze,
}
