"""What a tool knows about the attempt it runs in, and what it can tell the pool."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol, Unpack

from planner_client.core import codec
from planner_client.core.calls import Arguments, Call, CallOptions
from planner_client.core.errors import ConfigError
from planner_client.core.results import Result
from planner_client.core.wire import Callback

from .account import Account
from .limits import Limit, limit_name
from .memory import Memory
from .signals import ApprovalNeeded, ToolError

_MAX_NOTE_BYTES = 64 << 10


def _encode(what: str, value: object) -> str:
    try:
        return codec.encode(value, most=_MAX_NOTE_BYTES)
    except codec.NotJSON as error:
        raise ConfigError(f"{what} {error}.") from None


class PoolLink(Protocol):
    """An attempt's way to the pool. A context that a test has made has none."""

    def completion_token(self) -> str: ...
    def keep_secret(self, secret: str) -> None: ...
    def now(self) -> float: ...
    def is_granted(self, digest: str) -> bool: ...
    def undone_output(self) -> Any: ...
    def callback(self) -> Callback: ...
    def ended_call(self) -> Result: ...
    async def finish_connecting(self, account: Account, sealed_url: str) -> Any: ...
    def call(self, call: Call, timeout: float | None) -> Any: ...
    def submit(self, call: Call) -> Any: ...


@dataclass(slots=True, kw_only=True)
class Context:
    """Its methods work alike in sync and async tools. Only `call` and `submit` wait."""

    action_id: str
    idempotency_key: str
    """For the provider: the same on every attempt and replay, new when the arguments are corrected."""
    tool: str
    planner: str
    attempt: int = 1
    run_id: str | None = None
    tenant: str | None = None
    user: str | None = None
    """The person for whom the call is made. The planner vouches for it, and no model can set it."""
    credential: str = field(default="", repr=False)
    """That user's access token or API key, for a tool with `account=`. The pool masks it in whatever the tool gives."""
    metadata: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)
    """What the tool is called with, after validation and with its defaults. It is for middleware to read."""
    state: Any = None
    """What the registry's lifespan yielded. Middleware may replace it for one attempt."""
    checkpoint: Any = None
    """What `save_checkpoint` last saved, in this attempt or an earlier one."""
    memory: Memory = field(default_factory=Memory)
    should_stop: bool = False
    """The call was cancelled or timed out, or its worker is leaving. A sync tool should end soon."""
    _note: Callable[[str, str], None] | None = field(default=None, repr=False)
    _mask: Callable[[str], str] = field(default=str, repr=False)
    _link: PoolLink | None = field(default=None, repr=False)
    _usage: dict[str, int] | None = field(default=None, repr=False)
    _cost: float | None = field(default=None, repr=False)

    @property
    def completion_token(self) -> str:
        """Whoever has it can complete this call, once it is `Deferred`. It is the same on every attempt."""
        return self._link.completion_token() if self._link else f"token-of-{self.action_id}"

    def now(self) -> datetime:
        """The pool's clock, in UTC. `LocalPool.advance` moves it."""
        return datetime.fromtimestamp(self._link.now(), UTC) if self._link else datetime.now(UTC)

    def require_approval(self, summary: str, *, role: str | None = None) -> None:
        """Returns only if a person has approved this very summary. Call it before the tool has had any effect.

        Otherwise the attempt ends and the action awaits approval. The tool then runs again from its
        first line. `role` is a name under `[approvers]` in the policy, or "user" for the call's own user.
        """
        if not (isinstance(summary, str) and summary.strip() and isinstance(role, str | None)):
            raise ConfigError("require_approval takes a text for the approver to read, and a role's name.")
        if len(summary) > _MAX_NOTE_BYTES:  # an approver must see all of it
            raise ToolError(
                f"The summary for the approver has {len(summary):,} characters, and the limit is {_MAX_NOTE_BYTES:,}.",
                code="summary_too_long",
            )
        shown = self._mask(summary)
        # The audit keeps the digest, so a secret must not be guessable from it.
        plain = codec.digest(summary, role)
        digest = plain if shown == summary else codec.digest(summary, role, self.completion_token)
        # An approval from before a deploy made part of the summary a secret has the plain digest, and still counts.
        if self._link and not (self._link.is_granted(digest) or self._link.is_granted(plain)):
            raise ApprovalNeeded(codec.clean(shown, len(shown)), role and codec.clean(role, 128), digest)

    def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = None, **options: Unpack[CallOptions]
    ) -> Any:
        """Calls another tool and gives its `Result`. An async tool awaits this, and a sync tool just calls it.

        The inner call has this one's planner, tenant, user and run, and a retry of this call joins it.
        """
        return link_of(self).call(Call(tool, arguments, **options), timeout)

    def submit(self, tool: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Any:
        """As `call`, but it gives at once a handle with `id`, `duplicate` and `result()`."""
        return link_of(self).submit(Call(tool, arguments, **options))

    def save_checkpoint(self, value: Any) -> None:
        """Keeps up to 64 KiB of JSON for the next attempt. It is sent at once, in the background."""
        text = _encode("The checkpoint", value)
        self.checkpoint = codec.loads(text)
        if self._note:
            self._note("checkpoint", text)

    def progress(self, message: str = "", *, done: float | None = None, total: float | None = None) -> None:
        """Tells whoever waits how far the call is. Reports that come faster than they can be sent are skipped."""
        shown = codec.clean(self._mask(str(message)), 1000)  # masked first, or the cut could halve a secret
        text = _encode("The progress", {"message": shown, "done": _measure(done), "total": _measure(total)})
        if self._note:
            self._note("progress", text)

    def report_usage(self, limit: Limit | str, weight: float) -> None:
        """Replaces this attempt's estimated weight under a limit with the true one."""
        self._usage = {**(self._usage or {}), limit_name(limit): math.ceil(_amount("weight", weight))}

    def report_cost(self, cost: float) -> None:
        """Adds to what the call has cost. What is reported replaces the tool's declared `cost`."""
        self._cost = (self._cost or 0) + _amount("cost", cost)


def link_of(ctx: Context) -> PoolLink:
    """The context's way to the pool. Raises `ConfigError` for one that a test has made."""
    if ctx._link is None:
        raise ConfigError("A tool can call other tools only in a pool. Test it with LocalPool.")
    return ctx._link


def reported(ctx: Context) -> tuple[dict[str, int] | None, float | None]:
    """The weights by limit, and the cost, that the tool has reported."""
    return ctx._usage, ctx._cost


def mask_with(ctx: Context, mask: Callable[[str], str]) -> None:
    """Has the context hide secrets with this function, in its progress and in its summaries for approvers."""
    ctx._mask = mask


def keep_secret(ctx: Context, secret: str) -> None:
    """Has the pool mask this from now on, in the attempt's logs and in whatever the tool gives."""
    if ctx._link:
        ctx._link.keep_secret(secret)


def end_notes(ctx: Context) -> None:
    """Drops the progress and checkpoints that come from now on, because the attempt has ended."""
    ctx._note = None


def takes_notes(ctx: Context) -> bool:
    return ctx._note is not None


def _measure(value: Any) -> float | None:
    """A count that can be shown, or None. A report of progress is not worth failing a call for."""
    try:
        return (value if type(value) is int else float(value)) if math.isfinite(value) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _amount(name: str, value: float) -> float:
    if not 0 <= float(value) < 1e12:
        raise ConfigError(f"The {name} must be a number from 0 up, not {value!r}.")
    return float(value)
