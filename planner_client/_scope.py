"""A run's identity and rules, and calls made under them. This is all of a run that turns and the loop are given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

from ._connection import Connection
from ._handle import Asker, Handle
from ._stored_run import StoredRun
from .core.calls import Budget, Call, amounts_of, check_label, check_planner, subjects_in
from .core.codec import present
from .core.errors import ConfigError
from .files.file_store import FileStore, Owner
from .judging.catalog import ToolSpec
from .judging.submission import Submission

_MAX_DEPTH = 16


class RunOptions(TypedDict, total=False):
    allow: Iterable[str] | None
    """Tool names, in which * stands for any text."""
    read_only: bool
    budget: Budget | None
    tenant: str | None
    metadata: Mapping[str, Any] | None
    subject: str | Sequence[str] | None
    """What all of its calls are about."""
    user: str | None
    """For whom the calls and messages of this `Run` object are. Another `Run` of the same id does not inherit it."""


class RunScope:
    """A run's id, rules and user, with the connection through which its calls are made."""

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        planner: str,
        parent: "RunScope | None",
        **options: Unpack[RunOptions],
    ) -> None:
        check_label("A run's id", run_id)
        check_planner(planner)
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise ConfigError(
                f"A run has no option {unknown.pop()!r}. It has: {', '.join(RunOptions.__annotations__)}."
            )
        allow, budget = options.get("allow"), options.get("budget")
        if isinstance(allow, str):
            raise ConfigError(f"allow takes a list of tool names, as in allow=[{allow!r}].")
        allow = None if allow is None else list(allow)
        for name in allow or ():
            check_label("A name in allow", name)
        if budget is not None and not isinstance(budget, Budget):
            raise ConfigError("budget takes a Budget, as in Budget(calls=50).")
        self.id, self.planner = run_id, planner
        self.connection = connection
        for name in ("tenant", "user"):
            if options.get(name) is not None:
                check_label(name, options.get(name))
        self.user: str | None = options.get("user") or (parent.user if parent else None)
        self.metadata: dict[str, Any] = {**(parent.metadata if parent else {}), **(options.get("metadata") or {})}
        self.subjects: list[str] = [*(parent.subjects if parent else ()), *subjects_in(options.get("subject"))]
        spec = present(
            id=run_id,
            planner=planner,
            tenant=options.get("tenant") or (parent.tenant if parent else None),
            user=self.user,
            subjects=self.subjects or None,
            allow=None if allow is None else " ".join(sorted(allow)),
            read_only=options.get("read_only") or None,
            budget=budget and amounts_of(budget),
        )
        self.specs: list[Any] = [*(parent.specs if parent else ()), spec]
        if len(self.specs) > _MAX_DEPTH:
            raise ConfigError(f"Runs nest at most {_MAX_DEPTH} deep.")
        self.stored = StoredRun(connection.store, self.specs)

    @property
    def ref(self) -> str:
        return self.stored.ref

    @property
    def tenant(self) -> str | None:
        """The one that was given, or that the run has been found to have."""
        return self.specs[-1].get("tenant") or None

    def child(self, run_id: str, *, planner: str | None = None, **options: Unpack[RunOptions]) -> "RunScope":
        return RunScope(self.connection, run_id, planner or self.planner, self, **options)

    def handle(self, action_id: str) -> Handle:
        """A handle on an action that this run has made or joined."""
        return self.connection.handle(action_id, Asker(self.planner, self.user, self.id))

    async def catalog(self) -> list[ToolSpec]:
        return await self.connection.offered(self.planner, self.specs)

    async def submit(
        self, call: Call, *, any_arguments: bool = False, turn_keys: dict[str, str] | None = None
    ) -> Handle:
        metadata = {**self.metadata, **(call.metadata or {})}
        call = replace(call, tenant=call.tenant or self.tenant, user=call.user or self.user, metadata=metadata)
        submission = Submission(call, self.planner, runs=self.specs, any_arguments=any_arguments, turn_keys=turn_keys)
        return await self.connection.send(submission)

    def files(self, tenant: str | None) -> tuple[FileStore, Owner]:
        return self.connection.submitter.files, Owner(self.planner, tenant or self.tenant, self.specs)
