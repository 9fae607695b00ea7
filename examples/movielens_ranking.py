"""Rank films for a user in one request, from live histories and side features, and check it in plain Python.

    python examples/movielens_ranking.py [FOLDER] [--url URL] [--reuse]

FOLDER holds ratings.csv and movies.csv from GroupLens (https://grouplens.org/datasets/movielens/).
Without one, the data is made up. It needs the client: pip install './client[files]'
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from opserve_client import Blob, Client, OpserveError, Rows, Session

LIKED, NEWEST, CANDIDATES, BEST, BATCH = 4, 50, 1000, 10, 1000
UNKNOWN_USER = -1


def step(op: str, inputs: dict[str, Any], outputs: dict[str, str], **args: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "args": args, "outputs": outputs}


PIPELINE = {
    "inputs": {"user": {"dtype": "int64", "shape": [1]}},
    "steps": [
        # The user's taste is the sum of the vectors of the films that they liked last.
        step("MapLookup", {"map": Blob("liked"), "keys": "user"}, {"values": "liked"}),
        step("MapLookup", {"map": Blob("vectors"), "keys": "liked"}, {"values": "liked_vectors"}, default=0),
        step("LengthsSum", {"data": "liked_vectors"}, {"out": "taste"}),
        # Films that they have rated are left out.
        step("MapLookup", {"map": Blob("seen"), "keys": "user"}, {"values": "seen"}),
        step("LengthsIsIn", {"values": Blob("candidates"), "other_values": "seen"}, {"mask": "is_seen"}),
        step("Not", {"x": "is_seen"}, {"out": "is_new"}),
        step("SplitRows", {"rows": Blob("candidates")}, {"values": "candidates"}),
        step("BooleanMask", {"data": "candidates", "mask": "is_new"}, {"masked_data": "new"}),
        step("MapLookup", {"map": Blob("vectors"), "keys": "new"}, {"values": "new_vectors"}, default=0),
        step("Mul", {"x": "new_vectors", "y": "taste"}, {"out": "products"}),
        step("ReduceSum", {"x": "products"}, {"out": "all_scores"}, axis=1),
        # Ties go to the earlier candidate, so an unknown user gets the most rated films.
        step("TopK", {"x": "all_scores"}, {"values": "scores", "indices": "best"}, k=BEST),
        step("Gather", {"data": "new", "indices": "best"}, {"out": "films"}),
        step("MapLookup", {"map": Blob("genres"), "keys": "films"}, {"values": "genres"}),
    ],
    "outputs": ["films", "scores", "genres"],
}


class Rating(NamedTuple):
    time: int
    user: int
    film: int
    stars: float


class Data(NamedTuple):
    # Oldest first.
    ratings: list[Rating]
    genres: dict[int, list[str]]
    vectors: dict[int, list[float]]
    # The most rated first.
    candidates: list[int]


def make_up_files(folder: Path) -> None:
    chance, films = random.Random(0), range(1, 3001, 2)
    genres = ["Action", "Comedy", "Crime", "Drama", "Film-Noir", "Romance", "Sci-Fi", "Western"]
    rows = [f'{film},"Film {film}, The",{"|".join(chance.sample(genres, chance.randint(1, 3)))}\n' for film in films]
    (folder / "movies.csv").write_text("".join(["movieId,title,genres\n", *rows]))
    rated = [(user, film) for user in range(1, 41) for film in chance.sample(films, chance.randint(1, 300))]
    rows = [f"{user},{film},{chance.randint(1, 10) / 2},{chance.randrange(10**9)}\n" for user, film in rated]
    (folder / "ratings.csv").write_text("".join(["userId,movieId,rating,timestamp\n", *rows]))


def read_table(path: Path, *columns: str) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if not set(columns) <= set(reader.fieldnames or ()):
            raise ValueError(f"{path.name} must be comma-separated, with the columns {', '.join(columns)}")
        return [cells for row in reader if any(cells := [row[column] for column in columns])]


def read_data(folder: Path) -> Data:
    rated = read_table(folder / "ratings.csv", "timestamp", "userId", "movieId", "rating")
    ratings = sorted(Rating(int(at), int(user), int(film), float(stars)) for at, user, film, stars in rated)
    listed = read_table(folder / "movies.csv", "movieId", "genres")
    genres = {int(film): names.split("|") if names else [] for film, names in listed}
    # A stand-in for trained vectors: each film's genres, with more weight where it has few. Sixteenths add up exactly.
    known = sorted({name for names in genres.values() for name in names})
    vectors = {
        film: [round(16 / len(names) ** 0.5) / 16 if name in names else 0.0 for name in known]
        for film, names in genres.items()
    }
    popular = Counter(rating.film for rating in ratings).most_common(CANDIDATES)
    return Data(ratings, genres, vectors, [film for film, _ in popular])


def load_side_features(session: Session, url: str, data: Data, folder: Path, scratch: Path) -> None:
    pq.write_table(pa.table({"key": list(data.vectors), "value": list(data.vectors.values())}), scratch / "v.parquet")
    loads = [
        ["genres", folder / "movies.csv", "--key", "movieId", "--value", "genres", "--item-separator", "|"],
        ["vectors", scratch / "v.parquet", "--value-dtype", "float32"],
    ]
    for arguments in loads:
        command = [sys.executable, "-m", "opserve_client", "load", "--url", url, session.name, *map(str, arguments)]
        if subprocess.run(command, check=False).returncode:
            sys.exit(1)
    session.put("candidates", Rows([data.candidates], np.int64))


def stream_ratings(session: Session, ratings: list[Rating]) -> None:
    for name in ("liked", "seen"):
        lists = {"key_dtype": "int64", "value_dtype": "int64", "value_shape": [None]}
        session.run("CreateMap", args=lists, save={"map": name})
    # One transaction, so that no ranking sees an event in one map and not in the other.
    steps = [
        step("MapAppend", {"map": Blob("seen"), "keys": "user", "values": "film"}, {}),
        step("GreaterEqual", {"x": "stars", "y": LIKED}, {"out": "is_liked"}),
        step("BooleanMask", {"data": "user", "mask": "is_liked"}, {"masked_data": "fan"}),
        step("BooleanMask", {"data": "film", "mask": "is_liked"}, {"masked_data": "liked"}),
        step("MapAppend", {"map": Blob("liked"), "keys": "fan", "values": "liked"}, {}, max_length=NEWEST),
    ]
    session.put_pipeline("rate", {"inputs": ["user", "film", "stars"], "steps": steps})
    started = time.perf_counter()
    for start in range(0, len(ratings), BATCH):
        _, users, films, stars = map(np.array, zip(*ratings[start : start + BATCH], strict=True))
        session.run_pipeline("rate", user=users, film=films, stars=stars)
    print(f"Streamed {len(ratings):,} ratings in batches of {BATCH:,}: {time.perf_counter() - started:.2f} s")


def rank_in_plain_python(data: Data, user: int) -> dict[str, list[Any]]:
    own = [rating for rating in data.ratings if rating.user == user]
    liked, seen = [each.film for each in own if each.stars >= LIKED][-NEWEST:], {each.film for each in own}
    taste = [sum(column) for column in zip(*(data.vectors[f] for f in liked if f in data.vectors), strict=True)]
    scores = {
        film: sum(a * b for a, b in zip(data.vectors.get(film, ()), taste, strict=False))
        for film in data.candidates
        if film not in seen
    }
    films = sorted(scores, key=lambda film: -scores[film])[:BEST]
    return {"films": films, "scores": [scores[f] for f in films], "genres": [data.genres.get(f, []) for f in films]}


def rank(session: Session, data: Data) -> None:
    users = [*sorted({rating.user for rating in data.ratings})[:25], UNKNOWN_USER]
    seconds = []
    for user in users:
        started = time.perf_counter()
        outputs = session.run_pipeline("rank", user=[user], idempotent=True)
        seconds.append(time.perf_counter() - started)
        answer = {name: output.tolist() for name, output in outputs.items()}
        if answer != rank_in_plain_python(data, user):
            sys.exit(f"MISMATCH: the films for user {user} differ from the plain computation.")
        if user in (users[0], UNKNOWN_USER):
            print(f"For user {user}:")
            for film, score, genres in zip(*answer.values(), strict=True):
                print(f"  {film:>6} {score:6.2f}  {genres}")
    print(f"A ranking takes {np.median(seconds) * 1000:.1f} ms")
    print(f"The rankings for {len(users)} users equal the plain computation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--reuse", action="store_true", help="use what an earlier run stored, as after a restart")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, Client(options.url, os.environ.get("OPSERVE_API_KEY")) as client:
        folder, session = options.folder or Path(scratch), client.session("films")
        if not options.folder:
            make_up_files(folder)
        try:
            data = read_data(folder)
        except (OSError, ValueError) as error:
            sys.exit(f"Cannot read the MovieLens files in {folder}: {error}")
        try:
            if not options.reuse:
                load_side_features(session, options.url, data, folder, Path(scratch))
                stream_ratings(session, data.ratings)
                session.put_pipeline("rank", PIPELINE)
            rank(session, data)
        except OpserveError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
