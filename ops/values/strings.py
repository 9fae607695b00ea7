"""A tensor of strings, with no Python object for each."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from ops.errors import TooLarge
from ops.kernels.arrays import Array
from ops.kernels.segments import offsets_of
from ops.kernels.text import LONGEST_STRING, LONGEST_TEXT, move_spans, pack_text, spans_between, total_length
from ops.values.dtypes import NUMPY

NO_TEXT = np.empty(0, np.uint8)
_GAP = np.zeros(8, np.uint8)


class Strings:
    """`spans` has the tensor's shape, and says where in `text` each string is.

    The text is UTF-8 and never changes. So picking, padding and cutting strings moves only their spans, and those
    of a body stay where they arrived.
    """

    __slots__ = ("_text_bytes", "coded", "shape", "spans", "text")
    dtype = NUMPY["string"]

    def __init__(self, spans: Array, text: Array) -> None:
        self.spans, self.text, self.shape = spans, text, spans.shape
        self._text_bytes: int | None = None
        # If they came as a dictionary: its entries, which may be missing, and each string's number among them.
        self.coded: tuple[Any, Array] | None = None

    @classmethod
    def between(cls, offsets: Array, text: Array) -> "Strings":
        """String i runs from offsets[i] to offsets[i + 1], as in Arrow."""
        spans = np.empty(len(offsets) - 1, np.int64)
        require_addressable(int(offsets[-1]))
        if not spans_between(offsets, spans):
            raise TooLarge(f"A string has at most {LONGEST_STRING} bytes.")
        return cls(spans, text)

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Strings":
        """Raises UnicodeEncodeError for a lone surrogate."""
        joined = "".join(strings)
        pieces = strings if joined.isascii() else map(str.encode, strings)
        offsets = offsets_of(np.fromiter(map(len, pieces), np.int64, len(strings)))
        return cls.between(offsets, np.frombuffer(joined.encode(), np.uint8))

    @property
    def size(self) -> int:
        return self.spans.size

    @property
    def ndim(self) -> int:
        return self.spans.ndim

    @property
    def text_bytes(self) -> int:
        """Of the strings end to end, which may be far more or less than `text` holds."""
        if self._text_bytes is None:
            self._text_bytes = total_length(self.spans.ravel())
        return self._text_bytes

    @property
    def nbytes(self) -> int:
        return self.spans.nbytes + self.text_bytes

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: Any) -> "Strings":
        return Strings(np.asarray(self.spans[index], order="C"), self.text)

    def __iter__(self) -> Iterator["Strings"]:
        return (Strings(spans, self.text) for spans in self.spans)

    def ravel(self) -> "Strings":
        return self if len(self.shape) == 1 else Strings(self.spans.ravel(), self.text)

    def reshape(self, *shape: Any) -> "Strings":
        return Strings(self.spans.reshape(*shape), self.text)

    def take(self, indices: Array, axis: int, mode: Any = "raise") -> "Strings":
        return Strings(self.spans.take(indices, axis, mode=mode), self.text)

    def packed(self, gap: int = 0) -> tuple[Array, Array]:
        """The strings end to end, as offsets and text."""
        offsets, text = np.empty(self.size + 1, np.int64), np.empty(self.text_bytes + gap * self.size, np.uint8)
        pack_text(self.text, self.spans.ravel(), gap, text, offsets)
        return offsets, text

    def copy(self) -> "Strings":
        """With a text of its own, which holds nothing else."""
        return Strings.between(*self.packed()).reshape(self.shape)

    def item(self, position: int) -> str:
        return str(self.ravel()[position : position + 1].tolist()[0])

    def tolist(self) -> Any:
        if len(self.shape) != 1:
            return self.to_numpy().tolist()
        offsets, packed = self.packed(gap=1)
        text = packed.tobytes()
        if text.count(0) == len(self):
            return text.decode().split("\0")[:-1]
        return [text[start : stop - 1].decode() for start, stop in itertools.pairwise(offsets.tolist())]

    def to_numpy(self) -> Array:
        return np.fromiter(self.ravel().tolist(), object, self.size).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        compact = self.copy()
        return Strings, (compact.spans, compact.text)


Tensor = Array | Strings


def require_addressable(text_bytes: int) -> None:
    if text_bytes > LONGEST_TEXT:
        raise TooLarge(f"The strings of one value have at most {LONGEST_TEXT} bytes; got {text_bytes}.")


def cells_of(tensor: Tensor) -> Array:
    """The array that moves when the tensor's elements do."""
    return tensor.spans if isinstance(tensor, Strings) else tensor


def with_cells(tensor: Tensor, cells: Array) -> Tensor:
    return Strings(cells, tensor.text) if isinstance(tensor, Strings) else cells


def on_one_text(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The same tensors of one dtype, such that their cells can be mixed."""
    first = tensors[0]
    if not isinstance(first, Strings):
        return tensors
    columns = cast(Sequence[Strings], tensors)
    if all(each.text is first.text for each in columns):
        return tensors
    wanted: Counter[int] = Counter()
    for each in columns:
        wanted[id(each.text)] += each.text_bytes
    # A few strings of a long text are cheaper to copy out than the text is. A text that is shared is taken once.
    columns = [each.copy() if len(each.text) > 2 * wanted[id(each.text)] + 64 else each for each in columns]
    texts = {id(each.text): each.text for each in columns}
    starts = dict(zip(texts, itertools.accumulate(map(len, texts.values()), initial=0), strict=False))
    require_addressable(sum(map(len, texts.values())))
    text, moved = np.concatenate([*texts.values(), _GAP]), []
    for each in columns:
        moved.append(Strings(np.empty_like(each.spans), text))
        move_spans(each.spans.ravel(), starts[id(each.text)], moved[-1].spans.ravel())
    return moved


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    tensors = on_one_text(tensors)
    return with_cells(tensors[0], np.concatenate([cells_of(each) for each in tensors]))
