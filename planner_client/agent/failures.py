"""What a model's error says: whether it will pass, and how long to wait for that. No SDK is imported to tell."""

import random
import re
from contextlib import suppress

from ..core.errors import ConfigError, PoolError

_FIRST_SECONDS, _LONGEST_SECONDS, _LONGEST_ASKED = 1, 60, 3600
# The SDKs raise APIError, or a status of 200, for a stream that reports a failure half-way.
_WITHOUT_STATUS = frozenset(
    ("APIError", "ModelAPIError", "TransportError", "ClientError", "ConnectionError", "TimeoutError")
)
_UNREACHED = re.compile("Connect|Timeout|Transport")
_SPENT = re.compile(
    "insufficient_quota|billing_hard_limit_reached|credit balance is too low|insufficient balance", re.I
)
_THROTTLED = re.compile(r"rate_limit_exceeded|rate_limit_error|RESOURCE_EXHAUSTED|: 429\b")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d{1,6}(?:\.\d+)?)s")
# pydantic-ai gives these no status if they come in a stream, or before the request is sent.
_STATUS_OF_KIND = {
    "ModelRateLimitError": 429,
    "ModelQuotaExceededError": 402,
    "ModelAuthenticationError": 401,
    "ModelRequestRejectedError": 400,
}
_TOO_LONG = re.compile(
    r"context.?(length|window|size)|(prompt|input) is too long|maximum (prompt length|number of tokens)"
    r"|request.too.large|too many input tokens",
    re.I,
)


class Backoff(Exception):
    """The run is to be taken up again after `seconds`."""

    def __init__(self, error: Exception, tries: int) -> None:
        super().__init__(type(error).__name__)
        longest = min(_LONGEST_SECONDS, _FIRST_SECONDS * 2 ** min(tries, 10))
        self.seconds = max(asked_pause(error) or 0, random.uniform(longest / 2, longest))


class Throttled(Exception):
    """A rate limit that a provider reported inside a response, and not with its status."""

    status_code = 429


def is_of_the_pool(error: Exception) -> bool:
    """As opposed to a fault of the agent's, which trying again would only repeat."""
    return isinstance(error, PoolError) and not isinstance(error, ConfigError)


def is_of_the_provider(error: Exception) -> bool:
    """As opposed to a fault in the program that asks it."""
    if isinstance(error, PoolError):
        return False
    return status_of(error) is not None or is_too_long(error) or not _WITHOUT_STATUS.isdisjoint(_kinds(error))


def status_of(error: BaseException) -> int | None:
    """The HTTP status that the error has, or that it stands for if it came in the middle of a stream."""
    found = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    if found in (None, 200):
        kinds = (_STATUS_OF_KIND[kind] for kind in _kinds(error) if kind in _STATUS_OF_KIND)
        found = next(kinds, 429 if is_throttled(_words(error)) else found)
    return found if isinstance(found, int) else None


def will_pass(error: Exception) -> bool:
    """Whether the same request may work later."""
    if not is_of_the_provider(error) or is_spent(error) or is_too_long(error):
        return False
    status = status_of(error)
    return status is None or status in (200, 408, 409, 429) or status >= 500


def is_spent(error: Exception) -> bool:
    """The account has no money left. OpenAI says so with 429, as it does of a rate limit."""
    return bool(_SPENT.search(_words(error)))


def is_throttled(words: str) -> bool:
    """Whether a failure without a status stands for a 429."""
    return bool(_THROTTLED.search(words) or _SPENT.search(words)) and not _TOO_LONG.search(words)


def is_too_long(error: Exception | str) -> bool:
    """Whether the provider says so in words that are known. One that does not is only asked a few times more."""
    if isinstance(error, str):
        return bool(_TOO_LONG.search(error))
    return getattr(error, "status_code", None) == 413 or is_too_long(_words(error))


def blames_request(error: Exception) -> bool:
    return status_of(error) in (400, 413, 415, 422) or is_too_long(error)


def blames_access(error: Exception) -> bool:
    """The key was refused, or the server was not reached."""
    status = status_of(error)
    kinds = _kinds(error) + (_kinds(error.__cause__) if error.__cause__ else [])
    return status == 401 or (status is None and any(map(_UNREACHED.search, kinds)))


def asked_pause(error: BaseException) -> float | None:
    """The seconds of the response's Retry-After. Gemini gives them in the body."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    in_body = _RETRY_DELAY.search(_words(error))
    with suppress(AttributeError, TypeError, ValueError):
        seconds = float(
            headers.get("retry-after") or getattr(error, "retry_after", 0) or (in_body[1] if in_body else 0)
        )
        return min(seconds, _LONGEST_ASKED) if seconds > 0 else None
    return None


def _kinds(error: BaseException) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__]


def _words(error: BaseException) -> str:
    return f"{type(error).__name__} {error} {getattr(error, 'body', '')}"
