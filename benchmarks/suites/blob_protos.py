"""BlobProto export and import beside Caffe2's, and a check that each reads what the other writes."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.bench import Bench, Contender, check, timed
from benchmarks.caffe2 import CAFFE2, Caffe2, in_order
from benchmarks.inprocess import LIMITS
from benchmarks.results import OURS, Figure
from ops.kernels.arrays import Array
from ops.pipeline.account import UNMETERED
from ops.tables.tables import Index, Map
from ops.values.dtypes import IDS, NUMPY, TABLE
from ops.values.foreign import adopt, release
from ops.values.operands import Value
from schemas.codecs.caffe2 import read_blob, write_blob
from schemas.forms.values import write_value

EXCHANGE = "BlobProtos that each side reads from the other"


def _export(value: Value) -> bytes:
    return write_blob("blob", write_value(adopt(value, "blob")))


def _import(written: bytes) -> Any:
    return release(read_blob(written, LIMITS.values, UNMETERED.reserve))


def cases(bench: Bench, caffe2: Callable[[], Caffe2]) -> Iterator[tuple[str, int, dict[str, Contender]]]:
    exporting, importing = "BlobProto export, map of 1M", "BlobProto import, map of 1M"
    if not bench.wants(exporting, importing):
        return
    pairs = workloads.pairs(bench.size(1_000_000))
    built = Map.of(pairs["keys"], pairs["values"])
    written = _export(built)

    def checked(seconds: float, columns: Any) -> float:
        check(in_order(*columns), list(pairs.values()), "A map's BlobProto")
        return seconds

    def exported(seconds: float, blob: bytes) -> float:
        return checked(seconds, _import(blob).export())

    def our_import(_: int) -> float:
        seconds, loaded = timed(_import, written)
        return checked(seconds, loaded.export())

    def their_import(_: int) -> float:
        caffe2().free("map")
        return checked(caffe2().timed("deserialize", "map", written)[0], caffe2().export_map()[1])

    if bench.wants(exporting):
        if bench.peers:
            caffe2().build_map(pairs)
        contenders: dict[str, Contender] = {
            OURS: lambda _: exported(*timed(_export, built)),
            CAFFE2: lambda _: exported(*caffe2().timed("serialize", "map")),
        }
        yield exporting, built.size, contenders
    if bench.wants(importing):
        yield importing, built.size, {OURS: our_import, CAFFE2: their_import}


def _extremes(dtype: str) -> Array:
    kind = NUMPY[dtype].kind
    if kind in "iu":
        return np.array([np.iinfo(dtype).max, np.iinfo(dtype).min + (kind == "u"), 0, 7], dtype)
    if kind == "f":
        return np.array([np.finfo(dtype).max, -np.inf, np.nan, -0.0], dtype)
    return np.array([True, False, False, True] if kind == "b" else ["noir", "", "née", "a\0b"], NUMPY[dtype])


def _as_caffe2(array: Array) -> Array:
    """Caffe2's strings are bytes."""
    if not array.dtype.hasobject:
        return array
    return np.array([text.encode() for text in array.flat], object).reshape(array.shape)


def _same(got: Array, expected: Array) -> None:
    np.testing.assert_array_equal(got, expected, strict=True)


def exchange(bench: Bench, caffe2: Caffe2) -> None:
    """Send each blob to Caffe2, look at it there, and read Caffe2's own serialisation of it back."""
    tensors = [
        tensor
        for flat in (_extremes(row.name) for row in TABLE if row.caffe2_name)
        for tensor in (flat.reshape(2, 2), flat[:1].reshape(()), flat[:0].reshape(0, 3))
    ]
    for tensor in tensors:
        caffe2.call("deserialize", "tensor", _export(tensor))
        _same(caffe2.call("fetch", ["tensor"])[0], _as_caffe2(tensor))
        _same(_import(caffe2.call("serialize", "tensor")), tensor)
    maps = [(_extremes(keys), _extremes(values)) for keys, values in product(IDS, IDS)]
    for keys, values in maps:
        caffe2.free("map")
        caffe2.call("deserialize", "map", _export(Map.of(keys, values)))
        for got_keys, got_values in (caffe2.export_map()[1], _import(caffe2.call("serialize", "map")).export()):
            _same(np.sort(got_keys), np.sort(keys))
            _same(got_values[np.argsort(got_keys)], values[np.argsort(keys)])
    indices = list(product(map(_extremes, (*IDS, "string")), (False, True)))
    for keys, frozen in indices:
        _exchange_index(caffe2, keys, frozen)
    counts = {"tensors": len(tensors), "maps": len(maps), "indices": len(indices)}
    bench.add("Compatibility", EXCHANGE, "blobs", {kind: Figure(count) for kind, count in counts.items()})


def _exchange_index(caffe2: Caffe2, keys: Array, frozen: bool) -> None:
    known = keys[:3]
    caffe2.free("index")
    caffe2.call("deserialize", "index", _export(Index.of(known, 9, frozen=frozen)))
    caffe2.call("feed", {"keys": _as_caffe2(keys)})
    caffe2.run("IndexGet", ["index", "keys"], ["ids"])
    _same(caffe2.call("fetch", ["ids"])[0], np.array([1, 2, 3, 0 if frozen else 4]))
    caffe2.build_index(_as_caffe2(known), {"max_elements": 9})
    if frozen:
        caffe2.run("IndexFreeze", ["index"], ["index"])
    loaded = _import(caffe2.call("serialize", "index"))
    _same(release(loaded.export()[0]), known)
    check([loaded.max_elements, loaded.frozen], [9, frozen], "An index from Caffe2")
