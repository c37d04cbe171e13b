"""Deciding on a call. Operators, approvers and a call's own user all do it through here."""

import os
from typing import Any

from ..core.errors import ConfigError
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
