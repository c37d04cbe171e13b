"""Waiting until LangGraph has saved the message that makes a call.

By default it saves in the background while the tools run. After a crash the model would then be asked again,
and its new message would make the write a second time.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig

from ..core.errors import ConfigError, PoolError

_PATIENCE_SECONDS = 60
# LangGraph hands these to each task, and has no public name for them.
_SAVER, _DURABILITY = "__pregel_checkpointer", "__pregel_durability"


def wait_until_saved(config: RunnableConfig) -> None:
    for saver, checkpoint in _unsaved(config):
        pauses = _pauses()
        while not _holds(saver.get_tuple(checkpoint), checkpoint):
            time.sleep(next(pauses))


async def await_until_saved(config: RunnableConfig) -> None:
    for saver, checkpoint in _unsaved(config):
        pauses = _pauses()
        while not _holds(await saver.aget_tuple(checkpoint), checkpoint):
            await asyncio.sleep(next(pauses))


def _unsaved(config: RunnableConfig) -> list[tuple[Any, RunnableConfig]]:
    """The checkpoints that may not be saved yet: the task's own, and that of each graph around it."""
    given = config.get("configurable", {})
    saver, durability = given.get(_SAVER), given.get(_DURABILITY)
    if not saver or durability == "sync":
        return []
    if durability == "exit":
        raise ConfigError(
            'With durability="exit" a crash loses the message that made a write, and the write is then made again. '
            'Leave durability out, or pass "sync".'
        )
    return [
        (saver, {"configurable": {"thread_id": given["thread_id"], "checkpoint_ns": graph, "checkpoint_id": saved}})
        for graph, saved in given["checkpoint_map"].items()
    ]


def _holds(found: Any, wanted: RunnableConfig) -> bool:
    """A checkpointer that keeps only the latest gives that one. Ids grow with time."""
    return found is not None and found.checkpoint["id"] >= wanted["configurable"]["checkpoint_id"]


def _pauses() -> Iterator[float]:
    pause, deadline = 0.002, time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield (pause := min(2 * pause, 0.25))
    raise PoolError(
        f"LangGraph's checkpointer did not save the turn in {_PATIENCE_SECONDS} s, so the call was not made."
    )
