"""Real Caffe2, in a process of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.worker import Worker
from ops.kernels.arrays import Array

CAFFE2 = "Caffe2"


class Caffe2(Worker):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench, "caffe2", "caffe2_peer")

    def run(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], args: Mapping[str, Any] = {}) -> float:
        self.call("prepare", operator, list(inputs), list(outputs), dict(args))
        return self.timed("run")[0]

    def free(self, blob: str) -> None:
        self.call("feed", {blob: np.zeros(0)})

    def export_map(self) -> tuple[float, list[Array]]:
        seconds = self.run("MapToKeyValue", ["map"], ["map_keys", "map_values"])
        return seconds, self.call("fetch", ["map_keys", "map_values"])

    def build_map(self, pairs: Mapping[str, Array]) -> float:
        self.free("map")
        self.call("feed", pairs)
        return self.run("KeyValueToMap", ["keys", "values"], ["map"])

    def build_index(self, keys: Array, args: Mapping[str, Any] = {}) -> None:
        kind = {"int32": "Int", "int64": "Long", "object": "String"}[keys.dtype.name]
        self.run(f"{kind}IndexCreate", [], ["index"], args)
        if len(keys):
            self.call("feed", {"items": keys})
            self.run("IndexLoad", ["index", "items"], ["index"])


def in_order(keys: Array, values: Array) -> list[Array]:
    """Sort the pairs of `workloads.pairs` by value, since Caffe2 gives them in any order."""
    order = np.zeros(len(values), np.int64)
    order[values - 1] = np.arange(len(values))
    return [keys[order], values[order]]
