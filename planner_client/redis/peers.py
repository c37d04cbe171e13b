"""Tells whether a move of a pool's slot may have lost keys.

A master deletes a key as soon as the new master has it, and nobody waits for that one's replica or disk. So keys can be
lost only if another master has failed over, restarted or gone since the pool was last whole. The key `peers` holds the
cluster as it was then, and workers keep it fresh. Whoever finds the pool after a move compares, and if need be marks
the ledger as **torn**: see lua/features/torn.lua.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

Ask = Callable[..., Awaitable[Any]]
Member = dict[bytes, Any]

_KEYS_LOOKED_AT = 10_000
_OF_A_LEDGER = ("meta", "journal", "rules", "action:", "remembered:", "run")
# Each names the key `absent`, so that neither runs during a move.
_NOTE = "redis.call('SET', ARGV[1] .. 'peers', redis.call('TIME')[1] .. ' ' .. ARGV[2])"
_REFRESH = f"if redis.call('GET', ARGV[1] .. 'home') == ARGV[3] then return {_NOTE} end"
# ARGV[4] is the value of `peers` by which the caller has found the ledger torn. If that has changed, so has another.
_MOVE_IN = f"""#!lua flags=allow-oom
local noted = redis.call('GET', ARGV[1] .. 'peers') or ''
if ARGV[4] == noted then redis.call('HSET', ARGV[1] .. 'meta', 'torn', 'new') end
redis.call('SET', ARGV[1] .. 'home', ARGV[3])
{_NOTE}
"""


class Home(NamedTuple):
    """The value of `home`: a master, and what changes there whenever it may have given keys away or been given them."""

    id: bytes
    epoch: bytes
    """It changes when the master is promoted or is given a slot."""
    migrations: bytes
    """How often it has run MIGRATE, for any slot."""

    def __bytes__(self) -> bytes:
        return b" ".join(self)


class Life(NamedTuple):
    """What a master says of its process."""

    id: str
    started_at: int
    """In Unix seconds; 0 where it does not tell."""
    was_promoted: bool


async def life_of(ask: Ask) -> Life:
    info = {}
    with suppress(ResponseError):
        info = dict(re.findall(r"(\w+):(\w+)", (await ask("INFO", "server", "replication")).decode()))
    started_at = int(info.get("server_time_usec", 0)) // 1_000_000 - int(info.get("uptime_in_seconds", 0))
    return Life((await ask("CLUSTER", "MYID")).decode(), started_at, bool(int(info.get("master_replid2", "0"), 16)))


async def shards(ask: Ask) -> list[list[Member]]:
    return [list(map(_fields, _fields(shard)[b"nodes"])) for shard in await ask("CLUSTER", "SHARDS")]


def is_up(member: Member) -> bool:
    return not member[b"health"].startswith(b"fail")


async def home_on(ask: Ask) -> Home:
    epoch = (await ask("CLUSTER", "INFO")).partition(b"cluster_my_epoch:")[2].split()[0]
    migrations = None
    with suppress(ResponseError):
        migrations = re.search(rb"cmdstat_migrate:calls=(\d+)", await ask("INFO", "commandstats"))
    return Home(await ask("CLUSTER", "MYID"), epoch, migrations[1] if migrations else b"0")


async def refresh(ask: Ask, prefix: str) -> bool:
    """Notes the cluster as it is now. False, with nothing noted, unless the pool is known to be whole on this node."""
    cluster, here = await shards(ask), await home_on(ask)
    return bool(await ask("EVAL", _REFRESH, 1, f"{prefix}absent", prefix, _note(cluster, here.id), bytes(here)))


async def move_in(ask: Ask, prefix: str, last_seen: bytes | None, here: Home, others: Sequence[Life]) -> None:
    """Sets `home` on the slot's master, and marks the ledger if keys may be lost. `others` are the other masters."""
    own, cluster, noted = await life_of(ask), await shards(ask), await ask("GET", f"{prefix}peers")
    if noted:
        known = {member[b"id"].decode() for shard in cluster for member in shard}
        before = last_seen and Home(*last_seen.split())
        has_met_move = not before or (before.id == here.id and int(before.migrations) < int(here.migrations))
        is_torn = _may_have_lost_keys(noted, own, others, known, has_met_move)
    else:  # the pool is new, or that key is among the lost
        keys = await ask("CLUSTER", "GETKEYSINSLOT", await ask("CLUSTER", "KEYSLOT", prefix), _KEYS_LOOKED_AT)
        starts = tuple(f"{prefix}{name}".encode() for name in _OF_A_LEDGER)
        is_torn = any(key.startswith(starts) for key in keys)
    torn_since = [noted or ""] if is_torn else []
    await ask("EVAL", _MOVE_IN, 1, f"{prefix}absent", prefix, _note(cluster, here.id), bytes(here), *torn_since)


def _may_have_lost_keys(noted: bytes, own: Life, others: Sequence[Life], known: set[str], has_met_move: bool) -> bool:
    noted_at, _, nodes = noted.partition(b" ")
    shard, masters = json.loads(nodes)
    has_stayed = own.id in shard and not has_met_move
    is_copy_from_another_cluster = known.isdisjoint([*shard, *masters])
    if has_stayed or is_copy_from_another_cluster:
        return False
    unbroken = {life.id for life in (own, *others) if life.started_at < int(noted_at)}
    has_replaced_a_newcomer = own.was_promoted and own.id not in (*shard, *masters)
    return has_replaced_a_newcomer or not unbroken.issuperset(masters)


def _note(cluster: list[list[Member]], own: bytes) -> str:
    """The ids of the nodes in the pool's shard, and of the other masters."""
    shard = [each[b"id"] for nodes in cluster if any(node[b"id"] == own for node in nodes) for each in nodes]
    masters = [each[b"id"] for nodes in cluster for each in nodes if each[b"role"] == b"master" and is_up(each)]
    return json.dumps([[each.decode() for each in ids] for ids in (shard, set(masters) - set(shard))])


def _fields(flat: list[Any]) -> Member:
    return dict(zip(flat[::2], flat[1::2], strict=True))
