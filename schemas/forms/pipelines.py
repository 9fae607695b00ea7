"""From a pipeline's document to its plan."""

from collections.abc import Mapping
from typing import Any

from ops.declare.operator import Operator
from ops.errors import Invalid, Refusal, TooLarge, member, quote, unknown_name
from ops.pipeline.plan import Plan, Planner, locate
from schemas.documents import requests
from schemas.documents.reader import Reader
from schemas.forms.values import read_operand, read_spec
from schemas.reading import Limits

_read_pipeline, _read_step = Reader(requests.Pipeline), Reader(requests.Step)


def read_pipeline(written: object, root: str, operators: Mapping[str, Operator], limits: Limits) -> Plan:
    document = _read_pipeline(written, root)
    if len(document["steps"]) > limits.max_steps:
        detail = f"A pipeline has at most {limits.max_steps} steps (--max-steps); got {len(document['steps'])}."
        raise TooLarge(detail, member(root, "steps"))
    planner = Planner()
    _read_inputs(planner, document.get("inputs", []), member(root, "inputs"), limits)
    for number, written_step in enumerate(document["steps"]):
        place, operator = member(root, f"steps[{number}]"), None
        try:
            step = _read_step(written_step)
            operator = operators.get(step["op"])
            if operator is None:
                raise unknown_name("operator", step["op"], operators, "op")
            given = step.get("inputs", {})
            limits.check_inputs(len(given))
            sources = {
                name: source if type(source) is str else read_operand(source, f"{place}.inputs.{name}", limits.values)
                for name, source in given.items()
            }
            planner.add_step(operator, sources, step.get("args", {}), step.get("outputs", {}), place)
        except Refusal as refusal:
            raise locate(refusal, place, operator.name if operator else None) from None
    outputs: Any = document.get("outputs", [])
    place = member(root, "outputs")
    names = outputs.values() if isinstance(outputs, dict) else outputs
    if not isinstance(outputs, list | dict) or not all(type(name) is str for name in names):
        detail = "outputs is an array of names, or maps each name in the answer to that of a value."
        raise Invalid(detail, place, code="wrong_type")
    return planner.finish(outputs, place)


def _read_inputs(planner: Planner, written: object, place: str, limits: Limits) -> None:
    if not isinstance(written, list | dict):
        raise Invalid(f"inputs is an array of names, or maps each name to its type; got {quote(written)}.", place)
    limits.check_inputs(len(written), place)
    for name in written:
        declared = None if isinstance(written, list) else read_spec(written[name], member(place, name), limits.values)
        planner.add_input(name, declared, place)
