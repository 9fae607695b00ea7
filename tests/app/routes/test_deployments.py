"""Deploying bundles and definitions, their history, pinning and rolling back."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from schemas.codecs.bundle.codec import read_bundle
from tests.arrow import ARROW, stream, table_of
from tests.bundles import (
    ACCEPT_ZIP,
    FORMAT_1,
    FORMAT_1_DIGEST,
    FORMAT_1_INPUTS,
    FORMAT_1_OUTPUTS,
    LIMITS,
    ZIP,
    bundle_of,
    constant_map,
    digest,
    files_in,
    step,
    with_constant,
    with_manifest,
    zipped,
)
from tests.calls import MSGPACK, blob_path, map_of, ok, pack, refused, unpack
from tests.servers import Server

IDS = {"name": "ids", "datatype": "INT64", "shape": [1], "data": [0]}


class Deployed:
    """One pipeline's routes."""

    def __init__(self, http, session):
        self.http, self.path, self.model = http, f"/v1/sessions/{session}/pipelines/p", f"/v2/models/{session}.p"

    def put(self, bundle, **headers):
        return self.http.put(self.path, content=bundle, headers=ZIP | headers)

    def deploy(self, value, size=3):
        return ok(self.put(bundle_of(constant_map(value, size))))

    def run(self, headers=None, **query):
        return self.http.post(f"{self.path}/run", json={"inputs": {"ids": [0]}}, params=query, headers=headers)

    def answer(self, **query):
        return ok(self.run(**query))["outputs"]["out"]["data"][0]

    def history(self):
        return ok(self.http.get(f"{self.path}/history"))["history"]

    def digests(self):
        return [each["digest"] for each in self.history()]

    def roll_back(self, to, **headers):
        return self.http.post(f"{self.path}/rollback", json={"digest": to}, headers=headers)


@pytest.fixture
def pipeline(http, session):
    return Deployed(http, session)


def used(info):
    return {"version": info["version"], "digest": info["digest"]}


def as_json(value):
    definition = constant_map(value)
    definition["steps"][0]["inputs"]["map"] = map_of([0, 1, 2], [value] * 3)
    return definition


def test_a_bundle_is_deployed_run_and_given_back(http, session, pipeline):
    stored = FORMAT_1.read_bytes()
    response = pipeline.put(stored)
    info = ok(response)
    assert (response.status_code, response.headers["etag"]) == (201, f'"{info["version"]}"')
    assert (info["digest"], info["bytes"]) == (FORMAT_1_DIGEST, len(stored))
    assert ok(http.get(f"/v1/sessions/{session}/pipelines"))["pipelines"] == [info]
    reply = ok(http.post(f"{pipeline.path}/run", json={"inputs": FORMAT_1_INPUTS}))
    assert {name: output["data"] for name, output in reply["outputs"].items()} == FORMAT_1_OUTPUTS
    assert reply["pipeline"] == used(info)
    back = http.get(pipeline.path, headers=ACCEPT_ZIP)
    assert (back.content, back.headers["content-type"]) == (stored, "application/zip")
    assert http.get(pipeline.path, headers=ACCEPT_ZIP | {"if-none-match": back.headers["etag"]}).status_code == 304
    signature = ok(http.get(f"{pipeline.path}/signature"))
    assert (list(signature["inputs"]), signature["outputs"]) == (list(FORMAT_1_INPUTS), list(FORMAT_1_OUTPUTS))


@pytest.mark.parametrize("headers", [{}, MSGPACK])
def test_a_bundle_comes_as_a_definition_that_can_be_put_back(http, pipeline, headers):
    ok(pipeline.put(FORMAT_1.read_bytes()))
    definition = http.get(pipeline.path, headers=headers).content
    copy = ok(http.put(f"{pipeline.path}2", content=definition, headers=headers | {"accept": "application/json"}))
    reply = ok(http.post(f"{pipeline.path}2/run", json={"inputs": FORMAT_1_INPUTS}))
    assert {name: output["data"] for name, output in reply["outputs"].items()} == FORMAT_1_OUTPUTS
    # JSON spells its infinite arguments as strings.
    assert (copy["digest"] == FORMAT_1_DIGEST) == bool(headers)


def test_a_definition_and_its_bundle_are_one_deployment(http, pipeline):
    info = ok(http.put(pipeline.path, json=as_json(5)))
    bundle = http.get(pipeline.path, headers=ACCEPT_ZIP).content
    assert read_bundle(bundle, LIMITS).digest == info["digest"] == digest(constant_map(5))
    history = pipeline.history()
    for again in (
        pipeline.put(bundle),
        pipeline.put(zipped(files_in(bundle))),
        http.put(pipeline.path, json=as_json(5)),
    ):
        assert (again.status_code, again.json(), pipeline.history()) == (200, info, history)
    assert ok(http.get(pipeline.path)) == as_json(5)


