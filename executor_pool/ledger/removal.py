"""The ledger's part in purging and erasing. Its lists are bounded, so these walk Redis's keys."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from typing import Any, Literal

from planner_client.core import codec
from planner_client.core.batcher import MOST_ITEMS
from planner_client.core.calls import MOST_SUBJECTS, Call
from planner_client.core.refs import Ref, joiner_id
from planner_client.judging.schedules import StoredSchedule
from planner_client.judging.submission import Submission

from .admin import AdminLedger
from .journal import read_journal
from .records import stored_state

EraseAnswer = Literal["erased", "open", "unknown", "missing"]
State = dict[str, Any]

_KEYS_AT_ONCE = 1000
_ENTRIES_AT_ONCE = 100


class RemovalLedger:
    def __init__(self, ledger: AdminLedger) -> None:
        self._ledger, self._store = ledger, ledger.store

    async def names(self, kind: str) -> AsyncIterator[list[str]]:
        """Pages of what follows "<kind>:" in the keys. A name may come twice."""
        async for keys in self._store.scan("SCAN", match=self._store.key(f"{kind}:*"), count=_KEYS_AT_ONCE):
            yield [self._store.name_of(key).removeprefix(f"{kind}:") for key in keys]

    async def runs(self) -> AsyncIterator[State]:
        async for refs in self.names("run"):
            texts = await self._store.command("MGET", *(self._store.key(f"run:{ref}") for ref in refs))
            for ref, text in zip(refs, texts, strict=True):
                if text:
                    run = codec.present(ref=ref, **Ref.read(ref)._asdict()) | codec.loads(text)
                    if len(run.get("subjects", ())) >= MOST_SUBJECTS:
                        run["subjects"] += await self._members(f"run-subjects:{ref}")
                    yield run

    async def calls_noted_in_runs(self) -> AsyncIterator[tuple[str, State]]:
        """Each run's ref, with the planner, tenant, user and subjects of a call that its contents may know of."""
        async for refs in self.names("run-about"):
            for ref in refs:
                for lead in await self._members(f"run-about:{ref}"):
                    yield ref, codec.loads(lead)

    async def joins(self) -> AsyncIterator[tuple[str, State]]:
        """The calls that joined an action, each after that action's id: from the journal, and from its payloads."""
        async for event in self._events():
            if event["type"] == "joined" and "id" in event.get("action", ()):
                yield event["action"]["id"], event.get("data", {})
        async for ids in self.names("payload"):
            for action_id, found in zip(ids, await asyncio.gather(*map(self._joiners_in_payload, ids)), strict=True):
                for _, call in found:
                    yield action_id, call

    async def states(self) -> AsyncIterator[State]:
        """Each action as the journal's events have it, and then as Redis does."""
        async for event in self._events():
            if isinstance(event.get("action"), dict) and "id" in event["action"]:
                yield event["action"]
        async for ids in self.names("action"):
            for record in await self._ledger.read(ids, brief=True):
                yield stored_state(record)

    async def speakers(self) -> AsyncIterator[State]:
        """For each stretch of a conversation in the journal: its run's planner, id, tenant and so on."""
        async for event in self._events():
            if event["type"] == "conversation":
                yield {**event.get("data", {}), "lines": None}

    async def schedules(self) -> AsyncIterator[tuple[StoredSchedule, State]]:
        """Each as it is stored, with the action that it would make."""
        catalog = await self._ledger.submitter.catalog(fresh=True)
        for stored in await self._ledger.stored_schedules():
            call = codec.loads(stored["call"])
            submission = Submission(Call(stored["tool"], call["arguments"], **call["options"]), stored["planner"])
            yield stored, dict(submission.prepare(catalog)["action"])

    async def actions_of(self, ref: str) -> list[str]:
        """Those that the run made or joined."""
        return await self._texts("ZRANGE", f"run-actions:{ref}")

    async def runs_of_user(self, user: str) -> set[str]:
        """The refs of the runs that were opened for a user of that name, or have heard or billed them."""
        billed = {
            event["of"].removeprefix("run ")
            async for event in self._events()
            if event["type"] == "usage" and event.get("data", {}).get("user") == user
        }
        return billed | {
            ref
            async for refs in self.names("run-users")
            for ref in refs
            if await self._store.command("SISMEMBER", self._store.key(f"run-users:{ref}"), user)
        }

    async def joiners_of(self, action_id: str) -> list[str]:
        """The runs that joined the action."""
        entries = await self._texts("LRANGE", f"joins:{action_id}")
        return [entry.removeprefix("run ") for entry in entries if entry.startswith("run ")]

    async def joiners_in_journal(self, ids: Collection[str]) -> set[str]:
        """The runs that joined any of those actions, as far back as the journal goes."""
        return {
            ref
            async for event in self._events()
            if event["type"] == "joined"
            and event.get("action", {}).get("id") in ids
            and (ref := event.get("data", {}).get("run"))
        }

    async def erase(self, ids: Sequence[str], private: State, signature: dict[str, str]) -> list[EraseAnswer]:
        return await self._ledger.in_batches("erase", ids, {"private": private, **signature}, MOST_ITEMS)

    async def erase_runs(
        self, refs: Sequence[str], signature: dict[str, str], *, subjects: bool, records: bool, dry_run: bool
    ) -> list[EraseAnswer]:
        request = {"subjects": subjects, "records": records, "dry_run": dry_run, **signature}
        return await self._ledger.in_batches("erase_runs", refs, request, MOST_ITEMS)

    async def erase_joiners(
        self, joins: Sequence[tuple[str, State]], private: State, signature: dict[str, str]
    ) -> None:
        """Takes those callers out of what `joins` has found, and leaves the actions as they are."""
        ids = {joiner_id(action_id, call) for action_id, call in joins}
        await self.erase(sorted(ids), private, signature)
        for action_id in {action_id for action_id, _ in joins}:
            for field, call in await self._joiners_in_payload(action_id):
                if joiner_id(action_id, call) in ids:
                    await self._store.command("HDEL", self._store.key(f"payload:{action_id}"), field)

    async def drop_early_completions(self, tenant: str) -> None:
        """Deletes the outputs that were sent for this tenant's jobs before any call had named those."""
        async for scopes in self.names("completion"):
            if own := [self._store.key(f"completion:{scope}") for scope in scopes if scope.endswith(f"\t{tenant}")]:
                await self._store.command("UNLINK", *own)

    async def end_uploads_of(self, holders: Iterable[str]) -> None:
        """An upload keeps its file for an hour. `holders` are "action <id>" and "run <ref>"."""
        await self._end_uploads([name for holder in holders for name in await self._members(f"blobs-of:{holder}")])

    async def end_tenants_uploads(self, tenant: str, planner: str | None) -> None:
        async for names in self.names("blob"):
            blobs = zip(names, await asyncio.gather(*(self._store.hash(f"blob:{name}") for name in names)), strict=True)
            own = [(name, blob) for name, blob in blobs if blob.get("tenant") == tenant.encode()]
            await self._end_uploads([name for name, blob in own if not planner or f"reader {planner}" in blob])

    async def finish_releasing_files(self) -> None:
        async for holders in self.names("blobs-of"):
            gone = [holder for holder in holders if holder.startswith("gone ")]
            for start in range(0, len(gone), MOST_ITEMS):
                request = {"uploads": [], "holders": gone[start : start + MOST_ITEMS]}
                while await self._store.run("release_files", request):
                    pass

    async def scrub_results(self) -> None:
        """Comes before `scrub_journal`, whose last step forgets which actions were erased."""
        if erased := set(await self._store.command("SMEMBERS", self._store.key("erasing"))):
            topics = {b"state " + name.removeprefix(b"run ") for name in erased if name.startswith(b"run ")}
            async for clients in self.names("results"):
                for client in clients:
                    if await self._mentions(self._store.key(f"results:{client}"), erased | topics):
                        await self._store.run("scrub_results", {"client": client})

    async def scrub_journal(self, private: State) -> None:
        while not await self._store.run("scrub", {"private": private}):
            pass

    async def _joiners_in_payload(self, action_id: str) -> list[tuple[bytes, State]]:
        fields = await self._store.command("HKEYS", self._store.key(f"payload:{action_id}"))
        return [(name, codec.loads(name.removeprefix(b"joiner "))) for name in fields if name.startswith(b"joiner ")]

    async def _end_uploads(self, names: list[str]) -> None:
        for start in range(0, len(names), MOST_ITEMS):
            await self._store.run("release_files", {"uploads": names[start : start + MOST_ITEMS], "holders": []})

    async def _members(self, name: str) -> list[str]:
        pages = self._store.scan("SSCAN", self._store.key(name), count=_KEYS_AT_ONCE)
        return [member.decode() async for page in pages for member in page]

    async def _events(self) -> AsyncIterator[State]:
        after = "0"
        while entries := await read_journal(self._store, after, count=_ENTRIES_AT_ONCE):
            for event in (event for entry in entries for event in entry.events):
                yield event
            after = entries[-1].id
            if len(entries) < _ENTRIES_AT_ONCE:
                return

    async def _mentions(self, stream: str, ids: Collection[bytes]) -> bool:
        edge = b"-"
        while entries := await self._store.command("XRANGE", stream, edge, "+", "COUNT", _ENTRIES_AT_ONCE):
            if any(value in ids for _, fields in entries for value in fields[1::2]):
                return True
            edge = b"(" + entries[-1][0]
        return False

    async def _texts(self, command: str, key: str) -> list[str]:
        found: list[str] = []
        while page := await self._store.command(command, self._store.key(key), len(found), len(found) + _KEYS_AT_ONCE):
            found += [member.decode() for member in page]
        return found
