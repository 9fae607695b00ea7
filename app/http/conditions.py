"""If-Match and If-None-Match. A caller relies on its guard, so none is ignored."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import Header
from pydantic import BaseModel, ConfigDict, Field

from app.errors import VersionMismatch
from ops.errors import quote

GUARDS = frozenset({b"if-match", b"if-none-match", b"if-unmodified-since"})


class Conditions(BaseModel):
    """A version is None for what is not there, and empty for a session, which has no versions."""

    model_config = ConfigDict(frozen=True)

    if_match: str | None = Field(None, description="Go ahead only at this version, as the ETag gave it; `*` for any.")
    if_none_match: str | None = Field(
        None, description="Go ahead only at another version; `*` for only if there is none."
    )

    def __bool__(self) -> bool:
        return self.if_match is not None or self.if_none_match is not None

    def is_unmodified(self, version: str | None) -> bool:
        """Enforce If-Match, and say whether If-None-Match names the present version."""
        if self.if_match is not None and not _lists(self.if_match, version, weak=False):
            state = f"it is {quote(version)}" if version else "there is none"
            hint = "; a weak tag never matches, so leave out W/" if "W/" in self.if_match else ""
            raise VersionMismatch(f"If-Match must name the present version, and {state}{hint}.")
        return self.if_none_match is not None and _lists(self.if_none_match, version, weak=True)

    def require(self, version: str | None) -> None:
        if self.is_unmodified(version):
            present = f"the present version, {quote(version)}" if version else "a session that exists"
            raise VersionMismatch(f"If-None-Match rules out {present}.")


NO_CONDITIONS = Conditions.model_validate({})
# An endpoint takes them as `conditions: Guarded`.
Guarded = Annotated[Conditions, Header()]


def read_conditions(headers: Mapping[bytes, bytes], method: str, *, supported: bool) -> Conditions:
    # A read that is answered in full does no harm, unless the caller asked for one version.
    refused = [] if supported else ["If-Match"]
    if method != "GET":
        refused += ["If-Unmodified-Since"] if supported else ["If-None-Match", "If-Unmodified-Since"]
    for name in refused:
        if name.lower().encode() in headers:
            detail = f'This route does not take {name}; guard a blob with If-Match, or as {{"blob", "version"}}.'
            raise VersionMismatch(detail, code="condition_unsupported")
    given = {name.decode().replace("-", "_"): headers[name].decode("latin-1") for name in GUARDS.intersection(headers)}
    return Conditions.model_validate(given)


def _lists(header: str, version: str | None, *, weak: bool) -> bool:
    tags = [tag.strip() for tag in header.split(",")]
    named = [(tag.removeprefix("W/") if weak else tag).strip('"') for tag in tags]
    return version is not None and ("*" in tags or (version != "" and version in named))
