"""The ledger as an operator uses it."""

import getpass
import os
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from planner_client.protocol import codec
from planner_client.protocol.batcher import MOST_ITEMS
from planner_client.protocol.calls import Arguments, Call
from planner_client.protocol.errors import ConfigError, NotFound, Refused, did_you_mean
from planner_client.protocol.results import Status
from planner_client.protocol.scripts import CANCEL
from planner_client.protocol.store import Store
from planner_client.protocol.submission import Submission
from planner_client.protocol.submitter import Submitter

from .records import ActionRecord
from .scripts import DECIDE, READ, REFUSE, STATUS, STEER
from .snapshot import PoolStatus
from .work import reopen_gates

_PAGE = 128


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

    async def close(self) -> None:
        await self.submitter.close()
        await self.store.close()

    async def status(self) -> PoolStatus:
        return PoolStatus._of(await self.store.run(STATUS, {}))

    async def read(self, ids: Sequence[str], *, brief: bool = False) -> list[ActionRecord]:
        """Those of the actions that are still kept. `brief` leaves out arguments, output and logs."""
        views = await self.store.run(READ, {"ids": ids, "brief": brief})
        return [ActionRecord._of(view) for view in views if view]

    async def leased(self, leases: Sequence[str]) -> list[ActionRecord]:
        held = [await self.store.command("HKEYS", self.store.key(f"lease:{lease}")) for lease in leases]
        return await self.read([action_id.decode() for ids in held for action_id in ids], brief=True)

    async def scan(self, status: Status | None, *, newest_first: bool = True) -> AsyncGenerator[ActionRecord]:
        """Brief records of the listed actions in a status; with None, of all that have not ended.

        Pages follow scores, not positions, so actions may end or be replayed during the scan.
        """
        index = self.store.key(f"index:{'open' if status in (None, 'queued', 'running') else status}")
        command, edge, far = (
            ("ZREVRANGEBYSCORE", b"+inf", "-inf") if newest_first else ("ZRANGEBYSCORE", b"-inf", "+inf")
        )
        seen: set[bytes] = set()  # the members at the edge's score
        while True:
            flat = await self.store.command(command, index, edge, far, "WITHSCORES", "LIMIT", 0, _PAGE + len(seen))
            page = [(member, score) for member, score in zip(flat[::2], flat[1::2], strict=True) if member not in seen]
            if not page:
                return
            seen = (seen if page[-1][1] == edge else set()) | {member for member, score in page if score == page[-1][1]}
            edge = page[-1][1]
            for record in await self.read([member.decode() for member, _ in page], brief=True):
                if record.status == status or (status is None and not record.status.ended):
                    yield record

    async def cancel(self, ids: Sequence[str], signature: dict[str, str]) -> list[str]:
        """For each id: cancelled, stopping, ended or missing."""
        answers = []
        for start in range(0, len(ids), MOST_ITEMS):
            answers += await self.store.run(CANCEL, {"ids": ids[start : start + MOST_ITEMS], **signature})
        return answers

    async def decide(self, action_id: str, verdict: str, signature: dict[str, str], output: Any = None) -> None:
        try:
            text = codec.encode(output)
        except codec.NotJSON as error:
            raise ConfigError(f"The output {error}.") from None
        request = {"id": action_id, "verdict": verdict, "output": text, "token": os.urandom(8).hex(), **signature}
        view = await self.store.run(DECIDE, request)
        if view is None:
            raise no_such_action(action_id)
        if not view["applied"]:
            kind, needed = ("approval", "awaiting_approval") if verdict in _VERDICTS else ("resolution", "unknown")
            if first := view["action"].get(kind):
                done = _VERDICTS.get(first.get("verdict"), "resolved")
                raise Refused(f"The action was already {done} by {first['by']}, and the first decision stands.")
            raise Refused(f"The action's status is {view['action']['status']}, not {needed}.")

    async def replay(
        self, original: ActionRecord, arguments: Arguments, allow_unknown: bool, signature: dict[str, str]
    ) -> tuple[str, bool]:
        """Submits the call again under today's rules. Returns the replay's id, and whether it is new.

        `original` may be one that Redis has forgotten.
        """
        state = original._state
        if state.get("internal"):
            raise Refused("The pool made this call itself, as a notifier or to reconcile; it cannot be replayed.")
        stored = await self.store.command("HGET", self.store.key(f"action:{original.id}"), "input")
        given = codec.loads(stored) if stored else {"arguments": original.arguments, "metadata": original.metadata}
        if arguments is None and not stored and original.masked:
            raise Refused("Its secret arguments are no longer kept. Replay it alone, and give the arguments again.")
        if arguments is None and not isinstance(given["arguments"], dict):
            raise Refused("Its arguments could not be read. Replay it alone, and give corrected ones.")
        call = Call(
            original.tool,
            given["arguments"] if arguments is None else arguments,
            key=original.key,
            priority=original.priority,
            tenant=original.tenant,
            metadata=given.get("metadata"),
        )
        refs = [*reversed(state.get("ancestors", ())), state["run"]] if "run" in state else []
        runs = [dict(zip(("planner", "id"), ref.split("/", 1), strict=True)) for ref in refs]
        replay = {"original": state, "allow_unknown": allow_unknown, **signature}
        submission = Submission(call, original.planner, runs=runs or None, replay=replay)
        view = await self.submitter.submit(submission)
        return (view["action"]["id"], not view.get("duplicate")) if view else (submission.id, True)

    async def steer(self, command: str, name: str, signature: dict[str, str], **details: Any) -> None:
        """pause, resume or retire a tool, or change a limit."""
        reply = await self.store.run(STEER, codec.present(command=command, name=name, **signature, **details))
        if not reply["done"]:
            kind = "limit" if command == "limit" else "tool"
            known = [found.decode() for found in await self.store.command("HKEYS", self.store.key(f"{kind}s"))]
            raise NotFound(f"There is no {kind} named {name!r}.{did_you_mean(name, known)}")
        if command == "limit":
            await reopen_gates(self.store, name)
        elif command == "retire":
            await self._refuse_waiting(name)

    async def set_policy(self, planners: dict[str, dict[str, Any]] | None, signature: dict[str, str]) -> bool:
        """Replaces the policy, or lifts it. Returns whether that changed anything.

        Each planner, or "*", has {tools, delegates, execute, read_only, weight, budget}: see policy.lua.
        """
        digest = None if planners is None else codec.digest(planners)[:12]
        request = codec.present(command="policy", planners=planners, digest=digest, **signature)
        return bool((await self.store.run(STEER, request))["done"])

    async def _refuse_waiting(self, tool: str) -> None:
        ids: list[str] = []
        async for record in self.scan(None):
            if record._state.get("via", record.tool) == tool:
                ids.append(record.id)
            if len(ids) == MOST_ITEMS:
                await self.store.run(REFUSE, {"ids": ids, "tool": tool})
                ids = []
        await self.store.run(REFUSE, {"ids": ids, "tool": tool})


_VERDICTS = {"approve": "approved", "deny": "denied"}
