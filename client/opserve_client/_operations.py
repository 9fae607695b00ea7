"""Every call of the API, written once for the sync and async clients."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from opserve_client._drivers import operation
from opserve_client._encoding import Encoded, write_inputs, write_pipeline, write_value
from opserve_client._errors import Invalid
from opserve_client._exchange import Endpoint, Reply, Steps
from opserve_client._replies import (
    BlobInfo,
    Deployment,
    Outputs,
    PipelineInfo,
    SessionInfo,
    Transformed,
    Versioned,
    read_outputs,
    read_specs,
    read_value,
)
from opserve_client._values import Spec

Item = TypeVar("Item")
Named: TypeAlias = Mapping[str, Any]
Names: TypeAlias = Mapping[str, str]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PATH_SAFE_NAME = re.compile(r"\w[\w-]*([./][\w-]+)*", re.ASCII)
_PAGE_SIZE = 1000
_BUNDLE = "application/zip"


class _Renamed(msgspec.Struct):
    blobs: list[BlobInfo]


class _History(msgspec.Struct):
    history: list[Deployment]


class _Signature(msgspec.Struct):
    digest: str
    inputs: dict[str, dict[str, Any] | None]

    def dtypes(self) -> dict[str, object]:
        return {name: spec and spec.get("dtype") for name, spec in self.inputs.items()}


class _Calls:
    """What works with or without a session."""

    _endpoint: Endpoint
    _query = ""

    @operation
    def run(
        self,
        op: str,
        inputs: Named | None = None,
        /,
        *,
        args: Named | None = None,
        save: Names | None = None,
        **named: Any,
    ) -> Steps[Outputs]:
        """Run an operator on inputs given by keyword, in a mapping, or both.

        `save` maps output names to the blobs that are to hold them, and needs a session.
        """
        target = f"/v1/ops/{check_name(op, 'An operator')}{self._query}"
        reply = yield from self._endpoint.exchange(
            "POST", target, _call(inputs, named, args, save), repeatable=not save, operators=[op] if self._query else []
        )
        return reply.read(read_outputs)

    @operation
    def infer(
        self, op: str, inputs: Named | None = None, /, *, args: Named | None = None, **named: Any
    ) -> Steps[dict[str, Spec]]:
        """Give each output's dtype and shape without running the operator. An input may be a Spec."""
        target = f"/v1/ops/{check_name(op, 'An operator')}/shape{self._query}"
        reply = yield from self._endpoint.exchange("POST", target, _call(inputs, named, args, None), repeatable=True)
        return reply.read(read_specs)

    @operation
    def run_pipeline(
        self,
        pipeline: str | Named,
        inputs: Named | None = None,
        /,
        *,
        records: Sequence[Named] | Any = None,
        outputs: Sequence[str] | Any = None,
        digest: str | Any = None,
        save: Names | None = None,
        idempotent: bool = False,
        **named: Any,
    ) -> Steps[Outputs]:
        """Run a definition, or the session's stored pipeline of that name, as one transaction.

        `records` is a list of mappings, one for each row. `outputs` is a list of the values to give, of any steps.
        `digest` is a string that picks one of a stored pipeline's last ten deployments. Anything else under one of
        these keywords is an input of that name.

        The client cannot see a stored pipeline's steps. `idempotent=True` lets it send the call again
        after a lost connection.
        """
        options: dict[str, object] = {}
        for keyword, given, kind in (("records", records, Mapping), ("outputs", outputs, str)):
            if given is not None:
                (options if _is_list_of(kind, given) else named)[keyword] = given
        if digest is not None and not (isinstance(pipeline, str) and isinstance(digest, str)):
            named["digest"], digest = digest, None
        document = _call(inputs, named, None, save) | options
        operators: list[str] = []
        if isinstance(pipeline, str):
            target, repeatable = f"{self._pipeline_path(pipeline)}/run{_query(digest=digest)}", idempotent
        else:
            target, document["pipeline"] = f"/v1/pipelines/run{self._query}", write_pipeline(pipeline)
            repeatable = idempotent or not save
            if self._query and not idempotent:
                operators = _operators_of(pipeline)
        reply = yield from self._endpoint.exchange("POST", target, document, repeatable=repeatable, operators=operators)
        return reply.read(read_outputs)

    def _pipeline_path(self, name: str) -> str:
        raise Invalid("Stored pipelines live in a session; use client.session(NAME).", "session_required")

    def _get(self, target: str, headers: httpx.Headers | None = None) -> Steps[Reply]:
        return self._endpoint.exchange("GET", target, repeatable=True, headers=headers)

    def _list(self, path: str, kind: type[Item]) -> Steps[list[Item]]:
        items: list[Item] = []
        cursor = ""
        while True:
            page = (yield from self._get(f"{path}?limit={_PAGE_SIZE}{cursor}")).read_as(dict[str, Any])
            items += (msgspec.convert(item, kind) for item in page[path.rpartition("/")[2]])
            if page["next"] is None:
                return items
            cursor = f"&cursor={quote(page['next'], safe='')}"


