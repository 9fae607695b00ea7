"""The `opserve` command."""

import argparse
import gc
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ByteSize

from app.errors import StartupError
from app.settings import KEYS_VARIABLE, Settings, flag_of, read_settings, split_names
from ops.errors import PluginError, Refusal

_EPILOG = f"""Each option is also a variable: --max-body-bytes is OPSERVE_MAX_BODY_BYTES. Sizes may be written as 64MiB.

API keys come only from the environment, and callers send one as "Authorization: Bearer KEY":
  {KEYS_VARIABLE}=tenant:key,tenant:another-key:read

Once it runs, open /docs in a browser to try every operator."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StartupError(f"{message} (see --help)")


def show_default(value: Any) -> str:
    return value.human_readable().replace(".0", "") if isinstance(value, ByteSize) else str(value)


def _parser(add_commands: Callable[[Any], None]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="opserve",
        usage="opserve [options] [command]",
        description="Fit a feature transform, make a training set with it, and serve it over HTTP.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"opserve {version('opserve')}")
    for name, field in Settings.model_fields.items():
        text = str(field.description).replace("%", "%%")
        if field.annotation is bool:
            parser.add_argument(flag_of(name), action="store_const", const=True, help=text)
        else:
            default = "" if field.default is None else f" Default: {show_default(field.default)}."
            parser.add_argument(flag_of(name), metavar=name.rpartition("_")[2].upper(), help=text + default)
    commands = parser.add_subparsers(
        dest="command", title="commands (without one, it serves)", metavar="", prog="opserve"
    )
    add_commands(commands)
    summary = "Copy every session to another store and verify it. Servers may go on using the source."
    copy = commands.add_parser("copy", help=summary, description=summary)
    copy.add_argument("source", help="The store to read, as a URL like that of --store.")
    copy.add_argument("target", help="The store to fill. For a backup, a new sqlite:/// file.")
    for flag in ("--replicated-store", "--allow-volatile-store"):
        copy.add_argument(
            flag, action="store_const", const=True, default=argparse.SUPPRESS, help="As for serving, for the target."
        )
    commands.add_parser("compile", help="Compile the kernels now, so that the first start is quick.")
    return parser


def _copy(source_url: str, target_url: str, settings: Settings) -> None:
    from app.store.backends.connect import connect
    from app.store.copying import copy_sessions

    # A busy source or target is no reason to give up a long copy.
    patience = max(settings.store_timeout, 30)
    source = connect(source_url, patience, allow_volatile=True, as_source=True)
    target = connect(
        target_url, patience, allow_volatile=settings.allow_volatile_store, replicated=settings.replicated_store
    )
    count = 0
    for session_key, heads in copy_sessions(source, target):
        count, size = count + 1, sum(head.content_bytes for head in heads.values())
        print(
            f"{session_key}: {len(heads)} blobs and pipelines, {size} bytes",
            flush=True,
        )
    source.close()
    target.close()
    print(f"Copied and verified {count} session(s) from {source.description} to {target.description}.")


def run_command(add_commands: Callable[[Any], None]) -> None:
    """The commands that are added give their `run`, which takes the flags and the plug-ins."""
    try:
        flags = _parser(add_commands).parse_args()
        given = {name: value for name in Settings.model_fields if (value := getattr(flags, name)) is not None}
        settings = read_settings(given, flag_of)
        if settings.plugins:
            # A command, unlike `python`, does not look for modules in the working folder.
            sys.path.append(str(Path.cwd()))
        if "run" in flags:
            flags.run(flags, split_names(settings.plugins))
            return
        if flags.command == "copy":
            _copy(flags.source, flags.target, settings)
            return
        # Importing makes no garbage, so collecting would only slow the start. The worker turns it on again.
        gc.disable()
        # Imported late, so that --help and a bad setting answer at once.
        from app.server import serve, warm_up

        if flags.command == "compile":
            warm_up(settings)
        else:
            serve(settings)
    except (StartupError, PluginError, Refusal) as error:
        sys.exit(f"opserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
