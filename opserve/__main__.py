"""`python -m opserve` is the `opserve` command."""

from app.cli import main

if __name__ == "__main__":
    main()
