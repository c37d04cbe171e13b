"""`audit`, `failures`, `replay`, `cancel`, `resolve`, `approve` and `deny`, as typed."""

import json
import re
from dataclasses import replace

import pytest

from executor_pool import Filter
from tests.support.processes import eventually


async def test_approve_and_deny_record_who_and_why_and_the_first_stands(desk):
    desk.mend()
    yes, no = [await desk.client.submit("refund", {"to": f"{desk.name}/{n}"}) for n in range(2)]
    assert f"Approved {yes.id}: refund" in await desk.cli("approve", yes.id, "--by", "lead", "--reason", "checked")
    report = await desk.cli("deny", yes.id, "nothing", no.id, "--reason", "offer a voucher", "--json", code=1)
    assert report["done"] == [no.id]
    assert "already approved by lead" in report["skipped"][yes.id] and "no action" in report["skipped"]["nothing"]
    assert (await yes.result(60)).ok and "offer a voucher" in (await no.result(60)).error.message
    assert [sent["to"] for sent in desk.sent] == [f"{desk.name}/0"]
    await desk.record()
    events = (await desk.cli("audit", "history", yes.id, "--json"))["events"]
    assert [(e["by"], e["reason"]) for e in events if e["type"] == "approved"] == [("lead", "checked")]


async def test_replay_by_filter_with_a_dry_run_first(desk):
    failed, unknown = [await desk.fail(to=f"/{n}") for n in range(2)], await desk.fail("crash")
    mine = ("--planner", desk.name)
    groups = await desk.cli("failures", *mine, "--json")
    assert [(group["tool"], group["count"]) for group in groups] == [("send", 2), ("crash", 1)]
    desk.mend()
    said = await desk.cli("replay", *mine, "--dry-run")
    assert "Would replay 2 actions" in said and f"Skipped {unknown}" in said and "--allow-unknown" in said
    assert not desk.sent
    report = await desk.cli("replay", *mine, "--wait", "--json")
    assert report["done"] == failed and [result["output"] for result in report["results"]] == ["sent"] * 2
    assert "already replayed" in await desk.cli("replay", failed[0])
    await desk.cli("replay", unknown, code=1)
    assert 'succeeded: "sent"' in await desk.cli("replay", unknown, "--allow-unknown", "--wait")
    assert len(desk.sent) == 3


async def test_a_forgotten_secret_is_given_again_on_standard_input(desk):
    failed = await desk.fail("login", arguments={"password": "old-secret"})
    await desk.record()
    desk.forget(failed)
    desk.mend()
    assert "no longer kept" in await desk.cli("replay", failed, code=1)
    given = json.dumps({"to": desk.name, "password": "new-secret"})
    assert "secret" not in await desk.cli("replay", failed, "--arguments", "-", "--wait", input=given)
    assert [sent["password"] for sent in desk.sent] == ["new-secret"]


async def test_waiting_for_a_replay_that_fails_or_still_waits_exits_with_1(desk):
    assert "failed: The provider is down" in await desk.cli("replay", await desk.fail(), "--wait", code=1)
    handle = await desk.client.submit("stuck")
    await handle.cancel()
    assert "queued:" in await desk.cli("replay", handle.id, "--wait", "--timeout", "0", code=1)


async def test_cancel_takes_a_filter_or_ids(desk):
    first, second = [await desk.client.submit("stuck") for _ in range(2)]
    assert "Nothing to cancel" in await desk.cli("cancel", "--planner", desk.name, "--until", "1h")
    assert "Would cancel 2 actions" in await desk.cli("cancel", "--planner", desk.name, "--dry-run")
    assert "Cancelled 1 action:" in await desk.cli("cancel", first.id)
    assert (await desk.cli("cancel", "--planner", desk.name, "--json"))["done"] == [second.id]
    assert (await second.result(60)).status == "cancelled"
    assert "Its status is cancelled" in await desk.cli("cancel", first.id, code=1)


async def test_resolve_gives_the_planner_the_output(desk):
    unknown = await desk.fail("crash")
    assert "Would resolve 1" in await desk.cli("resolve", "--planner", desk.name, "--as", "failed", "--dry-run")
    await desk.cli("resolve", unknown, "--as", "succeeded", "--output", '{"receipt": 7}')
    assert (await desk.client.handle(unknown).result(60)).output == {"receipt": 7}
    assert "Its status is succeeded" in await desk.cli("resolve", unknown, "--as", "failed", code=1)


