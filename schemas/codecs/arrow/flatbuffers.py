"""Just enough of FlatBuffers to read the headers of Arrow's messages. A read past the end raises struct.error."""

from collections.abc import Iterator
from struct import unpack_from


class Node:
    """A FlatBuffers table. Its fields go by their order in the format's definition."""

    def __init__(self, data: memoryview, pointer: int = 0) -> None:
        self._data, self._start = data, pointer + unpack_from("<I", data, pointer)[0]
        slots = self._start - unpack_from("<i", data, self._start)[0]
        count = min(max(unpack_from("<H", data, slots)[0] // 2 - 2, 0), 8)
        self._slots = unpack_from(f"<{count}H", data, slots + 4)

    def _find(self, field: int) -> int:
        """Where the field is, or 0 if it is left out."""
        return self._start + self._slots[field] if field < len(self._slots) and self._slots[field] else 0

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._find(field)):
            return 0, 0
        at += unpack_from("<I", self._data, at)[0]
        return at + 4, unpack_from("<I", self._data, at)[0]

    def number(self, field: int, form: str) -> int:
        return int(unpack_from(form, self._data, at)[0]) if (at := self._find(field)) else 0

    def child(self, field: int) -> "Node | None":
        return Node(self._data, at) if (at := self._find(field)) else None

    def length(self, field: int) -> int:
        """Of a vector or a string."""
        return self._vector(field)[1]

    def children(self, field: int) -> Iterator["Node"]:
        start, count = self._vector(field)
        return (Node(self._data, start + 4 * each) for each in range(count))

    def pairs(self, field: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of a vector of pairs of 64-bit numbers: the first ones, and the second ones."""
        start, count = self._vector(field)
        numbers = unpack_from(f"<{2 * count}Q", self._data, start)
        return numbers[::2], numbers[1::2]
