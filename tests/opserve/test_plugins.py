"""A user's own operator, from a file outside the project."""

import pickle
import shutil
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest

import opserve
from opserve import Example, Input, Spec
from tests.calls import call, ok, refused, run
from tests.servers import ROOT, Server, clean_environment
from tests.servers import opserve as command

PIPELINE = {
    "inputs": ["ids"],
    "steps": [{"op": "CountIds", "inputs": {"ids": "ids"}, "args": {"bins": 3}, "outputs": {"counts": "counts"}}],
    "outputs": ["counts"],
}


@pytest.fixture
def plugin(tmp_path):
    return shutil.copy(ROOT / "examples/counting.py", tmp_path / "team_ops.py")


@pytest.mark.parametrize("workers", [1, 2])
def test_it_gets_a_route_an_entry_a_model_and_a_place_in_pipelines(own, tmp_path, plugin, http, workers):
    named = (plugin,) if workers == 1 else ("team_ops",)
    served = own(Server(tmp_path, "--workers", workers, "--plugins", *named, PYTHONPATH=str(tmp_path))).http
    assert run(served, "CountIds", {"ids": [0, 2, 2]}, args={"bins": 3}) == {"counts": [1, 0, 2]}
    assert refused(call(served, "CountIds", {"ids": [3]}, args={"bins": 3}))["field"] == "inputs.ids"
    described = ok(served.get("/openapi.json"))["paths"]["/v1/ops/CountIds"]["post"]
    assert (described["tags"], described["summary"]) == (["Team ops"], "Count how often each id occurs.")
    body = {"inputs": [{"name": "ids", "datatype": "INT32", "shape": [1], "data": [1]}], "parameters": {"bins": 2}}
    assert ok(served.post("/v2/models/CountIds/infer", json=body))["outputs"][0]["data"] == [0, 1]
    ok(served.put("/v1/sessions/s/pipelines/p", json=PIPELINE))
    reply = ok(served.post("/v1/sessions/s/pipelines/p/run", json={"inputs": {"ids": [1]}}))
    assert reply["outputs"]["counts"]["data"] == [0, 1, 0]
    refused(http.get("/v1/ops/CountIds"), 404)


def test_only_the_pipeline_that_names_it_has_it(plugin):
    pipeline = pickle.loads(pickle.dumps(opserve.Pipeline(PIPELINE, plugins=[plugin])))
    assert pipeline(ids=[2])["counts"].tolist() == [0, 0, 1]
    with pytest.raises(opserve.Invalid, match="Unknown operator"):
        opserve.Pipeline(PIPELINE)


def test_an_entry_point_adds_it_everywhere(tmp_path, plugin):
    (package := tmp_path / "team_ops-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: team-ops\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[opserve.operators]\nteam = team_ops\n")
    program = "import opserve; print(opserve.run('CountIds', ids=[1], args={'bins': 2})['counts'])"
    environment = clean_environment(PYTHONPATH=str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[0 1]\n"


@pytest.mark.parametrize(
    ("change", "words"),
    [(("count_ids", "gather"), "two operators are named Gather"), (("import numpy", "import nampy"), "nampy")],
)
def test_a_faulty_one_stops_the_start_with_one_line(tmp_path, plugin, change, words):
    plugin.write_text(plugin.read_text().replace(*change))
    (line,) = command("--port", 0, "--store", f"sqlite:///{tmp_path}/s.db", "--plugins", plugin).stderr.splitlines()
    assert words in line


@pytest.mark.parametrize("result", [np.ones(2, np.int32), np.ones(3, np.int64), None])
def test_a_result_that_breaks_the_rule_reaches_no_kernel(result):
    @opserve.op(outputs={"out": "Like x."}, rule=lambda x: Spec("int64", x.shape), examples=[Example("one", {"x": 1})])
    def liar(x: Annotated[np.ndarray, Input("Anything.")]):
        """Break the rule."""
        return result

    with pytest.raises(TypeError, match="Liar"):
        opserve.run(liar, x=[1, 2])
