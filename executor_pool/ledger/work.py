"""The ledger as a worker uses it."""

import hmac
import os
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NotRequired, Required, TypedDict

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.core.wire import Callback, Fault, Input
from planner_client.judging.catalog import Catalog
from planner_client.judging.limits import limit_figures
from planner_client.redis.store import Store
from planner_client.submitting.submitter import Submitter

from ..settings import Settings
from ..tools.account import Account
from ..tools.memory import MemoryChange
from ..tools.registry import Registry, publication_of, schedules_of, tools_of
from ..tools.tool import Tool
from . import FORMAT, library
from .connection import install
from .credentials import StoredCredential, check_keys, publish_key
from .file_check import check_file_store
from .listings import keep_listings
from .migration import migrate
from .policy import PolicyFile, log_rules_that_misfit
from .record import Record, unpack
from .record_parts import Question
from .replication import Replication
from .review import Others, Review
from .schedules import submit_due
from .sweeper import Sweeper

if TYPE_CHECKING:
    from .keyring import Keyring

_HALTED_PAUSE_MS = 250
_LONG_TEXT = 4096

OutcomeKind = Literal[
    "returned",
    "refused",
    "retry",
    "bad_output",
    "crashed",
    "timeout",
    "cancelled",
    "lost",
    "shutdown",
    "invalid",
    "unstarted",
    "deferred",
    "asks",
    "waits",
    "unconnected",
    "unauthorized",
]
"""outcomes.lua says what each means, and what follows from it."""


class Returned(TypedDict, total=False):
    """An output, as its run's past keeps it."""

    values: Required[str]
    """Their digests."""
    has_more: bool
    of_file: bool
    """The tool was given a file, so they may be that file's."""


class Seen(TypedDict, total=False):
    """What an attempt adds to its run's past. Values are as `Digests.given` makes them."""

    returned: Returned
    given: str
    """Its arguments, if it has changed the run's memory."""
    remembered: str
    """What it has put there."""


class Report(TypedDict, total=False):
    """An attempt's outcome; or, without `kind`, a note from one that runs; or a review."""

    id: Required[str]
    lease: str
    kind: OutcomeKind
    lingering: bool
    """The attempt's code still runs, and will report again."""
    output: str
    shown_output: str
    apart: dict[str, int]
    """For each of those two that is sent beside the request, its number among the texts there, from 1."""
    output_lost: Literal["part", "all"]
    misjudged: bool
    """The tool never began, because its code now gives it other values than those that were judged."""
    error: Fault
    revision: str
    report: str
    """The traceback and the logs, as JSON."""
    delay: int
    """Milliseconds before a retry."""
    cool: int
    """Milliseconds for which the provider wants no calls, under `limit` or the tool's limits."""
    limit: str
    alone: bool
    usage: dict[str, int]
    cost: int
    memory: dict[str, MemoryChange]
    seen: Seen
    memory_fault: str
    """Why its changes to the memory cannot be saved."""
    checkpoint: str
    progress: str
    late_start: str
    """Middleware held the tool back until now, and this many milliseconds remain to the provider."""
    defer: dict[str, Any]
    """{timeout, poll, cancellable}, and the `digest` of the provider's job id."""
    callback: Literal["waits", "refused"]
    """A `webhook` function has given no verdict: it raised `Deferred`, or it would not accept the request."""
    question: Question
    credential: dict[str, Any]
    """{account, connected, link} of the one that is lacking, or {version, scopes} of the one that was refused."""
    waits: dict[str, Any]
    """Of a program: the ids of the `calls` that it waits for, `till` when at most, and its `snapshot` after `steps`."""
    gone: bool
    """The process that ran this `unknown` write's attempt no longer exists."""
    review: Review


class ClaimRequest(TypedDict):
    lease: str
    slots: int
    spare: int
    """How many of the slots are kept for tools that have next to nothing running here."""
    running: dict[str, int]
    """The worker's attempts, by tool."""
    saturated: NotRequired[dict[str, bool]]
    """Tools with so many attempts waiting for inner calls here that the worker takes no more."""
    margin: int
    """It promises to start a rate-limited action within this many milliseconds, or to hand it back."""


class Claimed(TypedDict):
    action: Record
    input: Input
    checkpoint: NotRequired[Any]
    callback: NotRequired[Callback]
    """What a `webhook` function is to judge. `input` and `checkpoint` are then those of the call that it is about."""
    memory: NotRequired[dict[str, str]]
    credential: NotRequired[StoredCredential]
    salt: str
    """For its completion token."""
    review: NotRequired[bool]
    """It has not started, and must be judged again."""
    shown_input: NotRequired[Input]
    rival: NotRequired[dict[str, Any]]
    """{id, action, input} of the call that it must be compared with."""
    others: NotRequired[Others]


@dataclass(frozen=True, slots=True)
class Work:
    claimed: list[Claimed]
    put_off: list[int]
    """The positions of the reports whose outputs Redis has no room for yet."""
    due_in: float
    """Seconds until the ledger's next timer."""
    has_store: bool
    """Whether the pool has a file store. It is told only along with claimed actions."""


