"""Keys, rules, limits and costs are judged on the values that the tool gets, by whichever way a call comes."""

import asyncio
import dataclasses
import enum
import itertools
import json
import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv6Address
from pathlib import PurePosixPath
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, StringConstraints
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from executor_pool import Limit, Registry
from executor_pool.ledger.tool_values import arguments_to_run
from executor_pool.worker.attempt_files import WorkerFiles
from executor_pool.worker.reviewer import Reviewer
from planner_client import Call
from planner_client.core import codec
from planner_client.judging.schedules import schedule_of
from planner_client.judging.submission import Submission

from .rig import DAY, HOUR, LEASE, Rig

Lower = Annotated[str, AfterValidator(str.lower)]
Cents = Annotated[int, AfterValidator(lambda whole: whole * 100)]
RUN = [{"planner": "agent", "id": "run"}]


@pytest.fixture
def serve(redis):
    """Gives a rig that serves the function as `tool`. A second call is a deploy."""
    rigs = []

    def serve(function, *others, **options):
        registry = Registry()
        for other, its_options in others:
            registry.add(other, **its_options)
        registry.add(function, name="tool", **options)
        rigs[0].deploy(registry) if rigs else rigs.append(Rig(redis, registry))
        return rigs[0]

    yield serve
    assert not [name for name in rigs[0].keys() if name.startswith(("unjudged", "judging"))]  # noqa: SIM118
    rigs[0].clear()


def judge(rig):
    """Lets a worker give its verdicts, and start nothing."""
    rig.store.send("steer", {"command": "pause", "name": "tool", "by": "test"})
    while not rig.claim()[1] and rig.reviewed:
        pass
    rig.store.send("steer", {"command": "resume", "name": "tool", "by": "test"})


def start(rig):
    """The lease, the id and the keywords of the one call that may start."""
    while not (claim := rig.claim())[1]:
        assert rig.reviewed
    (item,) = rig.handed_over
    tool = rig.tools[item["action"].get("via", item["action"]["tool"])]
    arguments = arguments_to_run(tool, item["action"], item["input"])
    return claim[0], item["action"]["id"], tool.bind(None, arguments).keywords if tool.reader else arguments


def leads_to(rig, view):
    return rig.state(view["action"]["id"]).get("same_as", view["action"]["id"])


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


def _moments(hour):
    at = datetime(2030, 1, 2, hour, tzinfo=UTC)
    east = at.astimezone(timezone(timedelta(hours=2)))
    return [at.isoformat(), f"2030-01-02T{hour:02}:00:00Z", f"2030-01-02 {hour:02}:00:00.000z", east.isoformat()]


_ID, _OTHER_ID = "3f2b8c1e-9d4a-4f6b-8a2c-1e5d7f9b0a3c", "aaaaaaaa-9d4a-4f6b-8a2c-1e5d7f9b0a3c"
_LONG = "1." + "0" * 30
SPELLINGS = [
    (int, [1, 1.0, "1", 10, 0]),
    (float, [1, 1.0, "1e0", 0.5, 0, -0.0]),
    (str, ["a", "A", "7", "007", "7.0"]),
    (bool, [True, "true", False]),
    (Decimal, ["9.50", 9.5, "95e-1", "950", 950, "0", "-0.0", _LONG + "1", _LONG + "2", 1]),
    (uuid.UUID, [_ID, _ID.upper(), _OTHER_ID]),
    (datetime, [*_moments(9), *_moments(11), "2030-01-02T09:00:00"]),
    (date, ["2030-01-02", "2030-01-03"]),
    (time, ["09:00", "09:00:00", "09:00Z", "11:00+02:00", "09:01"]),
    (timedelta, ["PT1H", "PT60M", "01:00:00", "P1D", "PT24H"]),
    (Size, ["s", "l"]),
    (Literal[1, "1"], [1, "1"]),
    (float | str, ["7", "007", 7, 7.0, "7.0"]),
    (uuid.UUID | str, [_ID, _ID.upper()]),
    (Decimal | None, ["1.0", 1, None]),
    (SecretStr, ["a", "A"]),
    (Lower, ["prod", "PROD", "test"]),
    (Cents, [1, "1", 100, 10000]),
    (Annotated[str, StringConstraints(strip_whitespace=True)], ["a", " a ", "a b"]),
    (HttpUrl, ["https://EXAMPLE.com", "https://example.com:443/", "https://example.com/A"]),
    (IPv6Address, ["::1", "0:0:0:0:0:0:0:1", "::2"]),
    (PurePosixPath, ["a/b", "a//b/", "a/c"]),
    (frozenset[int], [[1, 2], [2, 1], [1]]),
    (dict[int, str], [{"1": "a"}, {"01": "a"}, {"2": "a"}]),
]


