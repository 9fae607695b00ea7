"""Write the pages that follow from the code: the operator reference and the settings."""

import json
from pathlib import Path
from typing import Any

from app.cli import show_default
from app.settings import Settings, flag_of
from docs.stubs import functions_stub
from ops.declare.operator import Operator
from ops.declare.parts import Example, Input
from ops.errors import listing
from ops.loading import load_registry
from ops.values.dtypes import ALL, BOOL, FLOATS, INTEGERS, NUMBERS
from schemas.documents.catalogue import describe_operator

OPERATORS = load_registry()
FAMILIES = OPERATORS.families
NOTICE = "<!-- Written by `make docs`. Change the code that it describes, not this page. -->"
_DTYPE_SETS = {
    ALL: "any dtype",
    INTEGERS: "integer",
    FLOATS: "float",
    NUMBERS: "numeric",
    NUMBERS + BOOL: "numeric or bool",
}


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _takes(declared: Input) -> str:
    if "tensor" not in declared.kinds or "map" in declared.kinds:
        return listing(declared.kinds)
    notes = [f"{declared.rank}-D"] * bool(declared.rank) + ["or rows"] * ("rows" in declared.kinds)
    return ", ".join(
        [_DTYPE_SETS.get(declared.dtypes, listing(declared.dtypes)), *notes, *["optional"] * declared.optional]
    )


def _argument_row(argument: dict[str, Any]) -> list[str]:
    types = argument.get("type", "scalar")
    takes = listing([f"`{name}`" for name in argument.get("enum", ())] or ([types] if type(types) is str else types))
    default = "Required." if argument["required"] else f"Default `{json.dumps(argument.get('default'))}`."
    return ["argument", f"`{argument['name']}`", takes, f"{argument['description']} {default}"]


def _example(example: Example) -> str:
    notes = [example.title, *([f"after the {example.after} example that saves"] if example.after else [])]
    answer = f"refused: ...{example.fails}..." if example.fails else f"gives {json.dumps(example.gives)}"
    return f"# {', '.join(notes)}\n{json.dumps(example.body)}\n# {answer}"


def _operator(operator: Operator) -> str:
    suffix = "_N" if operator.repeats else ""
    rows = [
        ["input", f"`{name}{suffix}`", _takes(declared), declared.doc] for name, declared in operator.inputs.items()
    ]
    rows += map(_argument_row, describe_operator(operator)["arguments"])
    for name, output in operator.outputs.items():
        rows.append(
            [
                "output",
                f"`{name}`",
                output.kind,
                output.doc + (f" Only with `{output.only_if}`." if output.only_if else ""),
            ]
        )
    examples = "\n\n".join(map(_example, operator.examples))
    return (
        f"### {operator.name}\n\n{operator.doc}\n\n{_table(['', 'Name', 'Type', ''], rows)}\n\n```text\n{examples}\n```"
    )


def operators_page() -> str:
    members = {family: [each for each in OPERATORS.values() if each.family == family] for family in FAMILIES}
    contents = [
        [family, ", ".join(f"[{each.name}](#{each.name.lower()})" for each in members[family])] for family in FAMILIES
    ]
    parts = [
        NOTICE,
        "# Operators",
        "Send an example to `POST /v1/ops/NAME`, with `?session=` if it names or saves a blob. "
        "[The API](api.md) has the forms of a value, and the departures from Caffe2.",
        _table(["Family", "Operators"], contents),
    ]
    for family, introduction in FAMILIES.items():
        parts += [f"## {family}", introduction, *map(_operator, members[family])]
    return "\n\n".join(parts) + "\n"


def settings_page() -> str:
    rows = [
        [
            f"`{flag_of(name)}`",
            "" if field.default in (None, False) else f"`{show_default(field.default)}`",
            str(field.description),
        ]
        for name, field in Settings.model_fields.items()
    ]
    introduction = (
        "Each flag is also a variable: `--max-body-bytes` is `OPSERVE_MAX_BODY_BYTES`. A flag wins over its variable. "
        "Sizes may be written as `64MiB`. API keys come only from [`OPSERVE_API_KEYS`](running.md#keys-and-tenants)."
    )
    return "\n\n".join([NOTICE, "# Settings and limits", introduction, _table(["Flag", "Default", ""], rows)]) + "\n"


def stub_page() -> str:
    return functions_stub(OPERATORS)


PAGES = {
    "operators.md": operators_page,
    "settings.md": settings_page,
    "../opserve/functions.pyi": stub_page,
}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (Path(__file__).parent / page).write_text(write(), encoding="utf-8")
