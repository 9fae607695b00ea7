"""Fit a pipeline: in as few passes as may be, replace each step that learns with plain steps."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from ops.declare.learners import Learner, Replacement
from ops.errors import Invalid, Refusal, quote
from ops.pipeline.plan import Key, Step, free_name
from ops.summaries.summary import Summary
from ops.values.spec import Spec
from opserve._offline.extending import Earlier, Learnt, lineages_of
from opserve._offline.report import Progress, Seen, no_progress
from opserve._offline.sources import Source, open_source
from opserve._offline.summing import Feed, Summing
from opserve._offline.work import Work
from opserve._offline.workers import Threads, Workers
from opserve._recipe import Recipe
from schemas.files.base import TextOptions
from schemas.forms.values import write_spec


@dataclass
class Fitting:
    """How to fit."""

    extend: Recipe | None = None
    blobs: Mapping[str, Any] = field(default_factory=dict)
    beside: Mapping[str, Any] = field(default_factory=dict)
    options: TextOptions | None = None
    workers: Workers = field(default_factory=Threads)
    progress: Progress = no_progress

    def fit(self, recipe: Recipe, data: Any) -> Recipe:
        plan = recipe.plan
        learners = [step for step in plan.steps if step.binding.operator.learns]
        if self.extend and not learners:
            raise Invalid("No step learns, so there is nothing to extend; give the pipeline as it was written.")
        if not learners and all(plan.inputs.values()):
            return recipe
        # Without declared types, a server would guess those of JSON, and so might round other than here.
        needed = {name: name for name in plan.inputs if not plan.inputs[name]}
        needed |= {name: name for step in learners for name in plan.inputs_behind(step.sources["x"])}
        return self.fit_source(recipe, open_source(data, plan.pruned(needed), self.beside, options=self.options))

    def fit_source(self, recipe: Recipe, source: Source) -> Recipe:
        return _Fit(self, self._with_types(recipe, source), source).run()

    def _with_types(self, recipe: Recipe, source: Source) -> Recipe:
        inputs = recipe.plan.inputs
        if all(inputs.values()):
            return recipe
        known = Work(recipe, {name: name for name in inputs}, {}, self.beside).check(source.no_rows)
        types = {name: cast(Spec, known[name]) for name in inputs}
        for name, spec in types.items():
            if not spec.dtype:
                raise Invalid(
                    f"The data does not show the dtype of {quote(name)}; declare it.", "inputs", code="missing"
                )
        declared = {name: write_spec(spec.with_dtype(spec.own_dtype)) for name, spec in types.items()}
        written = {
            name: each | {"shape": list(each["shape"])} if "shape" in each else each for name, each in declared.items()
        }
        return Recipe({**recipe.definition, "inputs": written}, recipe.plugins, {})


class _Group(NamedTuple):
    """Steps that fill one summary, by their numbers as they were written."""

    numbers: list[int]
    learner: Learner


class _Fit:
    def __init__(self, how: Fitting, recipe: Recipe, source: Source) -> None:
        self._how, self._written, self._source = how, recipe, source
        self._names = recipe.plan.names
        # What stands for each written step so far.
        self._steps: list[list[dict[str, Any]]] = [[step] for step in recipe.definition["steps"]]
        self._waiting = {n: step for n, step in enumerate(recipe.plan.steps) if step.binding.operator.learns}
        self._lineages = lineages_of(recipe)
        self._learnt = {number: self._describe(step) for number, step in self._waiting.items()}
        self._earlier = Earlier(how.extend, list(self._learnt.values()))
        self._seen = Seen()
        self._passes = itertools.count(1)

    def _describe(self, step: Step) -> Learnt:
        source, (result,) = step.sources["x"], step.targets
        columns = [name for name in self._written.plan.inputs_behind(source) if name not in self._how.beside]
        if not (columns and result):
            raise step.locate(
                Invalid("A step that learns takes a value that comes from a column, and names its result.")
            )
        return Learnt(
            op=step.binding.operator.name,
            name=result,
            input=str(source),
            columns=columns,
            args=dict(step.args),
            lineage=self._lineages[str(source)],
        )

    def run(self) -> Recipe:
        for number in list(self._waiting):
            if kept := self._earlier.statistics_of(self._learnt[number]):
                self._replace(number, kept)
        while self._waiting:
            self._learn(self._ready())
        first = list(itertools.accumulate(map(len, self._steps), initial=0))
        learnt = [each | {"steps": first[number : number + 2]} for number, each in self._learnt.items()]
        return self._recipe({"rows": self._seen.rows, "missing": dict(self._seen.missing), "learnt": learnt})

    def _recipe(self, notes: Mapping[str, Any]) -> Recipe:
        definition = {**self._written.definition, "steps": list(itertools.chain(*self._steps))}
        return Recipe(definition, self._written.plugins, notes)

    def _ready(self) -> list[int]:
        """The steps whose inputs need nothing that is still to be learnt, nor do those of steps they share with."""
        blocked: set[Key | None] = set()
        for number, step in enumerate(self._written.plan.steps):
            if number in self._waiting or not blocked.isdisjoint(step.sources.values()):
                blocked.update(filter(None, step.targets))
        late = [step for step in self._waiting.values() if step.sources["x"] in blocked]
        shared = {step.args.get("vocabulary") for step in late} - {None, ""}
        ready = [
            n for n, step in self._waiting.items() if step not in late and step.args.get("vocabulary") not in shared
        ]
        if not ready:
            raise late[0].locate(Invalid("The step's input depends on a vocabulary that the step itself must add to."))
        return ready

    def _learn(self, numbers: Sequence[int]) -> None:
        recipe, how = self._recipe({}), self._how
        with self._as_written():
            sources = {number: self._learnt[number]["input"] for number in numbers}
            known = Work(recipe, {name: name for name in sources.values()}, how.blobs, how.beside).check(
                self._source.no_rows
            )
        groups = self._grouped({number: cast(Spec, known[name]) for number, name in sources.items()})
        summaries: list[Summary | None] = [group.learner.summary for group in groups]
        while unfinished := [(group, each) for group, each in zip(groups, summaries, strict=True) if each is not None]:
            groups, filled = [group for group, _ in unfinished], [each for _, each in unfinished]
            self._pass(recipe, groups, filled)
            summaries = [each.refined() for each in filled]
            for group, summary, finer in zip(groups, filled, summaries, strict=True):
                if finer is None:
                    self._finish(group, summary)

    def _grouped(self, inputs: Mapping[int, Spec]) -> list[_Group]:
        groups: dict[object, _Group] = {}
        for number, spec in inputs.items():
            step = self._waiting[number]
            with _naming(step):
                step.binding.settle({"x": spec})
                learner = step.binding.operator.kernel(spec.items if spec.kind == "rows" else spec, **step.args)
                group = groups.setdefault(step.args.get("vocabulary") or number, _Group([], learner))
                group.numbers.append(number)
                if (learner.key_dtype, step.args) != (group.learner.key_dtype, self._waiting[group.numbers[0]].args):
                    shared = quote(step.args["vocabulary"])
                    raise Invalid(
                        f"The steps that share the vocabulary {shared} must have the same arguments and keys."
                    )
        return list(groups.values())

    def _pass(self, recipe: Recipe, groups: Sequence[_Group], summaries: Sequence[Summary]) -> None:
        how, place = self._how, {step.targets[0]: at for at, step in enumerate(recipe.plan.steps) if step.targets}
        learnt = [(self._learnt[number], at) for at, group in enumerate(groups) for number in group.numbers]
        feeds = [Feed(place[each["name"]], each["input"], at) for each, at in learnt]
        work = Work(recipe, {feed.value: feed.value for feed in feeds}, how.blobs, how.beside)
        summing = Summing(work, self._source.types, feeds, summaries)
        with self._as_written():
            how.workers.summarise(
                summing, self._source.parts, how.progress(f"Pass {next(self._passes)}", self._source.size)
            )
        if not summing.seen.rows:
            raise Invalid("The data has no rows, so there is nothing to learn from.")
        self._seen = Seen(summing.seen.rows, Counter({**self._seen.missing, **summing.seen.missing}))

    def _finish(self, group: _Group, summary: Summary) -> None:
        step, learner = self._waiting[group.numbers[0]], group.learner
        with _naming(step):
            earlier = self._earlier.vocabulary_of([self._learnt[number] for number in group.numbers], learner.key_dtype)
            replacement = learner.learn(summary) if earlier is None else learner.learn(summary, earlier)
        for number in group.numbers:
            self._replace(number, replacement)

    def _replace(self, number: int, replacement: Replacement) -> None:
        learnt = self._learnt[number]
        learnt["facts"] = dict(replacement.facts)
        self._steps[number] = replacement.written(
            learnt["input"], lambda: free_name(learnt["name"][:200], self._names), learnt["name"]
        )
        del self._waiting[number]

    @contextmanager
    def _as_written(self) -> Iterator[None]:
        """An error names the step that the user wrote, and not one that stands for it."""
        written = [step for step, now in zip(self._written.plan.steps, self._steps, strict=True) for _ in now]
        try:
            yield
        except Refusal as refusal:
            for at, (step, now) in enumerate(zip(written, itertools.chain(*self._steps), strict=True)):
                if (mention := f"In steps[{at}] ({now['op']})") in refusal.detail:
                    refusal.detail = refusal.detail.replace(mention, f"In {step.place} ({step.binding.operator.name})")
                    refusal.field = None
                    break
            raise


@contextmanager
def _naming(step: Step) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise step.locate(refusal) from None
