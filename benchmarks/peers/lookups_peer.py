"""The least that a team would write to look strings up: FastAPI, orjson and a dict for each column."""

import os
from pathlib import Path

import orjson
from fastapi import FastAPI, Request, Response

app = FastAPI()
MAPS = orjson.loads(Path(os.environ["BENCH_MAPS"]).read_bytes())


@app.post("/lookups")
async def lookups(request: Request):
    ids = {}
    for name, column in orjson.loads(await request.body()).items():
        find = MAPS[name].get
        ids[name] = [find(key, 0) for key in column]
    return Response(orjson.dumps(ids), media_type="application/json")


@app.get("/ready")
async def ready():
    return True
