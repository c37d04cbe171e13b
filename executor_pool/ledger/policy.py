"""Putting a policy in force, and keeping it in step with its file."""

import logging
from pathlib import Path
from typing import Any

from planner_client.core import codec
from planner_client.core.errors import ConfigError, Refused
from planner_client.ledger.operations import checked
from planner_client.redis.store import Store

from ..tools.policy import parse_policy

Planners = dict[str, dict[str, Any]]

_log = logging.getLogger(__name__)


def read_policy(path: Path) -> Planners:
    try:
        return parse_policy(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"The policy {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"The policy {path} is not UTF-8. Save it as UTF-8.") from None
    except ConfigError as error:
        raise ConfigError(f"The policy {path} is wrong. {error}") from None


async def set_policy(
    store: Store, planners: Planners | None, signature: dict[str, str], at_start: bool = False
) -> bool:
    """Replaces the policy, or lifts it. Returns whether that changed anything.

    It must have the roles that tools use, unless a worker applies it `at_start`, before it publishes its own.
    """
    digest = None if planners is None else codec.digest(planners)[:12]
    request = codec.present(command="policy", planners=planners, digest=digest, at_start=at_start or None, **signature)
    return bool(checked(await store.run("steer", request))["done"])


class PolicyFile:
    """A worker's EXECUTOR_POOL_POLICY. The pool has one policy, and the latest change to it wins."""

    def __init__(self, path: Path, store: Store, worker: str) -> None:
        self._path, self._store, self._signature = path, store, {"by": worker, "reason": f"from {path.name}"}
        self._handled: Planners | str | None = None
        self._seen: Planners | str | None = None

    async def apply(self) -> None:
        planners = read_policy(self._path)
        await set_policy(self._store, planners, self._signature, at_start=True)
        self._handled = planners

    async def follow(self) -> None:
        """A change counts once it is read twice in a row: half a saved file may allow more than the whole."""
        before = self._seen
        try:
            self._seen = read_policy(self._path)
        except ConfigError as error:
            self._seen = str(error)
        if self._seen != before or self._seen == self._handled:
            return
        if isinstance(self._seen, str):
            _log.error("%s The last good policy stays in force.", self._seen)
        else:
            try:
                await set_policy(self._store, self._seen, self._signature)
                _log.info("The policy in %s is now in force.", self._path)
            except Refused as error:
                _log.error("%s The last good policy stays in force.", error)
        self._handled = self._seen
