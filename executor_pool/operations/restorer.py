"""Putting back into a Redis that has lost data what the audit knows."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any, NotRequired, TypedDict

from planner_client.core import codec
from planner_client.judging.submission import caller_key

from ..audit.database import Database
from ..audit.filter import Filter
from ..audit.reader import Reader
from ..audit.restores import Restore
from ..audit.standing import StandingData
from ..ledger.audit_link import HaltedLedger
from ..ledger.recall import has_masked_output, recall, without_links
from .inner_calls import View, recorded_inner_calls

_log = logging.getLogger(__name__)

_AT_ONCE, _MOST_BYTES, _MOST_NAMED = 100, 1 << 20, 100
_UNDOABLE_MS = 30 * 86_400_000
"""An emptied Redis is not sent the arguments of older writes, since few of their runs are still in use."""


class Recorded(TypedDict):
    """What the ledger is told of an action."""

    action: dict[str, Any]
    is_needed: NotRequired[bool]
    """It has not ended or is unsettled, so it comes back whole."""
    concerns_undo: NotRequired[bool]
    """It comes back whole if its run is still in use."""
    effect: NotRequired[str]
    """Of one that never started: what its tool last had, in case no worker has published it yet."""
    input: NotRequired[str]
    is_masked: NotRequired[bool]
    output: NotRequired[str]
    output_lost: NotRequired[str]
    joiners: NotRequired[dict[str, int]]
    """By their digests, when callers' keys came to it."""
    undone: NotRequired[list[dict[str, Any]]]
    """Of an undo that has succeeded: the write, its inner writes, and outer calls of which nothing stands now."""


