"""Seeing and steering the pool from Python."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TextIO

from planner_client import TraceLine
from planner_client.core.calls import Arguments
from planner_client.core.codec import MASK, encode, loads, present
from planner_client.core.errors import ConfigError, NotFound, Refused, WaitTimeout
from planner_client.judging.limits import Rate, parse_rate
from planner_client.ledger.operations import unschedule
from planner_client.redis.address import Address

from ..audit.filter import Filter, or_status, unsettled
from ..audit.history import Event, Gap, History, attempts_in
from ..audit.usage import Usage, groupings
from ..ledger.admin import AdminLedger, signed
from ..ledger.audit_link import detach
from ..ledger.budgets import TenantBudget
from ..ledger.connection import connect
from ..ledger.figures import read_figures
from ..ledger.policy import read_policy
from ..ledger.records import ActionRecord, record_of
from ..ledger.schedules import Schedule
from ..ledger.snapshot import PoolStatus
from ..tools.budgets import figures_of
from ..tools.limits import Limit
from .budgeting import Budgeting
from .bulk import BulkReport, OnProgress, cancelling, dismissing, in_pages, replaying, resolving
from .eraser import Eraser
from .failures import Failure, Grouper
from .finder import FAILURES, OPEN, Finder
from .removal import RemovalReport, purge
from .replayer import Replayer, corrected
from .reports import AuditStatus, Export, ExportFormat, RunSummary, sum_up
from .tenancy import check_one_tenant, meant_schedule
from .trail import Trail
from .trial import RuleTrial, try_policy

Resolution = Literal["succeeded", "failed"]

_ANY = Filter()
_MOST_LISTED = 100_000


class Operator:
    """Looks at a pool and steers it. Each change is recorded with its `reason`, under `by` or else the login name."""

    def __init__(
        self, url: str | None = None, *, namespace: str | None = None, database_url: str | None = None
    ) -> None:
        self._ledger = AdminLedger(connect(Address.resolve(url, namespace)))
        self._trail = Trail(self._ledger.store, database_url)
        self._finder = Finder(self._ledger, self._trail)
        self._grouper = Grouper(self._finder)
        self._budgets = Budgeting(self._ledger.store, self._trail)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections to Redis and to the audit's database."""
        await self._ledger.close()
        self._trail.close()

    async def status(self) -> PoolStatus:
        """The pool as it is now: its workers, its tools with their backlogs, and its limits."""
        return await self._ledger.status()

    async def show(self, action_id: str) -> ActionRecord:
        """One action, from Redis or else from the audit. One that awaits approval is not abridged."""
        record = await self._finder.one(action_id)
        is_to_be_read = record.abridged and record.status == "awaiting_approval"
        return await self._ledger.unabridged(record) if is_to_be_read else record

    async def wait(self, action_id: str, *, timeout: float | None = None) -> ActionRecord:
        """Waits for an action to end, and returns it."""
        began, pause = time.monotonic(), 0.01
        while not (record := await self._finder.one(action_id)).status.ended:
            if not await self._ledger.read([action_id], brief=True):
                raise NotFound(f"Redis no longer has {action_id}, and the audit does not say how it ended.")
            if timeout is not None and time.monotonic() - began >= timeout:
                error = WaitTimeout(f"{action_id} has not ended after {timeout:g} s: {record.waiting}. It stays alive.")
                error.action_id = action_id
                raise error
            await asyncio.sleep(pause := min(2 * pause, 0.25))
        await self._ledger.until_replicated(record.id)
        return record

    async def actions(self, /, which: Filter = _ANY, *, limit: int = 50, **fields: Any) -> list[ActionRecord]:
        """The newest matches in Redis and the audit. `fields` are a `Filter`'s.

        Only those that await approval come with their arguments, and none with its output.
        """
        records = await self._finder.newest(replace(which, **fields), _counted(limit))
        asking = await self._finder.read([record.id for record in records if record.status == "awaiting_approval"])
        return [asking.get(record.id, record) for record in records]

    async def select(self, which: Filter) -> list[str]:
        """The ids of all matches in Redis and the audit, oldest first."""
        return [match.id for match in await self._finder.matches(which)]

    async def failures(self, which: Filter = _ANY) -> list[Failure]:
        """What is failed or unknown and not replayed or dismissed, by tool and cause, with the largest group first."""
        return await self._grouper.failures(which)

    async def recorded(self, which: Filter = _ANY, *, limit: int = 50) -> list[ActionRecord]:
        """The newest matches in the audit alone."""
        views = await self._trail.ask(lambda audit: audit.newest(which, _counted(limit)))
        return [record_of(view) for view in views]

    async def history(self, action_id: str) -> History:
        """The action's events and attempts so far recorded, in order."""
        (events,) = (await self._trail.ask(lambda audit: audit.events([action_id]))).values()
        return History(events, attempts_in(events))

    async def run_summary(self, run_id: str, *, planner: str | None = None, tenant: str | None = None) -> RunSummary:
        """Sums up a run and its sub-runs from the audit. `planner` and `tenant` tell apart runs of the same id."""
        return await self._trail.ask(lambda audit: sum_up(audit, run_id, planner, tenant))

    async def recorded_trace(
        self, run_id: str, *, planner: str = "default", tenant: str | None = None
    ) -> list[TraceLine]:
        """What the audit has kept of a run's trace, also after Redis has forgotten the run."""
        lines = await self._trail.ask(lambda audit: audit.conversation(planner, run_id, tenant))
        return [TraceLine(run_id, *line) for line in lines]

    async def usage(
        self,
        by: str | Sequence[str] = "tenant",
        *,
        since: float | None = None,
        until: float | None = None,
        tenant: str | None = None,
        user: str | None = None,
        planner: str | None = None,
    ) -> list[Usage]:
        """Calls, tokens and cost from the audit, by any of tenant, user, planner, tool and day, the dearest first."""
        names, which = groupings(by), Filter(since=since, until=until, tenant=tenant, user=user, planner=planner)
        return await self._trail.ask(lambda audit: audit.usage.sums(names, which))

    async def commands(self, *, limit: int = 50) -> list[Event]:
        """Operators' commands on tools, limits and the policy, newest first."""
        return await self._trail.ask(lambda audit: audit.commands(_counted(limit)))

    async def gaps(self) -> list[Gap]:
        """Where events may be missing from the audit, oldest first."""
        return await self._trail.ask(lambda audit: audit.gaps())

    async def audit_status(self) -> AuditStatus:
        """Whether a recorder is at work, how far behind it is, and the gaps, with one that it has yet to record."""
        return await self._trail.status()

    async def detach_audit(self, *, by: str | None = None, reason: str | None = None) -> bool:
        """Has the pool go on without its audit, until a recorder runs again. False if it had none."""
        return await detach(self._ledger.store, signed(by, reason))

    async def export(self, file: TextIO, which: Filter = _ANY, *, format: ExportFormat = "jsonl") -> int:
        """Writes the audit's matches, oldest first, and returns how many. For CSV, open the file with newline=""."""
        export = Export(file, which, format)
        while await self._trail.ask(export.write_page):
            pass
        return export.count

    async def prune(
        self, *, before: float, dry_run: bool = False, by: str | None = None, reason: str | None = None
    ) -> int:
        """Deletes from the audit what last changed before this Unix time. Returns how many actions that was."""
        Filter(until=before)  # refuses what is no Unix time
        return await self._trail.prune(before, signed(by, reason), dry_run)

    async def replay(
        self,
        action_id: str,
        *,
        arguments: Arguments = None,
        allow_unknown: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> ActionRecord:
        """Runs an action that did not succeed again, and returns the replay. An action is replayed only once.

        Raises `Refused` if `arguments` are given, and an earlier replay had others.
        """
        replay, is_new = await self._replay(action_id, arguments, allow_unknown, signed(by, reason))
        if not is_new and arguments is not None and (replay.masked or replay.arguments != corrected(arguments, replay)):
            raise Refused(f"The action was already replayed as {replay.id}, so these arguments did not run.")
        return replay

    async def replay_many(
        self,
        which: Filter | Iterable[str],
        *,
        arguments: Arguments = None,
        allow_unknown: bool = False,
        skip_repeats: bool | None = None,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> BulkReport:
        """Replays actions, by ids or by a filter, which by default means failed and unknown. `arguments` needs one id.

        With `skip_repeats`, which is the default for a filter, a write is skipped if the same call has since been made
        again, and of a run's identical failures only the last is replayed.
        """
        ids = await self._ids(_to_decide_on(which), FAILURES)
        if arguments is not None and (isinstance(which, Filter) or len(ids) != 1):
            raise ConfigError("Corrected arguments are for a single action. Give just its id.")
        signature = signed(by, reason)
        replayer = Replayer(self._ledger, self._trail, self._finder, signature, allow_unknown, arguments, dry_run)
        if isinstance(which, Filter) if skip_repeats is None else skip_repeats:
            await replayer.leave_out_repeats(ids)
        return await in_pages(ids, replaying(replayer), dry_run, on_progress)

    async def cancel_many(
        self,
        which: Filter | Iterable[str],
        *,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> BulkReport:
        """Cancels actions, by ids or by a filter. A filter without a status means all that have not ended."""
        step = cancelling(self._ledger, signed(by, reason))
        return await in_pages(await self._ids(which, OPEN), step, dry_run, on_progress)

    async def resolve_many(
        self,
        which: Filter | Iterable[str],
        outcome: Resolution,
        *,
        output: Any = None,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> BulkReport:
        """Records what really happened to writes. A filter without a status means unknown, and not replayed."""
        step = resolving(self._finder, partial(self._resolve, _checked(outcome), output, signed(by, reason)))
        ids = await self._ids(_to_decide_on(which), ("unknown",))
        return await in_pages(ids, step, dry_run, on_progress)

    async def dismiss_many(
        self,
        which: Filter | Iterable[str],
        *,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> BulkReport:
        """Takes failed actions out of `failures`, and out of replays by filter. A replay by id still works."""
        step = dismissing(self._ledger, self._finder, self._trail, signed(by, reason))
        return await in_pages(await self._ids(_to_decide_on(which), ("failed",)), step, dry_run, on_progress)

    async def purge(
        self, which: Filter | Iterable[str], *, dry_run: bool = False, by: str | None = None, reason: str | None = None
    ) -> RemovalReport:
        """Frees Redis of ended actions, whose keys still guard. A filter that runs can meet frees ended runs too."""
        chosen = which if isinstance(which, Filter) else await self._ids(which, ())
        return await purge(self._ledger, self._finder, self._trail, chosen, signed(by, reason), dry_run)

    async def erase(
        self,
        which: Filter,
        *,
        without_tenant: bool = False,
        dry_run: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> RemovalReport:
        """Removes what every store holds of a subject, a user, a tenant or a run. Repeat it while any is `left`."""
        return await Eraser(self._ledger, self._trail, which, signed(by, reason), dry_run, without_tenant).erase()

    async def schedules(self) -> list[Schedule]:
        """The schedules that the pool holds."""
        return await self._ledger.schedules()

    async def unschedule(
        self,
        name: str,
        *,
        planner: str | None = None,
        tenant: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Drops a schedule; `planner` and `tenant` say whose. One that a registry declares comes back with a worker."""
        ref = meant_schedule(await self.schedules(), name, planner, tenant)
        await unschedule(self._ledger.store, ref, **signed(by, reason))

    async def cancel(self, action_id: str, *, by: str | None = None, reason: str | None = None) -> ActionRecord:
        """Cancels an action that has not ended, and returns it as it then stands. A running one is asked to stop."""
        await self._ledger.cancel([action_id], signed(by, reason))
        return await self.show(action_id)

    async def resolve(
        self,
        action_id: str,
        outcome: Resolution,
        *,
        output: Any = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> ActionRecord:
        """Records what really happened to an `unknown` write."""
        await self._resolve(_checked(outcome), output, signed(by, reason), action_id)
        return await self.show(action_id)

    async def approve(
        self,
        action_id: str,
        *,
        request: int = 1,
        arguments: Arguments = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> ActionRecord:
        """Grants one of a call's requests for approval, and returns the call as it was approved.

        `request` is the number of the request that was seen. `arguments` replace those of the same names, and the
        call is checked again like a new one. Raises `Refused` if that request is not open, or if `by` lacks its role.
        """
        return await self._ledger.decide(action_id, "approve", request, signed(by, reason), arguments)

    async def deny(
        self, action_id: str, *, request: int = 1, by: str | None = None, reason: str | None = None
    ) -> ActionRecord:
        """Refuses one of a call's requests for approval, as `approve` grants one. The reason goes to the model."""
        return await self._ledger.decide(action_id, "deny", request, signed(by, reason))

    async def pause(self, tool: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Starts no more calls of a tool. They are still accepted, and wait."""
        await self._ledger.steer("pause", tool, signed(by, reason))

    async def resume(self, tool: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Lets a paused tool's calls start again."""
        await self._ledger.steer("resume", tool, signed(by, reason))

    async def retire(self, tool: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Takes a tool out of the catalog and ends its waiting calls. A worker that starts with it brings it back."""
        await self._ledger.steer("retire", tool, signed(by, reason))

    async def set_limit(
        self,
        name: str,
        *,
        rate: Rate | None = None,
        concurrency: int | None = None,
        pace: bool | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Overrides a named limit, or a tool's own, until `reset_limit`. `rate=[]` and `concurrency=0` lift one."""
        Limit(name, concurrency=concurrency or None)  # refuses a wrong name or figure
        if concurrency not in (None, 1) and (await read_figures(self._ledger.store, name))[1].ordered:
            raise Refused(f"The ordered limit {name} runs one call at a time, so it takes no concurrency.")
        override = present(
            windows=None if rate is None else parse_rate(rate),
            concurrency=None if concurrency is None else concurrency or False,
            pace=pace,
        )
        if not override:
            raise ConfigError("Give a rate, a concurrency or a pace to set.")
        await self._ledger.steer("limit", name, signed(by, reason), override=override)

    async def reset_limit(self, name: str, *, by: str | None = None, reason: str | None = None) -> None:
        """Puts a limit back to the figures in the tools' code."""
        await self._ledger.steer("limit", name, signed(by, reason))

    async def budgets(self, tenants: Sequence[str] | None = None) -> list[TenantBudget]:
        """These tenants' budgets with their spending; by default, of those that the policy or an operator names."""
        return await self._budgets.read(tenants)

    async def set_budget(
        self,
        tenant: str,
        *,
        calls: float | None = None,
        cost: float | None = None,
        seconds: float | None = None,
        per: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> TenantBudget:
        """Overrides these figures of a tenant's budget at once, until `reset_budget`. `math.inf` lifts one."""
        return await self._budgets.change(tenant, figures_of(calls, cost, seconds, per), signed(by, reason))

    async def reset_budget(self, tenant: str, *, by: str | None = None, reason: str | None = None) -> TenantBudget:
        """Puts a tenant's budget back to the figures in the policy."""
        return await self._budgets.change(tenant, None, signed(by, reason))

    async def set_policy(self, file: str | Path | None, *, by: str | None = None, reason: str | None = None) -> bool:
        """Puts a policy file in force, or lifts the policy. Returns whether that changed anything."""
        return await self._ledger.set_policy(None if file is None else read_policy(Path(file)), signed(by, reason))

    async def try_policy(self, file: str | Path, *, since: float | None = None) -> list[RuleTrial]:
        """What a policy file would have denied, asked or logged of the calls in the audit. It changes nothing."""
        return await try_policy(self._ledger.store, self._trail, read_policy(Path(file)), since)

    async def _replay(
        self, action_id: str, arguments: Arguments, allow_unknown: bool, signature: dict[str, str]
    ) -> tuple[ActionRecord, bool]:
        """The replay, and whether this call made it."""
        replayer = Replayer(self._ledger, self._trail, self._finder, signature, allow_unknown, arguments)
        (replay,) = await replayer.replay([action_id])
        if isinstance(replay, Exception):
            raise replay
        if not replay.is_new and not await self._finder.read([replay.id], brief=True):
            raise Refused(f"The action was already replayed as {replay.id}.")
        return await self.show(replay.id), replay.is_new

    async def _resolve(self, outcome: Resolution, output: Any, signature: dict[str, str], action_id: str) -> None:
        try:
            await self._ledger.resolve(action_id, outcome, signature, output)
        except NotFound:
            if (await self.show(action_id)).masked and output is not None:  # it raises unless the audit has the call
                output = MASK  # its secrets are gone, so any part may be one
            if not await self._trail.resolve(action_id, outcome, loads(encode(output)), signature):
                raise Refused(f"The action's status is {(await self.show(action_id)).status}, not unknown.") from None

    async def _ids(self, which: Filter | Iterable[str], statuses: tuple[str, ...]) -> list[str]:
        if isinstance(which, Filter):
            await check_one_tenant(self._finder, which)
            return await self.select(or_status(which, statuses))
        return [which] if isinstance(which, str) else list(dict.fromkeys(which))


def _to_decide_on(which: Filter | Iterable[str]) -> Filter | Iterable[str]:
    return replace(unsettled(which), replayed=False) if isinstance(which, Filter) else which


def _counted(limit: int) -> int:
    if not (isinstance(limit, int) and 0 < limit <= _MOST_LISTED):
        raise ConfigError(f"limit must be a whole number from 1 to {_MOST_LISTED:,}. For more, use select or export.")
    return limit


def _checked(outcome: Resolution) -> Resolution:
    if outcome not in ("succeeded", "failed"):
        raise ConfigError(f"The outcome must be 'succeeded' or 'failed', not {outcome!r}.")
    return outcome
