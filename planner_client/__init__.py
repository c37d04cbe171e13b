"""The planner's side of the executor pool: submit tool calls and await their results."""

from ._client import Client
from ._handle import Handle
from ._run import Run, Spent
from ._sync import SyncClient, SyncHandle, SyncRun
from .protocol.calls import Budget, Call
from .protocol.catalog import ToolSpec
from .protocol.errors import ConfigError, NotFound, PoolError, PoolFull, RedisUnavailable, Refused, WaitTimeout
from .protocol.results import ActionFailed, ActionState, Error, Progress, Result, Status

__all__ = [
    "ActionFailed",
    "ActionState",
    "Budget",
    "Call",
    "Client",
    "ConfigError",
    "Error",
    "Handle",
    "NotFound",
    "PoolError",
    "PoolFull",
    "Progress",
    "RedisUnavailable",
    "Refused",
    "Result",
    "Run",
    "Spent",
    "Status",
    "SyncClient",
    "SyncHandle",
    "SyncRun",
    "ToolSpec",
    "WaitTimeout",
]
