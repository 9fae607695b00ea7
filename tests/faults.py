"""Failures that are planted at each place in turn."""

import itertools
import sys
from contextlib import contextmanager

import numpy as np
import pytest


@contextmanager
def failing_allocation(countdown):
    """One call of a numpy function that makes an array raises MemoryError. The list is filled if one did."""
    failed, calls = [], itertools.count()

    def failing(allocate):
        def allocate_or_fail(*arguments, **options):
            if next(calls) == countdown:
                failed.append(allocate)
                raise MemoryError
            return allocate(*arguments, **options)

        return allocate_or_fail

    with pytest.MonkeyPatch.context() as patch:
        for name in ("array", "empty", "zeros", "ones", "fromiter", "flatnonzero", "sort"):
            patch.setattr(np, name, failing(getattr(np, name)))
        yield failed


@contextmanager
def failing_line(countdown, folder, *, for_good=False):
    """A line of the code in a folder raises MemoryError; with `for_good`, so does every allocation after it."""
    failed, lines = [], itertools.count()

    def refuse(*arguments, **options):
        raise MemoryError

    def trace(frame, event, _):
        # Taking and releasing a lock allocates nothing.
        if not frame.f_code.co_filename.startswith(str(folder)) or frame.f_code.co_filename.endswith("locks.py"):
            return None
        if event == "line" and next(lines) == countdown:
            failed.append(frame.f_lineno)
            if for_good:
                patch.setattr(np, "empty", refuse)
            raise MemoryError
        return trace

    with pytest.MonkeyPatch.context() as patch:
        sys.settrace(trace)
        try:
            yield failed
        finally:
            sys.settrace(None)
