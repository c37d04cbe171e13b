"""Finds the master that holds a pool on a Redis Cluster, and keeps requests off a slot that is half moved.

All of a pool's keys start with one hash tag, so they are in one slot, and that master serves like any single Redis.

Redis can move a slot key by key. Meanwhile the old master refuses a request that names a key which it lacks, and the
new one refuses all that do not follow an ASKING. So each script names the key `absent`, which never exists, and none
follows an ASKING: no script runs until the move has ended. A plain command on a key that is still there is right.

A move can also be forgotten halfway, by a failover or by `SETSLOT STABLE`, and Redis then serves half of the keys. So
the key `home` names the master that was last seen to hold them all, and whoever meets a move deletes it. No script runs
without it, and it is set only once no other master has a key of the slot.
Whether a move has lost keys is for peers.py.
"""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from redis import exceptions as redis_errors

from ..core.errors import ConfigError
from . import peers
from .address import Address
from .peers import Ask, Life, Member, shards

_NODE_SECONDS = 2.0  # the next node is asked only after this
# Since 8.4, Redis hides the keys of a slot that it neither owns nor imports. Only DBSIZE still counts them.
# This gives a slot's keys, and all the hidden ones. Atomic moves hide keys too, so it is not run during one.
_COUNT_WITH_HIDDEN = """
local hidden = redis.call('DBSIZE')
for slot = 0, 16383 do hidden = hidden - redis.call('CLUSTER', 'COUNTKEYSINSLOT', slot) end
return {redis.call('CLUSTER', 'COUNTKEYSINSLOT', ARGV[1]), hidden}
"""
_NO_ATOMIC_MOVE = (b"cluster_slot_migration_active_tasks:0", b"cluster_slot_migration_active_trim_running:0")
_REMEDY = "End the move with SETSLOT and MIGRATE, not with `redis-cli --cluster fix`, which can delete keys"
# By class, since redis-py takes the first word off these errors. Its older versions leave it on.
_REFUSALS = {
    redis_errors.MovedError: "MOVED",
    redis_errors.AskError: "ASK",
    redis_errors.TryAgainError: "TRYAGAIN",
    redis_errors.ClusterDownError: "CLUSTERDOWN",
}


