"""The Celery app."""

import logging
from functools import cached_property
from typing import Any
from urllib.parse import quote

from celery import Celery
from celery.app.control import Control
from celery.worker.control import inspect_command
from redis.backoff import NoBackoff
from redis.retry import Retry

from planner_client.core.errors import ConfigError
from planner_client.core.loop_thread import LoopThread
from planner_client.redis.address import DEFAULT_NAMESPACE, SOCKET_TIMEOUT, Address
from planner_client.redis.store import Store

from ..internals import celery, kombu, kombu_cluster
from ..ledger.admin import AdminLedger, signed
from ..settings import Settings
from ..tools.registry import Registry, app_of
from . import printing
from .node import Node
from .steps import IntakeStep, NodeStep, WakeUp

WAKE_TASK = "executor_pool.wake"  # wake.lua writes this name


class _Control(Control):  # type: ignore[misc]
    def revoke(self, task_id: Any, *args: Any, **kwargs: Any) -> Any:
        """Cancels in the ledger too, because a broadcast is lost when no worker is up."""
        ids = [task_id] if isinstance(task_id, str) else list(task_id)

        async def cancel() -> None:
            ledger = AdminLedger(Store(self.app.pool_settings.address))
            try:
                await ledger.cancel(ids, signed("celery", "revoked"))
            finally:
                await ledger.close()

        thread = LoopThread("revoke")
        try:
            thread.run(cancel())
        finally:
            thread.stop()
        return super().revoke(task_id, *args, **kwargs)


class _Worker(celery.BaseWorker):
    default_threads = 64

    def on_cold_shutdown(self) -> None:
        self.app.pool_node.leave(at_once=True)


class PoolApp(celery.BaseApp):
    control_cls = _Control
    pool_node: Node | None = None

    def __init__(self, registry: Registry, settings: Settings) -> None:
        celery.check()
        kombu.check()
        kombu_cluster.check()
        super().__init__("executor_pool")
        self.pool_registry = registry
        self.conf.update(
            accept_content=["json"],
            task_ignore_result=True,
            worker_pool="threads",
            worker_hijack_root_logger=False,  # it would remove the handlers that the tools' module has set up
            worker_consumer=celery.WakeUpConsumer,
            worker_proc_alive_timeout=3600,  # a child enters the lifespan before it says that it is up
            worker_prefetch_multiplier=0,  # IntakeStep decides when to take a wake-up
            worker_send_task_events=True,
            worker_enable_prefetch_count_reduction=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
        )
        self.point_at(settings)
        self.steps["worker"].add(NodeStep)
        self.steps["consumer"].add(IntakeStep)
        self.task(name=WAKE_TASK, bind=True, shared=False, send_events=False, Request=WakeUp)(_wake)

    @cached_property
    def Worker(self) -> Any:
        return self.bound(_Worker)

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        """CELERY_BROKER_READ_URL and CELERY_BROKER_WRITE_URL outrank every setting, and are not meant for us."""
        return super().connection_for_read(url or self._url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self._url, **options)

    def redirect_prints(self, logger: logging.Logger, level: int) -> None:
        printing.redirect(logger, level)

    def point_at(self, settings: Settings) -> None:
        self.pool_settings, address = settings, settings.address
        url, options = _broker(address)
        self._url = url
        # The read and write URLs outrank CELERY_BROKER_URL, which may be meant for the user's own app.
        self.conf.update(broker_url=url, broker_read_url=url, broker_write_url=url)
        self.conf.broker_use_ssl = address.tls  # left to itself, kombu verifies no certificate
        self.conf.broker_transport_options = {
            "namespace": address.namespace,  # kombu ignores it, but shares connections only where the options agree
            "ack_emulation": False,  # the ledger recovers work; Celery's copy costs CPU and crashes on a restart
            "priority_steps": [0],
            "socket_timeout": SOCKET_TIMEOUT,
            "socket_connect_timeout": SOCKET_TIMEOUT,
            "socket_keepalive": True,
            "health_check_interval": SOCKET_TIMEOUT,
            **options,
        }
        # Stock Flower listens on Celery's default exchanges, so the default namespace uses those.
        scope = "" if address.namespace == DEFAULT_NAMESPACE else f"{address.namespace}."
        self.conf.update(event_exchange=f"{scope}celeryev", control_exchange=f"{scope}celery")
        self.conf.task_default_queue = f"{address.prefix}celery"
        self.amqp.Connection = kombu_cluster.connection_class(address)


def create_app(registry: Registry) -> Celery:
    """The registry's Celery app, for `celery -A tools ...` and for Celery's own settings.

    It leaves the process's current Celery app, and CELERY_BROKER_URL, alone.
    """
    if not isinstance(registry, Registry):
        raise ConfigError(f"create_app takes a Registry, not {type(registry).__name__}.")
    inspect_command(name="actions")(_running_actions)
    return app_of(registry, lambda: PoolApp(registry, Settings.load()))


def _wake(task: Any) -> None:
    task.app.pool_node.slots.work(task.request.id)


def _running_actions(state: Any, **_: Any) -> list[dict[str, Any]]:
    """List the actions that are running."""
    node: Node | None = getattr(state.app, "pool_node", None)
    return node.actions() if node else []


def _broker(address: Address) -> tuple[str, dict[str, Any]]:
    """The address as kombu wants it."""
    if found := address.sentinels():
        login = f"{quote(found.username or '', safe='')}:{quote(found.password, safe='')}@" if found.password else ""
        urls = ";".join(f"sentinel://{login}{host}:{port}/{found.db}" for host, port in found.hosts)
        return urls, {"master_name": found.master, "sentinel_kwargs": {**found.asking, "retry": Retry(NoBackoff(), 0)}}
    return address.url.partition("?")[0], {}