class Restorer:
    """Makes one restore. Each step can be made again, so a restore that is cut short starts over."""

    def __init__(self, ledger: HaltedLedger, database: Database, in_thread: Callable[..., Awaitable[Any]]) -> None:
        namespace = ledger.store.address.namespace
        self._ledger, self._in_thread = ledger, in_thread
        self._audit, self._standing = Reader(database, namespace), StandingData(database, namespace)
        self._ids: dict[str, list[str]] = {"ended": [], "unknown": [], "lost": []}
        self._schedules: list[str] = []
        self._sealed_tools: set[str] = set()
        self._until, self._effect_of = 0, cache(self._last_effect)

    async def restore_standing(self, after: int, *, was_emptied: bool) -> None:
        """Puts back the standing data that has changed after this version."""
        version = after
        while items := await self._in_thread(self._standing.values_after, version):
            await self._ledger.restore(standing=items, was_emptied=was_emptied)
            version = int(items[-1]["version"])
            withheld = (
                item for item in items if item["kind"] == "schedules" and "call" not in codec.loads(item["value"])
            )
            self._schedules += [item["name"] for item in withheld if "declared" not in codec.loads(item["value"])]
        for kind, deleted in (await self._in_thread(self._standing.deletions_after, after)).items():
            async for names in self._ledger.fields(kind):
                versions = ((name, deleted.get(codec.digest_text(name))) for name in names)
                if gone := [{"kind": kind, "name": name, "version": str(at)} for name, at in versions if at]:
                    await self._ledger.restore(standing=gone, was_emptied=was_emptied)

    async def restore_actions(self, after: int, until: int) -> None:
        """Puts back the actions that have changed after this mark. The audit knows of no call after `until`."""
        self._until = until
        pages = self._audit.changed_after(after, _AT_ONCE)
        while views := await self._in_thread(next, pages, None):
            batch, size = list[Recorded](), 0
            for recorded, inner in await self._in_thread(self._prepare, views, after > 0):
                if inner or size > _MOST_BYTES:
                    await self._send(batch)
                    batch, size = [], 0
                    await recall(self._ledger.store, inner, recorded["action"]["id"])
                batch.append(recorded)
                size += len(recorded.get("input", "")) + len(recorded.get("output", ""))
            await self._send(batch)
            await self._ledger.restore(order=max(view["action"]["order"] for view in views))

    async def mend_actions(self, until: int) -> None:
        """Puts back the actions that a torn ledger has lost, and all that leads to those which it has."""
        await self._ledger.mend("prepare", until)
        await self.restore_actions(0, until)
        await self._ledger.mend("reset", until)
        await self._ledger.mend("count", until)
        for action_id, verdict in (await self._ledger.mend("seat", until)).items():
            self._ids[verdict].append(action_id)

    async def report(self, since: float | None, until: float) -> None:
        """Puts on record what was settled and what was not. Redis had its data up to `since`, if it had any."""
        pruned_before, erasures = await self._in_thread(self._audit.removals_after, since or 0)
        has_kept_salt = self._ledger.link.is_torn and self._ledger.link.saved is not None
        restore = Restore(
            since=since,
            until=until,
            was_torn=self._ledger.link.is_torn,
            **{kind: len(ids) for kind, ids in self._ids.items()},
            unknown_ids=self._ids["unknown"][:_MOST_NAMED],
            schedules=self._schedules[:_MOST_NAMED],
            secret_keys=sorted(self._sealed_tools) if since is None and not has_kept_salt else [],
            pruned_before=pruned_before if pruned_before > (since or 0) else None,
            erasures=erasures if since else 0,
        )
        await self._ledger.restore(report=codec.present(**asdict(restore)), by="restore")
        _log.warning("%s", " ".join(restore.lines()))

    async def _send(self, batch: Sequence[Recorded]) -> None:
        verdicts = (await self._ledger.restore(actions=batch, known_until=self._until))["verdicts"] if batch else []
        for recorded, verdict in zip(batch, verdicts, strict=True):
            if verdict:
                self._ids[verdict].append(recorded["action"]["id"])

    def _prepare(self, views: list[View], may_be_in_redis: bool) -> list[tuple[Recorded, list[View]]]:
        """What the ledger is to be told of each action, with the inner calls that must come back with it."""
        states = [view["action"] for view in views if not view["action"].keys() & {"step_of", "remembered"}]
        if not may_be_in_redis:
            states = [state for state in states if _is_needed(state) or _has_keys(state) or _concerns_undo(state)]
        wanted = [state["id"] for state in states if may_be_in_redis or _is_needed(state) or self._is_undoable(state)]
        wanted += {state["tool"]: state["id"] for state in states if "tool_key" in state}.values()
        whole = {view["action"]["id"]: view for view in self._audit.read(wanted)}
        undos = self._audit.read([f"{state['id']}-u" for state in states] if may_be_in_redis else [], brief=True)
        undone = {view["action"]["undoes"] for view in undos if view["action"]["status"] == "succeeded"}
        joins = self._audit.events([state["id"] for state in states if "joined" in state])
        prepared = []
        for state in states:
            recorded, view = Recorded(action=without_links(state)), whole.get(state["id"], {})
            if state["id"] in undone:
                recorded["action"]["voided"] = True
            if "tool_key" in state and "seals" in view.get("input", ()):
                self._sealed_tools.add(state["tool"])
            if "output" in view:
                recorded["output"] = codec.dumps(view["output"])
                if has_masked_output(view):
                    recorded["output_lost"] = "part"
            if _is_needed(state):
                recorded["is_needed"] = True
                if "effect" not in state and (effect := self._effect_of(state["tool"])):
                    recorded["effect"] = effect
            if _concerns_undo(state):
                recorded["concerns_undo"] = True
            may_differ = may_be_in_redis and state.keys() & {"changed", "reviews"}
            if _is_needed(state) or _concerns_undo(state) or may_differ:
                recorded["is_masked"] = bool(view.get("input", {"masked": True}).get("masked"))
                if "input" in view:
                    recorded["input"] = codec.dumps(view["input"])
            recorded["joiners"] = {
                caller_key(join["planner"], join.get("tenant"), join["key"], join.get("user")): round(event.at * 1000)
                for event in joins.get(state["id"], ())
                if event.type == "joined" and "key" in (join := event.data)
            }
            if "undoes" in state and state["status"] == "succeeded":
                recorded["undone"] = self._undone_by(state)
            inner = recorded_inner_calls(self._audit, state) if _is_needed(state) and "has_inner" in state else []
            prepared.append((recorded, [each for each in inner if "undone" not in each and _has_ended(each)]))
        return prepared

    def _is_undoable(self, state: dict[str, Any]) -> bool:
        return _concerns_undo(state) and state["ended_at"] > self._until - _UNDOABLE_MS

    def _last_effect(self, tool: str) -> str | None:
        latest = self._audit.newest(Filter(tool=tool, status="succeeded"), 1)
        return latest[0]["action"].get("effect") if latest else None

    def _undone_by(self, undo: dict[str, Any]) -> list[dict[str, Any]]:
        writes = [view["action"] for view in self._audit.read([undo["undoes"]], brief=True)]
        below = (view["action"] for write in writes for view in recorded_inner_calls(self._audit, write))
        covered = [each for each in below if each["status"] == "succeeded" and each["ended_at"] <= undo["submitted_at"]]
        outers = (outer for write in writes for outer in self._above(write))
        emptied = [outer for outer in outers if not any(map(_stands, recorded_inner_calls(self._audit, outer)))]
        return [without_links(write) for write in (*writes, *covered, *emptied)]

    def _above(self, write: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The outer calls that have succeeded, nearest first."""
        while "parent" in write and (views := self._audit.read([write["parent"]], brief=True)):
            write = views[0]["action"]
            if write["status"] == "succeeded":
                yield write


def _stands(view: View) -> bool:
    """Whether an inner call may have changed something by itself, which has not been undone."""
    state = view["action"]
    may_have_run = state["status"] in ("succeeded", "unknown") or "doubt" in state or not _has_ended(view)
    return may_have_run and state.get("effect") != "read" and "undone" not in view


def _has_ended(view: View) -> bool:
    return "ended_at" in view["action"]


def _is_needed(state: dict[str, Any]) -> bool:
    can_be_repeated = not state.keys().isdisjoint(("tool_key", "run", "from_model"))
    is_unsettled = state["status"] == "unknown" or ("partial" in state and can_be_repeated)
    return "ended_at" not in state or is_unsettled


def _concerns_undo(state: dict[str, Any]) -> bool:
    """Whether `run.undo()` must know of it: it may have changed something, or is an undo."""
    may_have_run = (
        state["status"] == "succeeded" or _is_needed(state) or not state.keys().isdisjoint(("doubt", "undoes"))
    )
    return may_have_run and "run" in state and state.get("effect") != "read" and "erasure" not in state


def _has_keys(state: dict[str, Any]) -> bool:
    return state.get("effect") != "read" and bool(
        state.keys() & {"tool_key", "via_key", "caller_key", "joined", "undoes", "resumes", "replay_of"}
    )
