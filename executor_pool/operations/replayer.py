"""Replaying: never with a mask, and never twice.

The ledger marks an action as replayed in the script that submits its replay, which settles any race.
The checks here cover what Redis has forgotten.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from planner_client.core import codec
from planner_client.core.calls import Arguments, Call
from planner_client.core.errors import ConfigError, NotFound, PoolError, PoolFull, Refused
from planner_client.files.file_store import MOST_STOWED
from planner_client.judging.schemas import parse_arguments
from planner_client.judging.submission import Submission

from ..audit.history import effect_key
from ..audit.location import AuditUnavailable
from ..ledger.admin import AdminLedger, no_such_action
from ..ledger.record import Record
from ..ledger.records import ActionRecord, record_of, stored_state
from ..ledger.stowed import written_out
from .finder import OPEN, Finder
from .inner_calls import View, recorded_inner_calls
from .trail import NoAudit, Trail
from .twins import superseded

if TYPE_CHECKING:
    from ..audit.reader import Reader

_FLAG = "replay it with --allow-unknown (allow_unknown=True)"
_SKIPS = (ConfigError, NotFound, PoolFull, Refused)  # these cost one action its replay, and not the others


@dataclass(frozen=True)
class Replay:
    id: str
    is_new: bool
    rejection: str | None = None


@dataclass(frozen=True)
class _Plan:
    original: dict[str, Any]
    call: Call
    inner: list[View]


@dataclass
class _Recorded:
    """What the audit knows of some actions."""

    views: dict[str, dict[str, Any]] = field(default_factory=dict)
    successes: dict[str, tuple[int, str]] = field(default_factory=dict)
    last_gap_at: float = 0
    inner: dict[str, list[View]] = field(default_factory=dict)
    """The inner calls of those that Redis has forgotten."""


@dataclass
class Replayer:
    ledger: AdminLedger
    trail: Trail
    finder: Finder
    signature: dict[str, str]
    allow_unknown: bool
    arguments: Arguments = None
    dry_run: bool = False
    _allowed: dict[str, set[str]] = field(default_factory=dict)
    _repeats: dict[str, str] = field(default_factory=dict)

    async def leave_out_repeats(self, ids: Sequence[str]) -> None:
        """Has `replay` refuse those of these for which another action stands."""
        catalog = await self.ledger.submitter.catalog(fresh=True)
        reads = {name for name, spec in catalog.tools.items() if spec.effect == "read"}
        self._repeats = await superseded(self.finder, ids, reads)

    async def replay(self, ids: Sequence[str]) -> list[Replay | PoolError]:
        """For each id its replay, or why there is none. A dry run gives replays without ids."""
        kept = {record.id: record for record in await self.ledger.read(ids)}
        await self.ledger.submitter.catalog(fresh=True)
        outage = None
        try:
            recorded = await self._recall(ids, kept)
        except AuditUnavailable as error:
            recorded, outage = _Recorded(), None if isinstance(error, NoAudit) else error
            self.trail.warn(error)

        async def plan(action_id: str) -> _Plan | Replay | PoolError:
            if action_id in self._repeats:
                return Refused(self._repeats[action_id])
            if action_id not in kept and action_id not in recorded.views:
                return outage or no_such_action(action_id)
            try:
                return await self._plan(action_id, kept.get(action_id), recorded)
            except _SKIPS as error:
                return error

        # Plans take different times to make, so all are made first: the replays then queue in the order of `ids`.
        replays = await asyncio.gather(*map(self._submit, await asyncio.gather(*map(plan, ids))))
        if not (self.dry_run or outage):
            try:  # so that the replays are on record even if Redis loses them before a recorder looks
                await self.trail.catch_up()
            except AuditUnavailable as error:
                self.trail.warn(error)
        return replays

    async def _recall(self, ids: Sequence[str], kept: dict[str, ActionRecord]) -> _Recorded:
        await self.trail.catch_up()

        def query(audit: "Reader") -> _Recorded:
            views = {view["action"]["id"]: view for view in audit.read(ids)}
            states = [*(view["action"] for view in views.values()), *(stored_state(record) for record in kept.values())]
            keys = set(filter(None, map(effect_key, states)))
            outers = [view["action"] for view in views.values() if "has_inner" in view["action"]]
            inner = {state["id"]: recorded_inner_calls(audit, state) for state in outers if state["id"] not in kept}
            last_gap_at = max((gap.until for gap in audit.gaps()), default=0)
            return _Recorded(views, audit.successes(keys), last_gap_at, inner)

        return await self.trail.ask(query)

    async def _plan(self, action_id: str, kept: ActionRecord | None, recorded: _Recorded) -> _Plan | Replay:
        view = recorded.views.get(action_id)
        original = kept or record_of(recorded.views[action_id])
        if kept and view and "purged" in stored_state(kept):
            original = record_of({**view, "action": stored_state(kept)})
        state = stored_state(original)
        earlier = original.replayed_by or (view and view["action"].get("replayed_by"))
        if earlier := earlier or await self.ledger.replay_of(action_id):
            return Replay(earlier, is_new=False)
        if view and view["action"]["status"] == "succeeded":  # whatever a Redis that went back in time says
            raise Refused("Its status is succeeded, so there is nothing to replay.")
        if view and not kept and view["changed_at"] / 1000 <= recorded.last_gap_at:
            if not self.allow_unknown:
                raise Refused(
                    "Redis no longer has it and the audit has a later gap, so it may have run since. "
                    f"Check with the provider, then {_FLAG}."
                )
            if not original.status.ended:
                state = {**state, "status": "unknown", "ended_at": view["changed_at"]}
        await self._check(original, state["status"], recorded)
        if action_id in recorded.inner:
            state = self._with_writes(state, recorded.inner[action_id])
        given = await self.ledger.unmasked_input(original.id) if original.masked else None
        call = await self._call(original, given)
        if self.dry_run:
            return Replay("", True, await self._foreseen_rejection(call, original.planner))
        state = {**state, "input": given} if given and not given.get("masked") else state
        return _Plan(state, call, [each for each in recorded.inner.get(action_id, ()) if "undone" not in each])

    def _with_writes(self, state: dict[str, Any], inner: list[View]) -> dict[str, Any]:
        """The state with the inner writes that its replay inherits."""
        listed = state.get("writes", ())
        if not self.allow_unknown and set(listed) - {view["action"]["id"] for view in inner}:
            raise Refused(
                "Some writes that its tool made are no longer on record, so a replay would make them again. "
                f"Check with the provider, then {_FLAG}."
            )
        own = (view["action"] for view in inner if "undone" not in view and view["action"].get("effect") != "read")
        return {**state, "writes": [w["id"] for w in own if w["id"] in listed or w.get("parent") == state["id"]]}

    async def _submit(self, plan: _Plan | Replay | PoolError) -> Replay | PoolError:
        if not isinstance(plan, _Plan):
            return plan
        try:
            made, is_new = await self.ledger.replay(
                plan.original, plan.call, self.allow_unknown, self.signature, plan.inner
            )
        except _SKIPS as error:
            return error
        return Replay(made["id"], is_new, made["error"]["message"] if made["status"] == "rejected" else None)

    async def _foreseen_rejection(self, call: Call, planner: str) -> str | None:
        """Why today's schemas or policy would reject the call. Budgets, keys and a run's rules need a real submit."""
        if rejection := Submission(call, planner).prepare(await self.ledger.submitter.catalog()).get("rejection"):
            return str(rejection["message"])
        if planner not in self._allowed:
            self._allowed[planner] = await self.ledger.allowed_tools(planner)
        return None if call.tool in self._allowed[planner] else f"The policy does not let {planner} call {call.tool}."

    async def _check(self, original: ActionRecord, status: str, recorded: _Recorded) -> None:
        if "erasure" in original.decisions:
            raise Refused("It was erased, so there is nothing to replay.")
        if stored_state(original).get("internal") and not original.undoes:
            raise Refused(
                "The pool made this call itself, to notify, to reconcile or for a webhook; it cannot be replayed."
            )
        if status in ("succeeded", *OPEN):
            raise Refused(f"Its status is {status}, so there is nothing to replay.")
        if status == "unknown" and not self.allow_unknown:
            raise Refused(
                "Its outcome is unknown: it may have taken effect. "
                f"Check with the provider, then resolve it, or {_FLAG}."
            )
        at, twin = recorded.successes.get(effect_key(stored_state(original)) or "", (0, ""))
        if self.arguments is None and at >= stored_state(original)["submitted_at"]:
            raise Refused(f"A call under the same key has since succeeded as {twin}.")
        if original.replay_of and status == "rejected":
            # A replay that was rejected at once left its original open to replay, and only one of them may run.
            parent = (await self.finder.read([original.replay_of], brief=True)).get(original.replay_of)
            if original.id not in (parent and parent.replayed_by, await self.ledger.replay_of(original.replay_of)):
                raise Refused(f"It is a replay that was rejected. Replay its original, {original.replay_of}.")

    async def _call(self, original: ActionRecord, given: Any) -> Call:
        """The call that the replay makes. `given` is the unmasked input of an original that has secrets."""
        if self.arguments is not None:
            files, action = self.ledger.submitter.files, cast(Record, stored_state(original))
            arguments = corrected(await written_out(files, action, self.arguments), original)
        elif "purged" in stored_state(original) and original.arguments is None:
            raise Refused("It was purged, and no audit has its arguments. Replay it alone, and give them again.")
        elif original.masked and (given is None or given.get("masked")):
            raise Refused("Its secret arguments are no longer kept. Replay it alone, and give the arguments again.")
        else:
            arguments = given["arguments"] if given else original.arguments
        if not isinstance(arguments, dict):
            raise Refused("Its arguments were unreadable, or are not on record. Replay it alone, and give them again.")
        return Call(
            original.tool,
            arguments,
            key=original.key,
            priority=original.priority,
            tenant=original.tenant,
            user=original.user,
            metadata=given.get("metadata") if given else original.metadata,
        )


def corrected(given: Arguments, original: ActionRecord) -> dict[str, Any]:
    try:
        arguments = parse_arguments(given, MOST_STOWED)
    except codec.NotJSON as error:
        raise ConfigError(f"The arguments {error}. Give one complete JSON object.") from None
    if not isinstance(arguments, dict):
        raise ConfigError("The arguments must be one JSON object.")
    if original.masked and codec.MASK in codec.dumps(arguments):
        raise Refused(f"The arguments still hold the mask {codec.MASK}. Put the real value in its place.")
    return arguments
