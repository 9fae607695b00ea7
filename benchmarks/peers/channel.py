"""Both ends of the pipe to a peer. As a script, it serves calls to the functions of a module."""

import os
import pickle
import sys
from importlib import import_module
from time import perf_counter
from typing import IO, Any

import numpy as np


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        # numpy 1 cannot read numpy 2's own pickles.
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, value.ravel().tolist() if value.dtype.hasobject else value.tobytes()
        return None


class _Reader(pickle.Unpickler):
    def persistent_load(self, written: Any) -> Any:
        dtype, shape, data = written
        return (np.array(data, object) if isinstance(data, list) else np.frombuffer(data, dtype).copy()).reshape(shape)


def send(pipe: IO[bytes], message: Any) -> None:
    _Writer(pipe, protocol=5).dump(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    return _Reader(pipe).load()


def _serve(module_name: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever the peer prints must stay out of the replies.
    os.dup2(2, 1)
    module = import_module(module_name)
    while True:
        try:
            name, arguments = receive(sys.stdin.buffer)
        except EOFError:
            return
        function = getattr(module, name)
        started = perf_counter()
        result = function(*arguments)
        send(replies, (perf_counter() - started, result))


if __name__ == "__main__":
    _serve(sys.argv[1])
