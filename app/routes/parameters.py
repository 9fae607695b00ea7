"""The parameters that several routes have."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import AfterValidator, WithJsonSchema

from schemas.documents.names import NAME_PATTERN, check_name

DEFAULT_PAGE, LARGEST_PAGE = 100, 1000

_SESSION = "The session that holds the stored blobs."


def _named_like_a_session(what: str, example: str) -> tuple[AfterValidator, WithJsonSchema]:
    schema = {"type": "string", "pattern": NAME_PATTERN, "examples": [example]}
    return AfterValidator(lambda name: check_name(name, what)), WithJsonSchema(schema)


SessionName = Annotated[str, Path(description=_SESSION), *_named_like_a_session("session", "demo")]
SessionQuery = Annotated[str | None, Query(description=_SESSION), *_named_like_a_session("session", "demo")]
PipelineName = Annotated[str, Path(), *_named_like_a_session("pipeline", "newest")]
DigestQuery = Annotated[str | None, Query(description="One of the last ten deployments, in place of the current one.")]
PageSize = Annotated[int, Query(ge=1, le=LARGEST_PAGE)]
Cursor = Annotated[str, Query(description="The `next` of the page before.")]
