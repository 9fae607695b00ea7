"""The names of sessions, pipelines and blobs."""

import re

from ops.errors import Invalid, quote

NAME_PATTERN = "^[A-Za-z0-9_-]{1,64}$"
MAX_BLOB_NAME = 256
_NAME = re.compile(NAME_PATTERN)


def check_name(name: str, what: str, field: str | None = None) -> str:
    if not _NAME.fullmatch(name):
        detail = f"A {what} name has 1 to 64 letters, digits, - or _; got {quote(name)}."
        raise Invalid(detail, field, code="invalid_name")
    return name


def check_blob_name(name: str, field: str | None = None) -> str:
    if not (0 < len(name) <= MAX_BLOB_NAME and name.isprintable()):
        detail = f"A blob name has 1 to {MAX_BLOB_NAME} printable characters; got {quote(name)}."
        raise Invalid(detail, field, code="invalid_name")
    return name
