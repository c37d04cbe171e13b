"""The pool's side: register tools here, and run them with `executor-pool worker`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .tools.context import Context
from .tools.limits import Limit
from .tools.registry import ApprovalRequest, Registry
from .tools.signals import RetryLater, ToolError

if TYPE_CHECKING:
    from .operations.operator import Operator
    from .worker.app import create_app

__all__ = ["ApprovalRequest", "Context", "Limit", "Operator", "Registry", "RetryLater", "ToolError", "create_app"]

# Loaded when first used, so that a command needs no Celery and a worker no SQL.
_LAZY = {"Operator": ".operations.operator", "create_app": ".worker.app"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
