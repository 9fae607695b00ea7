"""Refusals as HTTP replies."""

from http import HTTPStatus

import orjson

from app.errors import WrongMethod, status_of
from app.http.exchange import Reply
from ops.errors import Refusal
from schemas.documents.replies import InferenceError, Problem

_LONGEST_FIELD = 400
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 408: [(b"connection", b"close")], 503: [(b"retry-after", b"1")]}


def is_inference(path: str) -> bool:
    return path == "/v2" or path.startswith("/v2/")


def refuse(refusal: Refusal, path: str) -> Reply:
    status = status_of(refusal)
    headers = _HEADERS.get(status, [])
    if isinstance(refusal, WrongMethod):
        headers = [(b"allow", ", ".join(refusal.allowed).encode())]
    # A body that is one value has the empty path, so the paths within it start with a dot.
    field = refusal.field and refusal.field.removeprefix(".")[:_LONGEST_FIELD]
    if is_inference(path):
        error = InferenceError(error=f"{field}: {refusal.detail}" if field else refusal.detail)
        return Reply(status, [orjson.dumps(error)], b"application/json", headers)
    title = HTTPStatus(status).phrase
    problem = Problem(type="about:blank", title=title, status=status, detail=refusal.detail, code=refusal.code)
    if field:
        problem["field"] = field
    return Reply(status, [orjson.dumps(problem)], b"application/problem+json", headers)