def nested(kind, spellings, draw):
    """The type within some other, with spellings of that."""

    class Model(BaseModel):
        inner: kind = Field(alias="Inner")
        tags: list[str] = Field(default_factory=list)
        price: Decimal = 5

    class Lowering(BaseModel):
        model_config = ConfigDict(str_to_lower=True)
        inner: kind
        note: str = "x"

    @dataclasses.dataclass
    class Plain:
        inner: kind
        count: int = 1

    class Typed(TypedDict):
        inner: kind

    extras = {
        "Model": [{}, {"tags": []}, {"price": "5.0"}],
        "Lowering": [{}, {"note": "X"}],
        "Plain": [{}, {"count": 1}],
    }
    outer, wrap = draw.choice(
        [
            (list[kind], lambda value: [value]),
            (tuple[kind, int], lambda value: [value, 1]),
            (dict[str, kind], lambda value: {"k": value}),
            (RootModel[list[kind]], lambda value: [value]),
            (Model, lambda value: {"Inner": value, **draw.choice(extras["Model"])}),
            (Model | None, lambda value: {**draw.choice(extras["Model"]), "Inner": value}),
            (Lowering, lambda value: {"inner": value, **draw.choice(extras["Lowering"])}),
            (Plain, lambda value: {"inner": value, **draw.choice(extras["Plain"])}),
            (Typed, lambda value: {"inner": value}),
        ]
    )
    return outer, [wrap(value) for value in spellings]


