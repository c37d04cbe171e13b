"""What a tool raises to tell the pool what happened."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from planner_client.core.calls import MAX_SECONDS, check_label
from planner_client.core.errors import ConfigError, PoolError

from .limits import Limit, limit_name

_LONGEST_WAIT = 86400.0


class ToolError(PoolError):
    """The call failed and had no effect. It is not retried, and the message goes to the model."""

    def __init__(self, message: str, *, code: str = "tool_error") -> None:
        super().__init__(message)
        self.code = code


class RetryLater(PoolError):
    """The call had no effect, and is worth another attempt.

    `after` is the least wait: seconds, a Retry-After header's value, a timedelta or a datetime. It
    is capped at a day, and an unreadable one counts as none. It also cools the tool's limits down on
    every worker: the one named by `limit`, else the keyed ones for this call's key, else all.
    With `alone=True` only this call waits.
    """

    def __init__(
        self,
        message: str = "The tool asked to be tried again later.",
        *,
        after: float | str | timedelta | datetime | None = None,
        limit: Limit | str | None = None,
        alone: bool = False,
    ) -> None:
        super().__init__(message)
        self.after, self.limit, self.alone = _seconds(after), limit_name(limit) if limit else None, alone


class Unreachable(RetryLater):
    """The tool's server is down, and nothing was sent. Without a fallback, the call waits and uses no attempt."""


class CredentialRefused(PoolError):
    """The provider has refused `ctx.credential`, as with a 401, and the call had no effect.

    The pool refreshes the credential and calls the tool again. If that is refused too, or if the provider wants
    further `scopes`, it asks the user to connect the account again.
    """

    def __init__(self, message: str = "The provider refused the credential.", *, scopes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.scopes = (scopes,) if isinstance(scopes, str) else tuple(scopes)


class OutcomeUnknown(PoolError):
    """The call may or may not have taken effect. A write ends `unknown`, and any other tool is retried.

    So does any other exception, but this one's message goes to the model. With `alone=True` the failure concerns only
    this call, and the tool's breaker does not count it.
    """

    alone = False

    def __init__(self, *args: object, alone: bool = False) -> None:
        super().__init__(*args)
        self.alone = alone


class Deferred(PoolError):
    """The tool has started work that ends elsewhere. The action stays `running`, and holds no slot.

    `client.complete` finishes it, by `ctx.completion_token` or by `token`, the provider's own job id. With
    `poll`, the tool is called again after that many seconds, with its checkpoint. After `timeout`
    seconds from the first deferral, a write ends `unknown`, and any other call `failed`.

    On a cancel, a tool that polls or says `cancellable=True` is called once more with `ctx.should_stop`
    set. It then stops the provider's job and raises `ToolError`, or returns what the job came to.
    """

    def __init__(
        self,
        *,
        token: str | int | None = None,
        timeout: float | timedelta = 86400,
        poll: float | timedelta | None = None,
        cancellable: bool = False,
    ) -> None:
        super().__init__("The call's work goes on elsewhere.")
        self.token, self.cancellable = None if token is None else str(token), cancellable or poll is not None
        self.timeout, self.poll = _span("timeout", timeout), None if poll is None else _span("poll", poll)
        if self.token is not None:
            check_label("Deferred's token", self.token)


class ApprovalNeeded(BaseException):
    """Raised by `ctx.require_approval`. It is no `Exception`, so that a tool's own handlers let it pass."""

    def __init__(self, summary: str, role: str | None, digest: str) -> None:
        self.summary, self.role, self.digest = summary, role, digest


class WaitsForCalls(BaseException):
    """Raised by a program that gives up its attempt until one of these calls changes, or until the time `till`.

    `snapshot` saves the next attempt from running the first `steps` again.
    """

    def __init__(self, action_ids: list[str], till: float | None, steps: int, snapshot: str | None) -> None:
        self.action_ids, self.till, self.steps, self.snapshot = action_ids, till, steps, snapshot


def _span(name: str, given: float | timedelta) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not (isinstance(seconds, int | float) and 0 < seconds <= MAX_SECONDS):
        raise ConfigError(f"Deferred's {name} must be a number of seconds, above 0 and within a year.")
    return seconds


def _seconds(after: float | str | timedelta | datetime | None) -> float | None:
    if isinstance(after, str):
        try:
            after = parsedate_to_datetime(after) if "," in after or ":" in after else float(after)
        except (ValueError, OverflowError):
            return None
    if isinstance(after, datetime):
        after = after.replace(tzinfo=after.tzinfo or UTC) - datetime.now(UTC)
    if isinstance(after, timedelta):
        after = after.total_seconds()
    return None if after is None or math.isnan(after) else min(max(float(after), 0), _LONGEST_WAIT)