def test_every_reply_format_names_the_deployment(http, pipeline):
    old, new, run = pipeline.deploy(1), pipeline.deploy(2), f"{pipeline.path}/run"
    for info, query in ((new, {}), (old, {"digest": old["digest"]}), (new, {"digest": new["digest"]})):
        packed = http.post(run, params=query, content=pack({"inputs": {"ids": [0]}}), headers=MSGPACK)
        table = table_of(http.post(run, params=query, content=stream({"ids": [0]}), headers=ARROW))
        assert ok(pipeline.run(**query))["pipeline"] == unpack(packed)["pipeline"] == used(info)
        assert json.loads(table.schema.metadata[b"pipeline"]) == used(info)


def test_the_last_ten_are_kept_and_each_can_be_pinned(http, pipeline):
    started, digests = datetime.now(UTC).replace(microsecond=0), []
    for value in range(12):
        info = pipeline.deploy(value) if value % 3 else ok(http.put(pipeline.path, json=as_json(value)))
        digests.append(info["digest"])
        assert [pipeline.answer(digest=each) for each in digests[-10:]] == list(range(value + 1))[-10:]
        assert (pipeline.answer(), pipeline.digests()) == (value, digests[::-1][:10])
    assert all(started <= datetime.fromisoformat(each["time"]) <= datetime.now(UTC) for each in pipeline.history())
    for gone in (digests[0], digests[1], digests[-1][:12], ""):
        for response in (
            pipeline.run(digest=gone),
            pipeline.roll_back(gone),
            http.get(pipeline.path, params={"digest": gone}),
        ):
            assert refused(response, 404)["code"] == "digest_not_found"
    assert http.get(pipeline.path, params={"digest": digests[4]}, headers=ACCEPT_ZIP).content == bundle_of(
        constant_map(4)
    )
    assert http.delete(pipeline.path).status_code == 204
    for response in (
        pipeline.run(digest=digests[5]),
        pipeline.roll_back(digests[5]),
        http.get(f"{pipeline.path}/history"),
    ):
        assert refused(response, 404)["code"] == "pipeline_not_found"
    assert [pipeline.deploy(0)["digest"]] == pipeline.digests()


def test_a_rollback_makes_a_kept_one_the_newest(pipeline):
    infos = [pipeline.deploy(value) for value in range(10)]
    assert ok(pipeline.roll_back(infos[0]["digest"])) == infos[0]
    history = pipeline.history()
    assert (ok(pipeline.roll_back(infos[0]["digest"])), pipeline.history()) == (infos[0], history)
    assert (pipeline.answer(), pipeline.answer(digest=infos[9]["digest"])) == (0, 9)
    newest = pipeline.deploy(10)
    assert pipeline.digests() == [each["digest"] for each in (newest, infos[0], *infos[:1:-1])]
    pipeline.deploy(5)
    assert (pipeline.answer(), len(set(pipeline.digests())), pipeline.digests()[0]) == (5, 10, infos[5]["digest"])


def test_earlier_deployments_can_be_freed(http, pipeline):
    first, second, third, current = (pipeline.deploy(value)["digest"] for value in range(4))
    history = f"{pipeline.path}/history"
    refused(http.delete(history, params={"digest": current}))
    refused(http.delete(history, params={"digest": ""}), 404)
    ok(http.delete(history, params={"digest": second}))
    assert pipeline.digests() == [current, third, first]
    ok(http.delete(history))
    assert (pipeline.digests(), pipeline.answer(), pipeline.run(digest=first).status_code) == ([current], 3, 404)


def test_guards_are_honoured(http, pipeline):
    old, new = pipeline.deploy(1), pipeline.deploy(2)
    stale, present = ({"if-match": f'"{info["version"]}"'} for info in (old, new))
    for response in (
        pipeline.put(bundle_of(constant_map(3)), **stale),
        pipeline.put(bundle_of(constant_map(2)), **{"if-none-match": "*"}),
        pipeline.roll_back(old["digest"], **stale),
        pipeline.run(stale),
        pipeline.run(present, digest=old["digest"]),
        http.delete(f"{pipeline.path}/history", headers=stale),
        http.post(f"{pipeline.model}/infer", json={"inputs": [IDS]}, headers=stale),
        http.post("/v2/models/IsEmpty/infer", json={"inputs": [IDS | {"name": "x"}]}, headers=present),
    ):
        assert response.status_code == 412, response.text
    assert pipeline.digests() == [new["digest"], old["digest"]]
    assert (pipeline.answer(headers=present), pipeline.answer(headers=stale, digest=old["digest"])) == (2, 1)
    ok(http.post(f"{pipeline.model}/infer", json={"inputs": [IDS]}, headers=present))
    ok(pipeline.roll_back(old["digest"], **present))


