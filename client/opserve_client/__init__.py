"""A client for opserve: numpy in, numpy out."""

from opserve_client._client import AsyncClient, AsyncSession, Client, Session
from opserve_client._errors import (
    ConnectionFailed,
    Forbidden,
    Invalid,
    NotFound,
    OpserveError,
    StoreFull,
    TimedOut,
    TooLarge,
    Unauthorized,
    Unavailable,
    VersionMismatch,
)
from opserve_client._replies import BlobInfo, Deployment, Outputs, PipelineInfo, SessionInfo, Transformed, Versioned
from opserve_client._values import Blob, FlatRows, Index, Map, Rows, Spec

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "Blob",
    "BlobInfo",
    "Client",
    "ConnectionFailed",
    "Deployment",
    "FlatRows",
    "Forbidden",
    "Index",
    "Invalid",
    "Map",
    "NotFound",
    "OpserveError",
    "Outputs",
    "PipelineInfo",
    "Rows",
    "Session",
    "SessionInfo",
    "Spec",
    "StoreFull",
    "TimedOut",
    "TooLarge",
    "Transformed",
    "Unauthorized",
    "Unavailable",
    "VersionMismatch",
    "Versioned",
]
