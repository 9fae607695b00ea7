"""The files that a command takes beside the data: a pipeline's document, and blobs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jiter
import numpy as np
import pyarrow.parquet as pq

from ops.errors import Invalid
from ops.pipeline.plan import Plan
from ops.tables.arrow import read_table
from ops.tables.tables import Index
from opserve._recipe import SHAPES
from schemas.files.errors import FileError


def read_json(path: Path) -> Any:
    try:
        # Editors on Windows start a file with a mark.
        return jiter.from_json(path.read_text("utf-8-sig").encode(), catch_duplicate_keys=True)
    except ValueError as error:
        raise FileError(f"{path} is not UTF-8 JSON: {error}.") from None


def read_blobs(pairs: Sequence[str], plan: Plan) -> dict[str, Any]:
    """Each is written NAME=FILE."""
    indices = {
        plan.blobs[key].name
        for step in plan.steps
        for name, declared, _ in step.binding.inputs
        if declared.kinds == ("index",) and (key := step.sources[name]) in plan.blobs
    }
    blobs = {}
    for pair in pairs:
        name, _, file = pair.partition("=")
        path, suffix = Path(file), Path(file).suffix.lower()
        if suffix not in (".json", ".npy", ".parquet"):
            raise FileError(f"--blob takes NAME=FILE, where the file is .json, .npy or .parquet; got {pair!r}.")
        try:
            blobs[name] = (
                read_json(path)
                if suffix == ".json"
                else np.load(path)
                if suffix == ".npy"
                else _read_table(path, name in indices)
            )
        except FileError:
            raise
        except (ValueError, EOFError) as error:
            raise FileError(f"{path}: {error}") from None
    return blobs


def _read_table(path: Path, is_index: bool) -> Any:
    table = pq.read_table(path, page_checksum_verification=True)
    if not is_index:
        return read_table(table, SHAPES)
    if "value" in table.column_names and not np.array_equal(table["value"], np.arange(1, len(table) + 1)):
        raise Invalid("A step takes it as an index, so its values must be the ids 1, 2, 3 and so on.")
    return Index.from_arrow(table.replace_schema_metadata({"frozen": "true"}))
