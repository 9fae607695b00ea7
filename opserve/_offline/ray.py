"""Passes over the data on Ray Data, which places the tasks and repeats those whose worker dies."""

import copy
import pickle
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import ray
import ray.cloudpickle
import ray.data

from ops.errors import Invalid, PluginError, Refusal, unknown_name
from ops.summaries.summary import Summary
from opserve._offline.report import Seen
from opserve._offline.sources import Part, slices_of
from opserve._offline.summing import Summing
from opserve._offline.work import Work
from opserve._offline.workers import Advance
from opserve._offline.writing import Transforming, write_parquet
from schemas.files.base import Batch
from schemas.files.errors import FileError

# The driver merges what each task has summed, so tasks are few, but enough to share the work evenly.
_TASKS_PER_CORE = 4
_MOST_TASK_BYTES = 1 << 28
# Ray gives up when no task has finished for a while. A long text file is one task, so it is allowed this pace.
_SLOWEST_BYTES_A_SECOND = 1 << 18
_FAULTS = (Refusal, FileError, PluginError, OSError, pa.ArrowException)


class _Share(NamedTuple):
    """One task's parts, which follow each other, and the size of each file as the driver sees it."""

    parts: Sequence[Part]
    files: Mapping[Path, int]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


class OnFiles:
    """Ray's workers read the files, and write the output, on storage that they share with this process."""

    def summarise(self, summing: Summing, parts: Sequence[Part], advance: Advance) -> None:
        for summed in _run_shares(_sum_share, summing, _shares_of(parts), advance):
            summing.merge(*summed)

    def write(self, transforming: Transforming, parts: Sequence[Part], path: Path, advance: Advance) -> Seen:
        # Each attempt has a file of its own, since a worker that Ray has given up on may still be writing.
        (attempts := path / ".attempts").mkdir(parents=True)
        shares, seen = _shares_of(parts), Seen()
        digits = max(5, len(str(len(shares))))
        written = _run_shares(partial(_write_share, attempts), transforming, shares, advance)
        for number, (file, size, part_seen) in enumerate(written):
            if _size_of(file) != size:
                raise _not_shared("the output's folder")
            file.rename(path / f"part-{number:0{digits}}.parquet")
            seen.add(part_seen)
        shutil.rmtree(attempts)
        return seen


def _shares_of(parts: Sequence[Any]) -> list[_Share]:
    tasks = _TASKS_PER_CORE * max(1, ray.cluster_resources().get("CPU", 1))
    enough = min(_MOST_TASK_BYTES, sum(part.size for part in parts) / tasks)
    runs: list[list[Any]] = []
    size = enough
    for part in parts:
        if size >= enough:
            runs.append([])
            size = 0
        runs[-1].append(part)
        size += part.size
    return [_Share(run, {part.location: part.location.stat().st_size for part in run}) for run in runs]


def _run_shares(task: Callable[[Any, _Share], Any], job: object, shares: Sequence[_Share], advance: Advance) -> Any:
    items = ray.data.from_items([{"share": pickle.dumps(each)} for each in shares], override_num_blocks=len(shares))
    context = items.context
    # So the results come in the shares' order, and the fault that is raised is the data's first.
    context.execution_options.preserve_order, context.max_errored_blocks = True, 0
    if context.execution_no_progress_timeout_s > 0:
        context.execution_no_progress_timeout_s += max(each.size for each in shares) / _SLOWEST_BYTES_A_SECOND
    results = _results(items, lambda job, block: task(job, pickle.loads(block["share"][0].as_py())), job)
    for share, result in zip(shares, results, strict=True):
        yield result
        advance(share.size)


def _results(dataset: ray.data.Dataset, task: Callable[[Any, pa.Table], Any], job: object) -> Iterator[Any]:
    """What the task gives for each block."""
    sent = _send(job)

    def attempt(block: pa.Table) -> pa.Table:
        try:
            result = task(_receive(sent), block)
        except _FAULTS as fault:
            # As a value, since Ray would wrap it in a traceback.
            result = fault
        return pa.table({"result": pa.array([pickle.dumps(result)], pa.large_binary())})

    done = dataset.map_batches(attempt, batch_size=None, batch_format="pyarrow")
    for block in done.iter_batches(batch_size=None, batch_format="pyarrow"):
        # Ray passes an empty block on as it is.
        for cell in block["result"] if len(block) else ():
            if isinstance(result := pickle.loads(cell.as_buffer()), Exception):
                raise result
            yield result


