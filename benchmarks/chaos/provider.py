"""The outside world. It writes down each request, and deduplicates nothing."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from . import records

_log = records.Log(records.folder() / "provider.jsonl")


class Refusal(Exception):
    """Nothing happened, and nothing will."""


class Busy(Exception):
    """Nothing happened; try again."""


@contextmanager
def request(action: str, tool: str, job: str, twist: str, attempt: int) -> Iterator[records.Record]:
    """Yields the receipt. The effect comes first, so a caller that dies while it waits cannot know of it."""
    at, receipt = time.time(), os.urandom(6).hex()
    declined = Refusal if twist == "refuse" else Busy if twist == "retry" and attempt == 1 else None
    who = {"action": action, "tool": tool, "job": job, "pid": os.getpid()}
    _log.add("start", **who, at=at, receipt=receipt, took_effect=not declined)
    try:
        if declined:
            raise declined
        yield {"job": job, "receipt": receipt, "attempt": attempt}
        if twist == "crash" and attempt == 1:
            raise ConnectionResetError("The provider's reply was lost.")
    finally:
        _log.add("end", receipt=receipt, at=time.time())