class ClientOperations(_Calls):
    @operation
    def operators(self) -> Steps[dict[str, dict[str, Any]]]:
        """Describe every operator, by name: its inputs, arguments, outputs and examples."""
        catalogue = (yield from self._endpoint.fetch_catalogue()).read_as(dict[str, Any])
        return {operator["name"]: operator for operator in catalogue["ops"]}

    @operation
    def sessions(self) -> Steps[list[SessionInfo]]:
        """List all the tenant's sessions, by name."""
        return self._list("/v1/sessions", SessionInfo)

    @operation
    def create_session(self, *, ttl_seconds: float | None = None) -> Steps[SessionInfo]:
        """Create a session with a generated name."""
        reply = yield from self._endpoint.exchange(
            "POST", "/v1/sessions", {"ttl_seconds": ttl_seconds}, repeatable=False
        )
        return reply.read_as(SessionInfo)


class SessionOperations(_Calls):
    def __init__(self, endpoint: Endpoint, transport: Any, name: str) -> None:
        self.name = check_name(name, "A session")
        self._endpoint, self._transport = endpoint, transport
        self._path, self._query = f"/v1/sessions/{name}", f"?session={name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self._endpoint.url}>"

    @operation
    def create(self, *, ttl_seconds: float | EllipsisType | None = ...) -> Steps[SessionInfo]:
        """Create the session if need be, as any write does. `ttl_seconds` sets its idle lifetime; None removes it."""
        settings = {} if ttl_seconds is ... else {"ttl_seconds": ttl_seconds}
        return (yield from self._endpoint.exchange("PUT", self._path, settings, repeatable=True)).read_as(SessionInfo)

    @operation
    def info(self) -> Steps[SessionInfo]:
        """Describe the session."""
        return (yield from self._get(self._path)).read_as(SessionInfo)

    @operation
    def drop(self) -> Steps[None]:
        """Delete the session, with its blobs and pipelines."""
        (yield from self._write("DELETE", self._path)).confirm_deletion()

    @operation
    def blobs(self) -> Steps[list[BlobInfo]]:
        """List all the session's blobs, by name."""
        return self._list(f"{self._path}/blobs", BlobInfo)

    @operation
    def put(self, name: str, value: Any, *, if_version: str | None = None, if_absent: bool = False) -> Steps[BlobInfo]:
        """Store a tensor, rows, a map or an index, or a copy of a Blob, replacing any blob of that name."""
        if value is None:
            raise Invalid("A blob needs a value; got None.", "invalid_value")
        reply = yield from self._write("PUT", self._blob_path(name), write_value(value, None), if_version, if_absent)
        return reply.read_as(BlobInfo)

    @operation
    def get(self, name: str) -> Steps[Any]:
        """Read a blob: an array, FlatRows, a Map or an Index."""
        return (yield from self._get(self._blob_path(name))).read(read_value)

    @operation
    def get_versioned(self, name: str) -> Steps[Versioned]:
        """Read a blob and its version."""
        reply = yield from self._get(self._blob_path(name))
        return Versioned(reply.read(read_value), reply.version)

    @operation
    def get_if_changed(self, name: str, version: str) -> Steps[Versioned | None]:
        """Read a blob and its version, or give None if it is still at `version`."""
        reply = yield from self._get(self._blob_path(name), httpx.Headers({"if-none-match": f'"{version}"'}))
        return None if reply.response.status_code == 304 else Versioned(reply.read(read_value), reply.version)

    @operation
    def delete(self, name: str, *, if_version: str | None = None) -> Steps[None]:
        """Delete a blob."""
        (yield from self._write("DELETE", self._blob_path(name), None, if_version)).confirm_deletion()

    @operation
    def rename(self, names: Names, *, if_versions: Names | None = None) -> Steps[dict[str, BlobInfo]]:
        """Rename blobs all at once, replacing the targets. Gives each blob under its new name."""
        document = {"blobs": names, "versions": if_versions} if if_versions else {"blobs": names}
        reply = yield from self._write("POST", f"{self._path}/rename", document)
        return {blob.name: blob for blob in reply.read_as(_Renamed).blobs}

    @operation
    def pipelines(self) -> Steps[list[PipelineInfo]]:
        """List all the session's pipelines, by name."""
        return self._list(f"{self._path}/pipelines", PipelineInfo)

    @operation
    def put_pipeline(
        self, name: str, definition: Named, *, if_version: str | None = None, if_absent: bool = False
    ) -> Steps[PipelineInfo]:
        """Check a pipeline and store it."""
        reply = yield from self._write(
            "PUT", self._pipeline_path(name), write_pipeline(definition), if_version, if_absent
        )
        return reply.read_as(PipelineInfo)

    @operation
    def deploy(
        self,
        name: str,
        bundle: str | PathLike[str] | bytes | bytearray | memoryview,
        *,
        if_version: str | None = None,
        if_absent: bool = False,
    ) -> Steps[PipelineInfo]:
        """Make a bundle, given as a path or as bytes, the current pipeline of that name, all at once."""
        if not isinstance(bundle, str | PathLike | bytes | bytearray | memoryview):
            raise TypeError(
                f"A bundle is a path or bytes, and put_pipeline takes a definition; got {type(bundle).__name__}."
            )
        path = self._pipeline_path(name)
        data = Path(bundle).read_bytes() if isinstance(bundle, str | PathLike) else bundle
        reply = yield from self._write(
            "PUT", path, Encoded(_BUNDLE, [memoryview(data).cast("B")]), if_version, if_absent
        )
        return reply.read_as(PipelineInfo)

    @operation
    def get_pipeline(self, name: str, *, digest: str | None = None) -> Steps[dict[str, Any]]:
        """Read a pipeline's definition: the current one, or the kept one with that digest."""
        return (yield from self._get(self._pipeline_path(name) + _query(digest=digest))).read_as(dict[str, Any])

    @operation
    def get_bundle(self, name: str, *, digest: str | None = None) -> Steps[bytes]:
        """Read a pipeline as a bundle: the current one, or the kept one with that digest."""
        target = self._pipeline_path(name) + _query(digest=digest)
        return (yield from self._get(target, httpx.Headers({"accept": _BUNDLE}))).read_bundle()

    @operation
    def history(self, name: str) -> Steps[list[Deployment]]:
        """List a pipeline's last ten deployments, newest first. The first is the current one."""
        return (yield from self._get(f"{self._pipeline_path(name)}/history")).read_as(_History).history

    @operation
    def rollback(self, name: str, digest: str, *, if_version: str | None = None) -> Steps[PipelineInfo]:
        """Make a kept deployment the current one again. `if_version` is that of the one that it replaces."""
        reply = yield from self._write("POST", f"{self._pipeline_path(name)}/rollback", {"digest": digest}, if_version)
        return reply.read_as(PipelineInfo)

    @operation
    def delete_history(self, name: str, *, digest: str | None = None) -> Steps[None]:
        """Free a pipeline's earlier deployments, or only the one with that digest. The current one stays."""
        target = f"{self._pipeline_path(name)}/history{_query(digest=digest)}"
        (yield from self._write("DELETE", target)).confirm_deletion()

    @operation
    def delete_pipeline(self, name: str, *, if_version: str | None = None) -> Steps[None]:
        """Delete a pipeline, with its history."""
        (yield from self._write("DELETE", self._pipeline_path(name), None, if_version)).confirm_deletion()

    @operation
    def transform(
        self,
        pipeline: str,
        frame: Any,
        /,
        *,
        outputs: Sequence[str] | None = None,
        digest: str | None = None,
        idempotent: bool = False,
    ) -> Steps[Any]:
        """Run a stored pipeline on the columns of a pandas, polars or Arrow frame. Gives a frame of the same kind.

        It needs pyarrow. `outputs`, `digest` and `idempotent` are as in `run_pipeline`.
        """
        return (yield from self._transform(pipeline, frame, outputs, digest, idempotent)).frame

    @operation
    def transform_versioned(
        self,
        pipeline: str,
        frame: Any,
        /,
        *,
        outputs: Sequence[str] | None = None,
        digest: str | None = None,
        idempotent: bool = False,
    ) -> Steps[Transformed]:
        """As `transform`, with the digest of the deployment that answered."""
        return self._transform(pipeline, frame, outputs, digest, idempotent)

    def _transform(
        self, pipeline: str, frame: Any, outputs: Sequence[str] | None, digest: str | None, idempotent: bool
    ) -> Steps[Transformed]:
        from opserve_client._arrow import adapt

        if isinstance(outputs, str):
            raise TypeError(f"outputs is a list of names; got the string {outputs!r}.")
        path, columns = self._pipeline_path(pipeline), adapt(frame)
        signature = (yield from self._get(f"{path}/signature{_query(digest=digest)}")).read_as(_Signature)
        # The columns suit that deployment, so it must answer even if another has been deployed since.
        query = _query(digest=signature.digest, outputs=None if outputs is None else ",".join(outputs))
        body = columns.write(signature.dtypes())
        reply = yield from self._endpoint.exchange("POST", f"{path}/run{query}", body, repeatable=idempotent)
        return Transformed(reply.read(columns.read), signature.digest)

    def _write(
        self, method: str, target: str, document: object = None, if_version: str | None = None, if_absent: bool = False
    ) -> Steps[Reply]:
        # Not even a PUT is repeatable: the second could undo what another writer did after the first.
        conditions = httpx.Headers({"if-none-match": "*"} if if_absent else None)
        if if_version is not None:
            conditions["if-match"] = f'"{if_version}"'
        return self._endpoint.exchange(method, target, document, repeatable=False, headers=conditions)

    def _blob_path(self, name: str) -> str:
        if _PATH_SAFE_NAME.fullmatch(name):
            return f"{self._path}/blobs/{name}"
        # Escaping is no help in a path: proxies decode it, then merge slashes and resolve dots.
        return f"{self._path}/blobs/-?name={quote(name, safe='', errors='surrogatepass')}"

    def _pipeline_path(self, name: str) -> str:
        return f"{self._path}/pipelines/{check_name(name, 'A pipeline')}"


