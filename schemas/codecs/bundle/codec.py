"""A bundle: a manifest with the definition's outline, and a file for each constant."""

import itertools
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jiter
from typing_extensions import TypedDict

from ops.errors import Invalid, TooLarge, quote, unknown_name
from ops.pipeline.plan import locate
from ops.tables.tables import Map
from ops.values.operands import Value, spec_of
from ops.values.spec import LIST, Spec
from schemas.codecs.bundle.archive import MOST_FILES, Archive, damaged, write_archive
from schemas.codecs.bundle.digest import Outline, as_json, digest_of_outline, name_of, outline_of, plain, take_apart
from schemas.documents.reader import Reader, closed
from schemas.reading import Body, Limits, Reserve, Unreadable

FORMAT = 1
_MANIFEST, _SUFFIX = "manifest.json", ".arrows"
_LARGEST_MANIFEST_BYTES = 64 << 20
# How many times its bytes a manifest takes as Python objects, at most.
_MANIFEST_GROWTH = 64
# Past a size that does no harm, only a bomb unpacks to this many times its bytes.
_HARMLESS_BYTES, _MOST_GROWTH = 64 << 20, 200
_SHA256 = re.compile("[0-9a-f]{64}")


class Bundle(NamedTuple):
    # Its typed constants are values in memory. Steps that use equal ones share one object.
    definition: dict[str, Any]
    # Plain JSON about how it was made, which the digest leaves out.
    notes: dict[str, Any]
    digest: str


@closed
class _Manifest(TypedDict):
    format: int
    digest: str
    definition: Any
    notes: dict[str, Any]


_read_members = Reader(_Manifest)


def write_bundle(definition: Mapping[str, Any], notes: Mapping[str, Any], limits: Limits) -> bytes:
    from schemas.codecs.bundle.constants import write_constant

    outline, constants = take_apart(definition, limits)
    members = _Manifest(format=FORMAT, digest=digest_of_outline(outline), definition=outline, notes=plain(dict(notes)))
    manifest = as_json(members) + b"\n"
    _check_manifest_size(len(manifest))
    if len(constants) >= MOST_FILES:
        raise TooLarge(f"A bundle has at most {MOST_FILES} files; this one would have {len(constants) + 1}.")
    files = ((f"constants/{name}{_SUFFIX}", write_constant(value)) for name, value in constants.items())
    return write_archive(itertools.chain([(_MANIFEST, [manifest])], files))


def read_bundle(
    data: Body, limits: Limits, reserve: Reserve = lambda size: None, *, operators: Collection[str] | None = None
) -> Bundle:
    """Given the names of the `operators`, it refuses any other before it reads a constant."""
    archive = Archive(data, reserve)
    manifest, outline = _read_manifest(archive, limits, reserve)
    for number, step in enumerate(outline["steps"]):
        if operators is not None and step["op"] not in operators:
            raise locate(unknown_name("operator", step["op"], operators, "op"), f"steps[{number}]", None)
    uses = [
        (step["inputs"], name, source["constant"])
        for step in outline["steps"]
        for name, source in step["inputs"].items()
        if _is_constant(source)
    ]
    most_bytes = min(limits.values.max_bytes, max(_HARMLESS_BYTES, _MOST_GROWTH * len(data)))
    bounded = limits._replace(values=limits.values._replace(max_bytes=most_bytes))
    constants = _read_constants(archive, dict.fromkeys(constant for _, _, constant in uses), bounded, reserve)
    for inputs, name, constant in uses:
        inputs[name] = constants[constant]
    return Bundle(outline, manifest["notes"], manifest["digest"])


def _is_constant(source: object) -> bool:
    return type(source) is dict and "constant" in source


def _check_manifest_size(size: int) -> None:
    if size > _LARGEST_MANIFEST_BYTES:
        rule = f"A bundle's manifest is limited to {_LARGEST_MANIFEST_BYTES} bytes"
        raise TooLarge(f"{rule}; got {size}. A literal that has a dtype is kept outside it.")


def _read_manifest(archive: Archive, limits: Limits, reserve: Reserve) -> tuple[_Manifest, Outline]:
    _check_manifest_size(size := archive.size_of(_MANIFEST))
    reserve(_MANIFEST_GROWTH * size)
    text = archive.read(_MANIFEST)
    try:
        written = jiter.from_json(str(text, "utf-8-sig").encode(), catch_duplicate_keys=True)
    except ValueError as error:
        raise damaged(f"{_MANIFEST} is not UTF-8 JSON: {str(error)[:200]}") from None
    if type(written) is dict and type(found := written.get("format")) is int and found > FORMAT:
        detail = f"The bundle has format {quote(found)}, and this opserve reads format {FORMAT}; upgrade opserve."
        raise Invalid(detail, code="newer_format")
    try:
        manifest = _read_members(written)
        if manifest["format"] != FORMAT:
            raise Invalid(f"There is no format {quote(manifest['format'])}.")
        outline = outline_of(manifest["definition"], limits, _check_source)
    except Invalid as refusal:
        raise damaged(f"in {_MANIFEST}, {refusal}") from None
    if digest_of_outline(outline) != manifest["digest"]:
        raise damaged(
            "its definition was edited or its inputs reordered, so they do not have the digest that it states"
        )
    return manifest, outline


def _check_source(source: Any, field: str) -> Any:
    if _is_constant(source) and not (len(source) == 1 and _SHA256.fullmatch(str(source["constant"]))):
        raise Invalid("A constant is named by its SHA-256.", field)
    # Otherwise one pipeline could have two digests.
    if type(source) is dict and not source.keys().isdisjoint(("dtype", "keys")):
        raise Invalid("A typed constant has a file of its own.", field)
    return plain(source)


def _weight_of(constant: Value) -> int:
    """A Spec does not tell how long a map's lists are."""
    spec = spec_of(constant)
    if isinstance(constant, Map) and spec.value_shape == LIST:
        return spec.weight + Spec(constant.value_dtype, (constant.item_count,)).weight
    return spec.weight


def _read_constants(archive: Archive, names: Collection[str], limits: Limits, reserve: Reserve) -> dict[str, Value]:
    from schemas.codecs.bundle.constants import read_constant

    def check_total(size: int) -> None:
        if size > limits.values.max_bytes:
            raise TooLarge(f"A bundle of this size may unpack to {limits.values.max_bytes} bytes; got {size} or more.")

    check_total(sum(archive.size_of(name + _SUFFIX) for name in names))
    constants, weight = {}, 0
    for name in names:
        stream = archive.read(name + _SUFFIX)
        try:
            constants[name] = read_constant(stream, limits, reserve)
        except (Invalid, Unreadable) as refusal:
            raise damaged(f"in {name}{_SUFFIX}, {refusal}") from None
        # A stream may have a compression of its own.
        check_total(weight := weight + _weight_of(constants[name]))
        if name_of(constants[name]) != name:
            raise damaged(f"{name}{_SUFFIX} does not hold the value that it is named for")
    return constants
