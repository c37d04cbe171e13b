"""Upgrading a ledger of format 1 in place. Any number of processes may do so at once, and any may be killed."""

import logging
from typing import Any

from planner_client.core import codec
from planner_client.core.errors import Refused
from planner_client.judging.catalog import ToolSpec
from planner_client.judging.defaults import defaults_of
from planner_client.redis.store import Store

from ..tools.tool import RECONCILE_SUFFIX
from . import FORMAT
from .connection import install

_log = logging.getLogger(__name__)


class OldWorkers(Refused):
    """Workers of the earlier format are still alive."""


async def migrate(store: Store) -> int | None:
    """Returns how many actions this process converted, or None if there was nothing to migrate."""
    await install(store)
    reply = await store.run("migrate", {})
    if "done" in reply:
        return None
    if "waits_for" in reply:
        names = ", ".join(name.partition("#")[0] for name in reply["waits_for"])
        raise OldWorkers(f"The ledger cannot be upgraded while workers of an earlier release are alive. Stop {names}.")
    _log.warning("Upgrading the ledger to format %d. Planners wait until that is done.", FORMAT)
    # No worker publishes until the migration ends, so these are still the tools that the calls were judged by.
    tools = {name: ToolSpec._read(text.decode()) for name, text in (await store.hash("tools")).items()}
    converted = 0
    while "done" not in reply:
        pinned = {action["id"]: _pinned(action, tools) for action in reply.get("open", ())}
        converted += reply.get("converted", 0)
        reply = await store.run("migrate", codec.present(cursor=reply.get("cursor"), open=pinned or None))
    return converted + int(reply.get("converted", 0))


def _pinned(action: dict[str, Any], tools: dict[str, ToolSpec]) -> dict[str, str]:
    """Format 1 kept no defaults with a call. It kept no terms either, so a worker judges each call once more."""
    given = codec.loads(action["input"])
    defaults = {
        name.removesuffix(RECONCILE_SUFFIX): found
        for name, revision in dict(action["revisions"]).items()
        if name in tools
        and tools[name].revision == revision
        and (found := defaults_of(tools[name], given["arguments"]))
    }
    inputs = (name for name in ("input", "shown_input") if defaults and name in action)
    return {name: codec.dumps({**codec.loads(action[name]), "defaults": defaults}) for name in inputs}
