"""Deciding on a call. Operators, approvers and a call's own user all do it through here."""

import os
from typing import Any, Literal

from ..core.codec import clean, present
from ..core.errors import ConfigError, NotFound
from ..redis.store import Store
from .operations import ask


def check_request(request: int) -> None:
    if not (type(request) is int and 0 < request <= 10**9):
        raise ConfigError(f"request takes the number of the call's request for approval, from 1, not {request!r}.")


async def decide(store: Store, action_id: str, verdict: str, details: dict[str, Any]) -> Any:
    """The reply of decide.lua, which also lists the `details`; None if there is no such action. Raises `Refused`."""
    return await ask(
        store, "decide", {"id": action_id, "verdict": verdict, "token": os.urandom(8).hex(), **details}, None
    )


async def decide_as_user(
    store: Store,
    action_id: str,
    verdict: Literal["approve", "deny"],
    request: int,
    tenant: str | None,
    user: str,
    reason: str | None,
    planner: str | None = None,
) -> None:
    """With `planner`, the call must be that planner's, or be within one of its runs."""
    check_request(request)
    asker = present(user=user, tenant=tenant, planner=planner)
    details = present(number=request, by=user, reason=clean(reason, 2000) if reason else None, asker=asker)
    if not isinstance(action_id, str) or await decide(store, clean(action_id, 200), verdict, details) is None:
        whose = f"of the tenant {tenant}" if tenant else "who has no tenant"
        raise NotFound(f"The user {user}, {whose}, has no call with this id, or it is no longer kept.")
