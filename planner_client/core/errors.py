"""The client's own trouble. What happens to an action is a `Result`, never an exception."""

from collections.abc import Iterable
from difflib import get_close_matches


class PoolError(Exception):
    """The root of every exception that this package raises on purpose."""


class ConfigError(PoolError, ValueError):
    """An option, a setting or a file is wrong; the message names the remedy."""


class RedisUnavailable(PoolError, ConnectionError):
    """Redis stayed out of reach. A submit that raises this may or may not have been accepted."""


class FilesUnavailable(PoolError, ConnectionError):
    """The folder or object store that keeps files stayed out of reach. A submit that raises this was not accepted."""


class PoolFull(PoolError):
    """The pool takes no more actions for now. Nothing was recorded."""


class WaitTimeout(PoolError, TimeoutError):
    """A wait ran out. The action is still alive, and the message says what it waits for."""

    action_id: str | None = None


class NotFound(PoolError, LookupError):
    """There is no such action, key or tool, or it is no longer kept."""


class Refused(PoolError):
    """The action or run is not in a state that allows what was asked."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, with a leading space; empty if none is near."""
    nearest = get_close_matches(name[:200], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
