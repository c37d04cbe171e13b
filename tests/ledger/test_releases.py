"""Workers of several releases in one pool: what each may change when it starts."""

import asyncio
import json
import logging

import pytest

from executor_pool import Limit, Registry
from executor_pool.ledger.policy import set_policy
from executor_pool.ledger.work import Membership, WorkLedger
from executor_pool.settings import Settings
from executor_pool.tools.policy import parse_policy
from planner_client import ConfigError
from planner_client.judging.catalog import Catalog

from .rig import DAY, LEASE, SECOND, Rig, complete

OPEN, READS, NOTHING = (f'[planners."*"]\n{rule}' for rule in ('tools = ["*"]', "read_only = true", "execute = false"))


def release(*, schedule=False, rate="5/s", **options):
    def pay(amount: int = 1): ...

    registry = Registry()
    registry.add(pay, limits=[Limit("bank", rate=rate)], **options)
    if schedule:
        registry.schedule("monthly", "pay", cron="0 0 1 * *")
    return registry


PLAIN, CAREFUL = release(), release(approval=True, schedule=True, rate="2/s")


class Fleet:
    """Several workers' ledgers. The rig's own worker has `PLAIN`, and does the claiming."""

    def __init__(self, rig):
        self.rig, self.live = rig, {}

    def start(self, name, registry=PLAIN, **settings):
        member = Membership(name, registry, registry._tools, Settings(lease_seconds=LEASE / SECOND, **settings))
        self.live[name] = WorkLedger(self.rig.store, member)
        asyncio.run(self.live[name].join())
        self.keep_up()

    def stop(self, name):
        asyncio.run(self.live.pop(name).upkeep([], {}, leaving=True))
        self.keep_up()

    def keep_up(self):
        for _ in range(2):  # an edit of a policy counts once it is read twice
            for ledger in (self.rig._work, *self.live.values()):
                asyncio.run(ledger.upkeep([], {}))
        self.rig.catalog = complete(Catalog.load(self.rig.store))

    def published(self):
        """Whether `pay` asks, the count of its rate, and the schedules."""
        rate = json.loads(self.rig.redis.hget(self.rig.prefix + "limits", "bank"))["windows"][0]["count"]
        return bool(self.rig.catalog.tools["pay"].approval), rate, [each["name"] for each in self.rig.schedules()]

    def apply(self, text):
        return complete(set_policy(self.rig.store, text and parse_policy(text), {"by": "on-call"}))

    def refusal(self, planner="agent"):
        return self.rig.submit("pay", planner=planner)["action"].get("error", {}).get("message", "")

    def config(self):
        return json.loads(self.rig.redis.hget(self.rig.prefix + "meta", "config"))

    def empty_redis(self):
        self.rig.redis.delete(*self.rig.redis.keys(self.rig.prefix + "*"))
        self.rig.advance(0)


@pytest.fixture
def fleet(redis_server):
    with redis_server.client() as redis:
        rig = Rig(redis, PLAIN)
        yield Fleet(rig)
        rig.clear()


