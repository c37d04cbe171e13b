"""The pool's uses of the undocumented parts of kombu's Redis transport."""

import logging
import os
from collections.abc import Callable
from queue import Empty
from typing import Any

from pydantic_core import to_json

from .check import require

PARTS = {
    "kombu.transport.redis:Channel": "_brpop_start _get_publish_topics _in_poll client handlers",
    "kombu.transport.virtual:Transport": "channels",
}

_log = logging.getLogger(__name__)


def check() -> None:
    require("kombu", PARTS)


def poll_only_if(channel: Any, has_room: Callable[[], bool]) -> None:
    """Has the channel ask Redis for its next message only while `has_room`."""
    ask = channel._brpop_start
    channel._brpop_start = lambda *args, **kwargs: has_room() and ask(*args, **kwargs)


def drop_poll(channel: Any) -> None:
    """A BRPOP left open would swallow a message meant for another worker, and kombu would wait for its end."""
    if polling := channel._in_poll:
        channel._in_poll = None
        polling.disconnect()


def broadcast(channel: Any, exchange: str, routing_key: str, body: bytes, headers: dict[str, str]) -> bool:
    """Publishes JSON to a fanout exchange, and says whether anybody heard it, which kombu's own producer does not."""
    properties = {
        "delivery_tag": os.urandom(16).hex(),
        "delivery_info": {"exchange": exchange, "routing_key": routing_key},
    }
    content = {"body": body, "content-type": "application/json", "content-encoding": "utf-8"}
    message = to_json({**content, "headers": headers, "properties": properties})
    return (
        sum(channel.client.publish(topic, message) for topic in channel._get_publish_topics(exchange, routing_key)) > 0
    )


def skip_junk(connection: Any) -> None:
    """Drops the messages that kombu cannot decode, each of which would otherwise end the worker."""
    for channel in connection.transport.channels:
        for kind, read in channel.handlers.items():
            channel.handlers[kind] = _skipping_junk(read)


def _skipping_junk(read: Callable[[], object]) -> Callable[[], object]:
    def guarded() -> object:
        try:
            return read()
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            _log.warning("Dropped a message that Celery cannot read: %s", type(error).__name__)
            raise Empty from None

    return guarded
