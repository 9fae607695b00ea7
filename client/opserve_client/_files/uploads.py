"""The calls that build a map or an index from a file's batches."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from opserve_client import Blob, BlobInfo, Invalid, Session
from opserve_client._files.pairs import PairFile, Pairs
from opserve_client._reader.errors import FileError, show


@dataclass
class Upload(ABC):
    session: Session
    name: str
    file: PairFile
    on_duplicate: str
    # The blob that this one is to replace.
    live: BlobInfo | None
    frozen: bool

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def send(self, pairs: Pairs) -> None: ...

    def finish(self) -> None:
        if self.frozen or (self.live and self.live.frozen):
            self.session.run("IndexFreeze", index=Blob(self.name))

    def _refusal(self, pairs: Pairs, position: int, rule: str) -> FileError:
        return FileError(f"{pairs.batch.where(position)}: {self.file.key} {show(pairs.keys.item(position))} {rule}.")


class MapUpload(Upload):
    def start(self) -> None:
        values = self.file.value_type
        shape = {"value_shape": values.shape} if self.file.states_shape else {}
        args = {"key_dtype": self.file.key_dtype, "value_dtype": values.dtype, **shape}
        self.session.run("CreateMap", args=args, save={"map": self.name})

    def send(self, pairs: Pairs) -> None:
        args = {"on_duplicate": self.on_duplicate}
        try:
            self.session.run("MapUpdate", map=Blob(self.name), keys=pairs.keys, values=pairs.values, args=args)
        except Invalid as error:
            place = re.fullmatch(r"inputs\.keys\[(\d+)\]", error.field or "")
            if error.code != "duplicate_key" or not place:
                raise
            rule = "is in an earlier row too; --on-duplicate first or last picks one"
            raise self._refusal(pairs, int(place[1]), rule) from None


class IndexUpload(Upload):
    _size = 0

    def start(self) -> None:
        limit = {"max_elements": self.live.max_elements} if self.live else {}
        self.session.run("IndexCreate", args={"key_dtype": self.file.key_dtype, **limit}, save={"index": self.name})

    def send(self, pairs: Pairs) -> None:
        ids = self.session.run("IndexGet", index=Blob(self.name), keys=pairs.keys)["ids"]
        repeated = ids != np.arange(1, len(ids) + 1) + self._size
        if self.on_duplicate == "error" and repeated.any():
            rule = "is in an earlier row too; --on-duplicate first leaves it out"
            raise self._refusal(pairs, int(repeated.argmax()), rule)
        if isinstance(pairs.values, np.ndarray) and (differs := pairs.values != ids).any():
            at = int(differs.argmax())
            rule = (
                f"has the id {pairs.values[at]}, and would get {ids[at]}, as an index numbers its keys from 1; "
                "load it as a map to keep the ids, or give --key alone to number the keys anew"
            )
            raise self._refusal(pairs, at, rule)
        self._size = max(self._size, int(ids.max()))
