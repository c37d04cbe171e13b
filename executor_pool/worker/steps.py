"""Where a node hooks into Celery: its wake-up requests, its boot steps and its remote commands."""

import logging
import os
import time
import warnings
from functools import partial
from typing import Any

from celery import bootsteps, signals
from celery.utils.functional import maybe_list
from celery.worker import control
from kombu import Queue

from planner_client.core.errors import ConfigError

from ..internals import celery, kombu
from . import logs
from .node import Node


class WakeUp(celery.BaseRequest):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # For an isolated tool the id is the lease, which must be fresh even if Redis hands out one message twice.
        # A start time or an expiry can only be a stranger's, and the node takes no other wake-up until this has run.
        self.run_now_as(os.urandom(8).hex())
        self.received_at = time.monotonic()
        slots = self.app.pool_node.slots
        slots.received(self)
        self.after_success(partial(slots.ended, self.id, failed=False))

    def on_accepted(self, *args: Any, **kwargs: Any) -> None:
        super().on_accepted(*args, **kwargs)
        self.app.pool_node.slots.accepted(self)

    def on_failure(self, *args: Any, **kwargs: Any) -> None:
        self.app.pool_node.slots.ended(self.id, failed=True)
        super().on_failure(*args, **kwargs)

    def terminate(self, *args: Any, **kwargs: Any) -> None:
        """A wake-up may run many actions; they are cancelled by their own ids."""

    cancel = terminate


class NodeStep(celery.OutermostStep):
    """Starts before Celery's pool and stops after it, so leases are renewed until the last task ends."""

    def __init__(self, worker: Any, has_second_node: bool = False, **_: Any) -> None:
        if (pool := celery.pool_name(worker)) is None:
            raise ConfigError("The pool runs on --pool threads, or on --pool processes for isolation='process'.")
        app = worker.app
        logs.configure(app.pool_settings.log_format)
        node = self._node = app.pool_node = Node(app, worker.hostname, pool, worker.concurrency, worker.tool_queues)
        if not has_second_node:
            node.warn_of_unserved()
        # The Celery queue is the group's own, so none of the user's queues is ever consumed.
        app.amqp.queues.add(Queue(node.member.queue, routing_key=node.member.queue, no_declare=True))
        app.amqp.queues.select([node.member.queue])
        signals.worker_shutting_down.connect(lambda **_: node.leave(), weak=False)
        _add_remote_commands()
        for name in ("celery.worker.strategy", "celery.app.trace"):  # they would log every wake-up
            logging.getLogger(name).setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", r"\s*In Celery 5.1 we introduced")  # about acks_late, on each reconnect

    def start(self, worker: Any) -> None:
        self._node.start()

    def close(self, worker: Any) -> None:
        self._node.leave()

    def stop(self, worker: Any) -> None:
        self._node.stop()
        if self._node.slots.broken:
            worker.exitcode = 1

    def terminate(self, worker: Any) -> None:
        self._node.leave(at_once=True)
        self._node.stop()


class IntakeStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Has each new broker connection ask for a wake-up only while there is room, and skip junk.

    Celery's prefetch counts tasks, not the actions in them, and closing its gate would also hold
    back remote control.
    """

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.control:Control")
    _channel: Any = None

    def start(self, consumer: Any) -> None:
        node, self._channel = consumer.app.pool_node, consumer.task_consumer.channel
        kombu.poll_only_if(self._channel, node.takes_wake_ups)
        kombu.skip_junk(consumer.connection)
        node.wake_hub = lambda: consumer.hub.call_soon(_nothing)

    def stop(self, consumer: Any) -> None:
        if self._channel is not None:
            kombu.drop_poll(self._channel)


def _nothing() -> None:
    pass


def _add_remote_commands() -> None:
    @control.control_command(variadic="task_id", signature="[id1 [id2 [... [idN]]]]")  # type: ignore[untyped-decorator]
    def revoke(state: Any, task_id: Any, **_: Any) -> Any:
        """Cancel actions by id."""
        ids = list(maybe_list(task_id))
        state.app.pool_node.cancel(ids)
        return control.ok(f"asked to cancel {len(ids)} actions")

    celery.replace_remote_command("terminate", revoke)  # Celery's would call its own revoke, not ours
