"""Which of a model's errors will pass, and how long to wait for that. No SDK is imported to tell."""

import random
from contextlib import suppress

from ..core.errors import ConfigError, PoolError

_FIRST_SECONDS, _LONGEST_SECONDS, _LONGEST_ASKED = 1, 60, 3600
# The SDKs raise APIError, or a status of 200, for a stream that reports a failure half-way.
_WITHOUT_STATUS = frozenset(("APIError", "TransportError", "ClientError", "ConnectionError", "TimeoutError"))


class Backoff(Exception):
    """The run is to be taken up again after `seconds`."""

    def __init__(self, error: Exception, tries: int) -> None:
        super().__init__(type(error).__name__)
        longest = min(_LONGEST_SECONDS, _FIRST_SECONDS * 2 ** min(tries, 10))
        self.seconds = max(asked_pause(error) or 0, random.uniform(longest / 2, longest))


def is_of_the_pool(error: Exception) -> bool:
    """As opposed to a fault of the agent's, which trying again would only repeat."""
    return isinstance(error, PoolError) and not isinstance(error, ConfigError)


def status_of(error: BaseException) -> int | None:
    found = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    return found if isinstance(found, int) else None


def will_pass(error: Exception) -> bool:
    if (status := status_of(error)) not in (None, 200):
        return status in (408, 409, 429) or (status or 0) >= 500
    return any(kind.__name__ in _WITHOUT_STATUS for kind in type(error).__mro__)


def asked_pause(error: BaseException) -> float | None:
    """The seconds of the response's Retry-After."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        seconds = float(error.response.headers["retry-after"])  # type: ignore[attr-defined]
        return min(seconds, _LONGEST_ASKED) if seconds > 0 else None
    return None
