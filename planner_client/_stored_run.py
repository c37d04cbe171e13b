"""The ledger's operations on one run: its rules, its memory, its actions and its loop."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from .core.batcher import MOST_ITEMS
from .core.codec import clean, present
from .core.memory import read_value
from .core.refs import Ref
from .core.wire import RunSpec
from .ledger import operations
from .ledger.loops import LoopView
from .redis.store import Store


@dataclass(frozen=True)
class StoredRun:
    store: Store
    specs: list[RunSpec]
    """The run and its ancestors, root first."""

    @property
    def ref(self) -> str:
        """The ledger's name for the run. If no tenant was given, that holds only after `pin` or `locate`."""
        spec = self.specs[-1]
        return str(Ref(spec["planner"], spec["id"], spec.get("tenant")))

    def pin(self, ref: str) -> None:
        """Keeps to the run that the ledger has found under this id, even if another tenant takes the id later."""
        self.specs[-1]["tenant"] = Ref.read(ref).tenant or ""

    async def locate(self) -> None:
        """Pins the run if it exists, and no tenant was given."""
        if "tenant" not in self.specs[-1] and (ref := await self.read("ref")):
            self.pin(ref)

    async def memory(self) -> dict[str, Any]:
        return {name: read_value(value) for name, value in (await self.read("memory") or {}).items()}

    async def remember(self, encoded: dict[str, str]) -> None:
        await self._write("remember", values=encoded)

    async def spent(self) -> dict[str, int]:
        """{calls, cost, ms}, in the ledger's units."""
        return dict(await self.read("spent") or {"calls": 0, "cost": 0, "ms": 0})

    async def keeps(self, action_id: str) -> bool:
        return bool(await self.read("keeps", id=clean(action_id, 200)))

    async def loop(self) -> LoopView | None:
        view: LoopView | None = await self.read("loop")
        return view

    async def steps(self, after: int, till: int) -> list[Any]:
        """Some of those steps, from the first; none if they are no longer kept."""
        return await self.read("steps", after=after, till=till) or []

    async def unread(self, after: int, till: int) -> list[Any] | None:
        """Those messages, or None if one of them is no longer in the inbox."""
        found: list[Any] = []
        while after + len(found) < till:
            if not (more := await self.read("inbox", after=after + len(found), till=till)):
                return None
            found += more
        return found

    async def change(self, **changes: bool) -> dict[str, Any]:
        return dict(await self._write("run", **changes))

    async def cancel(self, reason: str | None) -> None:
        await self.change(cancel=True, close=True)
        by, reason = self.specs[-1]["planner"], reason and clean(reason, 1000)
        async for run in self.family():
            if run is not self:
                await run.change(cancel=True)  # so that its loop hears of it
            start = 0
            while ids := await run.read("actions", **{"from": start}):
                await operations.cancel(self.store, ids, run=run.ref, by=by, reason=reason)
                start += len(ids)

    async def undo(self) -> list[dict[str, Any]]:
        """Has the writes of the run and its sub-runs undone, the latest first. For each: {id, tool, undo or error}."""
        writes: list[dict[str, Any]] = []
        async for run in self.family():
            start = 0
            while (page := await run.read("writes", **{"from": start})) and page[0]:
                writes += page[1]
                start += page[0]
        by_id = {write["id"]: write for write in writes}  # several of the runs may have joined one
        writes = sorted(by_id.values(), key=lambda write: (write["at"], write["order"]), reverse=True)
        for start in range(0, len(writes), MOST_ITEMS):
            batch = writes[start : start + MOST_ITEMS]
            for write, reply in zip(batch, await self._write("undo", ids=[each["id"] for each in batch]), strict=True):
                write.update(reply)
        for write in writes:
            outer = write
            while "covered_by" in outer:
                outer = by_id.get(outer["covered_by"], {})
            write.update(present(undo=outer.get("undo"), error=outer.get("error")))
        return [write for write in writes if "undo" in write or "error" in write]

    async def children(self) -> AsyncIterator["StoredRun"]:
        cursor = None
        while cursor != "0":
            cursor, refs = await self.read("children", cursor=cursor or "0") or ("0", [])
            for ref in refs:
                yield StoredRun(self.store, [Ref.read(ref).spec])

    async def family(self) -> AsyncIterator["StoredRun"]:
        """This run, and every run below it."""
        await self.locate()
        yield self
        async for child in self.children():
            async for run in child.family():
                yield run

    async def read(self, part: str, **request: Any) -> Any:
        """One part of the run, as the ledger's `read_run` names it."""
        reply = await operations.ask(self.store, "read_run", {"runs": self.specs, "part": part, **request}, {})
        return reply.get("found")

    async def _write(self, operation: str, **request: Any) -> Any:
        self.store.expects_ledger = True  # a planner may start a moment before the pool's first worker does
        request = present(runs=self.specs, **request)
        return await operations.once_back(partial(self.store.run, operation, request), self.store.patience)
