"""Seeded fuzzing of the scanner of `records` and wide `inputs`, against the general parser."""

import json
import random

from app.settings import Settings
from ops.errors import Refusal
from ops.pipeline.run import Run
from ops.values.frames import Frame
from schemas.codecs.json.reading import read_json, read_json_run
from schemas.codecs.json.writing import write_json
from schemas.documents import requests
from schemas.documents.reader import Reader
from schemas.forms.pipelines import read_pipeline
from schemas.forms.records import RecordList
from schemas.forms.values import read_operand, write_value
from tests.operators import OPERATORS
from tests.schemas.test_decoders import mutated, unlimited

LIMITS = Settings().limits
NAMES = ["a", "b", "é", "a much longer name"]
PALETTES = [[1, -7], [2**53 + 1, 3], [0.5, 2], ["x", "é\n", ""], ["7", "10"], [True], [2**64 - 1]]
PALETTES += [[[1, 2], [], [3]], [["x"], ["y", None]], [[1, 2], [3, 4]], [1, "x"], [1, [1]], [[[1]]]]
TYPES = [
    {"dtype": dtype, "shape": shape}
    for dtype in ("int64", "float32", "string")
    for shape in ([None], [None], [None, None], [None, 2])
]
read_call = Reader(requests.PipelineCall)


def plan_for(chance):
    inputs = chance.choice(
        [NAMES, dict.fromkeys(NAMES, chance.choice(TYPES)), {name: chance.choice(TYPES) for name in NAMES}]
    )
    op, more = chance.choice([("IsMissing", {}), ("FillMissing", {"value": "same"}), ("Not", {})])
    steps = [
        {"op": op, "inputs": {"x": name} | dict.fromkeys(more, name), "outputs": {"out": f"{name}!"}} for name in NAMES
    ]
    outputs = [f"{name}!" for name in NAMES] + chance.choice([[], NAMES])
    return read_pipeline({"inputs": inputs, "steps": steps, "outputs": outputs}, "", OPERATORS, LIMITS)


def some_body(chance):
    shared, rows = chance.choice([None, chance.choice(PALETTES)]), chance.choice([1, 2, 5])
    gaps = chance.choice([[], [], [None]])
    columns = {name: chance.choices((shared or chance.choice(PALETTES)) + gaps, k=rows) for name in NAMES}
    if chance.random() < 0.4:
        body = {"inputs": columns}
    else:
        kept = chance.choice([1, 1, 0.7])
        body = {
            "records": [
                {name: columns[name][row] for name in chance.sample(NAMES, 4) if chance.random() < kept}
                for row in range(rows)
            ]
        }
    return json.dumps(
        body, **chance.choice([{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}])
    ).encode()


def outcome(plan, read, body):
    try:
        call = read_call(read(body, LIMITS, unlimited))
        frame = call.get("records")
        frame = frame if "records" not in call or isinstance(frame, Frame) else RecordList(frame)
        inputs = {
            name: read_operand(value, f"inputs.{name}", LIMITS.values) for name, value in call.get("inputs", {}).items()
        }
        outputs = Run(plan, inputs, LIMITS.results, frame=frame).outputs()
    except Refusal:
        return None
    return b"".join(write_json({name: write_value(value) for name, value in outputs.items()}))


def test_scanned_columns_give_what_parsed_ones_give():
    chance, scanned, answered = random.Random(0), 0, 0
    for number in range(300):
        # Each plan meets many bodies, so a program compiled for one is tried on others.
        plan = plan_for(random.Random(number))
        for _ in range(12):
            body = some_body(chance)
            scanned += isinstance(read_json_run(body, LIMITS, unlimited).get("records"), Frame)
            expected = outcome(plan_for(random.Random(number)), read_json, body)
            answered += expected is not None
            assert outcome(plan, read_json_run, body) == expected, (number, body)
    assert scanned > 2000
    assert answered > 300


def test_a_broken_body_is_refused_or_read_alike():
    chance, answered = random.Random(0), 0
    steps = [{"op": "IsMissing", "inputs": {"x": "a"}}]
    plan = read_pipeline({"inputs": NAMES, "steps": steps, "outputs": NAMES}, "", OPERATORS, LIMITS)
    for _ in range(15_000):
        body = mutated(chance, some_body(chance), b'[]{},:"\\ -.e01an\0\xc3')
        expected = outcome(plan, read_json, body)
        answered += expected is not None
        assert outcome(plan, read_json_run, body) == expected, body
    assert answered > 200
