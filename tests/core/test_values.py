"""What a planner makes of a call's values, from the schema alone. tests/ledger/values has the whole way."""

import asyncio
import dataclasses
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from executor_pool import Context, Registry
from executor_pool.api.calls import NewCall
from executor_pool.cli.call_file import open_calls
from executor_pool.tools.signature import InvalidArguments
from planner_client import Call, Client, ConfigError, File
from planner_client.core import codec
from planner_client.core.batcher import Batcher
from planner_client.judging.catalog import Catalog
from planner_client.judging.submission import Submission

ID = "3f2b8c1e-9d4a-4f6b-8a2c-1e5d7f9b0a3c"


def tool_of(function, **options):
    registry = Registry()
    registry.add(function, name="tool", **options)
    return registry._tools["tool"]


def prepared(tool, arguments, **options):
    return Submission(Call("tool", arguments, **options), "tester").prepare(Catalog("1", "salt", {"tool": tool.spec}))


def gets(tool, request):
    return tool.bind(None, codec.loads(request["input"])["arguments"]).keywords


class Price(BaseModel):
    amount: Decimal
    vat_rate: float = Field(0, alias="vatRate")


def pay(
    amount: Decimal = 0,
    paid: Decimal = 0,
    at: datetime | None = None,
    id: UUID | None = None,
    within: timedelta | None = None,
    prices: list[Price] = (),
    file: File | None = None,
    more: Any = None,
): ...


@pytest.mark.parametrize(
    ("rule", "asks", "passes"),
    [
        ("amount > paid", {"amount": "1000", "paid": "250"}, {"amount": "250", "paid": 1000}),
        ("amount > ctx.metadata.most", {"amount": 1000}, {"amount": "30"}),
        ("amount", {"amount": "0.10"}, {"amount": "0.00"}),
        (
            "prices[0].amount > paid",
            {"prices": [{"amount": "10"}], "paid": 9},
            {"prices": [{"amount": "9"}], "paid": 10},
        ),
        ("at > '2030-01-01T12:00:00Z'", {"at": "2030-01-01T12:00:00.5Z"}, {"at": "2030-01-01T13:00:00+02:00"}),
        ("at > '2030-01-01T12:00:00Z'", {"at": "2020-01-01T12:00:00"}, {"at": "2020-01-01T12:00:00Z"}),
        (f"id in ['{ID.upper()}']", {"id": ID}, {"id": ID.replace("3", "4")}),
        ("within > 'PT1H'", {"within": "PT100M"}, {"within": "PT9M"}),
    ],
)
def test_a_rule_compares_values_and_not_their_spellings(rule, asks, passes):
    tool, metadata = tool_of(pay, approval=rule), {"most": Decimal(250)}
    assert prepared(tool, asks, metadata=metadata).get("needs_approval")
    assert not prepared(tool, passes, metadata=metadata).keys() & {"needs_approval", "rejection"}


def test_decimals_in_metadata_compare_as_numbers():
    tool = tool_of(pay, approval="ctx.metadata.asked > ctx.metadata.most")
    assert prepared(tool, {}, metadata={"asked": Decimal(1000), "most": Decimal(250)}).get("needs_approval")


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"approval": "prices[0].amout > 5"}, r"'prices\[0\]' has no 'amout'. Did you mean 'amount'"),
        ({"approval": "prices[0].vat_rate > 5"}, "vatRate"),
        ({"key": "{prices.amount}"}, "'prices' has no 'amount'"),
        ({"cost": "amount.cents"}, "'amount' has no 'cents'"),
        ({"subject": "file:{file.nam}"}, "Did you mean 'name'"),
    ],
)
def test_a_path_that_leads_nowhere_is_refused_with_the_tool(options, hint):
    with pytest.raises(ConfigError, match=hint):
        tool_of(pay, **options)


def test_a_path_may_lead_into_a_file_and_into_what_has_no_schema():
    assert tool_of(pay, approval="file.size > 9 or more.a[0].b or prices[1].vatRate").spec.approval


class Model(BaseModel):
    status: str | None = None


