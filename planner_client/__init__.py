"""The planner's side of the executor pool: submit tool calls and await their results."""

from ._client import Client
from ._handle import Handle
from ._run import Run, Spent
from ._sync import SyncClient, SyncHandle, SyncRun
from .agent.agent import Agent, Delegate
from .agent.chat import ChatMessage, Conversation
from .agent.events import RunEvent
from .agent.prompt import Prompt
from .agent.states import RunState
from .agent.steps import Stop
from .agent.trace import TraceLine
from .agent.transcript import RunBusy
from .core.calls import Budget, Call
from .core.errors import (
    ConfigError,
    FilesUnavailable,
    NotFound,
    PoolError,
    PoolFull,
    RedisUnavailable,
    Refused,
    WaitTimeout,
)
from .core.files import File, Image
from .core.results import ActionFailed, ActionState, Error, OutputLost, Progress, Result, Status
from .judging.catalog import ToolSpec
from .providers.formats import Reply, ToolCall
from .providers.history import Message
from .turns.turn import Turn

__all__ = [
    "ActionFailed",
    "ActionState",
    "Agent",
    "Budget",
    "Call",
    "ChatMessage",
    "Client",
    "ConfigError",
    "Conversation",
    "Delegate",
    "Error",
    "File",
    "FilesUnavailable",
    "Handle",
    "Image",
    "Message",
    "NotFound",
    "OutputLost",
    "PoolError",
    "PoolFull",
    "Progress",
    "Prompt",
    "RedisUnavailable",
    "Refused",
    "Reply",
    "Result",
    "Run",
    "RunBusy",
    "RunEvent",
    "RunState",
    "Spent",
    "Status",
    "Stop",
    "SyncClient",
    "SyncHandle",
    "SyncRun",
    "ToolCall",
    "ToolSpec",
    "TraceLine",
    "Turn",
    "WaitTimeout",
]
