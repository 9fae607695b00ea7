"""/v1/ops: describe an operator, run it, or infer its shapes."""

from functools import partial
from typing import Annotated, Any

from fastapi import Body, Path

from app.errors import unknown_operator
from app.http.exchange import Reply
from app.http.openapi import sample
from app.http.route import Route, Routes
from app.http.signature import GIVES_DATA, Caller, CheckedAs
from app.routes.common import look, read_inputs
from app.routes.parameters import SessionQuery
from app.serving.calls import Call, pinned_head, require_session_key
from app.serving.capacity import Job
from app.store.layout import BLOBS
from app.store.view import Access, View
from ops.declare.operator import Operator
from ops.declare.registry import Registry
from ops.errors import member
from ops.pipeline.binding import bind
from ops.pipeline.inference import Known, infer_steps
from ops.pipeline.plan import Key, Plan, plan_call
from ops.values.operands import BlobRef, Operand
from ops.values.spec import Spec
from schemas.documents import replies, requests
from schemas.documents.catalogue import describe_dtypes, describe_operator, prerequisite
from schemas.documents.elements import ShownAs
from schemas.documents.operators import call_model, describe_argument, reply_model
from schemas.forms.values import read_operand_or_spec, write_spec
from schemas.reading import Limits

routes = Routes("Catalogue")
_NOTHING = requests.Call()
_SHAPES = sample("a batch of any size", {"inputs": {"x": {"dtype": "float32", "shape": [None, 3]}, "y": 0.5}})

OperatorName = Annotated[str, Path(examples=["Less"])]


def _named(name: str, registry: Registry) -> Operator:
    if name not in registry:
        raise unknown_operator(name, registry)
    return registry[name]


def _served(registry: Registry) -> list[Operator]:
    """One that learns has a route only to say that it must be fitted."""
    return [operator for operator in registry.values() if not operator.learns]


@routes.add("GET", "/v1/dtypes", "listDtypes", reply=replies.DTypeList)
def list_dtypes(exchange: Caller) -> Reply:
    """List the dtypes, with Caffe2's names and numbers."""
    return exchange.reply({"dtypes": describe_dtypes()})


@routes.add("GET", "/v1/ops", "listOperators", reply=replies.OperatorList)
def list_operators(exchange: Caller) -> Reply:
    """List the operators, with their inputs, arguments, outputs and examples."""
    return exchange.reply({"ops": [describe_operator(operator) for operator in _served(exchange.service.registry)]})


@routes.add("GET", "/v1/ops/{op}", "getOperator", reply=replies.OperatorInfo)
def get_operator(exchange: Caller, op: OperatorName) -> Reply:
    """Describe one operator."""
    return exchange.reply(describe_operator(_named(op, exchange.service.registry)))


def _prepare(operator: Operator, body: requests.Call | requests.ShapeCall, limits: Limits) -> Plan:
    names = tuple(body.get("inputs", ()))
    limits.check_inputs(len(names))
    bind(operator, names)
    args = operator.read_arguments(body.get("args", {}))
    for output in body.get("save", ()):
        operator.check_output(output, args, member("save", output))
    return plan_call(operator, names, args)


@routes.add("POST", "/v1/ops/{op}/shape", "inferShapes", reply=replies.ShapeResult)
def infer_shapes(
    exchange: Caller,
    op: OperatorName,
    body: Annotated[requests.ShapeCall, Body(openapi_examples=_SHAPES)] = _NOTHING,
    session: SessionQuery = None,
) -> Job[Reply]:
    """Give each output's dtype and shape, without running the operator.

    The body is that of a call, with a dtype and shape in place of each input's data. A size that
    depends on data is null.
    """
    operator, limits = _named(op, exchange.service.registry), exchange.service.limits
    plan = _prepare(operator, body, limits)
    inputs: dict[str, Any] = {
        name: read_operand_or_spec(value, f"inputs.{name}", limits.values)
        for name, value in body.get("inputs", {}).items()
    }
    references = {name: operand for name, operand in inputs.items() if isinstance(operand, BlobRef)}
    if references:

        def stored_specs(view: View) -> dict[str, Any]:
            return {name: pinned_head(view, reference).spec for name, reference in references.items()}

        access = Access(touch=[BLOBS + reference.name for reference in references.values()])
        session = require_session_key(session, next(iter(references.values())).field)
        inputs |= yield from look(exchange, session, access, stored_specs)
    known: Known = {name: each for name, each in inputs.items() if isinstance(each, Spec)}
    values: dict[Key, Operand] = {name: each for name, each in inputs.items() if name not in known}
    specs = infer_steps(plan, known, values, declared=True)[0].outputs
    return exchange.reply(
        {"outputs": {name: write_spec(spec) for name, spec in zip(operator.outputs, specs, strict=True) if spec}}
    )


def routes_for(registry: Registry) -> list[Route]:
    return [_route_for(operator, registry) for operator in registry.values()]


def _route_for(operator: Operator, registry: Registry) -> Route:
    samples: dict[str, Any] = {}
    for example in operator.examples:
        if not example.fails:
            first = prerequisite(example, registry)
            samples |= sample(example.title, example.body, (str(example.after), first.title) if first else None)
    described = ShownAs(partial(call_model, operator))

    def run_operator(
        exchange: Caller,
        body: Annotated[Any, described, CheckedAs(requests.Call), Body(openapi_examples=samples)] = _NOTHING,
        session: SessionQuery = None,
    ) -> Job[Reply]:
        plan = _prepare(operator, body, exchange.service.limits)
        inputs = read_inputs(exchange, body.get("inputs", {}))
        call = Call(inputs, body.get("save", {}), session and exchange.session_key(session))
        return exchange.reply((yield from exchange.service.runner.run(plan, call, exchange)))

    return Route(
        "POST",
        f"/v1/ops/{operator.name}",
        operator.name,
        run_operator,
        tags=[operator.family],
        include_in_schema=not operator.learns,
        doc=operator.doc + _overview(operator),
        reply=ShownAs(partial(reply_model, operator)),
        dependencies=GIVES_DATA,
        openapi_extra={"requestBody": {"required": bool(operator.inputs)}},
    )


def _overview(operator: Operator) -> str:
    """The names, as Markdown: /docs folds a schema away many clicks deep."""
    suffix = "_N" if operator.repeats else ""
    sections = {
        "Inputs": {name + suffix: declared.doc for name, declared in operator.inputs.items()},
        "Arguments": {name: describe_argument(parameter) for name, parameter in operator.arguments.items()},
        "Outputs": {name: output.doc for name, output in operator.outputs.items()},
    }
    return "".join(
        f"\n\n**{title}**\n" + "".join(f"\n- `{name}`: {doc}" for name, doc in entries.items())
        for title, entries in sections.items()
        if entries
    )