@pytest.mark.parametrize("seed", range(3 * len(SPELLINGS)))
def test_calls_share_a_key_and_a_verdict_exactly_if_the_tool_gets_equal_values(serve, seed):
    """pydantic's own `==` says which are equal. The key is the tool's, or else the caller's."""
    draw = random.Random(seed)
    kind, spellings = SPELLINGS[seed % len(SPELLINGS)]
    for _ in range(seed // len(SPELLINGS)):
        kind, spellings = nested(kind, spellings, draw)
    draw.shuffle(spellings := list(spellings))

    def function(value: kind, other: kind): ...

    rule = {"approval": "value == other", "cost": "chars(value)", "limits": [Limit("each", concurrency=1, per="value")]}
    rig = serve(function, (function, {"name": "unkeyed"}), key="{value}", **rule)
    tool = rig.tools["tool"]
    calls = [{"value": value, "other": spellings[0]} for value in spellings]
    gets = [tool.bind(None, tool.spec.parsed.schema.check(call)[0]).keywords["value"] for call in calls]
    keyed = [rig.submit("tool", call) for call in calls]
    alone = [rig.submit("tool", call, tenant=str(at)) for at, call in enumerate(calls)]
    judge(rig)

    states = [rig.state(view["action"]["id"]) for view in alone]
    # To an expression, and so to a limit, a number and its text are alike.
    is_mixed = SPELLINGS[seed % len(SPELLINGS)][0] in (Literal[1, "1"], float | str)
    asks = [state["status"] == "awaiting_approval" for state in states]
    assert is_mixed or asks == [value == gets[0] for value in gets]
    for one, other in itertools.combinations(range(len(calls)), 2):
        is_equal = gets[one] == gets[other]
        assert (leads_to(rig, keyed[one]) == leads_to(rig, keyed[other])) == is_equal, (calls[one], calls[other])
        assert is_mixed or (states[one]["uses"] == states[other]["uses"]) == is_equal
        verdicts = [(asks[at], states[at]["cost"], states[at]["uses"]) for at in (one, other)]
        assert verdicts[0] == verdicts[1] or not is_equal
    assert "key_conflict" not in json.dumps([rig.state(view["action"]["id"]) for view in keyed])

    by_caller = [rig.submit("unkeyed", call, key="k") for call in calls]
    judge(rig)
    assert [leads_to(rig, view) == leads_to(rig, by_caller[0]) for view in by_caller] == [v == gets[0] for v in gets]


def test_a_tool_whose_terms_read_only_plain_values_needs_no_worker_to_judge_it(serve):
    class Line(BaseModel):
        id: uuid.UUID
        price: Annotated[Decimal, Field(gt=0)] | None = None
        tags: list[str] = Field(default_factory=list)

    def function(lines: list[Line], at: datetime, pin: SecretStr, size: Size | int, to: Lower = "x"): ...

    rig = serve(function, key="{lines}{at}{pin}{size}", approval="len(lines) > 0")
    call = {"lines": [{"id": _ID}], "at": "2030-01-02T09:00:00Z", "pin": "1", "size": 1}
    first = rig.submit("tool", call)["action"]
    assert first["status"] == "awaiting_approval"
    assert rig.submit("tool", call | {"lines": [{"id": _ID.upper(), "tags": []}]})["duplicate"]

    # Only a worker can tell whether these are the first call.
    same, other = rig.submit("tool", call | {"to": "X"}), rig.submit("tool", call | {"to": "Y"})
    judge(rig)
    assert leads_to(rig, same) == first["id"]
    assert rig.state(other["asked"])["error"]["code"] == "key_conflict"


def deploy(env: Lower, size: Cents = 1): ...


def test_a_call_is_judged_at_once_and_nothing_counts_before(serve):
    rig = serve(deploy, key="{env}", approval="env == 'prod'", cost="size", subject="env:{env}")
    runs = [{**RUN[0], "budget": {"calls": 1}}]
    first, again, over = (
        rig.add("tool", {"env": env, "size": 2}, runs=runs, delay=60) for env in ("PROD", "Prod", "b")
    )
    assert not rig.decide(first, "approve")
    assert rig.wake_ups()

    assert rig.claim()[1] == []
    state = rig.state(first)
    assert (state["status"], state["cost"], state["subjects"]) == ("awaiting_approval", 200e6, ["env:PROD", "env:prod"])
    assert (rig.state(again)["same_as"], rig.state(over)["error"]["code"]) == (first, "over_budget")
    assert rig.runs(["agent/run"])[0]["spent"].items() >= {"calls": 1, "cost": 200e6}.items()


def test_a_repeats_id_leads_to_its_action_for_as_long_as_that_waits_and_is_then_let_go(serve):
    rig = serve(deploy, key="{env}")
    first, again = (rig.add("tool", {"env": env}, delay=3 * DAY / 1000) for env in "aA")
    judge(rig)
    for _ in range(3):
        rig.pass_time(DAY)
    rig.work()
    assert (rig.status(first), rig.watch(again)["action"]["same_as"]) == ("succeeded", first)
    rig.pass_time(2 * HOUR)
    assert not [name for name in rig.leaks() if again in name]


def test_an_ordered_line_keeps_its_order_whatever_the_spellings_and_whoever_judges(serve):
    rig = serve(deploy, limits=[Limit("line", ordered=True, per="env")])
    first = rig.add("tool", {"env": "A"})
    claim = {"lease": "lost", "slots": 1, "spare": 0, "running": {}, "margin": 20}
    rig.store.send("work", {"worker": "dead", "group": rig.group, "lease_ms": LEASE, "claim": claim})
    second = rig.add("tool", {"env": "a"})
    assert (rig.claim()[1], rig.reviewed) == ([], [])

    rig.pass_time(LEASE)
    for expected in (first, second):
        lease, started, _ = start(rig)
        assert started == expected
        rig.finish(started, lease, "returned")


def test_a_verdict_that_comes_twice_or_late_changes_nothing(serve):
    rig = serve(charge, approval=True)
    action = rig.add("tool", {"order": "A"})
    rig.claim()
    (_, verdicts), first = rig.store.last, rig.read([action])[0]["input"]
    rig.approve_with(action, {"order": "B"})
    rig.store.send("work", verdicts)

    assert start(rig)[2]["order"] == "b"
    assert first["arguments"] == {"order": "A"}


def test_a_call_that_ends_before_it_is_judged_leaves_nothing_behind(serve):
    rig = serve(deploy, key="{env}")
    cancelled, late = rig.add("tool", {"env": "a"}, runs=RUN), rig.add("tool", {"env": "b"}, runs=RUN, expires_in=1)
    rig.cancel(cancelled)
    rig.pass_time(2000)
    assert (rig.status(late), rig.runs(["agent/run"])[0]["spent"]["calls"]) == ("expired", 0)


def test_an_approvers_arguments_are_judged_on_their_values(serve):
    rig = serve(deploy, key="{env}", approval="size > 100", cost="size")
    taken, clashing, moved = (rig.add("tool", {"env": env, "size": 2}) for env in ("prod", "a", "b"))
    judge(rig)
    rig.approve_with(clashing, {"env": "PROD"})
    rig.approve_with(moved, {"env": "TEST", "size": 3})
    judge(rig)

    assert (rig.status(taken), rig.state(clashing)["error"]["code"]) == ("awaiting_approval", "key_conflict")
    assert (rig.status(moved), rig.state(moved)["cost"]) == ("queued", 300e6)
    again, freed = (rig.submit("tool", {"env": env, "size": 3}) for env in ("Test", "b"))
    judge(rig)
    assert (leads_to(rig, again), leads_to(rig, freed)) == (moved, freed["asked"])


class Item(BaseModel):
    name: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    hidden: SkipJsonSchema[uuid.UUID] = Field(default_factory=uuid.uuid4)


def charge(
    order: Lower,
    items: Annotated[list[Item], Field(default_factory=lambda: [Item(name="first")])],
    reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
    password: Annotated[SecretStr, Field(default_factory=lambda: SecretStr(uuid.uuid4().hex))],
): ...


CHARGE = {"order": "A", "items": [{"name": "pen"}]}


def test_what_a_factory_makes_is_kept_for_the_approver_each_attempt_a_replay_reconcile_and_undo(serve):
    rig = serve(charge, key="{order}", approval=True, reconcile=charge, undo=lambda ctx, arguments, output: None)
    action = rig.add("tool", CHARGE, key="k", runs=RUN)
    judge(rig)
    shown = json.dumps(rig.read([action])[0]["input"])
    rig.decide(action, "approve")
    lease, _, got = start(rig)
    assert got["reference"] in shown and str(got["items"][0].id) in shown

    rig.finish(action, lease, "retry")
    lease, _, again = start(rig)
    assert again == got
    rig.finish(action, lease, "refused")

    replay = rig.replay(action)["action"]["id"]
    judge(rig)
    rig.decide(replay, "approve")
    lease, _, again = start(rig)
    assert (again, rig.state(replay)["idempotency_key"]) == (got, rig.state(action)["idempotency_key"])
    assert rig.submit("tool", CHARGE, key="k")["action"]["id"] == replay
    rig.finish(replay, lease, "crashed")

    rig.pass_time(5000)
    lease, asker, again = start(rig)
    assert again == got
    rig.finish(asker, lease, "returned")
    rig.undo(RUN)
    assert start(rig)[2]["reference"] == got["reference"]
    assert got["password"].get_secret_value() not in shown + json.dumps(rig.events(), default=str)


def test_a_validator_that_kills_its_worker_is_given_up_and_the_calls_beside_it_are_not(serve):
    def tool(env: Lower): ...

    class Killed(BaseException): ...

    rig = serve(tool, key="{env}", max_attempts=2)
    before, deadly, after = (rig.add("tool", {"env": env}) for env in "ABC")

    async def send(report):
        rig.finish_together([report])

    class Mortal(Reviewer):
        async def _judge(self, item, *rest):
            if item["action"]["id"] == deadly:
                raise Killed
            return await super()._judge(item, *rest)

    async def work():
        claim = {"lease": uuid.uuid4().hex, "slots": 9, "spare": 0, "running": {}, "margin": 20}
        items = [item for item in (await rig._work.work([], claim)).claimed if "review" in item]
        reviewer = Mortal(rig._work, rig.tools, WorkerFiles(None), send)
        rig.finish_together([report async for report in reviewer.reports(items)])

    rig.store.send("steer", {"command": "pause", "name": "tool", "by": "test"})
    for _ in range(3):
        with pytest.raises(Killed):
            asyncio.run(work())
        rig.pass_time(LEASE + 1)
    asyncio.run(work())
    assert rig.state(deadly)["error"]["code"] == "retries_exhausted"
    assert all("judged" in rig.state(each) for each in (before, after))


@pytest.mark.parametrize("options", [{"key": "{order}"}, {}])
def test_a_repeat_of_a_call_in_doubt_runs_with_what_was_made_for_that(serve, options):
    rig = serve(charge, effect="idempotent", max_attempts=1, **options)
    first = rig.add("tool", CHARGE, runs=RUN)
    lease, _, got = start(rig)
    rig.finish(first, lease, "crashed")

    for order in "Aa":
        rig.add("tool", CHARGE | {"order": order}, runs=RUN)
        lease, second, again = start(rig)
        assert (again, rig.state(second)["idempotency_key"]) == (got, rig.state(first).get("idempotency_key", first))
        rig.finish(second, lease, "crashed")


def test_a_repeat_of_a_call_in_doubt_runs_with_that_ones_default_and_answers_only_the_same_call(serve):
    def later(env: Lower, size: Cents = 2): ...

    rig = serve(deploy, key="{env}", effect="idempotent", max_attempts=1)
    rig.add("tool", {"env": "a"})
    rig.work("crashed")
    serve(later, key="{env}", effect="idempotent", max_attempts=1)
    rig.add("tool", {"env": "a"})
    lease, repeat, got = start(rig)
    assert got["size"] == 100
    rig.finish(repeat, lease, "returned")

    same, other = rig.submit("tool", {"env": "a"}), rig.submit("tool", {"env": "a", "size": 2})
    judge(rig)
    assert (leads_to(rig, same), rig.state(other["asked"])["error"]["code"]) == (repeat, "key_conflict")


def test_a_runs_repeat_of_an_unknown_write_joins_it_in_any_spelling(serve):
    rig = serve(deploy)
    first = rig.add("tool", {"env": "prod"}, runs=RUN)
    rig.work("crashed")
    again, other = (rig.submit("tool", {"env": env}, runs=RUN) for env in ("PROD", "test"))
    assert start(rig)[1] == other["asked"]
    assert leads_to(rig, again) == first


def test_a_key_on_what_a_factory_makes_is_each_calls_own(serve):
    rig = serve(charge, key="{reference}")
    views = [rig.submit("tool", CHARGE) for _ in range(2)]
    judge(rig)
    assert len({leads_to(rig, view) for view in views}) == 2


def test_a_cached_read_is_found_in_any_spelling(serve):
    rig = serve(deploy, effect="read", cache_for=60)
    first = rig.add("tool", {"env": "a"})
    rig.work()
    again = rig.submit("tool", {"env": "A"})
    judge(rig)
    assert leads_to(rig, again) == first


def test_a_fallback_is_judged_on_its_own_values(serve):
    def plain(env: str): ...

    rig = serve(plain, (deploy, {"approval": "env == 'prod'", "key": "{env}"}), fallback="deploy", max_attempts=1)
    action = rig.add("tool", {"env": "PROD"})
    rig.work("retry")
    assert (rig.status(action), rig.state(action)["via"]) == ("awaiting_approval", "deploy")
    direct = rig.submit("deploy", {"env": "prod"})
    judge(rig)
    assert leads_to(rig, direct) == action


def test_a_deploy_that_adds_a_validator_judges_what_waits_and_keeps_the_keys(serve):
    def plain(env: str, size: int = 1): ...

    rig = serve(plain, key="{env}", approval="env == 'prod'")
    done = rig.add("tool", {"env": "Test"})
    rig.work()
    waiting = rig.add("tool", {"env": "PROD"})
    serve(deploy, key="{env}", approval="env == 'prod'")
    again = rig.submit("tool", {"env": "Test"})
    rig.work()
    assert (rig.status(waiting), leads_to(rig, again)) == ("awaiting_approval", done)


def test_a_purged_call_of_the_release_before_is_found_as_it_was_spelled(serve):
    def function(ids: list[uuid.UUID], amount: Decimal = Decimal(5)): ...

    rig, call = serve(function, key="{ids}"), {"ids": [_ID.upper()], "amount": "9.50"}
    earlier = Submission(Call("tool", call), "agent")
    earlier.prepare(rig.catalog)["action"].update(
        revision="earlier",
        tool_key=codec.digest("tool", None, "tool", None, [call["ids"]]),
        fingerprint=codec.digest(None, call | {"amount": "9.5"}),
    )
    rig.submit_together([earlier])
    rig.work()
    rig.store.send("purge", {"ids": [earlier.id], "by": "test"})
    assert rig.state(earlier.id)["purged"]

    assert rig.submit("tool", call)["action"]["id"] == earlier.id
    assert rig.submit("tool", call | {"amount": 9})["action"]["error"]["code"] == "key_conflict"


def test_a_schedules_calls_are_judged_like_any_other_and_keep_their_digits(serve):
    def function(env: Lower, amount: Decimal): ...

    rig, text = (
        serve(function, approval="env == 'prod' and amount > 1"),
        '{"env": "PROD", "amount": 1.0000000000000000001}',
    )
    rig.schedule(schedule_of("agent", "n", "tool", text, "* * * * *", "UTC", {}))
    for _ in range(3):
        rig.pass_time(40_000)
    judge(rig)
    assert rig.listed("awaiting_approval")