@dataclasses.dataclass
class Plain:
    status: str | None = None


class Typed(TypedDict, total=False):
    status: str


class Open(Model):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize("kind", [Model, Plain, Typed, Open])
def test_an_unknown_field_is_rejected_at_any_depth_unless_the_model_allows_it(kind):
    def delete(filters: dict[str, list[kind]]): ...

    tool, arguments = tool_of(delete), {"filters": {"orders": [{"state": "draft"}]}}
    request = prepared(tool, arguments)
    if kind is Open:
        assert gets(tool, request)["filters"]["orders"][0].state == "draft"
        return
    assert "is not a field of 'filters.orders[0]'. Did you mean 'status'?" in request["rejection"]["message"]
    with pytest.raises(InvalidArguments, match="state"):  # one that an earlier release has accepted
        gets(tool, request)


def test_a_decimal_that_is_sent_as_a_number_keeps_its_digits(tmp_path):
    tool, digits = tool_of(pay, key="{amount}"), "1.123456789012345678"
    text = f'{{"amount": {digits}, "prices": [{{"amount": 1.00000000000000000001, "vatRate": {digits}}}]}}'
    (path := tmp_path / "calls.jsonl").write_text(f'{{"tool": "tool", "arguments": {text}}}')
    with open_calls(path, None, {}) as file:
        ((_, call),) = file.calls
    for request in (prepared(tool, text), prepared(tool, call.arguments)):
        got = gets(tool, request)
        assert (got["amount"], got["prices"][0].amount) == (Decimal(digits), Decimal("1.00000000000000000001"))
        assert got["prices"][0].vat_rate == float(digits)
        assert request["action"]["tool_key"] != prepared(tool, {"amount": float(digits)})["action"]["tool_key"]


@pytest.mark.parametrize("name", ["Ann\xa0Lee", "a\nb", "x" * 600])
def test_a_templates_subject_can_be_given_to_another_call(name):
    (subject,) = prepared(tool_of(pay, subject="customer:{more}"), {"more": name})["action"]["subjects"]
    assert Call("other", subject=subject).subject == f"customer:{name}"[:512].replace("\n", " ")


def test_a_file_of_calls_takes_a_start_time(tmp_path):
    (path := tmp_path / "calls.jsonl").write_text('{"tool": "a", "start_at": "2030-01-02T10:00+01:00"}\n{"tool": "a"}')
    with open_calls(path, None, {"delay": 5}) as file:
        starts = [(call.start_at, call.delay) for _, call in file.calls]
    assert starts == [(datetime(2030, 1, 2, 9, tzinfo=UTC), None), (None, 5)]


def test_a_start_time_that_no_calendar_could_show_is_refused():
    with pytest.raises(ConfigError, match="before the year 3000"):
        Call("tool", start_at=datetime(9999, 12, 31, 23, tzinfo=UTC))


def test_progress_leaves_out_a_number_that_cannot_be_shown():
    notes = []
    ctx = Context(action_id="a", idempotency_key="a", tool="t", planner="p", _note=lambda _, text: notes.append(text))
    ctx.progress("half", done=10**400, total=Decimal("2.5"))
    assert codec.loads(notes[0]) == {"message": "half", "done": None, "total": 2.5}


@pytest.mark.parametrize("body", [{"subject": [1] * 50_000}, dict.fromkeys(map(str, range(50_000)), 1)])
def test_a_body_full_of_faults_makes_only_a_few_errors(body):
    with pytest.raises(ValidationError) as caught:
        NewCall.model_validate({"tool": "a", **body})
    assert caught.value.error_count() < 30


async def test_a_request_that_is_not_json_fails_alone():
    async def send(items):
        return codec.loads(codec.dumps(items))

    batcher = Batcher(send)
    first, odd, last = await asyncio.gather(*map(batcher.add, ("a", "\ud800", "b")), return_exceptions=True)
    assert (first, type(odd), last) == ("a", ConfigError, "b")
    with pytest.raises(ConfigError, match="A name in allow"):
        Client("redis://127.0.0.1:1").run("run", allow=["\ud800"])
