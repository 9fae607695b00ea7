"""The frameworks' records, for the tests of the importers."""

import json
from pathlib import Path

import numpy as np

RECORDS = Path(__file__).parents[1] / "records"


def records(*patterns):
    paths = sorted(path for pattern in patterns for path in RECORDS.glob(f"{pattern}.jsonl"))
    lines = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    return {record.get("id") or record["config"]["file"]: record for record in lines}


def array_of(tensor):
    return np.array(tensor["data"], object if tensor["dtype"] == "string" else tensor["dtype"]).reshape(tensor["shape"])


def bits(result):
    """Equal only for the same dtype and values, down to the sign of a zero."""
    dtype = getattr(result, "values", result).dtype
    return "string" if dtype.kind in "OU" else dtype.name, repr(result.tolist())


def recorded_bits(tensor):
    return (tensor["dtype"], repr(tensor["data"])) if None in tensor["shape"] else bits(array_of(tensor))