def _send(job: object) -> Any:
    """Its vocabularies then travel once to each machine, and each worker builds their tables once."""
    return ray.put(ray.cloudpickle.dumps(job))  # type: ignore[no-untyped-call]


# Ray may fuse a dataset's transform with the pass that follows it.
@lru_cache(maxsize=2)
def _receive(sent: Any) -> Any:
    return pickle.loads(ray.get(sent))


def _summed(blank: Summing, batches: Iterable[Batch]) -> tuple[Sequence[Summary], Seen]:
    # The summaries are this attempt's own, so one that is repeated counts nothing twice.
    summing = copy.deepcopy(blank, {id(blank.work): blank.work})
    for batch in batches:
        summing.add(batch)
    return summing.summaries, summing.seen


def _sum_share(blank: Summing, share: _Share) -> tuple[Sequence[Summary], Seen]:
    return _summed(blank, _read_share(blank, share))


def _write_share(folder: Path, transforming: Transforming, share: _Share) -> tuple[Path, int | None, Seen]:
    if not folder.is_dir():
        raise _not_shared("the output's folder")
    file, seen = folder / uuid.uuid4().hex, Seen()

    def tables() -> Iterator[pa.Table]:
        for done in map(transforming, _read_share(transforming, share)):
            seen.add(done.seen)
            yield done.table

    write_parquet(file, tables(), transforming.no_rows)
    return file, _size_of(file), seen


def _read_share(job: Summing | Transforming, share: _Share) -> Iterator[Batch]:
    for file, size in share.files.items():
        if _size_of(file) != size:
            raise _not_shared(str(file))
    for part in share.parts:
        yield from job.batches_of(part)


def _size_of(file: Path) -> int | None:
    return file.stat().st_size if file.exists() else None


def _not_shared(what: str) -> FileError:
    return FileError(f"A Ray worker does not see {what} as this machine does; put it on storage that they all share.")


@dataclass
class OnDataset(OnFiles):
    """The rows are those of a Ray dataset. What is given as the data only tells their columns."""

    dataset: ray.data.Dataset

    def summarise(self, summing: Summing, parts: Sequence[Part], advance: Advance) -> None:
        blocks = self.dataset.select_columns(summing.work.columns)
        for summed in _results(blocks, lambda blank, block: _summed(blank, _read_block(blank, block)), summing):
            summing.merge(*summed)


def transform_dataset(dataset: ray.data.Dataset, work: Work, keep: Sequence[str]) -> ray.data.Dataset:
    """The pipeline is checked now. The rows are transformed when the result is used."""
    source = slices_of(no_rows_of(dataset))
    for name in keep:
        if name not in source.types:
            raise unknown_name("column", name, source.types, "keep")
    work.check(source.no_rows)
    sent = _send(Transforming(work, source, keep))

    def transform(block: pa.Table) -> Iterator[pa.Table]:
        transforming = _receive(sent)
        for batch in _read_block(transforming, block):
            yield transforming(batch).table

    needed = dataset.select_columns(list(dict.fromkeys([*work.columns, *keep])))
    return needed.map_batches(transform, batch_size=None, batch_format="pyarrow")


def no_rows_of(dataset: ray.data.Dataset) -> pa.Table:
    schema = dataset.schema()
    if schema is None:
        raise Invalid("The dataset is empty, and has no columns.")
    # pandas does not say what its objects are.
    is_arrow = isinstance(schema.base_schema, pa.Schema)
    table: pa.Table = schema.base_schema.empty_table() if is_arrow else dataset.take_batch(1024, batch_format="pyarrow")
    return _without_tensors(table[:0], table.column_names)


def _read_block(job: Summing | Transforming, block: pa.Table) -> Iterator[Batch]:
    for part in slices_of(_without_tensors(block, job.work.columns)).parts:
        for batch in job.batches_of(part):
            yield replace(batch, origin="In a block of the dataset, row")


def _without_tensors(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Ray has types of its own for columns of numpy arrays. They become lists."""
    for at, field in enumerate(table.schema):
        if field.name in names and isinstance(field.type, pa.BaseExtensionType) and hasattr(field.type, "shape"):
            table = table.set_column(at, field.name, _as_lists(table.column(at).combine_chunks()))
    return table


def _as_lists(tensors: pa.ExtensionArray) -> pa.Array:
    shape = tuple(tensors.type.shape)
    if None in shape:
        return tensors.storage.field("data") if shape == (None,) else tensors
    if 0 in shape:
        return tensors.storage
    lists = tensors.storage.flatten()
    for size in reversed(shape):
        lists = pa.FixedSizeListArray.from_arrays(lists, size)
    return lists
