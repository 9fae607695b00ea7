"""A plain FastAPI service: `async def` routes, with list models in and out."""

import numpy as np
import plain
from fastapi import FastAPI
from pydantic import create_model
from signatures import SIGNATURES

_LISTS = {"FP32": list[float], "INT32": list[int], "INT64": list[int], "BOOL": list[bool]}
_DTYPES = {"FP32": np.float32, "INT32": np.int32, "INT64": np.int64}

app = FastAPI()


def add_route(name, inputs, outputs):
    body_model = create_model("Body", **{field: _LISTS[kind] for field, kind in inputs.items()})
    reply_model = create_model("Reply", **{field: _LISTS[kind] for field, kind in outputs.items()})
    compute = getattr(plain, name)

    @app.post(f"/{name}")
    async def route(body: body_model) -> reply_model:
        results = compute({field: np.array(getattr(body, field), _DTYPES[kind]) for field, kind in inputs.items()})
        return reply_model.model_construct(**dict(zip(outputs, map(np.ndarray.tolist, results), strict=True)))


for model, signature in SIGNATURES.items():
    add_route(model, *signature)


@app.get("/ready")
async def ready() -> bool:
    return True
