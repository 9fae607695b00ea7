"""Build a map or an index under a staging name, then swap it in."""

import re
import secrets
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from opserve_client import BlobInfo, NotFound, OpserveError, Session, VersionMismatch
from opserve_client._files.dump import table_of
from opserve_client._files.pairs import PairFile, Pairs
from opserve_client._files.uploads import IndexUpload, MapUpload, Upload
from opserve_client._reader.cells import is_list

_STAGING = re.compile(r"\.staging/(\d+)-[0-9a-f]{16}")
_ABANDONED_AFTER_SECONDS = 24 * 3600
_A_KIND = {"map": "a map", "index": "an index"}


def load(
    session: Session,
    name: str,
    file: PairFile,
    blobs: dict[str, BlobInfo],
    *,
    on_duplicate: str,
    previous: str | None,
    allow_empty: bool,
    allow_new_key_type: bool,
    frozen: bool,
) -> BlobInfo:
    """`blobs` are those that the session has."""
    if previous in blobs and blobs[previous].kind != file.kind:
        found = f"The blob {previous!r} is a stored {blobs[previous].kind}"
        raise ValueError(f"{found}, and --previous replaces only {_A_KIND[file.kind]}.")
    if live := blobs.get(name):
        _check_replaces(live, file, allow_empty=allow_empty, allow_new_key_type=allow_new_key_type)
    for blob in blobs:
        if (staged := _STAGING.fullmatch(blob)) and time.time() - int(staged[1]) > _ABANDONED_AFTER_SECONDS:
            _discard(session, blob)
    staging = f".staging/{int(time.time())}-{secrets.token_hex(8)}"
    # Requests go through one thread, in order. So the next batch is read while the last is sent, and Ctrl+C
    # never cuts a request short: the clean-up runs after whatever was under way.
    with ThreadPoolExecutor(1) as sender:
        try:
            upload = IndexUpload if file.kind == "index" else MapUpload
            _fill(sender, upload(session, staging, file, on_duplicate, live, frozen), file)
            swap = sender.submit(_swap, session, name, staging, previous)
            with suppress(KeyboardInterrupt):
                # Too late to stop, so report what came of it.
                swap.exception()
            return swap.result()
        except BaseException:
            sender.submit(_discard, session, staging)
            raise


def blobs_by_name(session: Session) -> dict[str, BlobInfo]:
    try:
        return {blob.name: blob for blob in session.blobs()}
    except NotFound:
        return {}


def _swap(session: Session, name: str, staging: str, previous: str | None) -> BlobInfo:
    # Another run of this load may replace the live map between the look at it and the rename.
    while previous and (version := _version_to_keep(session, name, staging, previous)):
        with suppress(VersionMismatch):
            return session.rename({staging: name, name: previous}, if_versions={name: version})[name]
    return session.rename({staging: name})[name]


def _version_to_keep(session: Session, name: str, staging: str, previous: str) -> str | None:
    """A repeated load must not push out the map to roll back to with a copy of what it loads."""
    blobs = blobs_by_name(session)
    if name not in blobs:
        return None
    if previous in blobs and staging in blobs and blobs[name].size == blobs[staging].size:
        staged, live = (table_of(session.get(each)).sort_by("key") for each in (staging, name))
        if _are_the_same(staged, live):
            return None
    return blobs[name].version


def _are_the_same(first: pa.Table, second: pa.Table) -> bool:
    """Arrow takes no NaN for another."""
    return bool(first.schema == second.schema and all(map(_are_equal, first.columns, second.columns)))


def _are_equal(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    if is_list(first.type):
        return all(_are_equal(part(first), part(second)) for part in (pc.list_value_length, pc.list_flatten))
    if pa.types.is_floating(first.type):
        return np.array_equal(first, second, equal_nan=True)
    return bool(first.equals(second))


def _check_replaces(live: BlobInfo, file: PairFile, *, allow_empty: bool, allow_new_key_type: bool) -> None:
    if live.kind != file.kind:
        hint = f"; to load {_A_KIND[live.kind]}, pass --kind {live.kind}" if live.kind in _A_KIND else ""
        found = f"The blob {live.name!r} is a stored {live.kind}"
        raise ValueError(f"{found}, and this load replaces only {_A_KIND[file.kind]}{hint}.")
    if file.is_empty and live.size and not allow_empty:
        raise ValueError(f"The file has no rows, and {live.name!r} has {live.size:,} keys; --allow-empty empties it.")
    if (live.key_dtype == "string") != (file.key_dtype == "string") and not allow_new_key_type:
        raise ValueError(
            f"The file's keys read as {file.key_dtype}, and those of {live.name!r} are {live.key_dtype}; "
            "say which you mean with --key-dtype."
        )


def _fill(sender: ThreadPoolExecutor, upload: Upload, file: PairFile) -> None:
    def send(pairs: Pairs) -> None:
        upload.send(pairs)
        progress.update(pairs.batch.size)

    # tqdm's own lock is a semaphore between processes, which an abrupt exit would leak.
    tqdm.set_lock(threading.RLock())
    with tqdm(total=file.size, unit="B", unit_scale=True, leave=False, disable=None) as progress:
        try:
            sent = sender.submit(upload.start)
            for pairs in file:
                sent.result()
                sent = sender.submit(send, pairs)
            sent.result()
            sender.submit(upload.finish).result()
        except OpserveError as error:
            # Whatever became of the staged map, the live one is as it was.
            error.outcome_unknown = False
            raise


def _discard(session: Session, staging: str) -> None:
    try:
        session.delete(staging)
    except OpserveError as error:
        if error.status not in (401, 403, 404):
            print(f"opserve-client: {staging} may be left over; a load removes it after a day.", file=sys.stderr)
