"""A set of operators, gathered from the modules that declare them."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType

from ops.declare.operator import Operator
from ops.errors import PluginError


class Registry(Mapping[str, Operator]):
    """Operators by name. A module gives all the operators among its globals, and its docstring introduces them."""

    def __init__(self, sources: Iterable[ModuleType | Operator]) -> None:
        self._operators: dict[str, Operator] = {}
        self.families: dict[str, str] = {}
        for source in sources:
            members = [source] if isinstance(source, Operator) else vars(source).values()
            operators = [member for member in members if isinstance(member, Operator)]
            if not operators:
                raise PluginError(f"{source!r} declares no operator with @op")
            for operator in operators:
                if self._operators.setdefault(operator.name, operator) is not operator:
                    raise PluginError(f"two operators are named {operator.name}; rename one with @op(name=...)")
                introduction = inspect.getdoc(source) if isinstance(source, ModuleType) else None
                self.families.setdefault(operator.family, introduction or "Operators from a plug-in.")

    def __getitem__(self, name: str) -> Operator:
        return self._operators[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._operators)

    def __len__(self) -> int:
        return len(self._operators)
