"""The ledger as an operator uses it."""

import getpass
import os
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

from planner_client.core import codec
from planner_client.core.batcher import MOST_ITEMS
from planner_client.core.calls import Arguments, Call
from planner_client.core.errors import ConfigError, FilesUnavailable, NotFound, did_you_mean
from planner_client.core.results import Status
from planner_client.core.wire import CancelAnswer, View
from planner_client.judging.submission import Submission, new_id
from planner_client.ledger import decisions, operations
from planner_client.redis.store import Store
from planner_client.submitting.completing import send_masked
from planner_client.submitting.offers import Offers
from planner_client.submitting.submitter import Submitter

from .policy import set_policy
from .recall import recall
from .record import Record, declared, run_specs, unpack
from .records import ActionRecord, record_of, stored_state
from .review import change
from .schedules import Schedule, shown_schedule
from .snapshot import PoolStatus, pool_status_of
from .stowed import judged, owner_of, written_out
from .work import reopen_gates

Verdict = Literal["approve", "deny", "succeeded", "failed"]
PurgeAnswer = Literal["purged", "open", "unknown", "missing"]

_SIFTED_AT_ONCE = 500
_STORE_SECONDS = 3
_FIRST_PAGE, _LARGEST_PAGE = 100, 2000


def signed(by: str | None, reason: str | None) -> dict[str, str]:
    """Who acts and why, as the scripts record it."""
    return codec.present(by=codec.clean(by or _login(), 200), reason=codec.clean(reason, 2000) if reason else None)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's uid may have no name
        return f"uid {os.getuid()}"


def no_such_action(action_id: str) -> NotFound:
    return NotFound(f"There is no action {action_id!r}: the id is wrong, or the action is no longer kept.")