class Node(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Unserved(redis_errors.ConnectionError):
    """For now, the cluster has no master that serves the pool's slot."""


class Moving(Unserved):
    """The slot's keys are on two masters."""


class _Elsewhere(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


_known: dict[Address, list[Node]] = {}
"""The nodes that this process has heard of, the pool's master first. So it outlives the node that its URL names."""


def last_master(address: Address) -> Node | None:
    """Where this process last found the pool. None unless that was on a cluster."""
    return _known[address][0] if address in _known else None


def refusal(error: Exception) -> str | None:
    """The first word of an error by which a node says that it does not serve the slot; None for other errors."""
    word = _REFUSALS.get(type(error)) or str(error).partition(" ")[0]
    return word if word in _REFUSALS.values() else None


def check_database(address: Address) -> None:
    if address.db:
        raise ConfigError(
            f"Redis at {address.shown} is a cluster, where a pool lives in database 0. "
            "End the URL with /0, and keep pools apart by EXECUTOR_POOL_NAMESPACE."
        )


async def find_master(address: Address) -> Node:
    """The master that holds all of the pool's keys. Raises `Unserved`, or `Moving`, while there is none."""
    known = _known.get(address, [])
    entry = Node(*address.host_and_port)
    untried = list(dict.fromkeys([*known[:1], entry, *random.sample(known, len(known))]))
    failures: dict[Node, Exception] = {}
    named: set[Node] = set()
    while untried:
        if (node := untried.pop(0)) in failures:
            continue
        try:
            async with _asking(address, node) as ask:
                last_seen = await _read_home(address, ask)
                # The URL may lead to another node each time, so it stands for the master only as a last resort.
                if node == entry != last_master(address):
                    own = await _announced(address, ask)
                    if own and own != node and own not in failures:
                        untried = [own, node]
                        continue
                await _check_whole(address, node, ask, last_seen)
                return node
        except _Elsewhere as elsewhere:
            failures[node] = Unserved("the cluster's nodes disagree on which of them has the pool's slot")
            named.add(master := elsewhere.node)
            untried = [master]
        except (Moving, redis_errors.AuthenticationError):
            raise
        except redis_errors.ConnectionError as error:
            failures[node] = error
    for node in named & failures.keys():
        if not isinstance(failures[node], Unserved):
            raise _out_of_reach(node, "the master of the pool's slot", failures[node])
    raise next(iter(failures.values()))


async def _read_home(address: Address, ask: Ask) -> bytes | None:
    """The value of `home`. Returns only if the node is the slot's master, and knows of no move."""
    home = f"{address.prefix}home"
    try:
        found: list[bytes | None] = await ask("MGET", home, f"{address.prefix}absent")
    except redis_errors.ResponseError as error:
        if (word := refusal(error)) == "MOVED":
            host, _, port = str(error).rpartition(" ")[2].rpartition(":")
            raise _Elsewhere(_node(address, host, int(port))) from None
        if word == "CLUSTERDOWN":
            raise Unserved(f"the cluster is down ({error}). See `redis-cli --cluster check`") from None
        if not word:
            raise
        with suppress(redis_errors.ResponseError):  # it may have moved already
            await ask("DEL", home)
        raise Moving(f"the pool's slot is being moved. If that has stopped: {_REMEDY}") from None
    return found[0]


async def _check_whole(address: Address, node: Node, ask: Ask, last_seen: bytes | None) -> None:
    """Returns if the slot's master has all of its keys. `last_seen` is the value of `home` there."""
    home = f"{address.prefix}home"
    here = await peers.home_on(ask)
    has_changed = last_seen != bytes(here)
    if not has_changed and last_master(address) == node:
        return
    masters, replicas = await list_others(address, ask)
    # A move may have come and gone unnoticed while no worker was up. Only then does a new process count hidden keys,
    # since they may be of another slot, and would stop this pool too.
    is_unwatched = address not in _known and not await _has_worker(address, ask)
    if has_changed or is_unwatched:
        slot, fully = await ask("CLUSTER", "KEYSLOT", home), is_unwatched or not last_seen
        checks = [_check_has_no_keys(address, master, slot, fully) for master in masters]
        answers = await asyncio.gather(*checks, return_exceptions=True)
        faults = [answer for answer in answers if isinstance(answer, BaseException)]
        for fault in faults:
            if isinstance(fault, Moving):
                with suppress(redis_errors.ResponseError):
                    await ask("DEL", home)
                raise fault
        if faults and has_changed:  # otherwise another shard's trouble keeps no process from starting
            raise faults[0]
        if has_changed:
            lives = [answer for answer in answers if isinstance(answer, Life)]
            try:
                await peers.move_in(ask, address.prefix, last_seen, here, lives)
            except redis_errors.ResponseError as error:
                raise (Unserved(f"the pool's master is changing ({error})") if refusal(error) else error) from None
    _known[address] = [node, *masters, *replicas]


async def _has_worker(address: Address, ask: Ask) -> bool:
    """Each worker holds a subscription on the slot's master."""
    with suppress(redis_errors.ResponseError):
        return bool(await ask("PUBSUB", "CHANNELS", f"{address.prefix}alive:*"))
    return False


async def list_others(address: Address, ask: Ask) -> tuple[list[Node], list[Node]]:
    """The masters, with or without slots, and the replicas that are up, but for the node that is asked."""
    own, found = await ask("CLUSTER", "MYID"), {b"master": list[Node](), b"replica": list[Node]()}
    for members in await shards(ask):
        is_own = any(member[b"id"] == own for member in members)  # any other master in it has just been replaced
        for other in members:
            if (node := _node_of(address, other)) and other[b"id"] != own and peers.is_up(other):
                found[b"replica" if is_own else other[b"role"]].append(node)
    return found[b"master"], found[b"replica"]


async def _announced(address: Address, ask: Ask) -> Node | None:
    """The address that the asked node announces. None if it is the only node, which any address stands for."""
    members = {member[b"id"]: member for shard in await shards(ask) for member in shard}
    return _node_of(address, members[await ask("CLUSTER", "MYID")]) if len(members) > 1 else None


async def _check_has_no_keys(address: Address, master: Node, slot: int, fully: bool) -> Life:
    """`fully` also counts hidden keys. That takes the master some milliseconds, so a mere failover does without."""
    try:
        async with _asking(address, master) as ask:
            count, hidden = await ask("CLUSTER", "COUNTKEYSINSLOT", slot), 0
            if count:  # `home` may be among them, and they may yet become the master's half
                with suppress(redis_errors.ResponseError):
                    await ask("ASKING")
                    await ask("DEL", f"{address.prefix}home")
            elif fully and set(_NO_ATOMIC_MOVE) <= set((await ask("CLUSTER", "INFO")).split()):
                count, hidden = await ask("EVAL_RO", _COUNT_WITH_HIDDEN, 0, slot)
            life = await peers.life_of(ask)
    except redis_errors.ConnectionError as error:
        raise _out_of_reach(master, "one of its masters", error) from None
    if count:
        raise Moving(f"a move of the pool's slot, {slot}, has left {count:,} keys on {master}. {_REMEDY}")
    if hidden > 0:
        raise Moving(f"a move has left {hidden:,} keys on {master}, maybe of the pool's slot, {slot}. {_REMEDY}")
    return life


@asynccontextmanager
async def _asking(address: Address, node: Node) -> AsyncIterator[Ask]:
    connection = address.connect(node).connection_pool.make_connection()  # type: ignore[no-untyped-call]

    async def ask(*words: Any) -> Any:
        try:
            async with asyncio.timeout(_NODE_SECONDS):
                await connection.send_command(*words)
                return await connection.read_response()
        except TimeoutError:
            raise redis_errors.ConnectionError(f"{node} did not answer within {_NODE_SECONDS:g} s") from None

    try:
        yield ask
    finally:
        await connection.disconnect(nowait=True)


def _node(address: Address, host: str, port: int) -> Node:
    """Nodes that announce no host are told apart by their ports."""
    return Node(host or address.host_and_port[0], port)


def _node_of(address: Address, member: Member) -> Node | None:
    port = member.get(b"tls-port" if address.tls else b"port")
    return _node(address, (member[b"endpoint"] or b"").decode(), port) if port else None


def _out_of_reach(node: Node, role: str, error: Exception) -> Unserved:
    return Unserved(
        f"the cluster names {node} as {role}, which is out of reach: {str(error).rstrip('.')}. If that node is up, "
        "have it announce an address that leads to it, with cluster-announce-ip or cluster-announce-hostname"
    )
