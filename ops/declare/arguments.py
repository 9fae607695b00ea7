"""Annotations for operator arguments, which are read by the same rules as elements."""

from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from ops.errors import Invalid, listing, quote
from ops.values.dtypes import BOUNDS, parse_dtype
from ops.values.scalars import EXACT_INTEGERS, read_integer, read_scalar

_MOST_INTEGERS = 64


@dataclass(frozen=True)
class Argument:
    """Any scalar. Subclasses narrow `read` and say in `schema` what they take."""

    doc: str

    def read(self, written: object) -> Any:
        if written is None or isinstance(written, int | float | str):
            return written
        raise Invalid(f"A number, boolean or string is needed; got {quote(written)}.")

    def read_at(self, written: object, field: str) -> Any:
        try:
            return self.read(written)
        except Invalid as refusal:
            refusal.field = field
            raise

    def schema(self) -> dict[str, Any]:
        numbers = [{"type": "integer", "format": "int64"}, {"type": "number", "format": "double"}]
        return {"anyOf": [*numbers, {"type": "boolean"}, {"type": "string"}, {"type": "null"}]}

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.read)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**self.schema(), "description": self.doc}


@dataclass(frozen=True)
class Integer(Argument):
    low: int = BOUNDS["int64"][0]
    high: int = BOUNDS["int64"][1]

    def read(self, written: object) -> int:
        number = read_integer(written)
        if not self.low <= number <= self.high:
            raise Invalid(f"An integer from {self.low} to {self.high} is needed; got {quote(number)}.")
        return number

    def schema(self) -> dict[str, Any]:
        bounds = {"minimum": self.low, "maximum": self.high}
        return {"type": "integer", "format": "int64", **{k: v for k, v in bounds.items() if abs(v) < EXACT_INTEGERS}}


@dataclass(frozen=True)
class IntegerOrNull(Integer):
    def read(self, written: object) -> Any:
        return None if written is None else super().read(written)

    def schema(self) -> dict[str, Any]:
        return super().schema() | {"type": ["integer", "null"]}


@dataclass(frozen=True)
class Integers(Integer):
    """A short array, such as a shape."""

    def read(self, written: object) -> Any:
        if not isinstance(written, list) or len(written) > _MOST_INTEGERS:
            raise Invalid(f"An array of at most {_MOST_INTEGERS} integers is needed; got {quote(written)}.")
        return tuple(map(super().read, written))

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": super().schema()}


@dataclass(frozen=True)
class Text(Argument):
    shortest: int = 0
    longest: int = 1024

    def read(self, written: object) -> str:
        text = str(read_scalar(written, "string"))
        if not self.shortest <= len(text) <= self.longest:
            raise Invalid(f"A string of {self.shortest} to {self.longest} characters is needed; got {quote(text)}.")
        return text

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "minLength": self.shortest, "maxLength": self.longest}


@dataclass(frozen=True)
class Flag(Argument):
    def read(self, written: object) -> bool:
        return bool(read_scalar(written, "bool"))

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class DTypeName(Argument):
    allowed: tuple[str, ...]

    def read(self, written: object) -> str:
        dtype = parse_dtype(written)
        if dtype not in self.allowed:
            raise Invalid(f"The dtype must be {listing(self.allowed)}; got {dtype}.", code="wrong_dtype")
        return dtype

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.allowed)}


@dataclass(frozen=True)
class Choice(Argument):
    options: tuple[str, ...]

    def read(self, written: object) -> str:
        if not isinstance(written, str) or written not in self.options:
            raise Invalid(f"The choices are {listing([quote(name) for name in self.options])}; got {quote(written)}.")
        return written

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.options)}
