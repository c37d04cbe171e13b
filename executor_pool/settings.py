"""Settings of workers and commands, from EXECUTOR_POOL_* variables."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from planner_client.core.codec import present
from planner_client.core.errors import ConfigError
from planner_client.files.blobs import checked_url
from planner_client.redis.address import Address

_Seconds = Annotated[float, Field(gt=0, lt=1e9)]
_HOUR, _DAY = 3600, 86400


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="EXECUTOR_POOL_", env_ignore_empty=True)

    redis_url: str | None = Field(None, repr=False)
    namespace: str | None = None
    database_url: str | None = Field(None, repr=False)
    policy: Path | None = None
    lease_seconds: float = Field(10, ge=1, le=600)
    grace_seconds: float = Field(25, ge=0, lt=1e9)
    rate_margin_ms: int = Field(15, ge=0, le=60_000)
    read_only: bool = False
    log_format: Literal["text", "json"] = "text"

    # Pool-wide: the worker that started last sets them for all.
    replicas: int | None = Field(None, ge=0, le=16)
    files_url: Annotated[str, AfterValidator(checked_url)] | None = None
    max_open: int = Field(2_000_000, ge=1)
    journal_mb: float = Field(128, gt=0, lt=1e6)
    keep_succeeded_seconds: _Seconds = _HOUR
    keep_keyed_seconds: _Seconds = _DAY
    keep_failed_seconds: _Seconds = 7 * _DAY
    keep_unknown_seconds: _Seconds = 30 * _DAY
    keep_closed_run_seconds: _Seconds = _DAY
    keep_idle_run_seconds: _Seconds = 7 * _DAY
    approval_lapse_seconds: _Seconds = 7 * _DAY

    @classmethod
    def load(cls, **given: Any) -> Self:
        """The environment, with whatever is given and not None on top."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            said = fault["msg"].removeprefix("Value error, ")
            raise ConfigError(f"EXECUTOR_POOL_{str(fault['loc'][0]).upper()} is wrong. {said}.") from None

    @property
    def address(self) -> Address:
        return Address.resolve(self.redis_url, self.namespace)

    def ledger_config(self) -> dict[str, Any]:
        spans = {
            name.removesuffix("_seconds"): max(1, round(seconds * 1000))
            for name, seconds in self
            if name.startswith(("keep_", "approval_"))
        }
        journal_bytes = round(self.journal_mb * 2**20)
        failover = {"replicas": self.replicas, "sentinel": 1 if self.address.sentinels() else None}
        limits = {"max_open": self.max_open, "journal_bytes": journal_bytes}
        return present(**limits, files_url=self.files_url, **failover, **spans)
