"""The pool's side: register tools here, and run them with `executor-pool worker`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from planner_client.core.files import File, Image

from .tools.account import Account
from .tools.context import Context
from .tools.limits import Limit
from .tools.registry import ApprovalRequest, Registry
from .tools.signals import CredentialRefused, Deferred, OutcomeUnknown, RetryLater, ToolError
from .tools.webhook import WebhookRequest

if TYPE_CHECKING:
    from .audit.filter import Filter
    from .audit.location import AuditUnavailable
    from .audit.usage import Usage
    from .ledger.budgets import TenantBudget
    from .ledger.records import ActionRecord
    from .operations.bulk import BulkReport
    from .operations.operator import Operator
    from .operations.sync import SyncOperator
    from .worker.app import create_app

__all__ = [
    "Account",
    "ActionRecord",
    "ApprovalRequest",
    "AuditUnavailable",
    "BulkReport",
    "Context",
    "CredentialRefused",
    "Deferred",
    "File",
    "Filter",
    "Image",
    "Limit",
    "Operator",
    "OutcomeUnknown",
    "Registry",
    "RetryLater",
    "SyncOperator",
    "TenantBudget",
    "ToolError",
    "Usage",
    "WebhookRequest",
    "create_app",
]

# Loaded when first used, so that a command needs no Celery and a worker no SQL.
_LAZY = {
    "ActionRecord": ".ledger.records",
    "AuditUnavailable": ".audit.location",
    "BulkReport": ".operations.bulk",
    "Filter": ".audit.filter",
    "Operator": ".operations.operator",
    "SyncOperator": ".operations.sync",
    "TenantBudget": ".ledger.budgets",
    "Usage": ".audit.usage",
    "create_app": ".worker.app",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
