"""Each user's ten best unseen movies, by genre, in one request: python examples/top_ten.py [URL [FOLDER]]

FOLDER holds movies.csv and ratings.csv from MovieLens (https://grouplens.org/datasets/movielens/). Without one, the
data is made up. Every answer is checked against plain Python.
"""

import random
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv

import opserve
import opserve.functions as F
from opserve_client import Client, Index, Rows

GENRES = [
    "Action",
    "Adventure",
    "Animation",
    "Children",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Horror",
    "Romance",
    "Thriller",
]


def pipeline() -> dict[str, Any]:
    history, candidates = (opserve.column(name, "int64", [None, None]) for name in ("history", "candidates"))
    # Row 0 of the stored genres is for unknown movies, and id 0 of a genre for those that are not listed.
    pieces = F.StringSplit({"blob": "genres"}, separator="|")
    vectors = F.MultiHot(F.VocabularyLookup({"blob": "genre_ids"}, pieces), size=len(GENRES), skip=1)
    taste = F.SparseLengthsMean(vectors, F.VocabularyLookup({"blob": "movies"}, history))
    unseen = F.BooleanMask(candidates, ~F.LengthsIsIn(candidates, history))
    offered = F.Gather(vectors, F.VocabularyLookup({"blob": "movies"}, unseen))
    scores = F.ReduceSum(offered * F.Reshape(taste, shape=[-1, 1, len(GENRES)]), axis=2)
    best = F.TopK(scores, k=10)
    return opserve.Pipeline.of(movies=F.GatherElements(unseen, best.indices), scores=best.values).definition


def plain(history: list[int], candidates: list[int], genres: dict[int, str]) -> list[int]:
    def listed(movie: int) -> set[str]:
        return set(genres.get(movie, "").split("|")).intersection(GENRES)

    liked = Counter(genre for movie in history for genre in listed(movie))
    # As Caffe2 takes a mean in float32.
    taste = {genre: float(np.float32(count) * (1 / np.float32(len(history)))) for genre, count in liked.items()}
    unseen = [movie for movie in candidates if movie not in history]
    return sorted(unseen, key=lambda movie: -np.float32(sum(taste.get(genre, 0) for genre in listed(movie))))[:10]


def read_data(folder: Path) -> tuple[dict[int, str], list[list[int]]]:
    movies, ratings = (pyarrow.csv.read_csv(folder / name) for name in ("movies.csv", "ratings.csv"))
    histories = defaultdict(list)
    for user, movie in zip(ratings["userId"].to_pylist(), ratings["movieId"].to_pylist(), strict=True):
        histories[user].append(movie)
    return dict(zip(movies["movieId"].to_pylist(), movies["genres"].to_pylist(), strict=True)), [*histories.values()]


def make_up_data(chance: random.Random) -> tuple[dict[int, str], list[list[int]]]:
    genres = {7 * number: "|".join(chance.sample([*GENRES, "IMAX"], chance.randint(1, 4))) for number in range(1, 500)}
    return genres, [chance.sample(list(genres), chance.randint(1, 200)) for _ in range(40)]


def main(url: str = "http://127.0.0.1:8000", folder: str = "") -> None:
    chance = random.Random(0)
    genres, histories = read_data(Path(folder)) if folder else make_up_data(chance)
    candidates = [chance.sample(list(genres), min(200, len(genres))) for _ in histories]
    # A user with no history, one with three candidates of which one is seen and one unknown, and one with none.
    histories += [[], histories[0], histories[0]]
    candidates += [candidates[0], [histories[0][0], -1, candidates[0][0]], []]
    with Client(url) as client:
        session = client.session("top_ten")
        session.put("movies", Index(np.array(list(genres)), frozen=True))
        session.put("genres", np.array(["", *genres.values()]))
        session.put("genre_ids", Index(np.array(GENRES), frozen=True))
        session.put_pipeline("rank", pipeline())
        best = session.run_pipeline("rank", history=Rows(histories), candidates=Rows(candidates))["movies"].tolist()
    if best != [plain(*user, genres) for user in zip(histories, candidates, strict=True)]:
        sys.exit("MISMATCH: the movies differ from the plain computation.")
    print(f"The best movies of {len(best)} users equal the plain computation. The first user's: {best[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
