"""Turn MovieLens histories into model input with opserve, and check each answer in plain Python.

    python examples/movielens.py [FOLDER] [--url URL] [--reuse]

FOLDER holds ratings.csv, tags.csv and links.csv from GroupLens (https://grouplens.org/datasets/movielens/).
Without one, the data is made up. Only the standard library is needed.
"""

import argparse
import csv
import json
import math
import os
import random
import sys
import time
import urllib.error
import urllib.request
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

SESSION = "/v1/sessions/movielens"
PIPELINE = json.loads(Path(__file__).with_name("features.json").read_text())
LIKED, NEWEST, FIRST_TAGS, WIDTH = 4, 50, 5, 8


@dataclass
class Data:
    """Each user's events, oldest first."""

    imdb_ids: dict[int, int]
    ratings: list[list[tuple[int, float]]]
    tags: list[list[tuple[int, str]]]


def read_table(path: Path, *columns: str) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if any(row)] or [[]]
    if not set(columns) <= set(header) or any(len(row) != len(header) for row in rows):
        sys.exit(f"{path} must be comma-separated as GroupLens ships it, with the columns {', '.join(columns)}.")
    return [[row[header.index(column)] for column in columns] for row in rows]


def read_data(folder: Path) -> Data:
    ratings, tags = defaultdict(list), defaultdict(list)
    rated = read_table(folder / "ratings.csv", "timestamp", "userId", "movieId", "rating")
    for _, user, movie, rating in sorted(rated, key=lambda row: int(row[0])):
        ratings[int(user)].append((int(movie), float(rating)))
    tagged = read_table(folder / "tags.csv", "timestamp", "userId", "movieId", "tag")
    for _, user, movie, tag in sorted(tagged, key=lambda row: int(row[0])):
        tags[int(user)].append((int(movie), tag))
    users = sorted(ratings.keys() | tags.keys())
    links = {int(movie): int(imdb) for movie, imdb in read_table(folder / "links.csv", "movieId", "imdbId")}
    return Data(links, [ratings[user] for user in users], [tags[user] for user in users])


def make_up_data() -> Data:
    chance = random.Random(0)
    movies, words = range(1, 2001), ["noir", "funny", "slow", "café", "twist ending"]
    return Data(
        {movie: 100_000 + 7 * movie for movie in movies if movie % 50},
        [[(m, chance.randint(1, 10) / 2) for m in chance.sample(movies, chance.randrange(300))] for _ in range(200)],
        [[(chance.choice(movies), chance.choice(words)) for _ in range(chance.randrange(5))] for _ in range(200)],
    )


def embedding(row: int) -> list[float]:
    """A stand-in for trained weights."""
    return [(row * (column + 3) % 17 - 8) / 8 for column in range(WIDTH)]


