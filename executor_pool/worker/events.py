"""Turns the journal into Celery task events, so that stock Flower has one true row for each action.

The journal, not the attempt, is the source: it also knows of actions that wait, that were rejected
or cancelled, and that outlived their worker.
"""

import asyncio
import logging
import os
import time
from collections.abc import Iterable
from typing import Any

from celery import Celery
from pydantic_core import to_json

from planner_client.core import codec
from planner_client.core.errors import PoolError
from planner_client.core.wire import read_items

from ..internals import kombu
from ..ledger.journal import Feed, StoredEvent, action_of
from ..ledger.record import Record

_log = logging.getLogger(__name__)

_ENTRIES = 200
_BUSY_PAUSE, _IDLE_PAUSE, _UNHEARD_PAUSE = 0.1, 0.5, 1.0
_RETURN_SECONDS = 30  # for a monitor to come back, as after a failover or a move of a cluster's slot
_SHOWN = 500
_LARGE = b'"(large: see the action itself)"'
_LARGE_INPUT = b'{"arguments":%s}' % _LARGE
_NO_NEWS = (b"joined", b"replayed", b"cancel_requested", b"approved", b"dismissed")
_KINDS = {
    "running": "task-started",
    "succeeded": "task-succeeded",
    "failed": "task-failed",
    "unknown": "task-failed",
    "rejected": "task-rejected",
    "cancelled": "task-revoked",
    "expired": "task-revoked",
}
# Our Flower drops the row. A stock one overwrites its texts.
_ERASED = {"type": "task-erased", "kwargs": "{}", "result": None, "exception": None, "traceback": None}
# A claim can be undone, but Celery takes these for late news unless the row is first put in RETRY.
_BEFORE_A_START = ("task-sent", "task-rejected")


def task_events(entries: Iterable[list[bytes]], hostname: str, clock: int) -> list[dict[str, Any]]:
    """For each action: an event for its arrival, and one for where these journal entries leave it.

    Only an action's latest state is decoded, which under load is one in three.
    """
    inputs: dict[bytes, bytes] = {}
    starts: dict[bytes, int] = {}
    latest: dict[bytes, tuple[StoredEvent, list[bytes]]] = {}
    erased: dict[bytes, int] = {}
    for entry in entries:
        for event in read_items(entry, b"type"):
            action_id, kind = event.get(b"id"), event[b"type"]
            if action_id is None or action_id.startswith((b"run ", b"joiner ")) or kind in _NO_NEWS:
                continue
            if kind == b"erased":
                erased[action_id] = int(entry[3])
                latest.pop(action_id, None)
                continue
            latest[action_id] = event, entry
            if kind == b"submitted":
                inputs[action_id] = event.get(b"input", _LARGE_INPUT)
            elif kind == b"started":
                starts[action_id] = starts.get(action_id, 0) + 1
    events, common = [], {"hostname": hostname, "clock": clock, "pid": os.getpid()}
    for action_id, (event, entry) in latest.items():
        try:
            events += _events_of(event, int(entry[3]), inputs.get(action_id), starts.get(action_id, 0), common)
        except (AttributeError, LookupError, TypeError, ValueError):
            _log.warning("Skipped the task event for a journal entry that the pool did not write.")
    return events + [{**common, **_ERASED, "uuid": id_.decode(), "timestamp": at / 1000} for id_, at in erased.items()]


def _events_of(
    event: StoredEvent, at: int, given: bytes | None, starts: int, common: dict[str, Any]
) -> list[dict[str, Any]]:
    """`given` is the action's input if it was submitted in this stretch, in which it started `starts` times."""
    action = action_of(event)
    # Stock Flower makes a metric of each name, and a model can make up names without end.
    made_up = "error" in action and action["error"]["code"] == "unknown_tool"
    name = "(unknown tool)" if made_up else action["tool"]
    row = {**common, "uuid": action["id"], "name": name, "timestamp": at / 1000}
    if "worker" in action:
        row["hostname"] = action["worker"].partition("#")[0]
    standing = _standing(action, event, row)
    if given:
        arguments = to_json(codec.loads(given)["arguments"])
        standing.update(args="()", kwargs=_shown(arguments), parent_id=action.get("replay_of"))
    arrived = starts >= max(1, action["attempts"])  # its first start is among them
    before = ["task-received"] if arrived else []
    if standing["type"] in _BEFORE_A_START and (arrived or not given):
        before.append("task-retried")
    return [*({**row, "type": kind} for kind in before), standing]


