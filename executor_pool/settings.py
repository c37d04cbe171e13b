"""Settings of workers and commands, from EXECUTOR_POOL_* variables."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, SettingsConfigDict

from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.files.blobs import checked_url
from planner_client.redis.address import Address

_PREFIX = "EXECUTOR_POOL_"
_OF_FLOWER = ("flower_host", "flower_port", "flower_operators", "flower_approvers")  # its command reads these
_NEVER_EMPTY = ("policy", "read_only")  # they restrict, so a value that went missing must not pass for "not set"
_OF_A_SERVICE = re.compile(r"(\w+_)?(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?)")
_SERVICE_ADDRESS = ("tcp://", "udp://", "sctp://")

_Seconds = Annotated[float, Field(gt=0, lt=1e9)]
_HOUR, _DAY = 3600, 86400

LOST_KEY = "lost"
"""In a list of secret keys, it stands for those that are gone for good."""


def _checked_keys(text: str) -> str:
    first, *others = keys = text.lower().replace(",", " ").split() or [""]
    if not all(re.fullmatch("[0-9a-f]{64}", key) for key in (first, *(key for key in others if key != LOST_KEY))):
        raise ValueError(
            "It takes 64 hexadecimal digits, as `openssl rand -hex 32` makes; or several such, with commas"
        )
    return ",".join(keys)


class Settings(BaseSettings):
    """All settings, each from EXECUTOR_POOL_ and its name. docs/reference.md says what they mean."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    redis_url: str | None = Field(None, repr=False)
    namespace: str | None = None
    database_url: str | None = Field(None, repr=False)
    secret_key: Annotated[str, AfterValidator(_checked_keys)] | None = Field(None, repr=False)
    policy: Path | None = None
    lease_seconds: float = Field(10, ge=1, le=600)
    grace_seconds: float = Field(25, ge=0, lt=1e9)
    rate_margin_ms: int = Field(15, ge=0, le=60_000)
    read_only: bool = False
    require_audit: bool = False
    allow_data_loss: bool = False
    log_format: Literal["text", "json"] = "text"

    # Pool-wide: a worker that starts with one sets it for all, until another sets it again.
    replicas: int | None = Field(None, ge=0, le=16)
    files_url: Annotated[str, AfterValidator(checked_url)] | None = None
    max_open: int = Field(2_000_000, ge=1)
    journal_mb: float = Field(128, gt=0, lt=1e6)
    keep_succeeded_seconds: _Seconds = _HOUR
    keep_keyed_seconds: _Seconds = _DAY
    keep_waited_seconds: _Seconds = 7 * _DAY
    keep_failed_seconds: _Seconds = 7 * _DAY
    keep_unknown_seconds: _Seconds = 30 * _DAY
    keep_closed_run_seconds: _Seconds = _DAY
    keep_idle_run_seconds: _Seconds = 7 * _DAY
    approval_lapse_seconds: _Seconds = 7 * _DAY

    @field_validator("*", mode="before")
    @classmethod
    def _default_by_name(cls, value: object, about: ValidationInfo) -> object:
        """A pool-wide setting outlasts its variable, so the word "default" takes it back."""
        if value == "default" and _is_pool_wide(str(about.field_name)):
            raise PydanticUseDefault
        return value

    @classmethod
    def load(cls, **given: Any) -> Self:
        """The environment, with whatever is given and not None on top."""
        check_environment()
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
        """The pool-wide settings that were given, in the ledger's units. False stands for one that is unset again."""
        config: dict[str, Any] = {"sentinel": 1} if self.address.sentinels() else {}
        for name in filter(_is_pool_wide, self.model_fields_set):
            value, (stored_as, unit) = getattr(self, name), _in_ledger(name)
            config[stored_as] = False if value is None else max(1, round(value * unit)) if unit else value
        return config


def describe_config(config: dict[str, Any]) -> list[str]:
    """NAME=VALUE for each of the ledger's settings that is not at its default."""
    described = []
    for name in filter(_is_pool_wide, Settings.model_fields):
        stored_as, unit = _in_ledger(name)
        value = config[stored_as] / unit if unit and stored_as in config else config.get(stored_as)
        if value not in (None, Settings.model_fields[name].default):
            described.append(f"{name.upper()}={value:.10g}" if unit else f"{name.upper()}={value}")
    return described


def _in_ledger(name: str) -> tuple[str, int | None]:
    """The ledger's name for a pool-wide setting, and how many of its units make one of the setting's."""
    if name.endswith("_seconds"):
        return name.removesuffix("_seconds"), 1000
    return ("journal_bytes", 2**20) if name == "journal_mb" else (name, None)


def _is_pool_wide(name: str) -> bool:
    return name.startswith(("keep_", "approval_")) or name in ("replicas", "files_url", "max_open", "journal_mb")


def variables() -> list[str]:
    """The names of all variables that the pool reads."""
    return [_PREFIX + name.upper() for name in (*Settings.model_fields, *_OF_FLOWER)]


def check_environment() -> None:
    """Refuses a variable that is meant as a setting, and would be passed over.

    Kubernetes makes variables from the names of its Services, such as executor-pool-flower. Those are no settings.
    """
    known = variables()
    for name, value in sorted(os.environ.items()):
        short = name.removeprefix(_PREFIX)
        if name.startswith(_PREFIX) and name.endswith("_PORT") and value.startswith(_SERVICE_ADDRESS):
            del os.environ[name]  # or Flower would take it for its own port
        elif name in known:
            if short.lower() in _NEVER_EMPTY and not value.strip():
                raise ConfigError(f"{name} is empty. Give it a value, or unset it if nothing is to be restricted.")
        elif name.startswith(_PREFIX):
            if not _OF_A_SERVICE.fullmatch(short):
                hint = did_you_mean(short, (each.removeprefix(_PREFIX) for each in known)).replace(" '", f" '{_PREFIX}")
                raise ConfigError(f"There is no setting {name}.{hint or ' Unset it; docs/reference.md lists them.'}")
        elif "EXEC" in name.upper() and (near := get_close_matches(name.upper(), known, 1, 0.85)):
            raise ConfigError(f"There is no setting {name}. Did you mean '{near[0]}'?")
