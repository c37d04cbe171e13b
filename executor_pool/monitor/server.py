"""Flower itself, with the pool's routes ahead of its own."""

import asyncio
import gc
import logging
import re
import signal
from pathlib import Path
from typing import Any

from celery import Celery
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import StaticFileHandler

from planner_client.core.errors import ConfigError

from ..internals.flower import BaseFlower
from ..ledger.connection import connect
from ..operations.console import Console
from ..settings import Settings
from . import endpoints
from .commands import on_actions, on_groups, on_tools
from .config import has_login, is_loopback
from .pages import actions, decisions, files, overview, runs, tools, usage, waiting
from .rights import Rights
from .rows import PacedEvents
from .watch import Watch

_log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_REDIS_SECONDS = 3
# A row that has left the list refers to itself, so only a full collection frees it. With the high threshold that
# commands start with, several times as many dead rows as live ones would pile up before that.
_YOUNG_OBJECTS = 700
_ROUTES = {
    r"/?": overview.Root,
    r"/pool/?": overview.Overview,
    r"/pool/tools": tools.Tools,
    r"/pool/tools/([^/]+)": tools.Tool,
    r"/pool/commands": tools.Commands,
    r"/pool/failed": decisions.Failed,
    r"/pool/failed/(failed|unknown)/([^/]+)": decisions.FailedGroup,
    r"/pool/approvals": decisions.Approvals,
    r"/pool/waiting(?:/(deferred|stuck))?": waiting.Waiting,
    r"/pool/schedules": waiting.Schedules,
    r"/pool/search": actions.Search,
    r"/pool/actions/([^/]+)": actions.Action,
    r"/pool/actions/([^/]+)/files/([^/]+)": files.OfAction,
    r"/pool/run-files/([^/]+)/([^/]+)/([^/]+)": files.OfRun,
    r"/pool/runs": runs.Runs,
    r"/pool/runs/([^/]+)/(.+)": runs.Run,
    r"/pool/usage": usage.UsagePage,
    r"/task/(.+)": actions.Task,
    r"/pool/limits/([^/]+)/(set|reset)": on_tools.ChangeLimit,
    r"/pool/tools/([^/]+)/(pause|resume)": on_tools.SteerTool,
    r"/pool/actions/([^/]+)/(approve|deny|cancel|dismiss|replay|succeeded|failed)": on_actions.DecideAction,
    r"/pool/many/(dismiss|replay|succeeded|failed)": on_groups.DecideMany,
    r"/pool/schedules/([^/]+)/([^/]+)/drop": on_tools.DropSchedule,
    r"/pool/demand": endpoints.Demand,
    r"/broker": endpoints.Broker,
    r"/api/queues/length": endpoints.QueueLengths,
    r"/metrics": endpoints.Scrape,
    r"/api/task/revoke/(.+)": endpoints.Revoke,
    r"/api/worker/shutdown/(.+)": endpoints.ShutDown,
    r"/api/(?:worker/(?:pool|queue)|task/(?:apply|async-apply|send-task|abort|timeout|rate-limit))/.+": (
        endpoints.NotForThePool
    ),
}


class _Static(StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")  # or a browser would run an old script on a new release's pages


class Monitor(BaseFlower):
    def __init__(self, options: Any, celery: Celery, operator: Console, watch: Watch, rights: Rights) -> None:
        self.operator, self.watch, self.rights = operator, watch, rights
        self.root = f"/{options.url_prefix}" if options.url_prefix else ""
        loop = IOLoop.current()
        kept = {name: options[name] for name in ("db", "persistent", "state_save_interval")}
        # Workers always send events, so Flower need not ask them every few seconds.
        events = PacedEvents(
            celery, loop, enable_events=False, most=options.max_tasks, max_workers_in_memory=options.max_workers, **kept
        )
        super().__init__(options, celery, events, _HERE / "templates")
        root = re.escape(self.root)
        self.add_handlers(
            ".*",
            [
                *((root + path, handler) for path, handler in _ROUTES.items()),
                (f"{root}/pool/static/(.+)", _Static, {"path": _HERE / "static"}),
            ],
        )

    def find_handler(self, request: HTTPServerRequest, **details: Any) -> Any:
        """Another site can point its own name at loopback, and would then count as the same origin."""
        if has_login(self.options) or is_loopback(request.host_name):
            return super().find_handler(request, **details)
        return self.get_handler_delegate(request, endpoints.WrongHost)


async def serve(options: Any, celery: Celery, settings: Settings, rights: Rights) -> None:
    """Until SIGTERM or SIGINT."""
    address, stopping = settings.address, asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    store = connect(address, patience=0, timeout=_REDIS_SECONDS)
    async with Console(settings) as operator:
        monitor = Monitor(options, celery, operator, Watch(store, operator), rights)
        try:
            port = monitor.start_http_server()
        except (OSError, OverflowError) as error:
            where = f"{options.address}:{options.port}"
            raise ConfigError(f"Flower cannot listen on {where}: {error}. Choose another --host or --port.") from None
        gc.freeze()  # or each full collection would walk every imported module
        gc.set_threshold(_YOUNG_OBJECTS)
        monitor.events.start()
        monitor.update_workers()
        host = f"[{options.address}]" if ":" in options.address else options.address
        origin = options.unix_socket or f"http{'s' if monitor.ssl_options else ''}://{host}:{port}"
        _log.info("Flower is at %s%s/pool/", origin, monitor.root)
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(monitor.watch.run())
            await stopping.wait()
            watching.cancel()
        monitor.events.stop()
    await store.close()
