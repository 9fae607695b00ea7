"""/v1/ops: describe an operator, run it, or infer its shapes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from app.calls import Call, pinned_head, require_space
from app.endpoint import Routes, Sample
from app.errors import NotFound
from app.plan import Plan, check_output, plan_call
from app.request import Reply, Request
from app.routes.common import read_inputs, run_call
from app.store.layout import BLOBS
from app.store.view import Access, View
from ops.declaration import Example
from ops.errors import quote, suggest
from ops.operator import Operator
from ops.registry import OPERATORS
from schemas import documents
from schemas.catalogue import describe_dtypes, describe_operator, prerequisite
from schemas.documents import Reader, member, read_arguments
from schemas.values import BlobRef, read_operand_or_spec, write_spec

routes = Routes("Catalogue")
_read_call = Reader(documents.Call)


def unknown_operator(name: str) -> NotFound:
    return NotFound(f"Unknown operator {quote(name)}; {suggest(name, OPERATORS)}", code="unknown_operator")


def _named_operator(request: Request) -> Operator:
    if request.path["op"] not in OPERATORS:
        raise unknown_operator(request.path["op"])
    return OPERATORS[request.path["op"]]


@routes.add("GET", "/v1/dtypes", "listDtypes", replies={200: "DTypeList"})
def list_dtypes(request: Request) -> Reply:
    """List the dtypes, with Caffe2's names and numbers."""
    return request.reply({"dtypes": describe_dtypes()})


@routes.add("GET", "/v1/ops", "listOperators", replies={200: "OperatorList"})
def list_operators(request: Request) -> Reply:
    """List the operators, with their inputs, arguments, outputs and examples."""
    return request.reply({"ops": [describe_operator(operator) for operator in OPERATORS.values()]})


@routes.add("GET", "/v1/ops/{op}", "getOperator", replies={200: "OperatorInfo"}, path_examples={"op": "MergeIdLists"})
def get_operator(request: Request) -> Reply:
    """Describe one operator."""
    return request.reply(describe_operator(_named_operator(request)))


def _read_body(operator: Operator, request: Request) -> tuple[Plan, dict[str, Any], Mapping[str, Any], dict[str, str]]:
    """The plan, the inputs as written, the arguments, and what to save."""
    body = _read_call(request.document(if_empty={}))
    written, save = body.get("inputs", {}), body.get("save", {})
    request.service.limits.check_inputs(len(written))
    plan, args = plan_call(operator, tuple(written)), read_arguments(operator, body.get("args", {}))
    for output in save:
        check_output(operator, output, args, member("save", output))
    return plan, written, args, save


def run_operator(operator: Operator, request: Request) -> Reply:
    plan, written, args, save = _read_body(operator, request)
    call = Call(plan, read_inputs(request, written), args, save, request.queried_space())
    return request.reply(run_call(request, call))


@routes.add(
    "POST",
    "/v1/ops/{op}/shape",
    "inferShapes",
    query=("session",),
    body="ShapeCall",
    replies={200: "ShapeResult"},
    path_examples={"op": "Less"},
    samples=(Sample("a batch of any size", {"inputs": {"x": {"dtype": "float32", "shape": [None, 3]}, "y": 0.5}}),),
)
def infer_shapes(request: Request) -> Reply:
    """Give each output's dtype and shape, without running the operator.

    The body is that of a call, with a dtype and shape in place of each input's data. A size that
    depends on data is null.
    """
    operator, limits = _named_operator(request), request.service.limits
    plan, written, args, _ = _read_body(operator, request)
    inputs: dict[str, Any] = {
        name: read_operand_or_spec(value, f"inputs.{name}", limits.values) for name, value in written.items()
    }
    references = {name: operand for name, operand in inputs.items() if isinstance(operand, BlobRef)}
    if references:

        def stored_specs(view: View) -> dict[str, Any]:
            return {name: pinned_head(view, reference).spec for name, reference in references.items()}

        space = require_space(request.queried_space(), next(iter(references.values())).field)
        access = Access(touch=[BLOBS + reference.name for reference in references.values()])
        inputs |= request.service.store.run(space, access, stored_specs, hurried=request.hurried)
    binding = plan.steps[0].binding
    specs = binding.infer(binding.settle(inputs), args)
    return request.reply(
        {"outputs": {name: write_spec(spec) for name, spec in zip(operator.outputs, specs, strict=True) if spec}}
    )


def _sample(example: Example) -> Sample:
    first = prerequisite(example)
    return Sample(example.title, example.body, (str(example.after), first.title) if first else None)


for _operator in OPERATORS.values():
    routes.add(
        "POST",
        f"/v1/ops/{_operator.name}",
        _operator.name,
        tag=_operator.family,
        doc=_operator.doc,
        query=("session",),
        body=f"{_operator.name}Call",
        body_required=bool(_operator.inputs),
        replies={200: "CallResult"},
        samples=tuple(_sample(example) for example in _operator.examples if not example.fails),
    )(partial(run_operator, _operator))
