"""Concat gives the layout of TorchRec's KeyedJaggedTensor."""

import json

import pytest

import opserve.functions as F
from opserve import Pipeline
from tests.servers import ROOT

RECORDS = list(map(json.loads, (ROOT / "tests/records/keyed_jagged.jsonl").read_text("utf-8").splitlines()))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["id"])
def test_a_recorded_layout(record):
    call = record.get("call", {})

    def joined(features):
        order = call.get("permute", range(len(features)))
        return F.SplitRows(F.Concat(*({"dtype": features[n]["dtype"], "rows": features[n]["data"]} for n in order)))

    lengths, values = joined(record["input"])
    ends = F.ReduceSum(F.LengthsToRanges(lengths), axis=1)
    outputs = {"values": values, "lengths": lengths, "offsets": F.Cast(F.Concat([0], ends), to="int32")}
    if "weights" in call:
        outputs["weights"] = joined(call["weights"]).values
    results = {name: (each.dtype.name, each.tolist()) for name, each in Pipeline.of(outputs)().items()}
    assert results == {each["name"]: (each["dtype"], each["data"]) for each in record["output"]}