def test_a_digest_is_a_version_of_the_model(http, pipeline):
    old = pipeline.deploy(1)
    new = ok(pipeline.put(bundle_of(constant_map(2) | {"outputs": ["out", "ids"]})))
    for version, info, outputs in (("1", new, [2, 0]), (new["digest"], new, [2, 0]), (old["digest"], old, [1])):
        model = f"{pipeline.model}/versions/{version}"
        reply = ok(http.post(f"{model}/infer", json={"inputs": [IDS]}))
        assert [output["data"][0] for output in reply["outputs"]] == outputs
        assert (reply["model_version"], reply["parameters"]["pipeline.digest"]) == (version, info["digest"])
        described, config = ok(http.get(model)), ok(http.get(f"{model}/config"))
        assert (described["versions"], len(described["outputs"])) == ([version], len(outputs))
        assert (len(config["output"]), ok(http.get(f"{model}/ready"))["ready"]) == (len(outputs), True)
    for ending in ("", "/config", "/ready"):
        assert http.get(f"{pipeline.model}/versions/2{ending}").status_code == 404
    assert http.post(f"{pipeline.model}/versions/{'0' * 64}/infer", json={"inputs": [IDS]}).status_code == 404


def test_a_bundle_may_use_and_change_the_blobs_of_its_session(http, session, pipeline):
    ok(http.put(blob_path(session, "seen"), json={"key_dtype": "int64", "keys": [9]}))
    definition = constant_map(4) | {"outputs": ["id"]}
    definition["steps"].append(step("IndexGet", {"index": {"blob": "seen"}, "keys": "out"}, {"ids": "id"}))
    growing = ok(pipeline.put(bundle_of(definition)))["digest"]
    pipeline.deploy(1)
    assert ok(pipeline.run(digest=growing))["outputs"]["id"]["data"] == [2]
    assert ok(http.get(blob_path(session, "seen")))["keys"] == [9, 4]
    ok(http.put(blob_path(session, "seen"), json={"key_dtype": "string", "keys": []}))
    assert refused(pipeline.roll_back(growing))["field"] == "steps[1].inputs.keys"
    assert pipeline.answer() == 1


def test_a_refused_bundle_changes_nothing(http, pipeline):
    pipeline.deploy(1)
    good, history = bundle_of(constant_map(2)), pipeline.history()
    mistyped = constant_map(2) | {"inputs": {"ids": {"dtype": "float32", "shape": [None]}}}
    for response, status, code in (
        (pipeline.put(good[:-1]), 400, "damaged_bundle"),
        (pipeline.put(b""), 400, "damaged_bundle"),
        (pipeline.put(with_constant(good, b"")), 400, "damaged_bundle"),
        (pipeline.put(with_manifest(good, format=2)), 422, "newer_format"),
        (pipeline.put(bundle_of({"steps": [step("Future", {}, {})]})), 422, "unknown_name"),
        (pipeline.put(bundle_of(mistyped)), 422, "wrong_dtype"),
    ):
        assert refused(response, status)["code"] == code
    assert "Content-Type: application/zip" in refused(http.put(pipeline.path, content=good), 400)["detail"]
    assert (pipeline.answer(), pipeline.history()) == (1, history)


def test_limits(own, tmp_path, session):
    flags = ("--max-json-bytes", "10KB", "--max-body-bytes", "4MB", "--max-blob-bytes", "4MB", "--cache-bytes", "3MB")
    server = own(Server(tmp_path, *flags, "--max-value-bytes", "4MB", "--max-tenant-bytes", "2MB"))
    pipeline = Deployed(server.http, session)
    # Each takes 0.8 MB.
    first, second = (pipeline.deploy(value, 50_000)["digest"] for value in (1, 2))
    assert refused(pipeline.put(bundle_of(constant_map(3, 50_000))), 507)["code"] == "quota_exceeded"
    ok(pipeline.roll_back(first))
    pipeline.deploy(2, 50_000)
    for bundle, words in (
        (bundle_of(constant_map(0, 300_000)), "--max-body-bytes"),
        (zipped(files_in(bundle_of(constant_map(0, 300_000)))), "may unpack to"),
        (zipped(files_in(bundle_of(constant_map(0, 200_000)))), "--cache-bytes"),
    ):
        assert words in refused(pipeline.put(bundle), 413)["detail"]
    assert pipeline.digests() == [second, first]
    ok(server.http.delete(pipeline.path))
    ok(
        server.http.put(
            blob_path(session, "large"),
            content=pack({"dtype": "int8", "data": np.zeros(1_990_000, "i1")}),
            headers=MSGPACK | {"accept": "application/json"},
        )
    )
