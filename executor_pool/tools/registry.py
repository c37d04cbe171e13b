"""The tools that a worker serves."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
)
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar, Unpack, overload

from planner_client.core import codec
from planner_client.core.calls import Arguments
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.core.refs import Ref
from planner_client.judging.catalog import Catalog
from planner_client.judging.defaults import filled
from planner_client.judging.limits import limit_figures
from planner_client.judging.program_secrets import secret_names
from planner_client.judging.schedules import ScheduleOptions, StoredSchedule, check_schedule, ref_of, schedule_of

from . import celery_tasks, lifespans
from .account import CONNECT_SUFFIX, Account
from .context import Context, link_of
from .lifespans import Lifespan
from .limits import Limit
from .options import ToolOptions
from .programs import output_schema
from .rules import check_approval
from .signature import innermost, publishable
from .tool import RECONCILE_SUFFIX, UNDO_SUFFIX, WEBHOOK_SUFFIX, Tool
from .webhook import webhook_request_of

F = TypeVar("F", bound=Callable[..., Any])
Middleware = Callable[[Context, Callable[[], Awaitable[Any]]], Awaitable[Any]]
ThreadHook = Callable[[Context], AbstractContextManager[Any]]

_ANY_OBJECT: dict[str, Any] = {"type": "object"}
_KEPT_FOR_RECONCILE = ("timeout", "backoff", "queue", "retry_on", "breaker", "account")
# A receiver may be down for hours, and one that is must not hold up the notices for others.
_FOR_ON_END = {"effect": "idempotent", "max_attempts": 30, "backoff": (1, 3600), "breaker": None}
_NOT_FOR_ON_END = ("reconcile", "undo", "webhook", "fallback", "cache_for", "expires_in", "subject")


@dataclass(frozen=True)
class ApprovalRequest:
    """What a notifier is told about a call that waits. Secret arguments are masked."""

    action_id: str
    tool: str
    planner: str
    tenant: str | None
    run_id: str | None
    arguments: dict[str, Any]
    summary: str | None = None
    """What the tool asks, if it called `ctx.require_approval`."""
    role: str | None = None
    """Who may decide."""
    user: str | None = None
    request: int = 1
    """Which of the call's requests for approval this is. Pass it on with the decision."""


@dataclass(frozen=True)
class Wrappers:
    """What runs around a tool, outermost first."""

    around_attempt: list[Middleware] = field(default_factory=list)
    around_sync: list[ThreadHook] = field(default_factory=list)
    """Within those, on a sync tool's own thread."""


@dataclass(frozen=True)
class Listings:
    """What mounted servers have said of their tools, by the servers' names."""

    given: dict[str, str] = field(default_factory=dict)
    missing: list[Callable[[Mapping[str, bytes] | None], None]] = field(default_factory=list)
    """For each server that did not answer, a function that adds its tools from earlier listings."""
    awaited: list[Callable[[], bool]] = field(default_factory=list)
    """For each that has never answered, a function that adds its tools if it is up now, and says whether it was."""
    awaited_accounts: list[Account] = field(default_factory=list)
    """The accounts that those tools will have. A worker prepares for them when it starts."""

    def fill_in(self, earlier: Mapping[str, bytes] | None) -> None:
        """`earlier` is None outside a worker, where a missing server is an error."""
        while self.missing:
            self.missing[0](earlier)
            del self.missing[0]


