"""Turns the journal into Celery task events, so that stock Flower has one true row for each action.

The journal, not the attempt, is the source: it also knows of actions that wait, that were rejected
or cancelled, and that outlived their worker.
"""

import asyncio
import logging
import os
from typing import Any

from celery import Celery
from celery.events import get_exchange
from kombu import Producer

from planner_client.protocol import codec
from planner_client.protocol.errors import PoolError

from ..ledger.journal import Entry, Feed

_log = logging.getLogger(__name__)

_ENTRIES = 200
_BUSY_PAUSE, _IDLE_PAUSE = 0.1, 0.5
_SHOWN = 500
_ENDS = {
    "succeeded": "task-succeeded",
    "failed": "task-failed",
    "unknown": "task-failed",
    "rejected": "task-rejected",
    "cancelled": "task-revoked",
    "expired": "task-revoked",
}
# A claim can be undone, but Celery takes these for late news unless the row is first put in RETRY.
_BEFORE_A_START = ("task-sent", "task-rejected")


def task_events(entries: list[Entry], hostname: str, clock: int) -> list[dict[str, Any]]:
    """For each action: an event for its arrival, and one for where these entries leave it."""
    arguments: dict[str, Any] = {}
    arrived: dict[str, None] = {}
    latest: dict[str, dict[str, Any]] = {}
    for entry in entries:
        for event in entry.events:
            action, kind = event.get("action"), event["type"]
            if action is None or kind in ("joined", "replayed", "cancel_requested", "approved"):
                continue
            latest[action["id"]], event["at"] = event, entry.at
            if kind == "submitted":
                arguments[action["id"]] = event["input"]["arguments"]
            elif kind == "started" and action["attempts"] == 1:
                arrived[action["id"]] = None
    events = []
    for action_id, event in latest.items():
        action = event["action"]
        row = {
            "uuid": action_id,
            # Stock Flower makes a metric of each name, and a model can make up names without end.
            "name": "(unknown tool)" if action.get("error", {}).get("code") == "unknown_tool" else action["tool"],
            "hostname": action.get("worker", hostname).partition("#")[0],
            "clock": clock,
            "pid": os.getpid(),
            "timestamp": event["at"] / 1000,
        }
        if action_id in arguments:
            row.update(args="()", kwargs=_shown(arguments[action_id]), parent_id=action.get("replay_of"))
        if action_id in arrived:
            events.append({**row, "type": "task-received"})
        standing = _standing(action, event)
        if standing["type"] in _BEFORE_A_START and (action_id in arrived or action_id not in arguments):
            events.append({**row, "type": "task-retried"})
        events.append({**row, **standing})
    return events


def _standing(action: dict[str, Any], event: dict[str, Any]) -> dict[str, Any]:
    status, started_at = action["status"], action.get("started_at")
    fields: dict[str, Any] = {"retries": max(0, action["attempts"] - 1), "received": action["submitted_at"] / 1000}
    if started_at:
        fields["started"] = started_at / 1000
    if status == "running":
        return {**fields, "type": "task-started"}
    if error := action.get("error"):
        fields["exception"] = f"{status}: {error['code']}: {error['message']}"
        fields["traceback"] = event.get("report", {}).get("detail")
    if status == "succeeded":
        runtime = (action["ended_at"] - started_at) / 1000
        fields.update(result=_shown(event.get("output")), runtime=runtime, exception=None, traceback=None)
    waits = "task-retried" if action["attempts"] else "task-sent"
    return {**fields, "type": _ENDS.get(status, waits)}


def _shown(value: Any) -> str:
    text = codec.dumps(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


class EventPublisher:
    def __init__(self, app: Celery, feed: Feed, hostname: str) -> None:
        self._app, self._feed, self._hostname = app, feed, hostname
        self._producer: Producer | None = None
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        while True:
            count = await self.publish_some()
            await asyncio.sleep(0 if count == _ENTRIES else _BUSY_PAUSE if count else _IDLE_PAUSE)

    async def publish_some(self) -> int:
        """Returns how many journal entries that was. What could not be sent is sent next time."""
        try:
            async with self._lock:
                entries = await self._feed.read(_ENTRIES)
                if entries:
                    await asyncio.to_thread(self._publish, entries)
                    await self._feed.advance(entries[-1])
            return len(entries)
        except PoolError:
            return 0  # the keeper reports outages
        except Exception as error:
            _log.warning("Could not publish task events, and will try again: %r", error)
            self._producer = None
            return 0

    async def close(self) -> None:
        while await self.publish_some() == _ENTRIES:
            pass
        await self._feed.leave()

    def _publish(self, entries: list[Entry]) -> None:
        try:
            events = task_events(entries, self._hostname, self._app.clock.forward())
        except (AttributeError, KeyError, TypeError):
            _log.warning("Skipped task events for journal entries that the pool did not write.")
            return
        if not events:
            return
        if self._producer is None:
            connection = self._app.connection_for_write().ensure_connection(max_retries=0)
            self._producer = Producer(connection, get_exchange(connection, name=self._app.conf.event_exchange))
        self._producer.publish(
            codec.dumps(events).encode(),
            routing_key="task.multi",
            content_type="application/json",
            content_encoding="utf-8",
            headers={"hostname": self._hostname},
        )
