"""Every example that an operator declares, replayed over HTTP."""

import numpy as np
import pytest

from schemas.documents.catalogue import prerequisite
from tests.calls import contains, ok, refused
from tests.operators import OPERATORS

EXAMPLES = [
    pytest.param(name, example, id=f"{name}: {example.title}")
    for name, op in OPERATORS.items()
    for example in op.examples
]


@pytest.mark.parametrize(("name", "example"), EXAMPLES)
def test_example(http, session, name, example):
    if first := prerequisite(example, OPERATORS):
        ok(http.post(f"/v1/ops/{example.after}?session={session}", json=first.body))
    inferred = http.post(f"/v1/ops/{name}/shape?session={session}", json=example.body)
    response = http.post(f"/v1/ops/{name}?session={session}", json=example.body)
    if OPERATORS[name].learns:
        assert (refused(response)["code"], "opserve fit" in response.text) == ("not_fitted", True)
        return
    if example.fails:
        assert example.fails in refused(response)["detail"]
        return
    outputs = ok(response)["outputs"]
    assert ok(inferred)["outputs"].keys() == outputs.keys()
    for output, wanted in example.gives.items():
        if not isinstance(wanted, dict):
            wanted = {"shape": list(np.shape(wanted)), "data": np.ravel(np.array(wanted, object)).tolist()}  # noqa: PLW2901
        assert contains(outputs[output], wanted), outputs