def check_name(name: str, what: str) -> str:
    """Checked here because a slash, even escaped, would lead to another route."""
    if not _NAME.fullmatch(name):
        raise Invalid(f"{what} name has 1 to 64 letters, digits, - or _; got {name[:80]!r}.", "invalid_name")
    return name


def _query(**parameters: str | None) -> str:
    given = [f"{name}={quote(value, safe=',')}" for name, value in parameters.items() if value is not None]
    return f"?{'&'.join(given)}" if given else ""


def _call(inputs: Named | None, named: Named, args: Named | None, save: Names | None) -> dict[str, object]:
    if inputs is not None:
        if not isinstance(inputs, Mapping):
            raise TypeError(f"Inputs go by name, as keywords or in a mapping; got a bare {type(inputs).__name__}.")
        if twice := named.keys() & inputs.keys():
            raise TypeError(f"The input {min(twice)!r} is given twice.")
        named = {**inputs, **named}
    document: dict[str, object] = {"inputs": write_inputs(named)}
    if args is not None:
        document["args"] = args
    if save is not None:
        document["save"] = save
    return document


def _is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list | tuple) and (not value or isinstance(value[0], kind))


def _operators_of(definition: Named) -> list[str]:
    steps = definition.get("steps") or ()
    return [str(step.get("op")) for step in steps if isinstance(step, Mapping)]
