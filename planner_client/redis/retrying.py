"""Trying again through an outage, for a time and not for a number of tries."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from redis.asyncio.retry import Retry
from redis.backoff import DecorrelatedJitterBackoff

T = TypeVar("T")


async def retry_for(
    seconds: float, act: Callable[[], Awaitable[T]], will_pass: Callable[[Exception], bool], longest_pause: float
) -> T:
    """Calls `act` until it returns. Raises an error that will not pass, or the first that comes after `seconds`."""
    deadline = time.monotonic() + seconds

    async def raise_if_final(error: Exception) -> None:
        if time.monotonic() >= deadline or not will_pass(error):
            raise error

    # redis-py's exponential backoffs overflow after 1,024 tries.
    pauses = DecorrelatedJitterBackoff(cap=longest_pause, base=longest_pause / 25)
    return await Retry(pauses, retries=-1, supported_errors=(Exception,)).call_with_retry(act, raise_if_final)
