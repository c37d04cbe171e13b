"""Workers that die, freeze or stall."""

import signal
import time

from planner_client.redis.address import Address
from tests.support.processes import wait_for

from .conftest import LEASE, TOOLS, begin, ending, outlast_a_lease
from .relay import Relay


def test_after_kill_9_reads_run_elsewhere_and_writes_end_unknown_until_settled(pool, client, redis_server):
    victim = pool.worker(TOOLS)
    read, resolved = begin(pool, client, "read"), begin(pool, client, "write", "resolved")
    replayed, resumed = begin(pool, client, "write", "replayed"), begin(pool, client, "resume")
    charges = [begin(pool, client, "charge", goes_through=through) for through in (True, False)]
    survivor = pool.worker(TOOLS)
    victim.kill()
    killed_at = time.time()
    for name in ("read", "replayed"):
        pool.release(name)

    meta, redis, rounds = Address(pool.url, pool.namespace).prefix + "meta", redis_server.client(), set()

    def are_taken_back():
        rounds.add(int(redis.hget(meta, "upkeep_at")) / 1000)
        return read.state().attempts == 2 and resolved.state().status.ended

    wait_for(are_taken_back)
    # Within the lease plus 2 s. Those are counted in the survivor's half-second rounds, which a busy machine slows.
    assert sum(at > killed_at + LEASE for at in rounds) <= 4
    assert read.result(60).output == {"pid": survivor.pid, "attempt": 2}
    assert resumed.result(60).output == {"page": 1}
    assert ending(resolved) == ending(replayed) == ("unknown", "worker_lost", 1)

    pool.cli("resolve", resolved.id, "--as", "succeeded")
    assert resolved.result(60).ok
    assert pool.cli("replay", replayed.id, check=False).returncode == 1
    assert len(pool.effects("replayed")) == 1
    pool.cli("replay", replayed.id, "--allow-unknown")
    wait_for(lambda: len(pool.effects("replayed")) == 2)

    wait_for(lambda: [charge.result(60).status for charge in charges] == ["succeeded", "failed"])
    assert charges[0].result().output == "found"
    assert (len(pool.effects("resolved")), len(pool.effects("charge"))) == (1, 2)


def test_a_frozen_worker_overwrites_nothing_starts_nothing_stale_and_keeps_a_late_outcome(pool, client, redis_server):
    with Relay(redis_server.port) as relay:
        other = pool.worker(TOOLS)
        other.freeze()  # so that it stands ready: after a long freeze, a claim's reply counts as lost
        frozen = pool.worker(TOOLS, redis_url=relay.url)
        read, write = begin(pool, client, "sync_read"), begin(pool, client, "write")
        relay.before_reply(b"never-begun", frozen.freeze)
        claimed = client.submit("append", {"name": "never-begun"})
        wait_for(lambda: relay.has_struck)
        other.signal(signal.SIGCONT)
        assert ending(write) == ending(claimed) == ("unknown", "worker_lost", 1)
        pool.release("sync_read")
        pool.release("write")
        newer = {"pid": other.pid, "attempt": 2}
        assert read.result(60).output == newer

        frozen.signal(signal.SIGCONT)
        wait_for(lambda: write.result().ok and claimed.result().status == "failed")
        assert frozen.stop() == 0
    assert write.result().output == {"pid": frozen.pid, "attempt": 1}
    assert client.handle(read.id).result().output == newer
    assert (len(pool.effects("write")), pool.effects("never-begun")) == (1, [])


def test_long_calls_and_a_blocked_loop_lose_no_lease_and_the_log_names_the_blocker(pool, client):
    worker = pool.worker(TOOLS)
    names = ("read", "sync_write", "block_the_loop")
    handles = [begin(pool, client, name) for name in names]
    outlast_a_lease()
    worker.wait_for_log(f"block_the_loop ({handles[2].id}) blocks the event loop")
    for name in names:
        pool.release(name)
    assert [ending(handle) for handle in handles] == [("succeeded", None, 1)] * 3
    assert [len(pool.effects(name)) for name in names] == [1, 1, 1]


def test_a_call_that_kills_its_worker_ends_and_its_bystanders_succeed(pool, client):
    pool.worker(TOOLS)
    killer, bystanders = client.submit("kill_the_worker"), [client.submit("bystander") for _ in range(3)]
    wait_for(lambda: pool.effects("kills") and len(pool.effects("bystanders")) == 3)
    pool.release("kills")
    for _ in range(2):
        pool.worker(TOOLS, wait=False)
    assert ending(killer) == ("failed", "worker_lost", 2)
    assert [ending(handle) for handle in bystanders] == [("succeeded", None, 2)] * 3
    assert len({effect["pid"] for effect in pool.effects("kills")}) == 2