@dataclass(frozen=True)
class Membership:
    """Who a worker is, and which of its registry's tools it serves."""

    name: str
    registry: Registry
    tools: dict[str, Tool]
    settings: Settings

    @cached_property
    def serves(self) -> dict[str, str]:
        """How this worker knows each of its tools. `options` differs where two workers disagree on anything."""
        known = {}
        for name, tool in self.tools.items():
            figures = [limit_figures(limit) for limit in tool.limits.values()]
            options = codec.digest(tool.published(None), tool.rules(None), figures)[:8]
            served_as = {"effect": tool.spec.effect, "revision": tool.revision, "terms": tool.spec.parsed.terms}
            known[name] = codec.dumps(codec.present(**served_as, options=options))
        return known

    @cached_property
    def accounts(self) -> list[Account]:
        """The accounts of the tools that it serves, or may come to serve."""
        served = (tool.options.account for tool in self.tools.values() if tool.options.account)
        return list(dict.fromkeys([*served, *self.registry.listings.awaited_accounts]))

    @cached_property
    def keyring(self) -> "Keyring | None":
        """None if no tool that it serves has an account."""
        if not self.accounts:
            return None
        if not self.settings.secret_key:
            raise ConfigError(
                f"The account {self.accounts[0].name} needs EXECUTOR_POOL_SECRET_KEY, to encrypt users' credentials. "
                "Make one with `openssl rand -hex 32`, and give it to every worker."
            )
        from .keyring import Keyring  # it needs the extra

        return Keyring(self.settings.secret_key)

    @cached_property
    def group(self) -> str:
        """Workers with the same tools share a wake-up queue, so a wake-up never reaches one that cannot use it.

        One that may yet gain tools has a queue of its own.
        """
        return codec.digest(self.serves, *([self.name] if self.registry.listings.awaited else []))[:12]

    def extend(self, tools: dict[str, Tool]) -> None:
        """Serves the tools that the registry has gained. They are to be published next."""
        self.tools.update(tools)
        for name in ("serves", "publication", "release"):
            vars(self).pop(name, None)

    @cached_property
    def publication(self) -> dict[str, Any]:
        """The whole registry, so that planners also see tools whose workers are down."""
        return publication_of(self.registry)

    @cached_property
    def release(self) -> str:
        """Stands for this version of the registry: see releases.lua."""
        return codec.digest(self.publication)[:12]

    @property
    def queue(self) -> str:
        return f"{self.settings.address.namespace}:wake:{self.group}"


@dataclass(frozen=True)
class Upkeep:
    due_in: float
    """Seconds until the ledger's next timer."""
    lost: list[str]
    """Leases that had lapsed."""
    stops: dict[str, str]
    """Running actions that were cancelled, with their leases."""
    is_halted: bool = False
    """The ledger has yet to be compared with the audit."""


