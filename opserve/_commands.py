"""The commands that work on files: fit, transform, import and show. Each loads what it needs only when it runs."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.errors import StartupError
from ops.errors import Refusal
from opserve._saving import require_replaceable

if TYPE_CHECKING:
    from opserve._offline.report import Progress
    from opserve._offline.workers import Workers
    from schemas.files.base import TextOptions

_DATA = "Parquet, CSV, TSV or JSON Lines: files, folders or globs."


def add_commands(commands: Any) -> None:
    def command(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        parser.set_defaults(run=lambda flags, plugins: _reporting(run, flags, plugins))
        parser.add_argument("--plugins", default=argparse.SUPPRESS, help="As for serving: modules with more operators.")
        return parser

    fit = command("fit", _fit, "Learn a pipeline's vocabularies and statistics from data, and write a bundle.")
    fit.add_argument("pipeline", type=Path, metavar="PIPELINE.json", help="The pipeline as it was written.")
    fit.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    fit.add_argument("-o", "--output", type=Path, required=True, metavar="BUNDLE", help="The file to write.")
    fit.add_argument("--extend", type=Path, metavar="OLD", help="Keep this bundle's ids and statistics, and add keys.")
    transform = command("transform", _transform, "Run a bundle on data, and write Parquet in the same row order.")
    transform.add_argument("bundle", type=Path, metavar="BUNDLE")
    transform.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    transform.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="A file; on Ray, a folder.")
    for flag, text in (("--keep", "Columns to carry through."), ("--outputs", "Values to write, if not its outputs.")):
        transform.add_argument(flag, type=_names, action="extend", default=[], metavar="A,B", help=text)
    for parser in (fit, transform):
        _add_data_options(parser)
    imported = command("import", _import, "Write a bundle from a Keras model's preprocessing layers.")
    imported.add_argument("model", type=Path, metavar="MODEL.keras")
    imported.add_argument("-o", "--output", type=Path, required=True, metavar="BUNDLE", help="The file to write.")
    show = command("show", _show, "Describe a bundle: its inputs, outputs, steps and vocabularies.")
    show.add_argument("bundle", type=Path, metavar="BUNDLE")


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--blob",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="A blob that a step names: .json, .npy or .parquet.",
    )
    add("--threads", type=_positive, metavar="N", help="Default: one for each core.")
    add("--ray", metavar="ADDRESS", help="Run on Ray Data: a cluster's address, or `local`.")
    add("--encoding", default="utf-8", help="Of text files. Default: UTF-8, or UTF-16 with its mark.")
    add("--separator", help="Between the cells of a text file, if it has two readings.")
    add("--quoting", choices=("csv", "none"), help="Whether quotes wrap cells, if a file has two readings.")
    add("--no-header", action="store_true", help="Text files have no header; their columns are named 1, 2 and so on.")


def _names(written: str) -> list[str]:
    return [name.strip() for name in written.split(",") if name.strip()]


def _positive(written: str) -> int:
    if not (written.isdecimal() and int(written)):
        raise argparse.ArgumentTypeError(f"a positive integer is needed; got {written!r}")
    return int(written)


def _reporting(run: Callable[..., None], flags: argparse.Namespace, plugins: list[str]) -> None:
    import pyarrow as pa

    from schemas.files.errors import FileError

    # So that a half-written output is removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        run(flags, tuple(plugins))
    except (FileError, OSError, pa.ArrowException) as error:
        raise StartupError(str(error)) from None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise StartupError(f"{path}: {refusal}") from None


def _read_pipeline(path: Path, plugins: tuple[str, ...]) -> Any:
    """A bundle, or a document."""
    from opserve._offline.side_files import read_json
    from opserve._pipeline import Pipeline, load

    with _naming(path):
        if path.suffix.lower() == ".json":
            return Pipeline(read_json(path), plugins=plugins)
        return load(path, plugins=plugins)


def _blob_files(flags: argparse.Namespace) -> list[Path]:
    return [Path(pair.partition("=")[2]) for pair in flags.blob]


def _text_options(flags: argparse.Namespace) -> "TextOptions":
    from schemas.files.base import TextOptions

    return TextOptions(flags.encoding, flags.quoting, flags.separator, flags.no_header)


@contextmanager
def _workers(flags: argparse.Namespace) -> Iterator["Workers"]:
    from opserve._offline.ray_cluster import connected
    from opserve._offline.workers import Threads

    if flags.ray is None:
        yield Threads(flags.threads)
        return
    with connected(flags.ray, flags.threads):
        from opserve._offline.ray import OnFiles

        yield OnFiles()


@contextmanager
def _progress() -> Iterator["Progress"]:
    from tqdm import tqdm

    # A log gets a line now and then, and a terminal a bar that goes away.
    pace: dict[str, Any] = {"leave": False} if sys.stderr.isatty() else {"delay": 2, "mininterval": 15}
    with ExitStack() as shown:

        def start(title: str, size: int) -> Callable[[int], object]:
            shown.close()
            return shown.enter_context(tqdm(desc=title, total=size, unit="B", unit_scale=True, **pace)).update

        yield start


def _fit(flags: argparse.Namespace, plugins: tuple[str, ...]) -> None:
    from opserve._offline.fitting import Fitting
    from opserve._offline.showing import describe_fit
    from opserve._offline.side_files import read_blobs
    from schemas.files.parts import find_parts

    pipeline = _read_pipeline(flags.pipeline, plugins)
    earlier = flags.extend and _read_pipeline(flags.extend, plugins)._recipe
    data = (part.path for part in find_parts(flags.data, _text_options(flags))) if flags.output.exists() else ()
    require_replaceable(flags.output, [flags.pipeline, *data, *_blob_files(flags)])
    with _workers(flags) as workers, _progress() as progress:
        how = Fitting(
            earlier, read_blobs(flags.blob, pipeline._recipe.plan), {}, _text_options(flags), workers, progress
        )
        recipe = how.fit(pipeline._recipe, flags.data)
    _save(pipeline._from_recipe(recipe), flags.output, describe_fit(recipe))


def _save(pipeline: Any, path: Path, report: str) -> None:
    pipeline.save(path)
    print(f"{report}\nWrote {path}, with the digest {pipeline.digest}.".lstrip())


def _transform(flags: argparse.Namespace, plugins: tuple[str, ...]) -> None:
    from opserve._offline.report import by_column
    from opserve._offline.side_files import read_blobs
    from opserve._offline.transforming import ToParquet, lookups_of
    from opserve._offline.work import Work

    pipeline = _read_pipeline(flags.bundle, plugins)
    require_replaceable(flags.output, [flags.bundle, *_blob_files(flags)])
    work = Work(
        pipeline._recipe,
        pipeline._giving(flags.outputs or None).outputs,
        read_blobs(flags.blob, pipeline._recipe.plan),
        {},
    )
    with _workers(flags) as workers, _progress() as progress:
        how = ToParquet(list(dict.fromkeys(flags.keep)), _text_options(flags), workers, progress)
        seen = how.write(work, flags.data, flags.output)
    print(f"{by_column(seen.rows, seen.missing, lookups_of(work, seen))}\nWrote {seen.rows:,} rows to {flags.output}.")


def _import(flags: argparse.Namespace, plugins: tuple[str, ...]) -> None:
    from opserve._importers.keras import from_keras

    require_replaceable(flags.output, [flags.model])
    with _naming(flags.model):
        pipeline = from_keras(flags.model)
    _save(pipeline, flags.output, f"Inputs: {', '.join(pipeline.inputs)}\nOutputs: {', '.join(pipeline.outputs)}")


def _show(flags: argparse.Namespace, plugins: tuple[str, ...]) -> None:
    from opserve._offline.showing import describe

    pipeline = _read_pipeline(flags.bundle, plugins)
    print(describe(pipeline._recipe, pipeline.digest))