class Registry:
    """Holds the tools that a worker serves.

    `lifespan` is entered once in each worker process, before its first claim. Tools get what it yields as `ctx.state`.
    """

    def __init__(self, *, lifespan: Lifespan | None = None) -> None:
        self.listings = Listings()
        self._lifespan = lifespan
        self._resources: list[Lifespan] = []
        self._tools: dict[str, Tool] = {}
        self._limits: dict[str, Limit] = {}
        self._accounts: dict[str, Account] = {}
        self._middleware = Wrappers()
        self._schedules: dict[Ref, StoredSchedule] = {}
        self._notifier: str | None = None
        self._on_end: dict[str, list[str]] = {}
        """By the name of each `on_end` function, the patterns of its tools."""
        self._app: Any = None

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...

    def tool(self, function: F | None = None, /, **options: Unpack[ToolOptions]) -> F | Callable[[F], F]:
        """Registers a function, which stays a plain callable. Its hints and docstring make its schema."""

        def register(function: F) -> F:
            self.add(function, **options)
            return function

        return register if function is None else register(function)

    def add(
        self, function: Callable[..., Any], /, *, schema: dict[str, Any] | None = None, **options: Unpack[ToolOptions]
    ) -> None:
        """Registers a function. With `schema`, it is called as `function(ctx, arguments)`."""
        if not callable(function):
            raise ConfigError(f"A tool must be a function, not {function!r}. To name one, write name={function!r}.")
        implied: dict[str, Any] = {}
        if celery_tasks.is_task(function):
            function, implied = celery_tasks.as_function(function)
        name = getattr(function, "__name__", None) or getattr(innermost(function)[0], "__name__", None)
        tool = self._add(function, {"name": name, **implied, **options}, schema)
        if reconcile := tool.options.reconcile:
            kept = {name: getattr(tool.options, name) for name in _KEPT_FOR_RECONCILE}
            given = {**kept, "name": tool.name + RECONCILE_SUFFIX, "effect": "read", "max_attempts": 10}
            asker = self._add(reconcile, given, schema, hidden=True)
            if asker.spec.parsed.schema.names != tool.spec.parsed.schema.names:
                raise ConfigError(f"Tool {tool.name}: its reconcile function must take the same arguments as it does.")
            asker.limits = {**tool.limits, **asker.limits}  # it asks the same provider
        if tool.options.undo:
            self._add_undo(tool, tool.options.undo)
        if tool.options.webhook:
            self._add_webhook(tool, tool.options.webhook)

    def _describe_to_programs(self) -> None:
        """A tool that runs programs publishes what the others return and keep secret, to type and mask programs."""
        if runners := [tool for tool in self._tools.values() if tool.spec.program is not None]:
            shown = {name: tool for name, tool in self._tools.items() if not tool.spec.hidden and tool not in runners}
            returns = codec.present(**{name: output_schema(tool.function) for name, tool in shown.items()})
            secrets = sorted({name for tool in shown.values() for name in secret_names(tool.spec.schema)})
            for tool in runners:
                tool.spec = replace(tool.spec, program={"returns": returns, "secrets": secrets})

    def schedule(
        self,
        name: str,
        tool: str,
        arguments: Arguments = None,
        *,
        cron: str,
        timezone: str = "UTC",
        planner: str = "schedule",
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Has the pool make this call at each time of the cron line, once however many workers there are.

        A deploy without the schedule drops it. `planner` is who calls, for the policy and the audit.
        """
        schedule = schedule_of(planner, name, tool, arguments, cron, timezone, options)
        schedule["declared"] = True
        if self._schedules.setdefault(ref_of(schedule), schedule) is not schedule:
            raise ConfigError(f"Another schedule has the name {name!r}.")

    def middleware(self, wrapper: F) -> F:
        """Wraps every attempt in `async def wrapper(ctx, call_next)`. The first registered is outermost."""
        if not inspect.iscoroutinefunction(wrapper):
            raise ConfigError("Middleware must be `async def wrapper(ctx, call_next)`, also around sync tools.")
        self._middleware.around_attempt.append(wrapper)
        return wrapper

    def around_sync(self, hook: F) -> F:
        """Runs the generator `def hook(ctx)` around every call of a sync tool, on that call's own thread.

        It yields once, where the tool runs. It may be a context manager already. The first registered is outermost.
        """
        inner = innermost(hook)[0]
        if not inspect.isgeneratorfunction(inner):
            raise ConfigError("An around_sync hook must be a plain `def hook(ctx)` that yields once.")
        self._middleware.around_sync.append(contextmanager(hook) if inspect.isgeneratorfunction(hook) else hook)
        return hook

    def notifier(self, function: F, /, **options: Unpack[ToolOptions]) -> F:
        """Has `function(ctx, request: ApprovalRequest)` called, as a retried action, when a call awaits approval."""
        if self._notifier:
            raise ConfigError("A registry has one notifier. Let it tell several people.")

        def notify(ctx: Context, arguments: dict[str, Any]) -> Any:
            about: dict[str, Any] = {each.name: arguments.get(each.name) for each in fields(ApprovalRequest)}
            about["request"] = about["request"] or 1
            about["arguments"] = filled(about["arguments"], arguments.get("defaults", {}).get(about["tool"], ()))
            return function(ctx, ApprovalRequest(**about))

        given = {"name": getattr(function, "__name__", "notify"), "effect": "idempotent", "max_attempts": 20, **options}
        self._notifier = self._add(_like(function, notify), given, _ANY_OBJECT, hidden=True).name
        return function

    def on_end(self, *, tools: str | Iterable[str], **options: Unpack[ToolOptions]) -> Callable[[F], F]:
        """Has `function(ctx, result)` called, as a retried action, when a call of these tools ends or is settled.

        `tools` are names, or patterns with `*`. `ctx` has the call's tenant, user, metadata and masked arguments.
        """
        patterns = [tools] if isinstance(tools, str) else list(tools)
        if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
            raise ConfigError("on_end takes the names of tools, like tools=['export'].")

        def register(function: F) -> F:
            def tell(ctx: Context, arguments: dict[str, Any]) -> Any:
                return function(ctx, link_of(ctx).ended_call())

            _check_parameters(function, "An on_end function", "ctx", "result")
            given = {"name": getattr(function, "__name__", "on_end"), **_FOR_ON_END, **options}
            trial = Tool(tell, given, _ANY_OBJECT)
            if trial.spec.parsed.terms or any(getattr(trial.options, name) for name in _NOT_FOR_ON_END):
                raise ConfigError(
                    "Nobody submits an on_end function's calls, so it takes only options on how it runs, "
                    "such as timeout, max_attempts, backoff, rate and queue."
                )
            self._on_end[self._add(_like(function, tell), given, _ANY_OBJECT, hidden=True).name] = patterns
            for tool in self._tools.values():
                self._match_on_end(tool)
            return function

        return register

    def _match_on_end(self, tool: Tool) -> None:
        if not tool.spec.hidden:
            tool.on_end = [
                name for name, each in self._on_end.items() if any(fnmatchcase(tool.name, it) for it in each)
            ]

    def _add_webhook(self, tool: Tool, function: Callable[..., Any]) -> None:
        """Strangers can set it off, so it shares no limit with the tool, and has no breaker."""
        _check_parameters(function, f"Tool {tool.name}: its webhook function", "ctx", "request")

        def judge(ctx: Context, arguments: dict[str, Any]) -> Any:
            return function(ctx, webhook_request_of(link_of(ctx).callback()))

        kept = {name: getattr(tool.options, name) for name in _KEPT_FOR_RECONCILE}
        given = {**kept, "name": tool.name + WEBHOOK_SUFFIX, "effect": "read", "breaker": None}
        self._add(_like(function, judge), given, _ANY_OBJECT, hidden=True)

    def _add_undo(self, tool: Tool, function: Callable[..., Any]) -> None:
        _check_parameters(function, f"Tool {tool.name}: its undo function", "ctx", "arguments", "output")

        def undo(ctx: Context, arguments: dict[str, Any]) -> Any:
            return function(ctx, arguments, link_of(ctx).undone_output())

        kept = {name: getattr(tool.options, name) for name in (*_KEPT_FOR_RECONCILE, "max_attempts")}
        undoer = self._add(_like(function, undo), {**kept, "name": tool.name + UNDO_SUFFIX}, _ANY_OBJECT, hidden=True)
        undoer.limits = {**tool.limits, **undoer.limits}
        undoer.undoes, undoer.takes_files = tool, tool.takes_files and bool(tool.spec.interpreted)

    def _add(
        self, function: Callable[..., Any], given: dict[str, Any], schema: dict[str, Any] | None, hidden: bool = False
    ) -> Tool:
        try:
            if isinstance(schema, dict) and schema.get("type", "object") == "object":
                schema = publishable(schema)
            tool = Tool(function, given, schema, hidden=hidden)
            if tool.name in self._tools:
                raise ConfigError("Another tool has this name. Give one of them name=.")
            if (account := tool.options.account) and self._accounts.get(account.name, account) != account:
                raise ConfigError(f"Another tool has a different account named {account.name!r}. Share one Account.")
            for name, limit in tool.limits.items():
                if name in self._limits and (name in (tool.name, *self._tools)):
                    raise ConfigError(f"{name!r} names both a tool and a limit. Rename the limit.")
                if limit_figures(self._limits.get(name, limit)) != limit_figures(limit):
                    raise ConfigError(f"Another tool gives the limit {name!r} other figures. Share one Limit.")
        except ConfigError as error:
            raise ConfigError(f"Tool {given['name'] or function!r}: {error}") from None
        self._limits.update(tool.limits)
        self._tools[tool.name] = tool
        self._match_on_end(tool)
        if (account := tool.options.account) and account.name not in self._accounts:
            self._add_account(account, tool.options.queue)
        return tool

    def _add_account(self, account: Account, queue: str) -> None:
        async def connect(ctx: Context, arguments: dict[str, Any]) -> Any:
            return await link_of(ctx).finish_connecting(account, arguments["sealed"])

        self._accounts[account.name] = account
        if account.uses_oauth:
            given = {"name": account.name + CONNECT_SUFFIX, "effect": "read", "max_attempts": 3, "breaker": None}
            self._add(connect, {**given, "queue": queue, "account": account}, _ANY_OBJECT, hidden=True)

    def _check(self) -> None:
        self.listings.fill_in(None)
        self._describe_to_programs()
        for tool in self._tools.values():
            fallback = tool.options.fallback
            if fallback and fallback not in self._tools:
                hint = did_you_mean(fallback, self._tools)
                raise ConfigError(f"Tool {tool.name!r}: its fallback {fallback!r} is not in the registry.{hint}")
        shown = [name for name, tool in self._tools.items() if not tool.spec.hidden]
        for name, patterns in () if self.listings.awaited else self._on_end.items():
            for pattern in (each for each in patterns if not any(fnmatchcase(tool, each) for tool in shown)):
                raise ConfigError(f"on_end {name!r}: no tool matches {pattern!r}.{did_you_mean(pattern, shown)}")
        catalog = Catalog("", "", {name: tool.spec for name, tool in self._tools.items()})
        for tool in self._tools.values():
            check_approval(tool.spec, catalog.tools)
        for schedule in self._schedules.values():
            check_schedule(schedule, catalog)


# What the pool's own packages need of a registry. These are functions, so that they stay out of its public names.


def tools_of(registry: Registry) -> dict[str, Tool]:
    """All its tools by name, the hidden ones too."""
    return registry._tools


def wrappers_of(registry: Registry) -> Wrappers:
    return registry._middleware


def schedules_of(registry: Registry) -> list[StoredSchedule]:
    return list(registry._schedules.values())


def publication_of(registry: Registry) -> dict[str, Any]:
    """The whole registry, as the ledger takes it."""
    tools, notifier = registry._tools, registry._notifier
    return {
        "tools": {name: tool.published(notifier) for name, tool in tools.items()},
        "rules": {name: tool.rules(notifier) for name, tool in tools.items()},
        "asking": {name: True for name, tool in tools.items() if tool.spec.approval},
        "limits": {name: codec.dumps(limit_figures(limit)) for name, limit in registry._limits.items()},
        "schedules": schedules_of(registry),
    }


def is_taken(registry: Registry, name: str | None) -> bool:
    """Whether a tool or a limit has this name. Each tool has a limit under its own."""
    return name in registry._limits


def add_resource(registry: Registry, resource: Lifespan) -> None:
    """Has each worker process enter a context manager that some tools need, ahead of the lifespan."""
    registry._resources.append(resource)


def add_program_runner(
    registry: Registry, function: Callable[..., Any], schema: dict[str, Any], options: ToolOptions
) -> None:
    """Registers a tool that runs programs, for `toolkit.run_code`."""
    tool = registry._add(function, dict(options), schema)
    tool.spec = replace(tool.spec, program={})


def app_of(registry: Registry, make: Callable[[], Any]) -> Any:
    """The registry's one Celery app, which `make` makes at the first call."""
    registry._app = app = registry._app or make()
    return app


def check_registry(registry: Registry) -> None:
    """Raises `ConfigError` for what can be checked only once every tool is in."""
    registry._check()


def open_registry(registry: Registry) -> AbstractAsyncContextManager[Any]:
    """Enters the toolkit's resources and the user's lifespan, and yields the lifespan's value."""
    return lifespans.entered(registry._resources, registry._lifespan)


def _check_parameters(function: Callable[..., Any], called: str, *names: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise ConfigError(f"{called} must take ({', '.join(names)}).") from None


def _like(function: Callable[..., Any], handler: Callable[[Context, dict[str, Any]], Any]) -> Callable[..., Any]:
    """The handler, which calls `function`, as an async function if that is one."""

    async def awaiting(ctx: Context, arguments: dict[str, Any]) -> Any:
        return await handler(ctx, arguments)

    return awaiting if inspect.iscoroutinefunction(function) else handler