def send(url: str, method: str, path: str, body: object, title: str) -> Any:
    key = os.environ.get("OPSERVE_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    request = urllib.request.Request(url + path, json.dumps(body).encode(), headers, method=method)
    started = time.perf_counter()
    try:
        with urllib.request.urlopen(request) as response:
            text = response.read()
    except urllib.error.HTTPError as error:
        sys.exit(f"{title}: {error.read().decode()}")
    except urllib.error.URLError as error:
        sys.exit(f"No server answers at {url} ({error.reason}). Start one with `make run`.")
    print(f"{title}: {(time.perf_counter() - started) * 1000:.1f} ms")
    return json.loads(text)


def run(url: str, path: str, inputs: dict[str, Any], title: str) -> dict[str, Any]:
    outputs = send(url, "POST", path, {"inputs": inputs}, title)["outputs"]
    return {name: tensor["data"] for name, tensor in outputs.items()}


def store(url: str, data: Data) -> None:
    movies = list(data.imdb_ids)
    blobs = {
        "links": {"keys": movies, "values": list(data.imdb_ids.values())},
        # Row 0 of the table is for padding.
        "movie_rows": {"keys": movies, "values": list(range(1, len(movies) + 1))},
        "embeddings": {"dtype": "float32", "data": [embedding(row) for row in range(len(movies) + 1)]},
        "tag_ids": {"key_dtype": "string", "keys": []},
    }
    for name, value in blobs.items():
        send(url, "PUT", f"{SESSION}/blobs/{name}", value, f"store {name}")
    send(url, "PUT", f"{SESSION}/pipelines/features", PIPELINE, "store the pipeline")


def movies_of(events: list[list[tuple[int, Any]]]) -> dict[str, Any]:
    return {"rows": [[movie for movie, _ in row] for row in events]}


def cut(values: list[Any], lengths: list[int]) -> list[list[Any]]:
    rest = iter(values)
    return [list(islice(rest, length)) for length in lengths]


def check(agrees: bool, what: str) -> None:
    if not agrees:
        sys.exit(f"MISMATCH: {what} differ from the plain computation.")
    print(f"  {what} equal the plain computation")


def merge_and_look_up(url: str, data: Data) -> None:
    lists = {"values_0": movies_of(data.ratings), "values_1": movies_of(data.tags)}
    merged = run(url, "/v1/ops/MergeIdLists", lists, "merge rated and tagged movies")
    keys = {"map": {"blob": "links"}, "keys": merged["merged_values"]}
    found = run(url, "/v1/ops/MapLookup?session=movielens", keys, "look them up in links")
    expected = [
        [data.imdb_ids.get(movie, -1) for movie in sorted({event[0] for event in [*rated, *tagged]})]
        for rated, tagged in zip(data.ratings, data.tags, strict=True)
    ]
    what = f"{len(found['values'])} IMDb ids of {len(expected)} users"
    check(cut(found["values"], merged["merged_lengths"]) == expected, what)


def make_features(url: str, data: Data) -> None:
    inputs: dict[str, list[Any]] = {
        "lengths": [len(row) for row in data.ratings],
        "movies": [movie for row in data.ratings for movie, _ in row],
        "ratings": [rating for row in data.ratings for _, rating in row],
        "tag_lengths": [len(row) for row in data.tags],
        "tags": [tag for row in data.tags for _, tag in row],
    }
    got = run(url, f"{SESSION}/pipelines/features/run", inputs, "run the stored pipeline")

    row_of = {movie: row for row, movie in enumerate(data.imdb_ids, 1)}
    histories = [[row_of[m] for m, rating in row if rating >= LIKED and m in row_of][-NEWEST:] for row in data.ratings]
    padded = [row for history in histories for row in history + [0] * (NEWEST - len(history))]
    check(got["history"] == padded and got["mask"] == [row > 0 for row in padded], f"{len(histories)} padded histories")
    means = [sum(embedding(row)[c] for row in rows) / max(len(rows), 1) for rows in histories for c in range(WIDTH)]
    pairs = zip(got["taste"], means, strict=True)
    check(all(math.isclose(a, b, abs_tol=1e-6) for a, b in pairs), f"{len(histories)} pooled vectors")
    vocabulary = {tag: number for number, tag in enumerate(dict.fromkeys(inputs["tags"]), 1)}
    check(got["tag_ids"] == [vocabulary[tag] for tag in inputs["tags"]], f"the ids of {len(vocabulary)} distinct tags")
    first_tags = [([vocabulary[tag] for _, tag in row] + [0] * FIRST_TAGS)[:FIRST_TAGS] for row in data.tags]
    check(cut(got["first_tags"], [FIRST_TAGS] * len(first_tags)) == first_tags, "the padded tags")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--reuse", action="store_true", help="use what an earlier run stored, as after a restart")
    options = parser.parse_args()
    try:
        data = read_data(options.folder) if options.folder else make_up_data()
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the MovieLens files in {options.folder}: {error}")
    if not options.reuse:
        store(options.url, data)
    merge_and_look_up(options.url, data)
    make_features(options.url, data)


if __name__ == "__main__":
    main()
