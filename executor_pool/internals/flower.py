"""Flower documents no Python API, so all that the pool takes from it comes through here."""

from pathlib import Path
from typing import Any

from flower import command, urls
from flower.api.control import WorkerShutDown
from flower.api.tasks import GetQueueLengths
from flower.app import Flower
from flower.events import Events
from flower.options import options
from flower.views import BaseHandler
from flower.views.broker import BrokerView
from flower.views.workers import WorkersView
from tornado.template import BaseLoader, Template

from .check import require, unsupported

__all__ = [
    "BaseFlower",
    "BaseHandler",
    "BrokerView",
    "GetQueueLengths",
    "Rows",
    "WorkerShutDown",
    "WorkersView",
    "options",
]

PARTS = {
    "flower.api.control:WorkerShutDown": "post is_worker",
    "flower.app:Flower": "start_http_server update_workers events options ssl_options",
    "flower.command": "apply_env_options apply_options extract_settings setup_logging",
    "flower.events:Events": "on_event io_loop state",
    "flower.events:EventsState": "event metrics search_engine",
    "flower.events:PrometheusMetrics": "observe_task observe_worker",
    "flower.events:TaskSearchEngine": "remove",
    "flower.urls": "settings",
    "flower.views:BaseHandler": "check_xsrf_cookie format_task get_broker get_current_user render",
}
# For Flower's own templates: a piece of each, and what takes its place.
_PATCHES = {
    "navbar.html": ('<ul class="app-nav navbar-nav">', '<ul class="app-nav navbar-nav">{% include "pool/tabs.html" %}'),
    "tasks.html": ("{% block container %}", '{% block container %}{% include "pool/zone.html" %}'),
    # A worker's tasks are wake-ups, which have no page.
    "worker.html": ("reverse_url('task', task['id'])", "handler.application.root + '/pool/search?status=running'"),
}


def check() -> None:
    require("flower", PARTS)
    for name, (piece, _) in _PATCHES.items():
        if not (path := _own_template(name)).is_file() or piece not in path.read_text(encoding="utf-8"):
            raise unsupported("flower", f"{piece} in its template {name}")


def read_options() -> None:
    """Fills `options` from the FLOWER_* variables and Flower's configuration file."""
    command.apply_env_options()
    command.apply_options("flower", [])


def apply_options() -> None:
    command.extract_settings()
    command.setup_logging()


class _NoMetrics:
    """Flower's own series are labelled by worker and task, and never dropped."""

    def observe_task(self, *_: object) -> None:
        pass

    observe_worker = observe_task


class Rows(Events):  # type: ignore[misc]
    """Flower's task list, which holds at most `most` rows."""

    def __init__(self, *args: Any, most: int, **settings: Any) -> None:
        super().__init__(*args, max_tasks_in_memory=most, **settings)
        self.state.metrics = _NoMetrics()

    def row(self, uuid: str) -> Any:
        return self.state.tasks.get(uuid)

    def has_row(self, uuid: str) -> bool:
        return uuid in self.state.tasks.data

    def update_row(self, event: dict[str, Any]) -> None:
        self.state.event(event)

    def drop_row(self, uuid: str) -> None:
        self.state.tasks.pop(uuid, None)
        self.state.search_engine.remove(uuid)


class BaseFlower(Flower):  # type: ignore[misc]
    def __init__(self, options: Any, celery: Any, rows: Rows, templates: Path) -> None:
        """The folder `templates` is added to Flower's own, under pool/."""
        super().__init__(options, celery, rows, rows.io_loop, template_loader=_Templates(templates), **urls.settings)


class _Templates(BaseLoader):
    def __init__(self, ours: Path) -> None:
        super().__init__()
        self.ours = ours

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> Template:
        path = self.ours / name.removeprefix("pool/") if name.startswith("pool/") else _own_template(name)
        source = path.read_text(encoding="utf-8")
        return Template(source.replace(*_PATCHES[name]) if name in _PATCHES else source, name=name, loader=self)


def _own_template(name: str) -> Path:
    return Path(urls.settings["template_path"], name)
