"""Check a document against its pydantic model."""

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from ops.declare.validation import explain, first_unknown
from ops.errors import Invalid, quote

Document = TypeVar("Document")

closed = with_config(ConfigDict(extra="forbid", strict=True))


class Reader(Generic[Document]):
    """Checks one kind of document, and reports its first fault in a sentence."""

    def __init__(self, document_type: type[Document], hint: str = "") -> None:
        """`hint` is for an unknown member."""
        self._type, self._hint = document_type, hint
        if "inputs" in document_type.__annotations__:
            self._hint = 'Values go inside "inputs", as {"inputs": {NAME: VALUE}}.'
        self._names = frozenset(document_type.__annotations__)

    @cached_property
    def _validate(self) -> Callable[[object], Document]:
        return TypeAdapter(self._type).validator.validate_python

    def __call__(self, document: object, field: str = "") -> Document:
        if type(document) is not dict:
            raise Invalid(f"An object is needed; got {quote(document)}.", field or None, code="wrong_type")
        if not self._names.issuperset(document):
            raise first_unknown("field", document, self._names, field, self._hint)
        try:
            return self._validate(document)
        except ValidationError as error:
            raise explain(error, field) from None