async def test_the_audit_lists_exports_and_prunes(bare, tmp_path):
    assert "There is no audit" in await bare.cli("audit", code=1)
    first = await bare.client.call("missing", tenant="acme")
    await bare.record()
    await bare.client.call("missing")
    said = await bare.cli("audit", "--status", "Rejected,failed", "--since", "2020-01-01")
    assert first.id in said and "not recorded yet" in said
    await bare.record()
    assert [row["id"] for row in await bare.cli("audit", "--tenant", "acme", "--json")] == [first.id]
    said = await bare.cli("audit", "--limit", "1")
    assert first.id not in said and "These are the newest 1." in said

    file = tmp_path / "all.jsonl"
    assert "Wrote 2 actions" in await bare.cli("audit", "export", "-o", file)
    assert "File exists" in await bare.cli("audit", "export", "-o", file, code=1)
    assert await bare.cli("audit", "export") == file.read_text()

    assert "Would delete 2 actions" in await bare.cli("audit", "prune", "--older-than", "0s", "--dry-run")
    assert "Deleted 0 actions" in await bare.cli("audit", "prune", "--older-than", "1d")
    assert "Deleted 2 actions" in await bare.cli("audit", "prune", "--older-than", "0s", "--by", "cron")
    assert await bare.cli("audit", "--json") == []
    assert (await bare.cli("audit", "commands", "--json"))[0]["by"] == "cron"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("replay", "Say which actions"),
        ("cancel some-id --all", "not both"),
        ("replay --tool send --arguments {}", "for a single action"),
        ("replay some-id --arguments=", "is empty"),
        ("resolve --tool send --group= --as failed", "No failure is in a group"),
        ("call send --start-at=", "start_at must be a time"),
        ("resolve --all --as succeeded --output done", "Text needs its quotes"),
        ("resolve --all --as failed --output 1", "has no output"),
        ("audit --since yesterday", "an age with a unit"),
        ("audit --since 1h --until 2h", "Swap them"),
        ("audit --tool send export", "after the word export"),
        ("audit --limit 3 commands", "after the word commands"),
        ("audit export --format xlsx", "jsonl or csv"),
        ("audit prune --older-than 90", "an age with a unit"),
        ("audit history nothing", "has no action"),
        ("audit run nothing", "has no action of a run"),
        ("recorder --check", "No recorder"),
    ],
)
async def test_bad_input_is_explained(bare, words, said):
    bare.database.migrate()
    assert said in await bare.cli(*words.split(), code=1)


async def test_a_question_its_changed_answer_and_the_wait_are_shown_and_recorded(desk):
    handle = await desk.client.submit("credit", {"order": desk.name, "amount": 900}, delay=0.01)
    about = Filter(subject=f"order:{desk.name}")

    async def has(text):
        return text in await desk.cli("show", handle.id)

    await eventually(lambda: has("Credit 900"))
    assert re.search(rf"subjects +order:{desk.name}.*start at", await desk.cli("show", handle.id), re.DOTALL)
    assert re.search('Credit 900.*"amount": ?900', await desk.cli("list", "--subject", about.subject), re.DOTALL)
    (listed,) = await desk.operator.actions(about)
    assert (listed.summary, listed.arguments["amount"]) == ("Credit 900", 900)
    assert "a single action" in await desk.cli("approve", handle.id, "other", "--arguments", "{}", code=1)
    assert "amount" in await desk.cli("approve", handle.id, "--arguments", '{"amount": "x"}', code=1)
    assert "is empty" in await desk.cli("approve", handle.id, "--arguments", "-", input="\n", code=1)
    await desk.cli("approve", handle.id, "--arguments", "-", input='{"amount": 90}')

    async def is_deferred():
        return any(tool.deferred for tool in (await desk.operator.status()).tools)

    await eventually(is_deferred)
    await desk.client.complete(desk.name, 90)
    await desk.record()
    history = await desk.operator.history(handle.id)
    assert [attempt.outcome for attempt in history.attempts] == ["held", "deferred"]
    told = await desk.cli("audit", "history", handle.id)
    assert re.search('start_at 2.*held.*summary Credit 900.*changed {"amount": ?90}.*deferred', told, re.DOTALL)
    assert [record.id for record in await desk.operator.recorded(replace(about, text=":90}"))] == [handle.id]
    assert f"order:{desk.name}" in await desk.cli("audit", "export", "--planner", desk.name, "--format", "csv")
