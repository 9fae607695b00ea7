"""The library's public names."""

from ops.declare.arguments import Argument, Choice, DTypeName, Flag, Integer
from ops.declare.operator import Operator, op
from ops.declare.parts import Example, Input, Output, lengths_of
from ops.errors import Invalid, Refusal, TooLarge
from ops.tables.tables import Index, Map
from ops.values.foreign import PlainRows as Rows
from ops.values.spec import Spec
from opserve._expressions import Expression, column
from opserve._importers.keras import from_keras
from opserve._importers.sklearn import from_sklearn
from opserve._pipeline import Pipeline, load, run

__all__ = [
    "Argument",
    "Choice",
    "DTypeName",
    "Example",
    "Expression",
    "Flag",
    "Index",
    "Input",
    "Integer",
    "Invalid",
    "Map",
    "Operator",
    "Output",
    "Pipeline",
    "Refusal",
    "Rows",
    "Spec",
    "TooLarge",
    "column",
    "from_keras",
    "from_sklearn",
    "lengths_of",
    "load",
    "op",
    "run",
]