class AdminLedger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.submitter = Submitter(store)
        self._offers = Offers(store, self.submitter)

    async def close(self) -> None:
        await self._offers.close()
        await self.submitter.close()
        await self.store.close()

    async def status(self) -> PoolStatus:
        whole = page = await self.store.run("status", {})
        while "next" in page:
            page = await self.store.run("status", page["next"])
            for part in ("counts", "tools", "limits"):
                whole[part] |= page[part]
        return pool_status_of(whole)

    async def read(self, ids: Sequence[str], *, brief: bool = False) -> list[ActionRecord]:
        """Those of the actions that are still kept. `brief` leaves out arguments, output and logs."""
        views = await self.in_batches("read", ids, {"brief": brief}, MOST_ITEMS)
        return [record_of(_unpacked(view)) for view in views if view]

    async def sift(self, ids: Sequence[str], conditions: dict[str, Any]) -> list[Any]:
        """For each id, how it stands to the conditions: see sift.lua."""
        return await self.in_batches("sift", ids, conditions, MOST_ITEMS if "text" in conditions else _SIFTED_AT_ONCE)

    async def shown_arguments(self, ids: Sequence[str]) -> AsyncGenerator[tuple[str, Any]]:
        """The masked arguments of those actions that still have them. No script copies a large input."""
        for first in range(0, len(ids), MOST_ITEMS):
            request = {"brief": True, "small_input": True}
            for view in filter(None, await self.in_batches("read", ids[first:][:MOST_ITEMS], request, MOST_ITEMS)):
                given = view.get("input")
                if given is None:
                    key = self.store.key(f"payload:{view['id']}")
                    texts = await self.store.command("HMGET", key, "shown_input", "input")
                    given = codec.loads(texts[0] or texts[1] or "{}")
                if "arguments" in given:
                    yield view["id"], given["arguments"]

    async def until_replicated(self, action_id: str) -> None:
        """Returns once a failover can no longer take back how the action has ended."""
        await operations.watch(self.store, [action_id])

    async def inner_calls(self, action_id: str, most: int) -> list[str]:
        """The calls that the action's tool made or joined, for as long as it may run again."""
        ids = await self.store.command("ZRANGE", self.store.key(f"run-actions:/{action_id}"), 0, most - 1)
        return [inner.decode() for inner in ids]

    async def leased(self, leases: Sequence[str]) -> list[ActionRecord]:
        return await self.read(await self._held_by(leases), brief=True)

    async def listed(
        self, index: str, *, since: float | None = None, oldest_first: bool = False
    ) -> AsyncGenerator[list[str]]:
        """Pages of the ids that are "open", "deferred", "holding" up an ordered line, or in a status but queued.

        The newest come first.

        Pages follow scores, not positions, so actions may end or be replayed meanwhile. They grow, so
        that a short search stays cheap. `since` spares the ended actions that are older than this Unix time.
        """
        if index == "running":
            leases = await self.store.command("ZRANGE", self.store.key("leases"), 0, -1)
            yield await self._held_by([lease.decode() for lease in leases])
            index, since = "deferred", None
        key, page = self.store.key(f"index:{index}"), _FIRST_PAGE
        floor = b"-inf" if since is None or index == "open" else b"%d" % round(since * 1000)
        command, edge, end = ("ZRANGEBYSCORE", floor, b"+inf") if oldest_first else ("ZREVRANGEBYSCORE", b"+inf", floor)
        while flat := await self.store.command(command, key, edge, end, "WITHSCORES", "LIMIT", 0, page):
            # The page may end amid the members of one score, so all of those are fetched.
            ties = await self.store.command(command, key, flat[-1], flat[-1])
            yield [member.decode() for member in dict.fromkeys(flat[::2] + ties)]
            edge, page = b"(" + flat[-1], min(2 * page, _LARGEST_PAGE)

    async def listed_at(self, index: str, ids: Sequence[str]) -> list[int | None]:
        """The millisecond at which each came into an index other than "open"."""
        scores = await self.store.command("ZMSCORE", self.store.key(f"index:{index}"), *ids) if ids else []
        return [score and int(float(score)) for score in scores]

    async def members(self) -> dict[str, list[str]]:
        """Who has each of the policy's roles."""
        return dict(codec.loads(await self.store.command("HGET", self.store.key("policy"), "[approvers]") or "{}"))

    async def scan(self, status: Status | None) -> AsyncGenerator[ActionRecord]:
        """Brief records of the listed actions in a status, newest first; with None, of all that have not ended."""
        async for ids in self.listed("open" if status in (None, "queued") else str(status)):
            for record in await self.read(ids, brief=True):
                if record.status == status or (status is None and not record.status.ended):
                    yield record

    async def cancel(self, ids: Sequence[str], signature: dict[str, str]) -> list[CancelAnswer]:
        return await self.in_batches("cancel", ids, signature, MOST_ITEMS)

    async def dismiss(self, ids: Sequence[str], signature: dict[str, str]) -> list[bool]:
        """For each id, whether it is a failure that Redis keeps."""
        return await self.in_batches("dismiss", ids, signature, MOST_ITEMS)

    async def purge(self, ids: Sequence[str], signature: dict[str, str], *, dry_run: bool = False) -> list[PurgeAnswer]:
        return await self.in_batches("purge", ids, {**signature, "dry_run": dry_run}, MOST_ITEMS)

    async def purge_runs(
        self, refs: Sequence[str], signature: dict[str, str], *, dry_run: bool = False
    ) -> list[PurgeAnswer]:
        """`refs` are "<planner>/<id>"."""
        return await self.in_batches("purge_runs", refs, {**signature, "dry_run": dry_run}, MOST_ITEMS)

    async def decide(
        self,
        action_id: str,
        verdict: Literal["approve", "deny"],
        request: int,
        signature: dict[str, str],
        arguments: Arguments = None,
    ) -> ActionRecord:
        """Answers one of a call's requests for approval, and returns the call as of that moment."""
        decisions.check_request(request)
        answer = {"number": request} if arguments is None else await self._changing(action_id, request, arguments)
        return await self._record_decision(action_id, verdict, signature | answer)

    async def resolve(
        self, action_id: str, outcome: Literal["succeeded", "failed"], signature: dict[str, str], output: Any = None
    ) -> None:
        """Records what really happened to an `unknown` write."""
        try:
            text = codec.encode(output)
        except codec.NotJSON as error:
            raise ConfigError(f"The output {error}.") from None
        await self._record_decision(action_id, outcome, {**signature, "output": text})

    async def _record_decision(self, action_id: str, verdict: Verdict, details: dict[str, Any]) -> ActionRecord:
        send = partial(decisions.decide, self.store, action_id, verdict)
        if (view := await send_masked(self.submitter.files, details, send)) is None:
            raise no_such_action(action_id)
        return record_of(_unpacked(view))

    async def _changing(self, action_id: str, request: int, arguments: Arguments) -> dict[str, Any]:
        """The `number` and `change` of an approval with other arguments."""
        (view,) = await self.in_batches("read", [action_id], {"unmasked": True}, 1)
        action = view and _unpacked(view)["action"]
        if not action or action["status"] != "awaiting_approval" or action["asked"] != request:
            return {}  # the ledger says why; with a number, it might yet approve the call unchanged
        catalog = await self.submitter.catalog(fresh=True)
        arguments = await written_out(self.submitter.files, action, arguments)
        made = await judged(
            self.submitter.files, action, view["input"], lambda whole: change(action, whole, arguments, catalog)
        )
        return codec.present(change=made, number=request)

    async def unabridged(self, record: ActionRecord) -> ActionRecord:
        """The record with its large arguments from the file store; as it is, if the store does not give them."""
        files, owner = self.submitter.files.within(_STORE_SECONDS), owner_of(cast(Record, stored_state(record)))
        try:
            whole = {name: await files.unstowed(value, owner) for name, value in record.arguments.items()}
        except (FilesUnavailable, NotFound):
            return record
        return replace(record, arguments=whole, abridged=False)

    async def schedules(self) -> list[Schedule]:
        catalog, found = await self.submitter.catalog(fresh=True), await self.stored_schedules()
        allowed = {planner: await self.allowed_tools(planner) for planner in {stored["planner"] for stored in found}}
        return [shown_schedule(stored, catalog, allowed[stored["planner"]]) for stored in found]

    async def stored_schedules(self) -> list[Any]:
        stored = dict[bytes, bytes]()
        async for flat in self.store.scan("HSCAN", self.store.key("schedules"), count=200):
            stored.update(zip(flat[::2], flat[1::2], strict=True))
        return [codec.loads(stored[ref]) for ref in sorted(stored)]

    async def unmasked_input(self, action_id: str) -> Any:
        """The action's `Input`, or None if it is no longer kept."""
        (view,) = await self.in_batches("read", [action_id], {"unmasked": True}, 1)
        return view and view["input"]

    async def replay_of(self, action_id: str) -> str | None:
        """The id of the action's replay. This is kept for longer than most actions are."""
        found = await self.store.command("GET", self.store.key(f"replayed:{action_id}"))
        return found.decode() if found else None

    async def replay(
        self, original: Any, call: Call, allow_unknown: bool, signature: dict[str, str], inner: Sequence[Any] = ()
    ) -> tuple[dict[str, Any], bool]:
        """Submits the call under today's rules. Returns the replay's id, status and error, and whether it is new.

        `original` is the state of the action, which Redis may have forgotten. Its input is unmasked if possible.
        `inner` are then the audit's views of its inner calls.
        """
        replay = {"original": declared(original), "allow_unknown": allow_unknown, **signature}
        if "undoes" in original:
            request = {
                "action": {"id": new_id(), "replay_of": original["id"]},
                "replay": replay,
                "signature": signature,
            }
            return _made(operations.checked(await self.store.run("replay_undo", request)))
        given = original.get("input")
        submission = Submission(
            call,
            original["planner"],
            runs=run_specs(original),
            replay=replay,
            replayed_input=given,
            kept_subjects=original.get("subjects", ()),
        )
        await recall(self.store, inner, submission.id)
        view = await self.submitter.submit(submission)
        return ({"id": submission.id, "status": "queued"}, True) if view is None else _made(view)

    async def allowed_tools(self, planner: str) -> set[str]:
        return {spec.name for spec in await self._offers.tools(planner, None)}

    async def steer(
        self,
        command: Literal["pause", "resume", "retire", "limit"],
        name: str,
        signature: dict[str, str],
        **details: Any,
    ) -> None:
        """pause, resume or retire a tool, or change a limit."""
        reply = await self.store.run("steer", codec.present(command=command, name=name, **signature, **details))
        if not reply["done"]:
            kind = "limit" if command == "limit" else "tool"
            known = [found.decode() for found in await self.store.command("HKEYS", self.store.key(f"{kind}s"))]
            raise NotFound(f"There is no {kind} named {name!r}.{did_you_mean(name, known)}")
        if command == "limit":
            await reopen_gates(self.store, name)
        elif command == "retire":
            await self._refuse_waiting(name)

    async def set_policy(self, planners: dict[str, dict[str, Any]] | None, signature: dict[str, str]) -> bool:
        return await set_policy(self.store, planners, signature)

    async def in_batches(self, operation: str, ids: Sequence[str], request: dict[str, Any], size: int) -> list[Any]:
        """Runs an operation on all the ids, and gives a reply for each. One call may answer for only the first few."""
        replies: list[Any] = []
        while batch := [codec.clean(action_id, 1000) for action_id in ids[len(replies) : len(replies) + size]]:
            replies += await self.store.run(operation, {**request, "ids": batch})
        return replies

    async def _held_by(self, leases: Sequence[str]) -> list[str]:
        held = [await self.store.command("HKEYS", self.store.key(f"lease:{lease}")) for lease in leases]
        return [action_id.decode() for ids in held for action_id in ids]

    async def _refuse_waiting(self, tool: str) -> None:
        ids: list[str] = []
        async for record in self.scan(None):
            if stored_state(record).get("via", record.tool) == tool:
                ids.append(record.id)
            if len(ids) == MOST_ITEMS:
                await self.store.run("refuse", {"ids": ids, "tool": tool})
                ids = []
        await self.store.run("refuse", {"ids": ids, "tool": tool})


def _unpacked(view: dict[str, Any]) -> dict[str, Any]:
    return {**view, "action": unpack(view["id"], view["action"])}


def _made(view: View) -> tuple[dict[str, Any], bool]:
    return dict(view["action"]), not view.get("duplicate")
