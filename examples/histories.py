"""The pipeline of docs/sessions.md, through the Python client: python examples/histories.py [URL]"""

import json
import sys
from pathlib import Path

import numpy as np

from opserve_client import Client, Index

pipeline = json.loads(Path(__file__).with_name("features.json").read_text())

with Client(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000") as client:
    session = client.session("films")
    session.put("movie_rows", {318: 1, 356: 2, 593: 3})
    session.put("embeddings", np.array([[0, 0], [1, 0], [0, 1], [2, 2]], np.float32))
    session.put("tag_ids", Index(np.array([], str)))
    session.put_pipeline("features", pipeline)
    features = session.run_pipeline(
        "features",
        lengths=[3, 2],
        movies=[318, 356, 593, 7, 356],
        ratings=[5, 2.5, 4, 5, 4.5],
        tag_lengths=[2, 1],
        tags=["prison", "classic", "classic"],
    )

assert features["history"][:, :3].tolist() == [[1, 3, 0], [2, 0, 0]]
assert features["taste"].tolist() == [[1.5, 1], [0, 1]]
print({name: array.shape for name, array in features.items()})
