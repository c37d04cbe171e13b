"""Upgrading an older ledger in place. Any number of processes may do so at once, and any may be killed."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from planner_client.core import PROTOCOL, codec
from planner_client.core.errors import PoolError, Refused
from planner_client.core.wire import read_reply
from planner_client.judging.catalog import ToolSpec, read_spec
from planner_client.judging.defaults import defaults_of
from planner_client.redis.store import Store

from ..tools.tool import RECONCILE_SUFFIX
from . import FORMAT, library
from .connection import install, is_older, load_missing, stored_format
from .old_loops import convert_page

_log = logging.getLogger(__name__)


class OldWorkers(Refused):
    """Workers of the earlier format are still alive."""


async def migrate(store: Store) -> int | None:
    """Returns how many actions this process converted, or None if there was nothing to migrate."""
    if not is_older(await stored_format(store)):
        await install(store)
        return None
    reply = await _step(store, {})
    if "waits_for" in reply:
        names = ", ".join(name.partition("#")[0] for name in reply["waits_for"])
        raise OldWorkers(f"The ledger cannot be upgraded while workers of an earlier release are alive. Stop {names}.")
    _log.warning("Upgrading the ledger to format %d. Planners wait until that is done.", FORMAT)
    await install(store)
    # No worker publishes until the migration ends, so these are still the tools that the calls were judged by.
    tools = {name: read_spec(text.decode()) for name, text in (await store.hash("tools")).items()}
    converted = 0
    while "done" not in reply:
        answers = {name: _ANSWERS[reply["walk"]](asked, tools) for name, asked in reply.get("questions", {}).items()}
        converted += reply.get("converted", 0)
        reply = await _step(store, codec.present(place=reply.get("place"), answers=answers or None))
    with suppress(PoolError):  # another migrator may have done so
        await store.command("FUNCTION", "DELETE", library.migration_name(store.address))
    return converted + int(reply.get("converted", 0))


async def _step(store: Store, request: dict[str, Any]) -> Any:
    """See migrate.lua. Its library is loaded only where it is missing, since a new one begins its walk again."""
    name = f"{library.migration_name(store.address)}_full"  # the one that also runs past maxmemory
    while True:
        try:
            return read_reply(await store.command("FCALL", name, 0, "migrate", PROTOCOL, codec.dumps(request)))
        except PoolError as error:
            if not str(error.__cause__).startswith("Function not found"):
                raise
            await load_missing(store.command, library.migration_source(store.address))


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


_ANSWERS: dict[str, Callable[[Any, dict[str, ToolSpec]], Any]] = {
    "actions": _pinned,
    "steps": lambda page, _: convert_page(page),
}
"""By the name of a walk, what answers its questions."""
