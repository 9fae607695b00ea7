"""If-Match and If-None-Match."""

from collections.abc import Mapping

from app.errors import VersionMismatch
from ops.errors import quote

CONDITIONAL = ("If-Match", "If-None-Match")
GUARDS = frozenset({b"if-match", b"if-none-match", b"if-unmodified-since"})


def is_conditional(headers: Mapping[bytes, bytes]) -> bool:
    return not GUARDS.isdisjoint(headers)


def refuse_unsupported(headers: Mapping[bytes, bytes], method: str, supported: tuple[str, ...]) -> None:
    """A caller relies on its guard, so none is ignored. Only a read may answer in full all the same."""
    for name in ("If-Match",) if method == "GET" else (*CONDITIONAL, "If-Unmodified-Since"):
        if name not in supported and name.lower().encode() in headers:
            detail = f'This route does not take {name}; guard a blob with If-Match, or as {{"blob", "version"}}.'
            raise VersionMismatch(detail, code="condition_unsupported")


def _lists(header: bytes, version: str | None, *, weak: bool) -> bool:
    tags = [tag.strip() for tag in header.decode("latin-1").split(",")]
    named = [(tag.removeprefix("W/") if weak else tag).strip('"') for tag in tags]
    return version is not None and ("*" in tags or (version != "" and version in named))


def is_unmodified(headers: Mapping[bytes, bytes], version: str | None) -> bool:
    """Enforce If-Match, and say whether If-None-Match names the present version.

    `version` is None for what is not there, and empty for a session, which has no versions.
    """
    required, unwanted = headers.get(b"if-match"), headers.get(b"if-none-match")
    if required is not None and not _lists(required, version, weak=False):
        state = f"it is {quote(version)}" if version else "there is none"
        hint = "; a weak tag never matches, so leave out W/" if b"W/" in required else ""
        raise VersionMismatch(f"If-Match must name the present version, and {state}{hint}.")
    return unwanted is not None and _lists(unwanted, version, weak=True)


def require_conditions(headers: Mapping[bytes, bytes], version: str | None) -> None:
    if is_unmodified(headers, version):
        present = f"the present version, {quote(version)}" if version else "a session that exists"
        raise VersionMismatch(f"If-None-Match rules out {present}.")
