"""The click transform in polars, and its vocabularies in DuckDB. Each function leaves its result in `made`."""

import duckdb
import polars as pl

made = {}


def _logarithm(name):
    return pl.col(name).fill_null(0).clip(lower_bound=0).log1p()


def prepare(path, counts, ids, min_count):
    made.update(path=path, counts=counts, ids=ids, min_count=min_count, frame=pl.read_parquet(path))


def fit_polars():
    logs = pl.scan_parquet(made["path"])
    moments = logs.select(
        *(_logarithm(name).mean().alias(f"mean {name}") for name in made["counts"]),
        *(_logarithm(name).std(ddof=0).alias(f"deviation {name}") for name in made["counts"]),
    )
    counted = [logs.select(name).drop_nulls().group_by(name).len() for name in made["ids"]]
    ranked = [
        each.filter(pl.col("len") >= made["min_count"]).sort(["len", name], descending=[True, False])
        for name, each in zip(made["ids"], counted, strict=True)
    ]
    made["moments"], *made["polars"] = pl.collect_all([moments, *ranked])


def fit_duckdb():
    query = "SELECT {0} FROM read_parquet($1) WHERE {0} IS NOT NULL GROUP BY {0} HAVING count() >= $2"
    query += " ORDER BY count() DESC, {0}"
    parameters = [made["path"], made["min_count"]]
    made["duckdb"] = [duckdb.execute(query.format(name), parameters).to_arrow_table() for name in made["ids"]]


def vocabularies(peer):
    return [each[name].to_numpy() for name, each in zip(made["ids"], made[peer], strict=True)]


def plan_transform():
    """An Enum is polars's quickest look-up. As in opserve, 0 is missing and 1 unknown."""
    moments, ids = made["moments"].row(0, named=True), []
    for name, keys in zip(made["ids"], made["polars"], strict=True):
        position = pl.col(name).cast(pl.Enum(keys[name]), strict=False).to_physical().cast(pl.Int64)
        ids.append((position + 2).fill_null(pl.col(name).is_not_null().cast(pl.Int64)))
    dense = [(_logarithm(name) - moments[f"mean {name}"]) / moments[f"deviation {name}"] for name in made["counts"]]
    made["outputs"] = {"dense": pl.concat_arr(dense), "ids": pl.concat_arr(ids)}


def transform():
    made["result"] = made["frame"].select(**made["outputs"])


def take_result(step):
    return [column.to_numpy() for column in made.pop("result").gather_every(step)]


def write(target):
    pl.scan_parquet(made["path"]).select(**made["outputs"]).sink_parquet(target, compression="snappy")
