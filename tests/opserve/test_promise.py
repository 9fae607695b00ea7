"""Every way to run a pipeline gives the same bits, one row at a time or all at once.

Ray's turn is in test_ray.py, which has a cluster. For a longer search, set OPSERVE_TEST_SEEDS to a count.
"""

import json
import math
import os
import pickle
from collections import Counter
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

import opserve
from ops.pipeline import compiler
from opserve_client import Client
from tests.opserve import ways
from tests.opserve.random_pipelines import ASSIGNED, OPERATORS, Data, random_case

SEEDS = range(int(os.environ.get("OPSERVE_TEST_SEEDS", math.ceil(len(OPERATORS) / ASSIGNED))))


class Promise:
    def __init__(self, seed, folder):
        self.written, self.data = random_case(seed)
        self.fitted, self.bundle = self.written.fit(self.data.to_arrow()), folder / "fitted.opserve"
        self.fitted.save(self.bundle)
        self.outputs = self.fitted(self.data.to_numpy())
        self.expected = ways.of_arrays(self.outputs)

    def holds(self, runs, data=None, outputs=None):
        data = data or self.data
        expected = {name: self.expected[name] for name in outputs or self.expected}
        for way, run in runs.items():
            assert run(data) == expected, f"{way}, all at once"
            assert ways.joined(list(map(run, data.one_by_one()))) == expected, f"{way}, a row at a time"

    def dense_part(self):
        """The pipeline with only the outputs that have no rows and no gaps, and come from such columns."""

        def is_dense(value):
            return isinstance(value, np.ndarray) and None not in value.ravel().tolist()

        dense = {name for name, each in self.data.to_numpy().items() if is_dense(each)}
        plan = self.fitted._recipe.plan
        outputs = [n for n, each in self.outputs.items() if is_dense(each) and dense >= set(plan.selecting([n]).inputs)]
        if not outputs:
            return None
        definition, part = self.fitted.definition, plan.selecting(outputs)
        made = {name for step in part.steps for name in step.targets}
        steps = [step for step in definition["steps"] if not made.isdisjoint(step["outputs"].values())]
        inputs = {name: definition["inputs"][name] for name in part.inputs}
        return opserve.Pipeline({"inputs": inputs, "steps": steps, "outputs": outputs})


@pytest.fixture(params=SEEDS)
def promise(request, tmp_path):
    return Promise(request.param, tmp_path)


def test_in_the_library(promise):
    loaded = pickle.loads(pickle.dumps(opserve.load(promise.bundle)))
    assert loaded.digest == promise.fitted.digest
    promise.holds(ways.in_library(loaded))
    assert ways.in_a_long_frame(loaded, promise.data) == (promise.expected, promise.expected)


def test_from_files(promise, tmp_path):
    (document := tmp_path / "written.json").write_text(json.dumps(promise.written.definition))
    for suffix in ways.WRITERS:
        for cut, pieces in {"whole": [promise.data], "rows": promise.data.one_by_one()}.items():
            with suppress(ways.CannotCarry):
                files = ways.write_files(tmp_path / f"{suffix}-{cut}", suffix, pieces)
                ways.command("transform", promise.bundle, files, "-o", tmp_path / "out.parquet")
                assert ways.of_table(pq.read_table(tmp_path / "out.parquet")) == promise.expected, files.name
                ways.command("fit", document, files, "-o", tmp_path / "again.opserve")
                assert opserve.load(tmp_path / "again.opserve").digest == promise.fitted.digest, files.name


def test_over_http(promise, server, session, tmp_path):
    with Client(server.url) as client:
        shop = client.session(session)
        assert shop.deploy("whole", promise.bundle).digest == promise.fitted.digest
        promise.holds(ways.over_http(server.http, session, "whole") | ways.with_client(shop, "whole"))
        if dense := promise.dense_part():
            dense.save(tmp_path / "dense.opserve")
            shop.deploy("dense", tmp_path / "dense.opserve")
            data = Data({name: promise.data[name] for name in dense.inputs})
            promise.holds(ways.over_v2(server.http, f"{session}.dense"), data, dense.outputs)


def test_the_cases_reach_nearly_every_operator():
    reached = {step["op"] for seed in SEEDS for step in random_case(seed).written.definition["steps"]}
    missed = {each.name for each in OPERATORS} - reached
    assert len(missed) <= len(OPERATORS) // 16, sorted(missed)
    assert not any(each.learns for each in OPERATORS if each.name in missed)


def test_the_cases_have_each_kind_of_data_and_reach_each_way(tmp_path, monkeypatch):
    counts, in_groups = Counter(), compiler.in_groups

    def counting(*arguments):
        groups = in_groups(*arguments)
        counts["stacked"] += any(len(group) > 1 for group in groups)
        return groups

    cases = [random_case(seed) for seed in SEEDS]
    monkeypatch.setattr(compiler, "in_groups", counting)
    for seed, (_, data) in enumerate(cases):
        elements = [each for column in data.values() for each in column.elements]
        counts["gaps"] += None in elements
        counts["large ids"] += any(type(each) is int and each > 2**53 for each in elements)
        counts["lists"] += any(each.is_rows for each in data.values())
        counts["CSV"] += not any("" in each.cells for each in data.values())
        counts["/v2"] += bool(Promise(seed, tmp_path).dense_part())
        counts.update({each.dtype for each in data.values()} & {"string", "float32"})
    assert len(counts) == 8
    assert min(counts.values()) >= len(SEEDS) // 4, counts
