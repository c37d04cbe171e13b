"""The tools as the pool runs them, in the release that was the latest when the worker started."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

from pydantic import AfterValidator, Field, SecretStr

from executor_pool import Context, Deferred, Limit, Registry, RetryLater, ToolError, toolkit

from . import provider, records, releases
from .records import Record
from .workload import (
    CACHE_SECONDS,
    EXPORTS_AT_ONCE,
    MAX_ATTEMPTS,
    RECONCILED_TIMEOUT,
    SEARCHES_PER_SECOND,
    SECOND_QUESTION,
)

registry = Registry()
_release = releases.release(releases.latest())
_ticks = records.Log(records.ticks(records.folder()))


@contextmanager
def _request(ctx: Context, job: str, twist: str, **terms: Any) -> Iterator[Record]:
    try:
        with provider.request(ctx.action_id, ctx.tool, job, twist, ctx.attempt, **terms) as receipt:
            yield receipt
    except provider.Refusal:
        raise ToolError("The provider refused.") from None
    except provider.Busy:
        raise RetryLater from None


async def _awaiting(ctx: Context, job: str, twist: str, seconds: float, token: SecretStr | None = None) -> Record:
    with _request(ctx, job, twist) as receipt:
        await asyncio.sleep(seconds)
    return receipt


def _blocking(ctx: Context, job: str, twist: str, seconds: float, token: SecretStr | None = None) -> Record:
    with _request(ctx, job, twist) as receipt:
        time.sleep(seconds)
    return receipt


async def _paying(
    ctx: Context,
    job: str,
    twist: str,
    seconds: float,
    amount: int = _release.amount,
    currency: str = _release.currency,
    token: SecretStr | None = None,
) -> Record:
    with _request(ctx, job, twist, amount=amount, currency=currency, free_up_to=_release.free_up_to) as receipt:
        await asyncio.sleep(seconds)
    return receipt


def _asking(ctx: Context, job: str, twist: str, seconds: float, token: SecretStr | None = None) -> Record:
    if receipt := provider.look_up(job):
        return receipt
    raise ToolError("The provider knows of no such request.", code="never_arrived")


async def _rendering(ctx: Context, job: str, twist: str, seconds: float, token: SecretStr | None = None) -> Record:
    with _request(ctx, job, twist, reference=ctx.completion_token):
        await asyncio.sleep(seconds)
    raise Deferred(token=job)


def _encoding(ctx: Context, job: str, twist: str, seconds: float, token: SecretStr | None = None) -> Any:
    if ctx.checkpoint is None:
        ctx.save_checkpoint({"receipt": _blocking(ctx, job, twist, seconds), "done_at": time.time() + 0.8})
    elif time.time() > ctx.checkpoint["done_at"] or ctx.should_stop:
        return ctx.checkpoint["receipt"]
    raise Deferred(poll=0.3)


def _crediting(
    ctx: Context, job: str, twist: str, seconds: float, amount: int, token: SecretStr | None = None
) -> Record:
    ctx.require_approval(f"Credit {amount}")
    ctx.require_approval(SECOND_QUESTION)
    with _request(ctx, job, twist, amount=amount) as receipt:
        time.sleep(seconds)
    return receipt


def _wiring(
    ctx: Context,
    job: Annotated[str, AfterValidator(str.lower)],
    twist: str,
    seconds: float,
    amount: Decimal,
    paid: Decimal,
    reference: Annotated[UUID, Field(default_factory=uuid4)],
    token: SecretStr | None = None,
) -> Record:
    with _request(ctx, job, twist, reference=str(reference)) as receipt:
        time.sleep(seconds)
    return receipt


def _ordering(
    ctx: Context, job: str, twist: str, seconds: float, amount: int, token: SecretStr | None = None
) -> Record:
    ctx.call("send", {"job": f"{job}/send", "twist": "", "seconds": seconds})
    ctx.require_approval(f"Order for {amount}")
    return _blocking(ctx, job, twist, seconds)


async def _stepping(
    ctx: Context, job: str, twist: str, seconds: float, line: str, token: SecretStr | None = None
) -> Record:
    return await _awaiting(ctx, job, twist, seconds)


def _bundling(ctx: Context, job: str, twist: str, seconds: float, token: SecretStr | None = None) -> Record:
    inner = ctx.call("send", {"job": f"{job}/send", "twist": "", "seconds": seconds})
    return _blocking(ctx, job, twist, seconds) | {"inner": inner.output}


def _unbooking(ctx: Context, arguments: Record, output: Record) -> Record:
    return _blocking(ctx, f"{output['job']}/undo", "", arguments["seconds"])


def _ticking(ctx: Context) -> None:
    _ticks.add("tick", due_at=ctx.metadata["due_at"], at=time.time())


if not _release.has_secret:
    _PLAIN = (_awaiting, _blocking, _paying, _asking, _rendering, _encoding, _crediting, _stepping, _bundling)
    for _function in (*_PLAIN, _wiring, _ordering):
        _signature = inspect.signature(_function)
        _function.__signature__ = _signature.replace(parameters=list(_signature.parameters.values())[:-1])

_RECONCILED = {"key": "{job}", "reconcile": _asking, "reconcile_after": 2, "timeout": RECONCILED_TIMEOUT}
_TOOLS = {
    "lookup": (_awaiting, {"effect": "read"}),
    "search": (_awaiting, {"effect": "read", "rate": f"{SEARCHES_PER_SECOND}/s"}),
    "export": (_blocking, {"effect": "idempotent", "concurrency": EXPORTS_AT_ONCE}),
    "send": (_awaiting, {}),
    "refund": (_blocking, {"key": "{job}"}),
    "notify": (_awaiting, {}),
    "charge": (_blocking, _RECONCILED),
    "debit": (_blocking, {**_RECONCILED, "breaker": None}),  # or its failing reconciles would outlast the run
    "pay": (_paying, {"approval": f"amount > {_release.free_up_to}"}),
    "render": (_rendering, {}),
    "encode": (_encoding, {}),
    "credit": (_crediting, {}),
    "wire": (_wiring, {"key": "{job}", "approval": "amount > paid"}),
    "order": (_ordering, {"key": "{job}", "breaker": None}),
    "step": (_stepping, {"limits": [Limit("line", per="line", ordered=True)], "breaker": None}),
    "quote": (_awaiting, {"effect": "read", "cache_for": CACHE_SECONDS}),
    "bundle": (_bundling, {"effect": "idempotent", "breaker": None}),
    "book": (_awaiting, {"undo": _unbooking}),
    "tick": (_ticking, {}),
}
for _name, (_function, _options) in _TOOLS.items():
    registry.tool(name=_name, max_attempts=MAX_ATTEMPTS, backoff=(0.05, 0.5), **_options)(_function)
toolkit.run_code(registry, max_attempts=MAX_ATTEMPTS)
registry.schedule("tick", "tick", cron="* * * * * *")


@registry.middleware
async def _only_known_names(ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    """Its author thought of one reconcile function, and forgot the other."""
    if ctx.tool not in (*_TOOLS, "charge.reconcile", "book.undo", "run_code"):
        raise ToolError(f"There are no credentials for {ctx.tool}.", code="no_credentials")
    return await call_next()
