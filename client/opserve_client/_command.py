"""The opserve-client command."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from opserve_client import BlobInfo, Client, OpserveError, Unauthorized
from opserve_client._encoding import DTYPES

_KEY_VARIABLE = "OPSERVE_API_KEY"
_INTERRUPTED = 130
_FROM_THE_MAP = "default: that of the map that it replaces, or else from the file"


def run_and_exit() -> NoReturn:
    sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # A scheduler's SIGTERM gets the same clean-up as Ctrl+C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Client(options.url, os.environ.get(_KEY_VARIABLE), options.timeout, retries=5) as client:
            options.run(client, options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _complain("Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader, such as head, has seen enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ModuleNotFoundError as error:
        _complain(f"This command needs {error.name}: pip install 'opserve-client[files]'")
    except Unauthorized as error:
        _complain(f"{error} The key is read from {_KEY_VARIABLE}.")
    except (OpserveError, ValueError, OSError) as error:
        _complain(str(error))
    else:
        return 0
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opserve-client",
        description="Deploy pipelines to an opserve server, and move maps and indices between it and files.",
        epilog=f"An API key is read from {_KEY_VARIABLE}.",
    )
    parser.add_argument("--version", action="version", version=version("opserve-client"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, epilog=parser.epilog)
        url = os.environ.get("OPSERVE_URL", "http://127.0.0.1:8000")
        added.add_argument("--url", default=url, help="the server (default: OPSERVE_URL, else http://127.0.0.1:8000)")
        added.add_argument("--timeout", type=_seconds, default=300, metavar="SECONDS", help="default: 300")
        added.set_defaults(run=run)
        return added

    deploy = command("deploy", _deploy, "Make a bundle the current pipeline of a name, all at once.")
    history = command("history", _history, "List a pipeline's kept deployments, the current one first.")
    rollback = command("rollback", _rollback, "Make a kept deployment the current one again.")
    for each in (deploy, history, rollback):
        each.add_argument("session", metavar="SESSION")
        each.add_argument("name", metavar="NAME", help="the pipeline's name")
    deploy.add_argument("file", metavar="BUNDLE", type=Path)
    rollback.add_argument("digest", metavar="DIGEST")
    load = command("load", _load, "Replace a map or an index, all at once, with what a file holds.")
    dump = command("dump", _dump, "Write a map or an index out as CSV or Parquet.")
    for each in (load, dump):
        each.add_argument("session", metavar="SESSION")
        each.add_argument("name", metavar="NAME", type=_blob_name, help="the blob's name")
    load.add_argument("file", metavar="FILE", type=Path, help="Parquet, CSV, JSON or one token a line; or a folder")
    load.add_argument("--kind", choices=("map", "index"), default="map", help="default: map")
    load.add_argument("--frozen", action="store_true", help="freeze the index (default: as the one that it replaces)")
    load.add_argument("--key", metavar="COLUMN", help="default: key")
    load.add_argument("--value", metavar="COLUMN", help="or FIRST..LAST, for a vector in many columns (default: value)")
    load.add_argument("--no-header", action="store_true", help="--key and --value are numbers (default: 1 and 2)")
    load.add_argument("--separator", type=_separator, help="a character, or tab (default: from the file)")
    load.add_argument("--key-dtype", choices=("int32", "int64", "uint64", "string"), help="default: from the file")
    load.add_argument("--value-dtype", choices=(*DTYPES, "string"), metavar="DTYPE", help=_FROM_THE_MAP)
    load.add_argument(
        "--value-shape", type=_value_shape, metavar="SHAPE", help=f"[], [64] or [null], for lists ({_FROM_THE_MAP})"
    )
    load.add_argument("--item-separator", type=_separator, help="the character between a list's items, as in a|b|c")
    load.add_argument("--encoding", type=_encoding, default="utf-8", help="of a text file (default: utf-8)")
    load.add_argument(
        "--quoting", choices=("csv", "none"), help="whether quotes wrap cells or are text (default: from the file)"
    )
    load.add_argument(
        "--on-duplicate",
        choices=("error", "first", "last"),
        default="error",
        help="for a repeated key (default: error)",
    )
    load.add_argument("--skip-empty", action="store_true", help="leave out rows whose key or value is empty")
    load.add_argument("--allow-empty", action="store_true", help="let a file without rows replace a map that has keys")
    load.add_argument("--previous", metavar="NAME", type=_blob_name, help="keep the replaced map under this name")
    dump.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="*.parquet, or CSV (default: standard output)"
    )
    command("ls", _list, "List the sessions, or one session's blobs.").add_argument(
        "session", metavar="SESSION", nargs="?"
    )
    return parser


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError("must be a positive number of seconds")
    return float(text)


def _blob_name(name: str) -> str:
    # The server would say so too, but only after the whole upload.
    if not (0 < len(name) <= 256 and name.isprintable()):
        raise argparse.ArgumentTypeError("a blob name has 1 to 256 printable characters")
    return name


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
    return name


def _separator(text: str) -> str:
    if text in ("tab", "\\t"):
        return "\t"
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError("must be one ASCII character, or tab")
    return text


def _value_shape(text: str) -> tuple[int | None, ...]:
    if not (match := re.fullmatch(r"\[ *(null|[1-9][0-9]{0,8})? *\]", text)):
        raise argparse.ArgumentTypeError("must be [] for scalars, [64] for vectors of 64, or [null] for lists")
    return () if not match[1] else (None if match[1] == "null" else int(match[1]),)


def _deploy(client: Client, options: argparse.Namespace) -> None:
    deployed = client.session(options.session).deploy(options.name, options.file)
    print(_printable(f"{options.session}/{options.name} now has the digest {deployed.digest}."))


def _rollback(client: Client, options: argparse.Namespace) -> None:
    current = client.session(options.session).rollback(options.name, options.digest)
    print(_printable(f"{options.session}/{options.name} now has the digest {current.digest}."))


def _history(client: Client, options: argparse.Namespace) -> None:
    kept = client.session(options.session).history(options.name)
    _print_table(
        [("DIGEST", "DEPLOYED", "BYTES"), *((each.digest, each.time or "-", f"{each.bytes:,}") for each in kept)]
    )


def _load(client: Client, options: argparse.Namespace) -> None:
    from opserve_client._files.load import blobs_by_name, load
    from opserve_client._files.pairs import PairFile
    from opserve_client._files.value_column import ValueOptions
    from opserve_client._reader.parts import TextOptions

    if options.previous == options.name:
        raise ValueError("--previous must differ from the map's own name.")
    values = ValueOptions(options.value_dtype, options.value_shape, options.item_separator)
    if options.kind == "index" and (options.on_duplicate == "last" or values != ValueOptions()):
        raise ValueError("An index numbers its own keys, so it takes neither --on-duplicate last nor a type of value.")
    if options.frozen and options.kind != "index":
        raise ValueError("--frozen needs --kind index.")
    session = client.session(options.session)
    blobs = blobs_by_name(session)
    file = PairFile(
        options.file,
        options.key,
        options.value,
        TextOptions(options.encoding, options.quoting, options.separator, options.no_header, skip_blank_rows=True),
        kind=options.kind,
        key_dtype=options.key_dtype,
        values=values,
        live=blobs.get(options.name),
        skip_empty=options.skip_empty,
    )
    loaded = load(
        session,
        options.name,
        file,
        blobs,
        on_duplicate=options.on_duplicate,
        previous=options.previous,
        allow_empty=options.allow_empty,
        allow_new_key_type=options.key_dtype is not None,
        frozen=options.frozen,
    )
    skipped = f" Rows left out for an empty cell: {file.skipped:,}." if file.skipped else ""
    print(f"Loaded {loaded.size:,} keys ({_types(loaded)}) into {session.name}/{loaded.name}.{skipped}")


def _dump(client: Client, options: argparse.Namespace) -> None:
    from opserve_client._files.dump import dump

    path = None if options.file == "-" else Path(options.file)
    count = dump(client.session(options.session), options.name, path)
    if path:
        print(_printable(f"Wrote {count:,} keys to {path}."))


def _list(client: Client, options: argparse.Namespace) -> None:
    table: list[tuple[str, ...]]
    if options.session is None:
        table = [("SESSION", "CREATED", "TTL")]
        for session in client.sessions():
            table.append((session.name, session.created, f"{session.ttl_seconds:g} s" if session.ttl_seconds else "-"))
    else:
        table = [("BLOB", "KIND", "TYPE", "SIZE", "BYTES", "VERSION")]
        for blob in client.session(options.session).blobs():
            table.append((blob.name, blob.kind, _types(blob), f"{blob.size:,}", f"{blob.bytes:,}", blob.version))
    _print_table(table)


def _print_table(table: Sequence[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print(_printable("  ".join(map(str.ljust, row, widths)).rstrip()))


def _types(blob: BlobInfo) -> str:
    if blob.shape is not None:
        return f"{blob.dtype}{list(blob.shape)}"
    shape = "".join(f"[{size or 'null'}]" for size in blob.value_shape or ())
    return " to ".join(filter(None, (blob.key_dtype, blob.value_dtype))) + shape


def _printable(text: str) -> str:
    """Text from a file or a server must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _complain(message: str) -> None:
    print(f"opserve-client: {_printable(message)}", file=sys.stderr, flush=True)
