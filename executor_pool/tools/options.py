"""A tool's options, and the checks on them."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError, field_validator

from planner_client.core.calls import MAX_SECONDS
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.judging.catalog import Effect
from planner_client.judging.limits import Rate

from .account import Account
from .limits import NAME, Limit

_Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
_Count = Annotated[int, Field(ge=1, strict=True)]
_Name = Annotated[str, Field(pattern=f"^{NAME.pattern}$".replace(r"\w", "A-Za-z0-9_"))]


class ToolOptions(TypedDict, total=False):
    """The keywords of `Registry.tool` and `Registry.add`; docs/reference.md explains each."""

    name: str
    description: str
    effect: Effect
    rate: Rate | None
    concurrency: int | None
    pace: bool
    limits: Sequence[Limit]
    timeout: float
    max_attempts: int
    backoff: tuple[float, float]
    retry_on: type[Exception] | Sequence[type[Exception]]
    breaker: tuple[int, float] | None
    fallback: str | None
    key: str | None
    key_for: float | None
    expires_in: float | None
    isolation: Literal["process"] | None
    max_memory_mb: int | None
    queue: str
    approval: bool | str
    cost: float | str | None
    reconcile: Callable[..., Any] | None
    reconcile_after: float
    breaker_per: str | None
    subject: str | Sequence[str]
    approvers: str | None
    cache_for: float | None
    undo: Callable[..., Any] | None
    shared: bool
    untrusted: bool
    account: Account | None
    webhook: Callable[..., Any] | None


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: _Name
    description: str = ""
    effect: Effect = "write"
    rate: Any = None
    concurrency: _Count | None = None
    pace: bool = False
    limits: tuple[InstanceOf[Limit], ...] = ()
    timeout: _Seconds = 300
    max_attempts: _Count = 5
    backoff: tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(ge=0, le=MAX_SECONDS)]] = (0.5, 60)
    retry_on: tuple[type[Exception], ...] = ()
    breaker: tuple[_Count, _Seconds] | None = (20, 5)
    fallback: _Name | None = None
    key: str | None = None
    key_for: _Seconds | None = None
    expires_in: _Seconds | None = None
    isolation: Literal["process"] | None = None
    max_memory_mb: _Count | None = None
    queue: _Name = "default"
    approval: Annotated[bool, Field(strict=True)] | str = False
    cost: Annotated[float, Field(ge=0, lt=1e7)] | str | None = None
    reconcile: Callable[..., Any] | None = None
    reconcile_after: _Seconds = 60
    breaker_per: str | None = None
    subject: tuple[str, ...] = ()
    approvers: _Name | None = None
    cache_for: _Seconds | None = None
    undo: Callable[..., Any] | None = None
    shared: Annotated[bool, Field(strict=True)] = False
    untrusted: Annotated[bool, Field(strict=True)] = False
    account: InstanceOf[Account] | None = None
    webhook: Callable[..., Any] | None = None

    @field_validator("retry_on", "limits", "subject", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return (value,) if isinstance(value, type | Limit | str) else value

    @classmethod
    def check(cls, given: dict[str, Any]) -> Self:
        for name, value in given.items():
            if name not in cls.model_fields:
                hint = _FROM_CELERY.get(name) or did_you_mean(name, cls.model_fields)
                raise ConfigError(f"There is no option {name!r}.{hint}")
            if name in ("key", "approval", "cost", "breaker_per", "subject") and callable(value):
                raise ConfigError(
                    f"{name} cannot be a function, because it is worked out before any worker sees the call. "
                    "Write it as text, like key='{order_id}' or approval='amount > 100'."
                )
            if name in ("key", "approval", "cost", "breaker_per") and isinstance(value, str) and not value.strip():
                raise ConfigError(f"{name} is empty, and would do nothing. Give it a value, or leave it out.")
        if given.get("webhook"):  # its output is written outside, as a mounted tool's is
            given = {"untrusted": True, **given}
        try:
            options = cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            raise ConfigError(f"{name}={given.get(name)!r} is wrong. {_FORMS.get(name, fault['msg'])}.") from None
        if options.approvers and "approval" not in given:
            raise ConfigError(
                "approvers says who decides, and makes no call wait. Add approval=True, "
                "or approval=False if the tool calls ctx.require_approval."
            )
        if options.max_memory_mb and not options.isolation:
            raise ConfigError("max_memory_mb needs isolation='process'.")
        if options.reconcile and options.effect != "write":
            raise ConfigError("reconcile settles a write that ended unknown; a repeatable tool is simply retried.")
        if "reconcile_after" in given and not options.reconcile:
            raise ConfigError(
                "reconcile_after says when a reconcile function's no is believed, so it needs reconcile=."
            )
        if options.key_for and (not options.key or options.effect == "read"):
            raise ConfigError("key_for says for how long a write's key holds, so it needs key=. A read has cache_for.")
        if options.cache_for and options.effect != "read":
            raise ConfigError("cache_for is for effect='read'. To run a write only once, give it key=.")
        if options.cache_for and (options.key or options.approval):
            raise ConfigError("cache_for cannot go with key= or approval=, since a cached call would pass them by.")
        if options.shared and not options.cache_for:
            raise ConfigError("shared=True shares a read's cached outputs, so it needs cache_for.")
        if options.shared and options.account:
            raise ConfigError("shared=True would give one user what was read in another's account. Remove it.")
        if options.account and options.account.uses_oauth and not options.account.provider:
            raise ConfigError(
                f"The account {options.account.name} needs authorize_url, token_url and client_id. "
                "Only a mounted MCP server can name its provider itself."
            )
        if options.undo and options.effect == "read":
            raise ConfigError("A read changes nothing, so it has nothing to undo. Remove undo=.")
        if options.breaker_per and not options.breaker:
            raise ConfigError("breaker_per keeps a breaker for each key, so it cannot go with breaker=None.")
        if options.fallback == options.name:
            raise ConfigError("A tool cannot be its own fallback.")
        return options


_FROM_CELERY = {
    "rate_limit": " Did you mean 'rate'?",
    "max_retries": " Did you mean 'max_attempts'?",
    "retries": " Did you mean 'max_attempts'?",
    "autoretry_for": " Did you mean 'retry_on'?",
    "time_limit": " Did you mean 'timeout'?",
}
_FORMS = {
    **dict.fromkeys(
        ("name", "queue", "fallback", "approvers"), "It takes a name of up to 128 letters, digits, _ . or -"
    ),
    "account": "It takes an Account, like Account('crm')",
    "backoff": "It takes (first, cap) in seconds, like (0.5, 60)",
    "breaker": "It takes (failures in a row, seconds open), like (20, 5), or None",
    "retry_on": "It takes exception classes, like (ConnectionError,)",
    "limits": "It takes a list of Limit, like [Limit('provider', rate='10/s')]",
}
