"""What a caller is told when its request gets no answer from the pool."""

import logging
from dataclasses import dataclass
from typing import Literal

from planner_client import ConfigError, FilesUnavailable, NotFound, PoolError, PoolFull, Refused

from ..audit.location import AuditUnavailable
from .files import FileTooLarge
from .identity import Forbidden
from .waits import Lost

_log = logging.getLogger(__name__)

Code = Literal["invalid_request", "forbidden", "not_found", "conflict", "too_large", "pool_full", "unavailable"]

_TOLD_AS_IT_IS: dict[type[PoolError], Code] = {
    ConfigError: "invalid_request",
    Forbidden: "forbidden",
    NotFound: "not_found",
    Refused: "conflict",
    FileTooLarge: "too_large",
}


@dataclass(frozen=True)
class Trouble:
    code: Code
    message: str
    in_doubt: bool = False
    """The request may have taken effect all the same."""


def explain(error: PoolError) -> Trouble:
    """Words an error for a caller. One that names Redis's address or settings goes only to the log."""
    for kind, code in _TOLD_AS_IT_IS.items():
        if isinstance(error, kind):
            return Trouble(code, str(error), isinstance(error, Lost))
    if isinstance(error, PoolFull):
        return Trouble("pool_full", "The pool is full, and did not take the call. Try again later.")
    _log.error("%s", error)
    if isinstance(error, AuditUnavailable):
        return Trouble("unavailable", "This needs the audit, and the server has none that answers. See its log.")
    if isinstance(error, FilesUnavailable):
        return Trouble("unavailable", "The store of files is out of reach. Try again later.", True)
    return Trouble("unavailable", "The pool is out of reach. It may or may not have taken the request.", True)
