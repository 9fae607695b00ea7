"""The parts that requests and replies share."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, GetJsonSchemaHandler, TypeAdapter, WithJsonSchema
from pydantic_core import CoreSchema
from typing_extensions import TypeAliasType


class ShownAs:
    """Describes a member as a model without checking it so. Elements are too many for that, and have their own rules.

    The model is made only when a schema is asked for, which keeps a start quick.
    """

    def __init__(self, make_model: Callable[[], Any]) -> None:
        self._make_model = make_model

    @cached_property
    def _schema(self) -> CoreSchema:
        return TypeAdapter(self._make_model()).core_schema

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return dict(handler(self._schema))


Count = Annotated[int, WithJsonSchema({"type": "integer", "format": "int64"})]
Double = Annotated[float, WithJsonSchema({"type": "number", "format": "double"})]
# A schema of its own, so that generated decoders try it before double, which would round large ids.
IntegerOrString = TypeAliasType(
    "IntegerOrString", Annotated[Count | str, Field(description="An integer may be written as a decimal string.")]
)
Element = TypeAliasType(
    "Element",
    Annotated[
        IntegerOrString | Double | bool, Field(description='Non-finite floats are "NaN", "Infinity" and "-Infinity".')
    ],
)
Column = Annotated[Any, ShownAs(lambda: list[IntegerOrString])]
FlatData = Annotated[Any, ShownAs(lambda: list[Element])]
DataWithGaps = Annotated[Any, ShownAs(lambda: list[Element | None])]