class WorkLedger:
    def __init__(self, store: Store, member: Membership) -> None:
        self.store, self._member = store, member
        self._lease_ms = round(member.settings.lease_seconds * 1000)
        self._identity = {"worker": member.name, "group": member.group, "lease_ms": self._lease_ms}
        path = member.settings.policy
        specs = {name: tool.spec for name, tool in tools_of(member.registry).items()}
        self._policy = PolicyFile(path, store, member.name, schedules_of(member.registry), specs) if path else None
        self._catalog: Catalog | None = None
        self._copy: str | None = None
        """What operators have set, as the ledger last told it, to put back if Redis loses its data."""
        self._known: dict[str, str] = {}
        self._seen_at: int | None = None
        """When the ledger last ran an upkeep for this worker, by which it can tell that it has not gone back."""
        self._replication = Replication()
        self._sweeper, self._submitter = Sweeper(store), Submitter(store)

    async def join(self) -> None:
        """Upgrades the ledger if need be, and publishes. Raises `OldWorkers`."""
        await check_file_store(self.store, self._member.settings)
        await migrate(self.store)
        if keyring := self._member.keyring:
            await check_keys(self.store, keyring)
        if self._policy:  # first, so that no tool is ever callable without it
            await self._policy.apply()
        await self.publish()
        await log_rules_that_misfit(self.store, {name: tool.spec for name, tool in self._member.tools.items()})

    async def publish(self, *, restore: bool = False) -> None:
        """Publishes the registry and the settings; with `restore`, only what the ledger lacks and should have."""
        member = self._member
        request = {
            **self._identity,
            **member.publication,
            "release": member.release,
            "serves": member.serves,
            "config": codec.dumps(member.settings.ledger_config()),
            "salt": _new_salt(member.settings),
            "token": os.urandom(8).hex(),
            "copy": self._copy if restore else None,
        }
        if member.keyring:  # first, so that a planner that sees an account can encrypt for it
            await publish_key(self.store, member.keyring, replaces=not restore)
        reply = await self.store.run("publish", codec.present(**request, by=member.name))
        if "error" in reply:
            raise ConfigError(reply["error"]["message"])
        self._keep(reply["copy"])
        await keep_listings(self.store, member.registry)
        for limit in reply["changed"]:
            await reopen_gates(self.store, limit)

    async def work(self, reports: list[Report], claim: ClaimRequest | None = None, *, urgent: bool = False) -> Work:
        """Reports, and then claims. `urgent` reports are taken however full Redis is."""
        texts: list[str] = []
        reports = [_with_texts_apart(report, texts) for report in reports]
        request = {**self._identity, **codec.present(reports=reports or None, claim=claim, urgent=urgent or None)}
        sent_at = time.monotonic()
        reply = await self.store.run("work", request, *texts)
        claimed = reply.get("claimed", [])
        for item in claimed:
            item["action"], item["salt"] = unpack(item["id"], item["action"]), reply["salt"]
        return Work(claimed, reply.get("put_off", []), _due_in(reply, sent_at), "has_store" in reply)

    async def wait_for_wake_up(self, seconds: float, *, spare: bool) -> bool:
        """With `spare`, only a wake-up for a tool that had nothing ready counts."""
        queue = self.store.key(f"wake:{self._member.group}" + ":spare" * spare)
        return bool(await self.store.command("BRPOP", queue, seconds))

    async def catalog(self) -> Catalog:
        self._catalog = await Catalog.load(self.store, self._catalog)
        return self._catalog

    async def upkeep(
        self, leases: Collection[str], info: dict[str, Any], *, abandoned: Collection[str] = (), leaving: bool = False
    ) -> Upkeep:
        about = codec.dumps({**info, "group": self._member.group, "format": FORMAT})
        request = {**self._identity, "info": about, "leases": leases, "abandoned": abandoned, "leaving": leaving}
        request |= codec.present(release=self._member.release, policy_file=self._policy and self._policy.release)
        sent_at = time.monotonic()
        reply = await self.store.run("upkeep", {**request, **self._known, **codec.present(seen_at=self._seen_at)})
        if is_halted := "seen_at" not in reply:  # its timers wait
            reply["due_in"] = _HALTED_PAUSE_MS
        self._seen_at = reply.get("seen_at", self._seen_at)
        if reply["revision"] < library.REVISION:
            await install(self.store)
        if "copy" in reply:
            self._keep(reply["copy"])
        if reply.get("behind") and not leaving:  # Redis lost data, we were away for long, or a newer release left
            await self.publish(restore=True)
        if "schedules" in reply and not leaving:
            has_moved = await submit_due(
                self.store, self._submitter, reply["schedules"], reply["now"], self._lease_ms / 4000
            )
            if has_moved:  # more may be due, and their next times are timers that the reply knew nothing of
                reply["due_in"] = 0
        if "sweep" in reply and not leaving:
            self._sweeper.start()
        if self._policy and not leaving:
            await self._policy.follow()
        self._replication.log_change(reply.get("replicas"), reply["replicas_needed"], self._member.settings.address)
        return Upkeep(_due_in(reply, sent_at), reply["lost"], reply.get("stops", {}), is_halted)

    def _keep(self, copy: str) -> None:
        self._copy = copy
        self._known = {name: value for name, value in codec.loads(copy).items() if name in ("version", "epoch")}

    async def let_lapse(self, leases: Collection[str], in_ms: int) -> None:
        """Cuts short the leases of a process that is about to exit."""
        await self.store.run("lapse", {"leases": leases, "after": in_ms})


def _with_texts_apart(report: Report, texts: list[str]) -> Report:
    """The report without its long outputs, which are added to `texts`."""
    if len(report.get("output", "")) <= _LONG_TEXT:
        return report
    report = report.copy()
    texts.append(report.pop("output"))
    report["apart"] = {"output": len(texts)}
    if "shown_output" in report:
        texts.append(report.pop("shown_output"))
        report["apart"]["shown_output"] = len(texts)
    return report


def _new_salt(settings: Settings) -> str:
    """For a ledger that has none. The audit must not hold it, so only a secret key can bring it back after a loss."""
    if not settings.secret_key:
        return os.urandom(16).hex()
    key = settings.secret_key.partition(",")[0]
    return hmac.new(key.encode(), f"salt {settings.address.namespace}".encode(), "sha256").hexdigest()[:32]


def _due_in(reply: dict[str, Any], sent_at: float) -> float:
    """Counted from the request, so that the next one reaches a distant Redis just as the timer falls due."""
    return max(0.0, float(reply["due_in"]) / 1000 - (time.monotonic() - sent_at))


async def reopen_gates(store: Store, limit: str) -> None:
    """Has everything that waits on a limit looked at again, after its figures changed."""
    due, pattern = store.key("due"), "gate " + re.sub(r"(\W)", r"\\\1", limit) + "|*"
    async for found in store.scan("ZSCAN", due, match=pattern, count=500):
        await store.command("ZADD", due, "XX", *(word for timer in found[::2] for word in (0, timer)))
