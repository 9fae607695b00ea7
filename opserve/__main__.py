"""`python -m opserve` is the `opserve` command."""

from app.cli import run_command
from opserve._commands import add_commands


def main() -> None:
    run_command(add_commands)


if __name__ == "__main__":
    main()
