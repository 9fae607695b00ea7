"""What a fitted pipeline notes of the steps that learnt, and what a later fit keeps of them."""

import hashlib
from collections.abc import Sequence
from typing import Any, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ops.declare.learners import Replacement
from ops.errors import Invalid, quote
from ops.tables.tables import Index
from opserve._recipe import LIMITS, Recipe
from schemas.codecs.bundle.digest import as_json, take_apart

# A vocabulary's other arguments only choose which keys are added.
_MAY_CHANGE = ("min_count", "max_size", "vocabulary")


class Learnt(TypedDict):
    op: str
    # Of its result and of its input.
    name: str
    input: str
    columns: list[str]
    args: dict[str, Any]
    # A hash of the steps that its input is computed by.
    lineage: str
    facts: NotRequired[dict[str, int]]
    # From the first of the steps that stand for it to the one after the last.
    steps: NotRequired[list[int]]


class Notes(TypedDict):
    rows: int
    missing: dict[str, int]
    learnt: list[Learnt]


def notes_of(recipe: Recipe) -> Notes:
    """A bundle's digest does not cover them, so they are checked."""
    try:
        notes = TypeAdapter(Notes).validate_python({"rows": 0, "missing": {}, "learnt": [], **recipe.notes})
    except ValidationError:
        notes = None
    if not (
        notes
        and notes["missing"].keys() <= recipe.plan.inputs.keys()
        and all(_is_there(each, recipe) for each in notes["learnt"])
    ):
        raise Invalid("The bundle is damaged: its notes on fitting do not describe its steps.", code="damaged_bundle")
    return notes


def lineages_of(recipe: Recipe) -> dict[str, str]:
    """For each value, a hash of the columns, steps and constants behind it, whatever their results are named."""
    lineages = {name: name for name in recipe.plan.inputs}
    for step in take_apart(recipe.definition, LIMITS)[0]["steps"]:
        sources = {name: [lineages[each]] if type(each) is str else {"": each} for name, each in step["inputs"].items()}
        args = {name: each for name, each in step["args"].items() if name not in _MAY_CHANGE}
        for output, name in step["outputs"].items():
            lineages[name] = hashlib.sha256(as_json([step["op"], sources, args, output], sort_keys=True)).hexdigest()
    return lineages


def _is_there(learnt: Learnt, recipe: Recipe) -> bool:
    span = learnt.get("steps", [])
    steps = recipe.plan.steps[slice(*span)] if len(span) == 2 else []
    return bool(steps) and learnt["name"] in steps[-1].targets and set(learnt["columns"]) <= recipe.plan.inputs.keys()


class Earlier:
    """The pipeline that is being extended, if any. Its steps are matched by the names of their results."""

    def __init__(self, recipe: Recipe | None, learners: Sequence[Learnt]) -> None:
        self._steps = recipe.definition["steps"] if recipe else []
        self._learnt = {each["name"]: each for each in notes_of(recipe)["learnt"]} if recipe else {}
        if recipe and not self._learnt:
            raise Invalid("The pipeline to extend was not made by fitting, so it has nothing to keep.")
        now = {each["name"]: each for each in learners}
        gone, new = self._learnt.keys() - now.keys(), now.keys() - self._learnt.keys()
        if gone and new:
            detail = f"The earlier pipeline learnt {quote(min(gone))}, which is gone, and {quote(min(new))} is new"
            raise Invalid(
                f"{detail}. If that is one step, give its result the earlier name; if not, add it afterwards."
            )
        for name in sorted(now.keys() & self._learnt.keys()):
            before, after = _identity(self._learnt[name]), _identity(now[name])
            for what in sorted(before.keys() & after.keys()):
                if before[what] != after[what]:
                    detail = f"To keep what {quote(name)} has learnt, its {what} must stay {before[what]}"
                    raise Invalid(f"{detail}; got {after[what]}. Fit anew to change that.")
            if self._learnt[name]["lineage"] != now[name]["lineage"]:
                detail = f"The input of {quote(name)} is not computed as it was, so what it has learnt no longer holds."
                raise Invalid(f"{detail} If the name has moved to a new step, name that one; otherwise fit anew.")

    def _steps_of(self, learnt: Learnt) -> list[dict[str, Any]]:
        earlier = self._learnt.get(learnt["name"])
        return self._steps[slice(*earlier["steps"])] if earlier else []

    def statistics_of(self, learnt: Learnt) -> Replacement | None:
        """The steps that stood for it, unless it is new or a vocabulary."""
        steps = self._steps_of(learnt)
        if not steps or "vocabulary" in learnt["args"]:
            return None
        kept = Replacement()
        results = {self._learnt[learnt["name"]]["input"]: kept.source}
        for step in steps:
            inputs = {name: results[each] if type(each) is str else each for name, each in step["inputs"].items()}
            ((output, name),) = step["outputs"].items()
            results[name] = kept.add(step["op"], step.get("args", {}), output, **inputs)
        return kept

    def vocabulary_of(self, sharing: Sequence[Learnt], key_dtype: str) -> Index | None:
        indices = [step["inputs"]["index"] for learnt in sharing for step in self._steps_of(learnt)]
        if any(each is not indices[0] for each in indices):
            raise Invalid("These steps had vocabularies of their own, and sharing one would renumber keys.")
        if indices and indices[0].key_dtype != key_dtype:
            raise Invalid(
                f"The earlier vocabulary has {indices[0].key_dtype} keys; got {key_dtype}.", code="dtype_mismatch"
            )
        return next(iter(indices), None)


def _identity(learnt: Learnt) -> dict[str, Any]:
    args = {name: each for name, each in learnt["args"].items() if name not in _MAY_CHANGE}
    return {"operator": learnt["op"], "columns": sorted(learnt["columns"]), **args}
