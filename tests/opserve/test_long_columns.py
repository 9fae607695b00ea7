"""Long columns, dictionaries and wide pipelines take short cuts, which must not show."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opserve.functions as F
from opserve import Index, Invalid, Pipeline, column

WORDS = ["", "a", "Noir", "eight by", "nine byte", "twelve bytes", "é" * 3, None]


@pytest.mark.parametrize("count", [1, 5, 3000, 20_000])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "string"])
def test_gaps_are_filled_and_columns_stacked(count, dtype):
    chance, value = random.Random(count), str if dtype == "string" else int
    data = {name: [chance.choice([None, value(chance.randrange(100))]) for _ in range(count)] for name in "abcd"}
    table = pa.table({name: pa.array(each).cast(dtype) for name, each in data.items()})
    filled = [F.FillMissing(column(name, dtype), value(number)) for number, name in enumerate(data)]
    outputs = Pipeline.of(wide=F.Stack(*filled, axis=1), tall=F.Stack(*filled), some=F.Stack(*filled[::-2], axis=-1))(
        table
    )
    rows = [[value(n) if x is None else x for n, x in enumerate(row)] for row in zip(*data.values(), strict=True)]
    assert outputs["wide"].tolist() == outputs["tall"].T.tolist() == rows
    assert outputs["some"].tolist() == [row[::-2] for row in rows]


def coded(words):
    """With an entry that no row uses, and a null among both the entries and the codes."""
    entries = ["unused", *WORDS, "a string too long for a view"]
    codes = [None if word is None and row % 2 else entries.index(word) for row, word in enumerate(words)]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), entries)


@pytest.mark.parametrize(
    "encode", [coded, lambda words: pa.array(words, pa.string_view())], ids=["dictionary", "views"]
)
@pytest.mark.parametrize("long", [[], ["a string too long for a view"]])
def test_encoded_strings_give_what_plain_ones_do(encode, long):
    words, x = random.Random(0).choices(WORDS + long, k=2000), column("x", "string")
    index = Index.of(np.array(["a", "nine byte", ""], object), frozen=True)
    pipeline = Pipeline.of(
        id=F.VocabularyLookup(index, x, padding=True, unknown_buckets=5),
        lower=F.StringLower(F.FillMissing(x, "?")),
        gap=F.IsMissing(x),
        learnt=F.Categorify(x),
    )
    plain, encoded = pa.table({"x": words}).slice(3), pa.table({"x": encode(words)}).slice(3)
    assert pipeline.fit(encoded).transform(encoded) == pipeline.fit(plain).transform(plain)


def test_only_an_entry_that_a_row_uses_is_refused():
    pipeline = Pipeline.of(y=F.Cast(column("x", "string"), to="int8"))
    assert pipeline(x=pa.DictionaryArray.from_arrays([1, 1, 1], ["x", "7"]))["y"].tolist() == [7, 7, 7]
    with pytest.raises(Invalid) as refusal:
        pipeline(x=pa.DictionaryArray.from_arrays([1, 1, 0], ["x", "7"]))
    assert refusal.value.field == "inputs.x[2]"


def test_bytes_that_are_not_text_get_into_no_vocabulary(tmp_path):
    table = pa.table({"x": pa.array([b"a", b"\xff"]).view(pa.string())})
    pq.write_table(table, tmp_path / "a.parquet")
    for data in (table, tmp_path / "a.parquet"):
        with pytest.raises(ValueError, match="UTF"):
            Pipeline.of(y=F.Categorify(column("x", "string"))).fit(data)


def test_a_null_entry_that_no_row_uses_is_no_gap():
    x = pa.array(["7", "7", "7", None]).dictionary_encode(null_encoding="encode").slice(0, 3)
    assert Pipeline.of(y=column("x", "string") == "7")(x=x)["y"].tolist() == [True] * 3


@pytest.mark.parametrize("distinct", [5, 3000, 10**6])
def test_a_long_column_of_repeats_is_looked_up_as_each_string_is(distinct):
    chance = random.Random(distinct)
    forms = ["{}", "{}\0", "eight by{}", "sixteen bytes ok{}", "{:é>8}"]
    words = [chance.choice([None, "", *forms]) for _ in range(40_000)]
    words = [word and word.format(chance.randrange(distinct)) for word in words]
    ids = {word: 2 + n for n, word in enumerate(dict.fromkeys(filter(None, words[:5000])))}
    index = Index.of(np.array(list(ids), object), frozen=True)
    for chosen in (words, [word for word in words if word is not None]):
        got = Pipeline.of(id=F.VocabularyLookup(index, column("x", "string"), padding=True))(x=pa.array(chosen))["id"]
        assert got.tolist() == [0 if word is None else ids.get(word, 1) for word in chosen]
