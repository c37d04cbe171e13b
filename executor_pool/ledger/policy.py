"""Putting a policy in force, and keeping it in step with its file."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from planner_client.core import codec
from planner_client.core.errors import ConfigError, Refused
from planner_client.judging.catalog import Catalog, ToolSpec
from planner_client.judging.rules import StoredRules
from planner_client.judging.schedules import StoredSchedule
from planner_client.ledger.operations import checked
from planner_client.redis.store import Store

from ..tools.budgets import TENANTS
from ..tools.policy import APPROVERS, RULES, parse_policy
from ..tools.rules import check_rules, misfits

Entries = dict[str, dict[str, Any]]
"""Each planner's rules, the roles under `APPROVERS`, the rules for calls under `RULES` and budgets under `TENANTS`."""

_log = logging.getLogger(__name__)


class _Reply(TypedDict, total=False):
    changed: bool
    passed_over: Literal["command", "newer"]


def read_policy(path: Path) -> Entries:
    try:
        return parse_policy(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"The policy {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"The policy {path} is not UTF-8. Save it as UTF-8.") from None
    except ConfigError as error:
        raise ConfigError(f"The policy {path} is wrong. {error}") from None


def rules_in(entries: Entries) -> StoredRules | None:
    return cast(StoredRules | None, entries.get(RULES))


async def set_policy(store: Store, entries: Entries | None, signature: dict[str, str]) -> bool:
    """Replaces the policy, or only the parts given if it names no planner, or lifts it. True if that is a change."""
    if (rules := rules_in(entries or {})) and (tools := (await Catalog.load(store)).tools):
        check_rules(rules, tools)
    return (await _send(store, entries, signature))["changed"]


async def _send(store: Store, entries: Entries | None, details: dict[str, Any]) -> _Reply:
    planners = dict(entries or {})
    roles = planners.pop(APPROVERS, None)
    planners.pop(RULES, None)
    tenants = planners.pop(TENANTS, None)
    request = codec.present(
        entries=entries,
        digest=codec.digest(planners)[:12] if planners else None,
        roles_digest=roles and codec.digest(roles)[:6],
        tenants_digest=codec.digest(tenants)[:6] if tenants else None,
    )
    reply: _Reply = checked(await store.run("set_policy", request | details))
    return reply


async def log_rules_that_misfit(store: Store, tools: Mapping[str, ToolSpec]) -> None:
    """For a worker that has started under rules that are not its file's.

    It must not refuse them: `policy apply` takes a rule for a renamed field only once the new tool is published.
    """
    if stored := await store.command("HGET", store.key("policy"), RULES):
        for fault in misfits(codec.loads(stored), tools):
            _log.error("%s That rule fails every such call until the policy is changed.", fault)


class PolicyFile:
    """A worker's EXECUTOR_POOL_POLICY. It is applied when it has changed, so a restart undoes no command."""

    def __init__(
        self,
        path: Path,
        store: Store,
        worker: str,
        schedules: Collection[StoredSchedule],
        tools: Mapping[str, ToolSpec],
    ) -> None:
        """`schedules` and `tools` are those of the worker's registry."""
        self._path, self._store, self._schedules, self._tools = path, store, schedules, tools
        self._signature = {"by": worker, "reason": f"from {path.name}"}
        self._handled: Entries | str | None = None
        self._seen: Entries | str | None = None
        self._waiting: Entries | None = None
        """The file, while it waits for the workers with a newer one to leave."""
        self.release: str | None = None
        """The id of the last good version of the file."""

    async def apply(self) -> None:
        """For a worker's start. The policy need not have the roles of the tools that this worker will replace."""
        entries = read_policy(self._path)
        self._check_schedules(entries)
        await self._check_rules(entries)
        await self._offer(entries, at_start=True)
        self._handled = entries

    async def follow(self) -> None:
        """A change counts once it is read twice in a row: half a saved file may allow more than the whole."""
        if self._waiting:
            await self._offer(self._waiting, at_start=True)
        before = self._seen
        try:
            self._seen = read_policy(self._path)
        except ConfigError as error:
            self._seen = str(error)
        if self._seen != before or self._seen == self._handled:
            return
        if isinstance(self._seen, str):
            _log.error("%s The last good policy stays in force.", self._seen)
        else:
            try:
                await self._check_rules(self._seen)
                await self._offer(self._seen, at_start=False)
            except (ConfigError, Refused) as error:
                _log.error("%s The last good policy stays in force.", error)
        self._handled = self._seen

    async def _offer(self, entries: Entries, *, at_start: bool) -> None:
        release = codec.digest(entries)[:12]
        reply = await _send(self._store, entries, {**self._signature, "file": release, "at_start": at_start})
        passed_over = reply.get("passed_over")
        if passed_over == "command":
            _log.warning(
                "The policy in %s is not in force, because a command has replaced it. "
                "To go back to it, run `executor-pool policy apply`.",
                self._path,
            )
        elif passed_over and not self._waiting:
            _log.warning("The policy in %s waits until the workers with a newer one have left.", self._path)
        elif not passed_over:
            _log.info("The policy in %s is now in force.", self._path)
        self.release, self._waiting = release, entries if passed_over == "newer" else None

    async def _check_rules(self, entries: Entries) -> None:
        """Other registries' workers check their own tools' fields, since a deploy may be about to change those."""
        if rules := rules_in(entries):
            published = (await Catalog.load(self._store)).tools
            try:
                check_rules(rules, self._tools, published)
            except ConfigError as error:
                raise ConfigError(f"The policy {self._path} is wrong. {error}") from None

    def _check_schedules(self, entries: Entries) -> None:
        planners = entries.keys() - {APPROVERS, RULES, TENANTS}
        for schedule in self._schedules:
            if planners and not planners & {schedule["planner"], "*"}:
                raise ConfigError(
                    f"The schedule {schedule['name']} calls as the planner {schedule['planner']}, which the policy "
                    f'{self._path} lacks. Add [planners."{schedule["planner"]}"] with tools = ["{schedule["tool"]}"].'
                )