def _standing(action: Record, event: StoredEvent, row: dict[str, Any]) -> dict[str, Any]:
    status, started_at, attempts = action["status"], action.get("started_at"), action["attempts"]
    kind = _KINDS.get(status) or ("task-retried" if attempts else "task-sent")
    fields = {**row, "type": kind, "retries": attempts and attempts - 1, "received": action["submitted_at"] / 1000}
    if started_at:
        fields["started"] = started_at / 1000
    if status == "succeeded":
        fields["result"], fields["runtime"] = (
            _shown(event.get(b"output", _LARGE)),
            (action["ended_at"] - action["started_at"]) / 1000,
        )
        fields["exception"] = fields["traceback"] = None
    elif status != "running" and (error := action.get("error")):
        fields["exception"] = f"{status}: {error['code']}: {error['message']}"
        fields["traceback"] = codec.loads(event.get(b"report", b"{}")).get("detail")
    return fields


def _shown(json: bytes) -> str:
    return json.decode() if len(json) <= _SHOWN else f"{json[:_SHOWN].decode(errors='ignore')}…"


class EventPublisher:
    """Events cost a worker nearly as much as its calls do, so they are made only while a monitor listens."""

    def __init__(self, app: Celery, feed: Feed, hostname: str) -> None:
        self._app, self._feed, self._hostname = app, feed, hostname
        self._channel: Any = None
        self._is_heard, self._keeps_until = False, 0.0
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(await self.publish_some())

    async def publish_some(self) -> float:
        """Returns how long to pause, which is 0 while it is behind. What could not be sent is sent next time."""
        try:
            async with self._lock:
                return await (self._send_next() if self._is_heard else self._skip_unless_heard())
        except PoolError:
            return _IDLE_PAUSE  # the keeper reports outages
        except Exception as error:
            _log.warning("Could not publish task events, and will try again: %r", error)
            self._channel = None
            return _IDLE_PAUSE

    async def close(self) -> None:
        while not await self.publish_some():
            pass
        await self._feed.leave()

    async def _send_next(self) -> float:
        entries, has_more = await self._feed.read(_ENTRIES)
        if not entries:
            return _IDLE_PAUSE
        self._is_heard = await asyncio.to_thread(self._publish, entries.values())
        if not self._is_heard:
            self._keeps_until = time.monotonic() + _RETURN_SECONDS
            return _UNHEARD_PAUSE
        await self._feed.advance(next(reversed(entries)))
        return 0 if has_more else _BUSY_PAUSE

    async def _skip_unless_heard(self) -> float:
        """Sends an empty batch. If nobody hears it, what was written before it is older than any monitor.

        That is kept all the same for a monitor that has only just gone, whose rows would otherwise stay wrong.
        """
        entries, _ = await self._feed.read(1)
        if entries:
            end = await self._feed.end()
            self._is_heard = await asyncio.to_thread(self._publish, ())
            if not self._is_heard and time.monotonic() >= self._keeps_until:
                await self._feed.advance(end)
        return 0 if self._is_heard else _UNHEARD_PAUSE

    def _publish(self, entries: Iterable[list[bytes]]) -> bool:
        events = to_json(task_events(entries, self._hostname, self._app.clock.forward()))
        if self._channel is None:
            self._channel = self._app.connection_for_write().ensure_connection(max_retries=0).default_channel
        exchange = self._app.conf.event_exchange
        return kombu.broadcast(self._channel, exchange, "task.multi", events, {"hostname": self._hostname})
