"""TensorFlow's kernels, polars-hash and scikit-learn. Inputs are converted beforehand, so that only `run` is timed."""

from functools import partial

import numpy as np
import polars as pl
import polars_hash as plh
import tensorflow as tf
from sklearn.feature_extraction import FeatureHasher

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
_current = {}


def _hashing(columns, buckets, salt=None):
    (x,) = map(tf.constant, columns)
    kernel = partial(tf.raw_ops.StringToHashBucketStrong, key=salt) if salt else tf.raw_ops.StringToHashBucketFast
    if x.dtype == tf.string:
        return lambda: kernel(input=x, num_buckets=buckets), lambda out: [out.numpy()]
    return lambda: kernel(input=tf.raw_ops.AsString(input=x), num_buckets=buckets), lambda out: [out.numpy()]


def _crossing(columns, buckets):
    """The kernel under HashedCrossing."""
    dense = [tf.constant(column[:, None]) for column in columns]
    return partial(tf.sparse.cross_hashed, dense, buckets), lambda out: [out.values.numpy()]


def _ragged_crossing(columns, buckets):
    lists = [tf.RaggedTensor.from_row_lengths(values, lengths.astype(np.int64)) for lengths, values in columns]
    run = partial(
        tf.raw_ops.RaggedCross,
        ragged_values=[each.values for each in lists],
        ragged_row_splits=[each.row_splits for each in lists],
        sparse_indices=[],
        sparse_values=[],
        sparse_shape=[],
        dense_inputs=[],
        input_order="R" * len(lists),
        hashed_output=True,
        num_buckets=buckets,
        hash_key=0xDECAFCAFFE,
        out_values_type=tf.int64,
        out_row_splits_type=tf.int64,
    )
    return run, lambda out: [np.diff(out[1]), out[0].numpy()]


def _polars(columns, function, arguments, signed_dtype):
    frame = pl.DataFrame({"x": pl.Series(columns[0].tolist(), dtype=pl.String)})
    expression = getattr(plh.col("x").nchash, function)(**arguments)
    return partial(frame.select, expression), lambda out: [out["x"].to_numpy().view(signed_dtype)]


def _polars_buckets(columns, buckets):
    frame = pl.DataFrame({"x": pl.Series(columns[0].tolist(), dtype=pl.String)})
    return partial(frame.select, plh.col("x").nchash.farmhash64() % buckets), lambda out: [out["x"].to_numpy()]


def _feature_hasher(columns):
    ((lengths, values),) = columns
    rows = [row.tolist() for row in np.split(values, lengths.cumsum()[:-1])]

    def read(matrix):
        return [np.diff(matrix.indptr), matrix.indices, np.diff(matrix.indptr), matrix.data]

    return partial(FeatureHasher(input_type="string").transform, rows), read


_KINDS = {
    "hashing": _hashing,
    "crossing": _crossing,
    "ragged crossing": _ragged_crossing,
    "polars": _polars,
    "polars buckets": _polars_buckets,
    "feature hasher": _feature_hasher,
}


def prepare(peer, columns, kind, *arguments):
    _current[peer] = _KINDS[kind](columns, *arguments)


def run(peer, times):
    call, _ = _current[peer]
    for _ in range(times):
        call()


def answer(peer):
    call, read = _current[peer]
    return read(call())
