"""Every setting, once. The command line, the environment and the manual all follow this model."""

import ipaddress
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError

from app.errors import StartupError
from ops.errors import suggest
from ops.values.spec import ShapeLimits
from schemas.reading import Limits

KEYS_VARIABLE = "OPSERVE_API_KEYS"
MIB, GIB = 1 << 20, 1 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Size = Annotated[ByteSize, Field(gt=0)]
# Row lengths and table positions are 32-bit, which holds as long as values stay below this.
ValueSize = Annotated[ByteSize, Field(gt=0, le=4 * GIB)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 for any free one.")
    workers: int = Field(1, ge=1, description="How many processes serve requests. All see the same sessions.")
    store: str | None = Field(
        None,
        description="sqlite:///relative.db, sqlite:////absolute.db, redis://, rediss:// or redis+cluster://. "
        "By default, a SQLite file in the user's data folder.",
    )
    plugins: str | None = Field(
        None, description="Modules or .py files that declare more operators, separated by commas."
    )
    no_auth: bool = Field(False, description="Listen beyond loopback even though there are no API keys.")
    allowed_hosts: str = Field(
        "localhost,127.0.0.1,[::1]",
        description="The Host values accepted when there are no API keys, separated by commas; * for any.",
    )
    replicated_store: bool = Field(
        False, description="Rely on Redis's replicas instead of its disk. Writes then need at least one replica."
    )
    allow_volatile_store: bool = Field(
        False,
        description="Accept a Redis that can lose writes, as when it has appendonly off or evicts, "
        "and do not wait for its replicas.",
    )
    max_body_bytes: ValueSize = Field(ByteSize(GIB), description="The largest body, also after decompression.")
    max_json_bytes: ValueSize = Field(
        ByteSize(64 * MIB), description="The largest JSON body, also after decompression."
    )
    max_blob_bytes: ValueSize = Field(
        ByteSize(GIB), description="The largest blob. A blob must also fit one body, so that it can be put back."
    )
    max_value_bytes: ValueSize = Field(
        ByteSize(GIB),
        description="The most that the values made by one request take. It may read 32 times the largest value.",
    )
    max_inflight_bytes: Size | None = Field(
        None, description="Memory for each worker's requests in flight. By default, 30% of memory over all workers."
    )
    cache_bytes: Size | None = Field(
        None, description="Memory for each worker's cached blobs. By default, 30% of memory over all workers."
    )
    max_tenant_bytes: Size | None = Field(None, description="The most that one tenant may store. By default, no limit.")
    max_rank: int = Field(32, ge=1, le=32, description="The most dimensions of a tensor.")
    max_nesting: int = Field(64, ge=8, le=128, description="The deepest nesting of a body.")
    max_steps: int = Field(4096, ge=1, description="The most steps of a pipeline.")
    max_inputs: int = Field(1024, ge=1, description="The most inputs of one operator or pipeline.")
    store_timeout: float = Field(2.0, gt=0, le=600, description="Seconds to wait for the store before answering 503.")
    client_timeout: float = Field(10.0, gt=0, le=3600, description="Seconds that a client may stall in mid-request.")
    sweep_seconds: float = Field(
        30.0, gt=0, le=86400, description="Seconds between sweeps for expired sessions and garbage."
    )
    log_level: Literal["info", "warning", "error"] = Field(
        "info", description="info logs a line for each request; warning and error do not."
    )

    @property
    def store_url(self) -> str:
        return self.store or f"sqlite:///{platformdirs.user_data_path('opserve') / 'opserve.db'}"

    @property
    def limits(self) -> Limits:
        return Limits(
            ShapeLimits(self.max_rank, int(self.largest_value_bytes)),
            ShapeLimits(self.max_rank, int(self.max_value_bytes)),
            self.max_nesting,
            self.max_steps,
            self.max_inputs,
        )

    @property
    def largest_value_bytes(self) -> int:
        return max(self.max_body_bytes, self.max_blob_bytes, self.max_value_bytes)

    @property
    def memory_share(self) -> int:
        return int(0.3 * _usable_memory() / self.workers)


def read_settings(given: Mapping[str, Any], name_of: Callable[[str], str] = str) -> Settings:
    """The environment fills in what is not given. `name_of` says how the user wrote a given setting."""
    from_environment = {name: value for name in Settings.model_fields if (value := os.environ.get(variable_of(name)))}
    try:
        return Settings.model_validate(from_environment | dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if name not in Settings.model_fields:
            raise StartupError(f"there is no setting {name}; {suggest(name, Settings.model_fields)}") from None
        origin = name_of(name) if name in given else variable_of(name)
        raise StartupError(f"{origin} is {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}") from None


def split_names(listed: str | None) -> list[str]:
    return [name for name in map(str.strip, (listed or "").split(",")) if name]


def variable_of(setting: str) -> str:
    return f"OPSERVE_{setting.upper()}"


def flag_of(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def is_loopback(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def _usable_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdecimal():
            limits.append(int(text))
    return min(limits)