@pytest.fixture
def file(tmp_path):
    def file(text, name="policy.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return file


def test_an_old_worker_that_restarts_takes_nothing_away_until_the_new_ones_have_left(fleet):
    fleet.start("new", CAREFUL)
    fleet.start("old")
    assert fleet.published() == (True, 2, ["monthly"])
    assert fleet.rig.submit("pay")["action"]["status"] == "awaiting_approval"

    fleet.stop("new")  # it was a rollback
    assert fleet.published() == (False, 5, [])


def test_a_schedule_comes_back_once_a_release_that_the_pool_had_never_met_has_left(fleet):
    fleet.start("current", CAREFUL)
    fleet.start("stray", release(rate="7/s"))
    assert fleet.published() == (False, 7, [])  # nothing tells it from a deploy
    fleet.stop("stray")
    assert fleet.published() == (True, 2, ["monthly"])


def test_a_newer_release_that_was_only_cut_off_comes_back_into_force(fleet):
    fleet.start("new", CAREFUL)
    fleet.rig.advance(2 * LEASE)
    away = fleet.live.pop("new")
    fleet.start("old")
    assert fleet.published() == (False, 5, [])

    fleet.live["new"] = away
    for _ in range(3):
        fleet.rig.advance(LEASE // 2)
        fleet.keep_up()
    assert fleet.published() == (True, 2, ["monthly"])


def test_the_newer_release_holds_after_redis_was_emptied(fleet):
    fleet.start("new", CAREFUL)
    fleet.empty_redis()
    fleet.keep_up()  # the old worker is the first to notice
    assert fleet.published() == (True, 2, ["monthly"])


def test_another_registry_does_not_hold_a_release_back(fleet):
    fleet.start("new", CAREFUL)
    other = Registry()
    other.add(lambda: None, name="other")
    fleet.start("other", other)
    fleet.stop("new")
    fleet.start("old")
    assert fleet.published() == (False, 5, [])


def test_a_call_asks_while_any_live_release_asks(fleet):
    rig = fleet.rig
    fleet.apply('[approvers]\nfinance = ["treasurer"]')
    fleet.start("asks", release(approval="amount > 10", approvers="finance"))
    rig.deploy(release(rate="9/s"))
    small, large = rig.add("pay", {"amount": 5}), rig.add("pay", {"amount": 50})
    rig.work()
    assert (rig.status(small), rig.status(large)) == ("succeeded", "awaiting_approval")
    assert rig.read([large])[0]["waiting"]["role"] == "finance"

    fleet.stop("asks")
    rig.deploy(release(rate="9/s"))  # or the ledger would remember the other release for a second more
    later = rig.add("pay", {"amount": 50})
    rig.work()
    assert rig.status(later) == "succeeded"


def test_the_pool_remembers_a_bounded_number_of_releases(fleet):
    for count in range(1, 104):
        fleet.rig.deploy(release(rate=f"{count}/min"))
    assert fleet.rig.redis.hlen(fleet.rig.prefix + "releases") == 100


def test_a_worker_changes_only_the_settings_that_it_was_given(fleet, tmp_path):
    fleet.start("first", keep_idle_run_seconds=365 * 86400, files_url=tmp_path.as_uri(), replicas=0)
    told = {"keep_idle_run": 365 * DAY, "files_url": tmp_path.as_uri(), "replicas": 0}
    fleet.start("bare")
    assert fleet.config() == told
    fleet.stop("first")
    fleet.empty_redis()
    fleet.keep_up()
    assert fleet.config() == told

    fleet.start("later", keep_idle_run_seconds="default", replicas="default", max_open=7)
    assert fleet.config() == {"keep_idle_run": 7 * DAY, "files_url": tmp_path.as_uri(), "max_open": 7}


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_restart_undoes_no_command_and_an_edit_does(fleet, file, caplog, is_emptied):
    fleet.start("first", policy=file(OPEN))
    fleet.apply(NOTHING)
    fleet.keep_up()
    if is_emptied:
        fleet.empty_redis()
        fleet.keep_up()
    with caplog.at_level(logging.WARNING):
        fleet.start("second", policy=file(OPEN))
    assert "only plans" in fleet.refusal() and "a command has replaced it" in caplog.text

    file(READS)
    fleet.keep_up()
    assert "read-only" in fleet.refusal()


def test_an_earlier_policy_file_waits_for_the_workers_with_a_later_one(fleet, file):
    fleet.start("old", policy=file(OPEN, "old.toml"))
    fleet.start("new", policy=file(READS, "new.toml"))
    fleet.start("old again", policy=file(OPEN, "old.toml"))
    assert "read-only" in fleet.refusal()
    fleet.stop("new")
    assert fleet.refusal() == ""

    fleet.apply(NOTHING)
    fleet.start("new again", policy=file(READS, "new.toml"))
    assert "only plans" in fleet.refusal()


def test_a_policy_with_only_roles_changes_only_the_roles(fleet):
    roles = '[approvers]\nfinance = ["{}"]'.format
    assert fleet.apply(roles("treasurer")) and fleet.refusal() == ""
    fleet.apply(f"{READS}\n{roles('treasurer')}")
    assert not fleet.apply(roles("treasurer"))
    assert fleet.apply(roles("on-call")) and "read-only" in fleet.refusal()
    assert json.loads(fleet.rig.redis.hget(fleet.rig.prefix + "policy", "[approvers]")) == {"finance": ["on-call"]}


@pytest.mark.parametrize(
    ("written", "planner", "is_near"),
    [
        ("Researcher", "researcher", True),
        ("research_bot", "Research-Bot", True),
        ("researchers", "researcher", True),
        ("reseacher", "researcher", True),
        ("researcher", "reseracher", True),
        ("support", "supporrt", True),
        ("agent-a", "agent-b", False),
        ("worker1", "worker2", False),
        ("reader", "leader", False),
        ("billing", "billing-eu", False),
    ],
)
def test_a_near_miss_of_a_planners_name_does_not_get_the_rights_of_all_others(fleet, written, planner, is_near):
    fleet.apply(f"{OPEN}\n[planners.{written}]\nread_only = true")
    assert (f"It has one for {written}" in fleet.refusal(planner)) == is_near
    fleet.apply(f'{OPEN}\n[planners.{written}]\nread_only = true\n[planners.{planner}]\ntools = ["pay"]')
    assert fleet.refusal(planner) == ""


def test_a_worker_does_not_start_with_a_policy_file_that_forgets_its_schedule(fleet, file):
    with pytest.raises(ConfigError, match=r'Add \[planners."schedule"\] with tools = \["pay"\]'):
        fleet.start("new", CAREFUL, policy=file('[planners.agent]\ntools = ["pay"]'))
