"""Calls that give a tool equal values are one call, however they are spelled."""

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
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, StringConstraints
from typing_extensions import TypedDict

from executor_pool import Limit
from planner_client import Call
from planner_client.core import codec
from planner_client.judging.submission import Submission

from .judged import Cents, Lower, judge, leads_to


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
