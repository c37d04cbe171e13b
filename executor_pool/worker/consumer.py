"""Celery's consumer, fitted to wake-ups: it takes one only with room for it, skips junk, and reconnects fast."""

import logging
from collections.abc import Callable
from queue import Empty
from typing import Any

from celery import bootsteps
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from planner_client.protocol.errors import Refused

_log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 0.25


class WakeUpConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery backs off for up to 30 s, during which this worker would claim nothing."""
        said = set()

        def failed(error: Exception, _: float) -> None:
            if type(error) not in said:
                said.add(type(error))
                _log.warning("Celery cannot reach its broker, and keeps trying: %s", error)

        conn.ensure_connection(failed, None, _RECONNECT_SECONDS, 0, _RECONNECT_SECONDS, callback=maybe_shutdown)
        self.first_connection_attempt = False
        return conn

    def add_task_queue(self, queue: str, *_: Any, **__: Any) -> None:
        """A broadcast meant for the user's own workers arrives here too, and their tasks would be dropped."""
        raise Refused(f"A pool worker runs tools, so it does not consume the Celery queue {queue!r}.")


class IntakeStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Has each new broker connection ask for a wake-up only while there is room, and skip junk.

    Celery's prefetch counts tasks, not the actions in them, and closing its gate would also hold
    back remote control.
    """

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.control:Control")
    _channel: Any = None

    def start(self, consumer: Any) -> None:
        node = consumer.app.pool_node
        channel = self._channel = consumer.task_consumer.channel
        ask = channel._brpop_start
        channel._brpop_start = lambda *args, **kwargs: node.takes_wake_ups() and ask(*args, **kwargs)
        node.wake_hub = lambda: consumer.hub.call_soon(_nothing)
        for opened in consumer.connection.transport.channels:
            for kind, read in opened.handlers.items():
                opened.handlers[kind] = _skipping_junk(read)

    def stop(self, consumer: Any) -> None:
        """A BRPOP left open would swallow another worker's wake-up, and kombu would wait for its end."""
        if self._channel is not None and (polling := self._channel._in_poll):
            self._channel._in_poll = None
            polling.disconnect()


def _nothing() -> None:
    pass


def _skipping_junk(read: Callable[[], object]) -> Callable[[], object]:
    def guarded() -> object:
        try:
            return read()
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            _log.warning("Dropped a message that Celery cannot read: %s", type(error).__name__)
            raise Empty from None

    return guarded
