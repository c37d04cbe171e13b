"""What is wrong with a Redis, or with the workers on it, and how to mend it."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from planner_client.core.codec import loads
from planner_client.core.errors import PoolError
from planner_client.redis.cluster import last_master
from planner_client.redis.store import Store, will_pass

from ..settings import describe_config
from . import FORMAT
from .admin import AdminLedger
from .audit_link import read_link
from .connection import is_older, stored_format
from .journal import recorder_is_alive
from .replication import exposure
from .schedules import Schedule
from .shards import on_other_masters
from .snapshot import PoolStatus

Level = Literal["ok", "note", "problem"]

_FULL_FOR_LARGE = 0.6  # health.lua holds back tools with large outputs from here on
_NEARLY_FULL = 0.8  # admission.lua refuses from here on
_LONG_BACKLOG = 0.5
_SILENT_SECONDS = 3  # a healthy replica reports every second


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str
    remedy: str | None = None


async def check_all(store: Store) -> list[Finding]:
    """Raises `RedisUnavailable` if there is nothing to look at."""
    written_in, findings = await stored_format(store), await check_server(store)
    if store.address.is_cluster:
        findings.append(await _cluster(store))
    if written_in not in (None, str(FORMAT)):  # no operation would run
        message = f"The ledger is in format {written_in}, and this release reads format {FORMAT}."
        older = "Stop the old workers, then start a new one or run `executor-pool migrate`."
        remedy = older if is_older(written_in) else "Run a release that knows this format."
        return [*findings, Finding("format", "problem", message, remedy)]
    ledger = AdminLedger(store)
    status = await ledger.status()
    findings += [_format(status), *_served(status), _slots(status), *await _agreement(store, status)]
    findings += [await _audit(store), await _policy(store)]
    return [*findings, _schedules(await ledger.schedules()), await _settings(store)]


async def check_server(store: Store) -> list[Finding]:
    """Never raises."""
    try:
        keeping = await check_keeping(store)
    except PoolError as error:
        keeping = [Finding("server", "note", f"Redis's settings could not be checked. {error}")]
    memory = await server_info(store, "memory")
    return [*keeping, *([_memory(memory)] if memory else []), await _replication(store)]


async def check_keeping(store: Store) -> list[Finding]:
    """Whether Redis evicts keys, and whether they outlast it. Raises `RedisUnavailable` in an outage.

    Managed servers often refuse CONFIG and some refuse INFO, so either one is enough. With neither, it is a problem.
    """
    info = await _ask(store, "INFO", in_outage="raise")
    settings = read_info(info or b"")
    for name in ("maxmemory-policy", "appendonly", "save", "appendfsync"):
        if reply := await _ask(store, "CONFIG", "GET", name):
            settings.setdefault(name.replace("-", "_"), reply[1].decode())
    if not settings:
        await store.command("PING")  # raises for a wrong password, which refuses both as well
        message = "Redis refuses INFO and CONFIG, so it may evict keys or keep nothing, and the pool cannot tell."
        return [Finding("server", "problem", message, "Allow this user +info.")]
    findings = [_eviction(settings), _persistence(settings)]
    if not info:
        message = "Redis refuses INFO, so its free memory and its replicas are unknown."
        findings.append(Finding("server", "note", message, "Allow +info, so that the pool can refuse submits in time."))
    return findings


async def server_info(store: Store, section: str) -> dict[str, str]:
    """A section of INFO; empty where the server refuses it."""
    return read_info(await _ask(store, "INFO", section) or b"")


def read_info(text: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def memory_bound(info: dict[str, str]) -> int:
    """The bytes within which the ledger keeps, as server.lua works them out; 0 where Redis does not tell."""
    return int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0)) // 2


async def _ask(store: Store, *words: str | int, in_outage: Literal["raise", "pass"] = "pass") -> Any:
    """None where Redis refuses the command."""
    try:
        return await store.command(*words)
    except PoolError as error:
        if in_outage == "raise" and will_pass(error.__cause__):
            raise
        return None


async def _cluster(store: Store) -> Finding:
    """Where the pool is, and whether the other masters could take its slot."""
    slot = await store.command("CLUSTER", "KEYSLOT", store.address.namespace)
    place, faults = f"The pool is in slot {slot}, on {last_master(store.address)}.", []
    for node, found in (await on_other_masters(store, check_keeping)).items():
        said = [each.message for each in found if each.level == "problem"] if isinstance(found, list) else [str(found)]
        faults += [f"On {node}: {' '.join(said)}"] if said else []
    if faults:
        remedy = "Set all masters up alike, since resharding may move the slot to any of them."
        return Finding("cluster", "problem", " ".join([place, *faults]), remedy)
    return Finding("cluster", "ok", place)


async def _replication(store: Store) -> Finding:
    try:
        about = await store.run("about", {})
    except PoolError as error:
        return Finding("replication", "note", f"Replication could not be checked. {error}")
    online, needed, info = about.get("replicas"), about["replicas_needed"], await server_info(store, "replication")
    # A master that was promoted, or that has had a replica, keeps a backlog for one.
    has_had_one = info.get("repl_backlog_active") == "1"
    if trouble := exposure(online, needed, expects_replica=has_had_one or bool(store.address.sentinels())):
        return Finding("replication", "problem", *trouble)
    if not needed:
        return Finding("replication", "ok", "Redis has no replica, so there is no failover to guard against.")
    if await _ask(store, "WAIT", 0, 1) is None:
        message = "Redis refuses WAIT, so the pool runs unprotected: a failover may lose calls or repeat writes."
        return Finding("replication", "problem", message, "Allow this user +wait.")
    lags = sorted(int(lag) for line in info.values() for lag in re.findall(r"state=online,.*lag=(\d+)", line))
    if len(lags) >= needed and (lag := lags[needed - 1]) >= _SILENT_SECONDS:
        message = f"A replica has confirmed nothing for {lag} s, and submits and writes wait for it."
        return Finding("replication", "problem", message, "Mend the replica or its network, or stop it.")
    return Finding("replication", "ok", f"Submits and writes wait until {needed} of Redis's replicas hold them.")


def _slots(status: PoolStatus) -> Finding:
    hung = [worker for worker in status.workers if worker.lost_slots]
    if not hung:
        return Finding("slots", "ok", "No worker has lost a slot to a tool that does not stop.")
    who = ", ".join(f"{worker.name.partition('#')[0]} ({worker.lost_slots} of {worker.slots})" for worker in hung)
    remedy = "Give the tool's requests a timeout, or the tool isolation='process'. A worker that loses half exits."
    level: Level = "problem" if any(worker.failing for worker in hung) else "note"
    return Finding("slots", level, f"Tools that do not stop hold slots of {who}.", remedy)


async def _audit(store: Store) -> Finding:
    link, is_recorded = await read_link(store), await recorder_is_alive(store)
    remedy = "Start `executor-pool recorder`, or give the audit up with `executor-pool audit detach`."
    where = f" at {link.where}" if link.where else ""
    if link.is_torn:
        message = "A master failed while the pool's slot moved, and no call starts until the pool has been mended."
        return Finding("audit", "problem", message, remedy if link.is_expected else "Start a worker.")
    if link.is_halted:
        message = f"Redis is new or has restarted, and no call starts until it has been compared with the audit{where}."
        return Finding("audit", "problem", message, remedy)
    if not link.id:
        message = "The pool has no audit, so nothing brings back its keys and rules if Redis loses them."
        return Finding("audit", "note", message, "Start `executor-pool recorder`.")
    if not is_recorded or link.backlog > _LONG_BACKLOG:
        trouble = "The recorder is behind with" if is_recorded else "No recorder is at work on"
        message = f"{trouble} the audit{where}. What it lacks fills {link.backlog:.0%} of the journal"
        return Finding("audit", "problem", f"{message}, and at 100% submits are refused.", remedy)
    return Finding("audit", "ok", f"A recorder is at work on the audit{where}.")


async def _policy(store: Store) -> Finding:
    digest, file, by_hand = await store.command("HMGET", store.key("meta"), "policy", "policy_file", "policy_by_hand")
    if not digest:
        message = "No policy is in force, so every planner may call every tool."
        return Finding("policy", "note", message, "Set EXECUTOR_POOL_POLICY on the workers, or run `policy apply`.")
    if file and by_hand == file:
        message = "The policy in force was set by a command, and the workers' file gives way to it until it changes."
        return Finding("policy", "note", message, "Put the same policy into the workers' file.")
    return Finding("policy", "ok", f"A policy is in force, from {'a worker' if file else 'a command'}.")


def _schedules(schedules: list[Schedule]) -> Finding:
    if not (refused := [schedule for schedule in schedules if schedule.refusal]):
        return Finding("schedules", "ok", "The policy stops no schedule.")
    more = f" So are those of {len(refused) - 1:,} more." if len(refused) > 1 else ""
    remedy = f'Allow the tool under [planners."{refused[0].planner}"] in the policy, or drop the schedule.'
    return Finding("schedules", "problem", f"{refused[0].refusal}{more}", remedy)


async def _settings(store: Store) -> Finding:
    """The pool-wide settings outlast the variables that set them, so only the ledger can tell them."""
    changed = describe_config(loads(await store.command("HGET", store.key("meta"), "config") or "{}"))
    return Finding("settings", "ok", f"Set for the whole pool: {', '.join(changed) or 'nothing'}.")


def _eviction(settings: dict[str, str]) -> Finding:
    policy, remedy = settings.get("maxmemory_policy"), "Set `maxmemory-policy noeviction`."
    if policy is None:
        return Finding("eviction", "note", "Redis does not tell its eviction policy.", remedy)
    if policy == "noeviction":
        return Finding("eviction", "ok", "Redis evicts nothing.")
    message = f"Redis's maxmemory-policy is {policy}: when memory runs short it silently drops actions and keys."
    return Finding("eviction", "problem", message, remedy)


def _persistence(settings: dict[str, str]) -> Finding:
    remedy = "Set `appendonly yes`."
    is_on = settings.get("aof_enabled", settings.get("appendonly"))
    if is_on is None:
        return Finding("persistence", "note", "Redis does not tell whether it has an append-only file.", remedy)
    if is_on in ("1", "yes"):
        loss = {"always": "nothing", "everysec": "about a second", "no": "what the system had not yet written"}
        fsync = settings.get("appendfsync", "")
        detail = f" With appendfsync {fsync}, a power cut loses {loss[fsync]}." if fsync in loss else ""
        return Finding("persistence", "ok", f"The append-only file is on.{detail}")
    # The backlog shows a replica that is away, or this server's own promotion. Replication has a check of its own.
    if int(settings.get("connected_slaves", 0)) or settings.get("repl_backlog_active") == "1":
        message = "Redis has no append-only file, so a master that restarts before a failover wipes its replicas."
        return Finding("persistence", "note", message, remedy)
    if settings.get("save") == "":
        message = "Redis has no persistence: a restart loses every action and idempotency key."
    else:
        message = "Redis's append-only file is off: a crash loses all since the last snapshot, and writes may repeat."
    return Finding("persistence", "problem", message, "Set `appendonly yes`, or give it a replica.")


def _memory(settings: dict[str, str]) -> Finding:
    used, most = int(settings.get("used_memory", 0)) / 2**20, memory_bound(settings) / 2**20
    if not most:
        message = "Redis has no maxmemory, so only EXECUTOR_POOL_MAX_OPEN bounds the backlog."
        return Finding("memory", "note", message, "Set `maxmemory`, and submits are refused before memory runs out.")
    bound = "" if int(settings.get("maxmemory", 0)) else ", which is half of its machine's, since it has no maxmemory"
    message = f"Redis uses {used:,.0f} of {most:,.0f} MiB{bound}."
    if used < most * _FULL_FOR_LARGE:
        return Finding("memory", "ok", message)
    remedy = "Let the backlog drain, raise maxmemory, or run `executor-pool purge`."
    if used < most * _NEARLY_FULL:
        return Finding("memory", "note", f"{message} Calls of tools with large outputs wait for room.", remedy)
    return Finding("memory", "problem", f"{message} Submits are refused.", remedy)


def _format(status: PoolStatus) -> Finding:
    if others := [f"{worker.name} ({worker.format})" for worker in status.workers if worker.format != FORMAT]:
        message = f"The ledger is in format {FORMAT}, but these workers use another: {', '.join(others)}."
        return Finding("format", "problem", message, "Run the same release everywhere.")
    return Finding("format", "ok", f"The ledger and its workers use format {FORMAT}.")


def _served(status: PoolStatus) -> list[Finding]:
    if not status.workers:
        names = ", ".join(tool.name for tool in status.tools)
        message = "No worker is up" + (f", so nothing serves {names}." if names else " in this namespace.")
        return [Finding("served", "problem", message, "Start one with `executor-pool worker TOOLS`.")]
    return [
        Finding(
            "served",
            "problem",
            f"No worker serves {tool.name} (queue {tool.queue}, {tool.counts['queued']:,} waiting).",
            f"Start `executor-pool worker TOOLS --queues {tool.queue}`, or run `executor-pool retire {tool.name}`.",
        )
        for tool in status.tools
        if not tool.served
    ] or [Finding("served", "ok", "Every tool has a worker.")]


async def _agreement(store: Store, status: PoolStatus) -> list[Finding]:
    members: dict[str, list[str]] = defaultdict(list)
    for worker in status.workers:
        members[worker.group].append(worker.name.partition("#")[0])
    versions: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for group, names in members.items():
        for tool, text in (await store.hash(f"group:{group}")).items():
            served_as = loads(text)
            versions[tool][served_as["revision"], served_as.get("options")] += names
    findings = []
    for tool, sides in sorted(versions.items()):
        if len(sides) > 1:
            what = "schema or effect" if len({revision for revision, _ in sides}) > 1 else "options"
            who = " against ".join(", ".join(names) for names in sides.values())
            remedy = "Finish the deploy, so that all run the same code. Until then, the newer release holds."
            findings.append(
                Finding("agreement", "problem", f"Workers disagree on the {what} of {tool}: {who}.", remedy)
            )
    return findings or [Finding("agreement", "ok", "No workers disagree on a tool.")]
