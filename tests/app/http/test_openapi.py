"""The OpenAPI document: valid, stable, and true to the server. tests/interop generates a client from it."""

import re
from typing import NamedTuple

import pytest
from fastapi.routing import APIRoute
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from opserve import create_app
from tests.calls import ok
from tests.operators import SERVED

APPLICATION = create_app()
DOCUMENT = APPLICATION.openapi()


class Operation(NamedTuple):
    method: str
    path: str
    described: dict

    @property
    def examples(self):
        """By title. An operation without a body has one, untitled: its parameters' examples."""
        if "requestBody" not in self.described:
            return {"": self.described}
        return self.described["requestBody"]["content"]["application/json"]["examples"]


OPERATIONS = {
    described["operationId"]: Operation(method, path, described)
    for path, methods in DOCUMENT["paths"].items()
    for method, described in methods.items()
}
EXAMPLES = [(name, title) for name, operation in OPERATIONS.items() for title in operation.examples]


def with_prerequisites(name, title):
    first = OPERATIONS[name].examples[title].get("x-run-first")
    return [*(with_prerequisites(*first) if first else ()), (name, title)]


def check(value, schema):
    Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(value)


def check_reply(operation, response):
    described = operation.described["responses"][str(response.status_code)]
    if "$ref" in described:
        described = DOCUMENT["components"]["responses"][described["$ref"].rpartition("/")[2]]
    assert all(header in response.headers for header in described.get("headers", ()))
    assert bool(response.content) == ("content" in described)
    if response.content:
        media_type = response.headers["content-type"].partition(";")[0]
        check(response.json() if "json" in media_type else response.text, described["content"][media_type]["schema"])


def send(http, operation, session, body):
    given = {"path": {}, "query": {}}
    for parameter in operation.described["parameters"]:
        if "example" in parameter:
            name = parameter["name"]
            given[parameter["in"]][name] = session if name == "session" else parameter["example"]
    return http.request(operation.method, operation.path.format(**given["path"]), params=given["query"], json=body)


def test_the_served_document_is_valid(http):
    served = ok(http.get("/openapi.json"))
    validate(served)
    assert served["paths"].keys() == DOCUMENT["paths"].keys()
    components = served["components"]
    for kind, name in re.findall(r"'#/components/(\w+)/(\w+)'", str(served)):
        assert name in components[kind]


def test_operation_ids_are_stable():
    """Generated clients name their methods after these."""
    others = """
        listDtypes listOperators getOperator inferShapes createSession putSession listSessions getSession deleteSession
        listBlobs putBlob getBlob deleteBlob renameBlobs runPipeline putPipeline listPipelines getPipeline
        deletePipeline runStoredPipeline infer getModel getModelConfig getModelReady inferVersion getModelVersion
        getModelVersionConfig getModelVersionReady getServerLive getServerReady getServer listModels
        getLive getReady getMetrics getPipelineSignature getPipelineHistory deletePipelineHistory rollBackPipeline
    """
    assert OPERATIONS.keys() == {*SERVED, *others.split()}
    assert len(OPERATIONS) == sum(isinstance(each, APIRoute) and each.include_in_schema for each in APPLICATION.routes)


def test_every_operation_is_described_and_has_an_example():
    tags = {tag["name"] for tag in DOCUMENT["tags"] if tag["description"]}
    for name, operation in OPERATIONS.items():
        assert operation.described["summary"], name
        assert set(operation.described["tags"]) <= tags, name
        assert operation.examples, name


def test_keys_and_encodings_are_described():
    assert DOCUMENT["components"]["securitySchemes"]["apiKey"]["scheme"] == "bearer"
    for name, (_, path, described) in OPERATIONS.items():
        needs_key = "health" not in path and path != "/metrics"
        assert ("401" in described["responses"]) == needs_key, name
        assert ({"apiKey": []} in described["security"]) == needs_key, name
        for message in (described.get("requestBody", {}), *described["responses"].values()):
            if path.startswith("/v1") and "content" in message:
                assert {"application/json", "application/msgpack"} <= message["content"].keys(), name


@pytest.mark.parametrize(("name", "title"), EXAMPLES)
def test_example(http, session, name, title):
    for step, step_title in with_prerequisites(name, title):
        operation = OPERATIONS[step]
        body = operation.examples[step_title].get("value")
        if body is not None:
            check(body, operation.described["requestBody"]["content"]["application/json"]["schema"])
        response = send(http, operation, session, body)
        assert response.is_success, response.text
        check_reply(operation, response)


@pytest.mark.parametrize(
    ("name", "body", "status"), [("Less", {"inputs": {}}, 422), ("infer", {}, 422), ("getBlob", None, 404)]
)
def test_errors_are_as_described(http, session, name, body, status):
    response = send(http, OPERATIONS[name], session, body)
    assert response.status_code == status
    check_reply(OPERATIONS[name], response)
