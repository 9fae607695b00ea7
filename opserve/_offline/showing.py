"""A bundle, described for people."""

import json
from typing import Any

from ops.errors import clip, show_shape
from ops.pipeline.plan import Key, Plan, Step
from ops.values.operands import spec_of
from ops.values.spec import Spec
from opserve._offline.extending import notes_of
from opserve._offline.report import Lookup, aligned, by_column
from opserve._recipe import Recipe


def describe(recipe: Recipe, digest: str) -> str:
    plan = recipe.plan
    steps = [
        [str(number), _step(step, written.get("args", {}), plan)]
        for number, (step, written) in enumerate(zip(plan.steps, recipe.definition["steps"], strict=True))
    ]
    sections = [
        f"Digest {digest}",
        aligned([["input", "type"], *([name, _type(declared)] for name, declared in plan.inputs.items())], 2),
        aligned([["output", "type"], *([name, _type(recipe.types.get(name))] for name in plan.outputs)], 2),
        aligned([["step", ""], *steps], 2),
        describe_fit(recipe),
    ]
    return "\n\n".join(filter(None, sections))


def describe_fit(recipe: Recipe) -> str:
    notes = notes_of(recipe)
    if not notes["rows"]:
        return ""
    vocabularies = [
        Lookup(each["columns"], facts["keys"], facts["values"], facts["unknown"])
        for each in notes["learnt"]
        if (facts := each.get("facts", {})).keys() >= {"keys", "values", "unknown"}
    ]
    return f"Fitted on {notes['rows']:,} rows.\n{by_column(notes['rows'], notes['missing'], vocabularies)}"


def _type(spec: Spec | None) -> str:
    if spec is None:
        return "any"
    if spec.kind in ("map", "index"):
        return f"{spec.kind} of {'' if spec.shape[0] is None else f'{spec.shape[0]:,} '}{spec.dtype} keys"
    return f"{spec.own_dtype} {show_shape(spec.written_shape)}"


def _step(step: Step, args: dict[str, Any], plan: Plan) -> str:
    given = [_source(key, plan) for key in step.sources.values()]
    given += [f"{name}={clip(json.dumps(each))}" for name, each in args.items()]
    results = ", ".join(filter(None, step.targets))
    return f"{results}{' = ' * bool(results)}{step.binding.operator.name}({', '.join(given)})"


def _source(key: Key, plan: Plan) -> str:
    if key in plan.blobs:
        return f"<blob {plan.blobs[key].name}>"
    if key not in plan.literals:
        return str(key)
    literal: Any = plan.literals[key]
    spec = spec_of(literal)
    if spec.shape:
        return f"<{_type(spec)}>"
    value = (literal.to(spec.own_dtype) if spec.untyped else literal).tolist()
    return f"{value:.7g}" if isinstance(value, float) else clip(json.dumps(value))
