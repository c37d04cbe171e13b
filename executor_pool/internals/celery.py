"""The pool's uses of the undocumented parts of Celery, and of billiard, which is Celery's pool of processes.

The classes here override Celery's undocumented methods, and leave what is particular to the pool to their subclasses.
"""

import logging
import multiprocessing
from collections.abc import Callable
from typing import Any

from celery import Celery, _state, bootsteps
from celery.app.log import Logging
from celery.apps.worker import Worker
from celery.backends.base import DisabledBackend
from celery.concurrency import get_implementation
from celery.loaders.app import AppLoader
from celery.utils.log import mlevel
from celery.utils.text import str_to_list
from celery.worker import control, state
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from planner_client.core.errors import Refused

from .check import require

PARTS = {
    "celery._state": "_tls default_app set_default_app _set_task_join_will_block",
    "celery:Celery": "_get_backend subclass_with_self",
    "celery.app.log:Logging": "redirect_stdouts_to_logger",
    "celery.apps.worker:Worker": "setup_queues on_after_init wait_for_soft_shutdown",
    "celery.loaders.app:AppLoader": "read_configuration",
    "celery.worker.consumer:Consumer": "ensure_connected add_task_queue first_connection_attempt",
    "celery.worker.control:Panel": "data",
    "celery.worker.request:Request": "_eta _expires request_dict on_success",
    "celery.worker.state": "maybe_shutdown",
}
BILLIARD_PARTS = {"billiard.process:BaseProcess": "_config"}

_log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 0.25


def check() -> None:
    require("celery", PARTS)
    require("billiard", BILLIARD_PARTS)


class _Loader(AppLoader):  # type: ignore[misc]
    def read_configuration(self, *_: Any) -> None:
        """CELERY_CONFIG_MODULE is meant for the user's own app."""


class _Logging(Logging):  # type: ignore[misc]
    def redirect_stdouts_to_logger(self, logger: logging.Logger, loglevel: Any = None, *_: Any, **__: Any) -> None:
        """Celery's stand-in makes a line of each piece that is written, and has no `buffer` or `fileno`."""
        self.app.redirect_prints(logger, mlevel(loglevel or logging.WARNING))


class BaseApp(Celery):  # type: ignore[misc]
    """An app that shares its process and its environment variables with the user's own, the host."""

    log_cls = _Logging

    def __init__(self, name: str) -> None:
        super().__init__(name, set_as_current=False, backend="disabled", loader=_Loader, fixups=[])
        self._host_app: Celery | None = None

    def redirect_prints(self, logger: logging.Logger, level: int) -> None:
        raise NotImplementedError

    def bound(self, worker: type["BaseWorker"]) -> Any:
        """The class to give as this app's `Worker`."""
        return self.subclass_with_self(worker, "Worker")

    def _get_backend(self) -> Any:
        """CELERY_RESULT_BACKEND outranks every setting, and is meant for the host."""
        return DisabledBackend(self)

    def set_current(self) -> None:
        if (current := _state._tls.current_app or _state.default_app) not in (None, self):
            self._host_app = current
        super().set_current()

    def restore_host_app(self) -> None:
        """A worker makes its app every thread's default. In a tool, `shared_task` must still mean the user's."""
        _state.set_default_app(self._host_app)
        _state._tls.current_app = None
        _state._set_task_join_will_block(False)  # other workers run the user's tasks, so waiting cannot deadlock


class BaseWorker(Worker):  # type: ignore[misc]
    default_threads: int

    def on_cold_shutdown(self) -> None:
        raise NotImplementedError

    def setup_queues(self, include: Any, exclude: Any = None) -> None:
        """-Q and -X choose tools by their `queue`, and no Celery queue."""
        chosen, left_out = ([name.strip() for name in str_to_list(names) or ()] for names in (include, exclude))
        self.tool_queues = [name for name in chosen or ["default"] if name not in left_out]

    def on_after_init(self, **options: Any) -> None:
        """Without --concurrency, processes number one for each core, as is Celery's way."""
        super().on_after_init(**options)
        if pool_name(self) == "threads":
            self.concurrency: int = self.concurrency or self.default_threads

    def wait_for_soft_shutdown(self) -> None:
        """Opens a cold shutdown, in whose signal handler Celery goes on to wait for every task."""
        super().wait_for_soft_shutdown()
        self.on_cold_shutdown()


class WakeUpConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery backs off for up to 30 s, during which this worker would claim nothing."""
        logged = set()

        def failed(error: Exception, _: float) -> None:
            if type(error) not in logged:
                logged.add(type(error))
                _log.warning("Celery cannot reach its broker, and keeps trying: %s", error)

        conn.ensure_connection(failed, None, _RECONNECT_SECONDS, 0, _RECONNECT_SECONDS, callback=exit_if_signalled)
        self.first_connection_attempt = False
        return conn

    def add_task_queue(self, queue: str, *_: Any, **__: Any) -> None:
        """A broadcast meant for the user's own workers arrives here too, and their tasks would be dropped."""
        raise Refused(f"A pool worker runs tools, so it does not consume the Celery queue {queue!r}.")


class BaseRequest(Request):  # type: ignore[misc]
    on_success: Any

    def run_now_as(self, task_id: str) -> None:
        """Replaces the id, the start time and the expiry that the message came with."""
        self.id = self.request_dict["id"] = task_id
        self._eta = self._expires = None

    def after_success(self, callback: Callable[[], None]) -> None:
        """Celery derives a class of its own from this one, whose `on_success` would hide a method of that name."""
        succeeded = self.on_success

        def on_success(*args: Any, **kwargs: Any) -> None:
            del self.on_success
            succeeded(*args, **kwargs)
            callback()

        self.on_success = on_success


class OutermostStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """Starts before Celery's own steps, and stops after them."""

    def include(self, worker: Any) -> bool:
        worker.steps.insert(0, self)
        return True


def pool_name(worker: Any) -> str | None:
    """None for any pool but threads and prefork."""
    pool = get_implementation(worker.pool_cls)
    return next((name for name in ("threads", "prefork") if get_implementation(name) is pool), None)


def exit_if_signalled() -> None:
    """Celery's signal handlers only set a flag. This raises the exit that it asks for."""
    state.maybe_shutdown()


def replace_remote_command(name: str, function: Callable[..., Any]) -> None:
    control.Panel.data[name] = function


def allow_multiprocessing() -> None:
    """billiard makes its child a daemon, which may start no process, with a key that only billiard can pass on."""
    process: Any = multiprocessing.current_process()
    process.daemon = False
    process._config["authkey"] = vars(multiprocessing.process)["AuthenticationString"](process.authkey)
