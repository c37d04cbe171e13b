"""The pages' three rules, in a browser, on PostgreSQL, behind a TLS proxy and with an OAuth login.

1. What you confirmed is what happens, and nothing moves under the pointer or takes the focus.
2. A page is live, or says how old it is, and recovers by itself.
3. Every list can be filtered and paged to its end.
"""

import re
from types import SimpleNamespace

import psycopg
import pytest
from playwright.sync_api import expect

from executor_pool import Filter, SyncOperator
from planner_client import Agent, Reply, ToolCall
from planner_client.models import Scripted
from tests.support.pool import Pool
from tests.support.postgres import PostgresServer
from tests.support.processes import CLI, RedisServer, wait_for

from .browser import confirm, middle, open_tab, post, press, refresh, through_all_pages
from .front import Front
from .support import TOOLS, address_of, start_flower

ON_CALL = "on-call@example.com"
POLICY = f"""
[planners."*"]
tools = ["*"]

[approvers]
ops = ["{ON_CALL}"]
board = ["chair@example.com"]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operated")
    redis = RedisServer(folder, "--appendonly", "yes")
    try:
        with (
            PostgresServer() as postgres,
            Front(folder) as front,
            Pool(redis.url, folder, database_url=postgres.url) as pool,
        ):
            recorder = pool.start(*CLI, "recorder")
            flower = start_flower(pool, "--operators", ON_CALL, "--approvers", "finance-*", env=front.flower_env)
            pool.worker(TOOLS, "--name", "one@test")
            recorder.wait_for_log("ready.")
            front.flower_port = int(address_of(flower).rpartition(":")[2])
            with (
                pool.sync_client() as client,
                SyncOperator(pool.url, namespace=pool.namespace, database_url=postgres.url) as operator,
            ):
                parts = {"redis": redis, "postgres": postgres, "front": front, "recorder": recorder}
                yield SimpleNamespace(url=front.url, pool=pool, client=client, operator=operator, **parts)
            assert "Traceback" not in flower.log
    finally:
        redis.kill()


@pytest.fixture(scope="module")
def tab(site, browser):
    with open_tab(browser, (site.url, site.front.provider)) as (page, faults):
        log_in(site, page, ON_CALL)
        yield page, faults


def log_in(site, page, user):
    site.front.user = user
    page.context.clear_cookies()
    page.goto(site.url + "/pool/")
    expect(page.get_by_label(f"Log out {user}")).to_be_attached()
    page.goto(site.url + "/pool/approvals")


def refunds(site, note, count):
    return [site.client.submit("refund", {"note": f"{note} {n}"}).id for n in range(count)]


def failures(site, count, says, **more):
    handles = [site.client.submit("ship", {"says": says.format(n=n), **more}) for n in range(count)]
    return [handle.result(30).id for handle in handles]


def replayed(site, ids):
    return [action_id for action_id in ids if site.operator.show(action_id).replayed_by]


def forget(site, action_id):
    """Waits until the audit has the action, and takes it out of Redis."""
    wait_for(lambda: "ended" in [event.type for event in site.operator.history(action_id).events])
    with site.redis.client() as redis:
        assert redis.delete(f"{site.pool.namespace}:action:{action_id}")


def test_a_second_click_on_the_same_spot_pays_no_second_refund(site, page):
    ids = refunds(site, "spot", 8)
    page.goto(site.url + "/pool/approvals?filter=spot")
    cards = page.locator("[data-action]")
    cards.nth(6).get_by_label("Reason").fill("half a thought")
    approve = cards.nth(4).get_by_role("button", name="Approve")
    spot = middle(approve)
    page.mouse.click(*spot)
    site.operator.deny(ids[0])
    (late,) = refunds(site, "spot late", 1)
    refresh(page)
    expect(cards.nth(0)).to_contain_text("No longer waiting")
    expect(cards.nth(8)).to_have_attribute("data-action", late)
    assert middle(approve) == spot
    page.mouse.click(*spot)
    refresh(page)
    expect(cards.nth(4).get_by_role("status")).to_have_text("Approved the call of refund.")
    expect(cards.nth(6).get_by_label("Reason")).to_have_value("half a thought")
    assert site.operator.select(Filter(status="awaiting_approval", text="spot")) == [*ids[1:4], *ids[5:], late]


def test_approve_keeps_its_focus_and_its_place_when_someone_else_decides(site, page):
    (action_id,) = refunds(site, "focus", 1)
    page.goto(f"{site.url}/pool/actions/{action_id}")
    approve = page.get_by_role("button", name="Approve")
    approve.focus()
    spot = middle(approve)
    refresh(page)
    expect(approve).to_be_focused()
    site.operator.deny(action_id, reason="No. " * 300)
    refresh(page)
    expect(page.get_by_role("button", name="Replay")).to_be_visible()
    assert middle(approve) == spot
    expect(approve).to_be_focused()
    page.mouse.click(*spot)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator("#verdict output")).to_be_empty()


def test_no_button_arrives_under_the_pointer(site, page):
    (first,) = refunds(site, "ambush", 1)
    page.goto(site.url + "/pool/approvals?filter=ambush")
    spot = middle(page.get_by_role("button", name="Approve"))
    site.operator.deny(first)
    page.reload()
    page.mouse.move(*spot)
    refunds(site, "ambush", 1)
    refresh(page)
    expect(page.locator("#pool-stale")).to_contain_text(re.compile(r"\d+ s old. It is holding still"))
    assert page.locator("[data-action]").count() == 0
    page.mouse.move(0, 0)
    refresh(page)
    expect(page.locator("[data-action]")).to_have_count(1)


def test_an_approval_is_for_the_request_on_screen_and_may_change_it(site, page):
    handle = site.client.submit("credit", {"order": "Q1", "amount": 900})
    wait_for(lambda: site.operator.show(handle.id).summary)
    page.goto(site.url + "/pool/approvals?tool=credit")
    first, second = page.locator("[data-action]").nth(0), page.locator("[data-action]").nth(1)
    expect(first).to_contain_text("Credit 900 for Q1")
    first.get_by_label("Change the arguments").check()
    first.get_by_label("Changed arguments").fill('{"amount": "less"}')
    press(first, "Approve")
    expect(first.get_by_role("alert")).to_contain_text("Invalid arguments")
    first.get_by_label("Changed arguments").fill('{"amount": 90}')
    press(first, "Approve")
    expect(first.get_by_role("status")).to_have_text("Approved the call of credit, with changes: Credit 900 for Q1")
    wait_for(lambda: site.operator.show(handle.id).summary == "Credit 90 for Q1")

    shown = {"request": first.locator("[name=request]").input_value(), "reason": "late"}
    for verb in ("approve", "deny"):
        assert "another approval since" in post(page, f"/pool/actions/{handle.id}/{verb}", **shown)[1]
    page.mouse.move(0, 0)
    refresh(page)
    expect(first).to_contain_text("Credit 900")
    expect(first.get_by_role("button", name="Approve")).to_be_disabled()
    expect(second).to_contain_text("Credit 90 for Q1")
    press(second, "Approve")
    assert handle.result(30).output == 90
    wait_for(lambda: site.operator.history(handle.id).events[-1].type == "ended")
    page.goto(site.url + "/pool/search?q=order:Q1")
    page.get_by_role("link", name="credit").click()
    expect(page.get_by_role("link", name="order:Q1")).to_be_visible()
    names = page.locator(".pool-stretch > span:first-child").all_inner_texts()
    assert [name.split()[-1] for name in names if name != "Queued"] == [*["held", "Approval"] * 2, "succeeded"]


def test_only_a_member_of_the_role_is_offered_the_decision(site, page, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    site.operator.set_policy(policy)
    theirs, mine = (
        site.client.submit("credit", {"order": role, "amount": 1, "role": role}) for role in ("board", "ops")
    )
    wait_for(lambda: all(site.operator.show(handle.id).summary for handle in (theirs, mine)))
    page.goto(site.url + "/pool/approvals?tool=credit")
    expect(page.locator(f"#action-{theirs.id}")).to_contain_text("Only someone with the role board may decide")
    assert page.locator(f"#action-{theirs.id} button").count() == 0
    assert post(page, f"/pool/actions/{theirs.id}/approve")[0] == 409
    press(page.locator(f"#action-{mine.id}"), "Approve")
    assert mine.result(30).ok
    site.operator.set_policy(None)


def test_what_waits_is_seen_and_acted_on(site, page):
    lost, behind = (
        site.client.call("step", {"order": "S1", "is_lost": True}),
        site.client.submit("step", {"order": "S1"}),
    )
    page.goto(f"{site.url}/pool/actions/{behind.id}")
    expect(page.get_by_label("Details")).to_contain_text(re.compile(rf"Waits behind\s*{lost.id}"))
    page.goto(site.url + "/pool/")
    page.get_by_role("link", name="1 stuck ordered line").click()
    expect(page.locator(f"#action-{lost.id}")).to_contain_text("Holds up in-order for S1.")
    press(page, "It took effect")
    confirm(page, "step took effect?")
    assert behind.result(30).ok

    deferred = [site.client.submit("render", {"name": f"film {n}"}) for n in range(3)]
    wait_for(lambda: sum(tool.deferred for tool in site.operator.status().tools) == 3)
    listed = through_all_pages(page, "/pool/waiting?filter=film&limit=2", "#waiting > *")
    assert listed == [f"action-{handle.id}" for handle in deferred]
    page.goto(site.url + "/pool/waiting?filter=film&limit=2")
    page.get_by_role("link", name="Next page").click()
    press(page, "Revoke")
    confirm(page, "Revoke this call of render?")
    assert deferred[2].result(30).status == "cancelled"

    site.client.schedule("new/year <b>", "echo", {"text": "cheers"}, cron="0 0 1 1 *", timezone="Europe/Oslo")
    page.get_by_role("link", name="Schedules").click()
    expect(page.locator("#schedules")).to_contain_text("0 0 1 1 * Europe/Oslo")
    press(page, "Drop")
    confirm(page, "Drop the schedule new/year <b>?")
    expect(page.get_by_role("status")).to_have_text("Dropped.")
    assert site.operator.schedules() == []


def test_inner_calls_and_undos_are_linked(site, page):
    run = site.client.run("linked")
    outer = run.call("bundle", {"text": "within"})
    (undo,) = run.undo()
    page.goto(f"{site.url}/pool/actions/{undo.id}")
    page.locator(".detail-row", has_text="Undoes").get_by_role("link").click()
    expect(page.locator(".detail-row", has_text="Undone by")).to_contain_text(undo.id)
    page.get_by_label("Inner calls").get_by_role("link", name="echo").click()
    expect(page.locator(".detail-row", has_text="Called by")).to_contain_text(outer.id)


def test_dismissed_failures_leave_the_list(site, page):
    ids = failures(site, 3, "Probe {n} was meant to fail")
    page.goto(f"{site.url}/pool/actions/{ids[0]}")
    press(page, "Dismiss")
    confirm(page, "off the list of failures?", "a probe")
    expect(page.get_by_label("Details")).to_contain_text(f"by {ON_CALL}: a probe")
    page.goto(site.url + "/pool/failed?filter=probe")
    press(page, "Dismiss all")
    confirm(page, "Take 2 actions of ship off this list?")
    expect(page.get_by_role("status")).to_have_text("Dismissed 2 actions.")
    assert site.operator.failures(Filter(message="Probe")) == []


def test_a_group_is_one_cause_and_what_was_confirmed_is_replayed(site, page):
    slow = [site.client.submit("ship", {"says": f"Parcel P{n} is lost", "gate": "lost"}) for n in range(3)]
    lost, refused = failures(site, 2, "Parcel P{n} is lost"), failures(site, 2, "Parcel P{n} is refused")
    page.goto(site.url + "/pool/failed?filter=parcel")
    group = page.locator("[data-tool=ship]", has_text="is lost")
    press(group, "Replay all")
    expect(page.get_by_role("dialog")).to_be_visible()
    site.pool.release("lost")
    assert [handle.result(30).status for handle in slow] == ["failed"] * 3
    refresh(page)
    expect(group.locator("b")).to_have_text("5")
    confirm(page, "Replay 2 actions of ship?", "found them")
    expect(group.get_by_role("status")).to_have_text("Replayed 2 actions.")
    assert replayed(site, [*lost, *refused, *(handle.id for handle in slow)]) == lost
    assert site.operator.show(site.operator.show(lost[0]).replayed_by).decisions["replay"].reason == "found them"


def test_tick_all_ticks_every_page_and_going_back_does_nothing(site, page):
    ids = failures(site, 7, "Depot {n} is shut")
    page.goto(site.url + "/pool/failed/failed/ship?filter=depot&limit=3")
    page.get_by_label("Tick all").check()
    page.get_by_label(f"Tick {ids[1]}").uncheck()
    press(page, "Replay ticked")
    press(page, "Go back")
    refresh(page)
    assert not replayed(site, ids)
    press(page, "Replay ticked")
    confirm(page, "Replay 6 actions")
    expect(page.get_by_role("status")).to_have_text("Replayed 6 actions.")
    assert replayed(site, ids) == [ids[0], *ids[2:]]


def test_the_second_of_two_replays_is_told_and_keeps_its_typing(site, page):
    (action_id,) = failures(site, 1, "Twice")
    page.goto(f"{site.url}/pool/actions/{action_id}")
    page.get_by_label("Correct the arguments").check()
    page.get_by_label("Corrected arguments").fill('{"says": "mine"}')
    press(page, "Replay")
    site.operator.replay(action_id, arguments={"says": "theirs"}, by="night-shift")
    confirm(page, "Run this call of ship again?")
    expect(page.get_by_role("alert")).to_contain_text("Nothing new ran. The call was already made again by night-shift")
    refresh(page)
    expect(page.get_by_label("Corrected arguments")).to_have_value('{"says": "mine"}')


def test_an_unknown_that_only_the_audit_holds_is_found_and_resolved(site, page):
    action_id = site.client.call("charge", {"order": "A17"}).id
    forget(site, action_id)
    page.goto(site.url + "/")
    page.get_by_role("link", name="1 call with an unknown outcome").click()
    page.get_by_role("link", name="Resolve").click()
    expect(page.locator(f"#action-{action_id}")).to_contain_text('{"order": "A17"}')
    page.get_by_label("Tick all").check()
    press(page, "They took effect")
    confirm(page, "Record that 1 action of charge took effect?", "on the statement")
    expect(page.get_by_role("status")).to_have_text("Resolved as succeeded: 1 action.")
    made = site.operator.show(action_id).decisions["resolution"]
    assert (made.by, made.reason) == (ON_CALL, "on the statement")


def test_one_box_finds_by_id_run_key_and_text(site, page):
    action_id = site.client.run("ticket-91").call("echo", {"text": "Order B-52 & co"}, key="key/91").id
    forget(site, action_id)
    for words in (action_id, "key/91", " order b-52 &", "ticket-91"):
        page.get_by_label("Search").fill(words)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert through_all_pages(page, page.url, "#found > [id]") == [f"action-{action_id}"]
    page.get_by_role("link", name="The run ticket-91 of tester").click()
    expect(page.get_by_label("Calls")).to_contain_text("Order B-52 & co")


def test_every_list_is_filtered_and_paged_to_its_end(site, page):
    waiting = [f"action-{action_id}" for action_id in refunds(site, "paged", 5)]
    failed = [f"action-{action_id}" for action_id in failures(site, 5, "Paged {n}")]
    for word in ("one", "two", "three"):
        failures(site, 1, f"Listed {word}")
        site.client.run(f"listed-{word}").start(Agent(Scripted("Done.")), "Go")
        site.client.run("many").call("echo", {"text": word})
        site.operator.resume("echo", reason="listed")
    wait_for(lambda: [event.reason for event in site.operator.commands()].count("listed") == 3)
    for path, rows, wanted in (
        ("approvals?filter=paged", "[data-action]", waiting),
        ("failed/failed/ship?filter=paged", "#actions > *", failed),
        ("search?q=paged", "#found > *", (waiting + failed)[::-1]),
        ("failed?filter=listed", "#groups > *", 3),
        ("runs?filter=listed", "#runs > *", 3),
        ("runs/tester/many?filter=echo", "#calls > [id]", 3),
        ("tools?filter=ch", "#tools > *", 2),
        ("commands?filter=listed", "#commands > *", 3),
    ):
        found = through_all_pages(page, f"/pool/{path}&limit=2", rows)
        assert wanted in (found, len(found)), path
    page.goto(site.url + "/pool/approvals?limit=2")
    page.get_by_label("Text in the arguments").fill("paged 4")
    press(page, "Filter")
    expect(page.locator("[data-action]")).to_have_id(waiting[4])


def test_a_run_is_whole_and_exact(site, page):
    shared = site.client.run("first").call("invoice", {"order": "C3"})
    run = site.client.run("parent").child("second")
    asking = Reply("Let me bill it.", [ToolCall("invoice", {"order": "C3"}), ToolCall("invoice", {"order": "C4"})])
    paying = Reply("", [ToolCall("refund", {"note": "\u05e9\u05dc\u05d5\u05dd", "pin": "4711-secret"})])
    run.start(Agent(Scripted(asking, paying)), "Bill C3 and C4")
    page.goto(site.url + "/pool/runs")
    expect(page.locator("#runs > *", has_text="second")).to_contain_text("awaiting approval")
    page.get_by_role("link", name="second").click()
    for words in ("Bill C3 and C4", "Let me bill it.", "invoice succeeded: sent", "cost 1,234,567.25", "awaiting_app"):
        expect(page.get_by_label("Conversation")).to_contain_text(words)
    expect(page.locator(f"#action-{shared.id}")).to_contain_text(re.compile(r"UTC\s+· joined a call of\s+tester"))
    expect(page.locator(".metric-value").nth(3)).to_have_text("1,234,567.25")
    expect(page.locator(".metric-value").nth(2)).not_to_have_text("0 ms")
    expect(page.get_by_role("link", name="parent")).to_have_attribute("href", "/pool/runs/tester/parent")
    assert "4711-secret" not in page.content()
    first, last = page.locator("#calls code bdi").evaluate(
        """bdi => [1, 4].map(at => { const range = new Range();
            range.setStart(bdi.firstChild, at); range.setEnd(bdi.firstChild, at + 1);
            return range.getBoundingClientRect().x })"""
    )
    assert first > last  # Hebrew runs from right to left


def test_a_tools_page_shows_its_day_and_changes_its_limit(site, page):
    site.client.call("scarce")
    page.goto(site.url + "/pool/tools/scarce")
    expect(page.locator("#schema")).to_contain_text('"text"')
    expect(page.get_by_label("Last day")).to_contain_text("1 succeeded")
    form = page.get_by_label("Change scarce")
    for rate, answer in (("fast", "must be a whole number"), ("5/s, 1,000/h", "Changed scarce")):
        form.get_by_label("Rate").fill(rate)
        press(form, "Change")
        confirm(page, "Change the limit scarce?")
        expect(form.locator("output")).to_contain_text(answer)
    expect(page.locator("[data-limit=scarce] .pool-use")).to_contain_text(["of 5/s", "of 1000/h", "of 3 at once"])
    press(form, "Reset")
    confirm(page, "Go back")
    expect(page.locator("[data-limit=scarce]")).to_contain_text("of 2/h")


def test_a_call_that_will_be_retried_is_not_called_exhausted(site, page):
    page.goto(f"{site.url}/pool/actions/{site.client.submit('later').id}")
    expect(page.locator("#why")).to_contain_text("The last attempt failed: The carrier is busy.")
    assert "retries_exhausted" not in page.content()
    page.goto(site.url + "/")
    expect(page.locator("#backlog-later")).to_contain_text("1 queued")


def test_nothing_is_wider_than_a_phone(site, page):
    (failed,), (waiting,) = failures(site, 1, "Narrow" * 40), refunds(site, "narrow" * 40, 1)
    page.set_viewport_size({"width": 360, "height": 740})
    paths = ("", "approvals", "failed", "failed/failed/ship", "search", "runs", "tools", "tools/scarce", "waiting")
    for path in (*paths, f"actions/{failed}", f"actions/{waiting}"):
        page.goto(f"{site.url}/pool/{path}")
        edges = page.locator("#pool :is(a, button, p)").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
        assert max(edge["right"] for edge in edges) <= 360, path
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_login_is_limited_to_looking_or_to_approving(site, page):
    (action_id,) = refunds(site, "rights", 1)
    changes = ["/pool/tools/echo/pause", "/pool/limits/echo/reset", "/pool/many/replay", "/api/worker/shutdown/x"]
    changes += ["/pool/many/dismiss", f"/pool/actions/{action_id}/dismiss", "/pool/schedules/tester/x/drop"]
    changes += [f"/api/task/revoke/{action_id}", f"/pool/actions/{action_id}/cancel"]
    for user, buttons, answer in (("visitor@example.com", 0, 403), ("finance-1@example.com", 2, 200)):
        log_in(site, page, user)
        assert page.locator(f"#action-{action_id} button").count() == buttons
        assert {post(page, path)[0] for path in changes} == {403}
        assert post(page, f"/pool/actions/{action_id}/approve")[0] == answer
    assert site.operator.show(action_id).decisions["approval"].by == "finance-1@example.com"
    page.context.clear_cookies()
    refresh(page)
    expect(page.locator("#pool-stale")).to_contain_text("Your login has ended")
    log_in(site, page, ON_CALL)


def test_a_page_stays_live_while_it_is_in_use(site, page):
    action_id = site.client.call("ship", {"says": "Read me", "raises": "OSError"}).id
    page.goto(f"{site.url}/pool/actions/{action_id}")
    page.locator("summary").click()
    page.locator("#arguments").select_text()
    site.operator.replay(action_id)
    expect(page.get_by_label("Details")).to_contain_text("Replayed as")
    expect(page.locator("details")).to_have_attribute("open", "")
    assert "Read me" in page.evaluate("getSelection().toString()")


@pytest.mark.parametrize("trouble", ["hangs", "is down"])
def test_the_pages_go_on_without_the_audit_and_say_so(site, page, trouble):
    (action_id,) = refunds(site, trouble, 1)
    with psycopg.connect(site.postgres.url) as lock:
        if trouble == "hangs":
            wait_for(lambda: site.operator.history(action_id).events)
            lock.execute("LOCK audit_cursors, audit_events, audit_actions")
        else:
            lock.close()
            site.postgres.stop()
        assert page.goto(f"{site.url}/pool/actions/{action_id}").ok
        expect(page.locator("#audit-warning")).to_contain_text("No audit answers")
        for path in ("", "failed", "search?q=x", "tools/echo"):
            assert "No audit answers" in through_all_pages(page, f"/pool/{path}", "#audit-warning", "textContent")[0]
        press(page, "Approve")
        expect(page.locator("#status")).to_have_text("succeeded")
    if trouble == "is down":
        site.postgres.start()
    expect(page.locator("#audit-warning")).to_be_empty()


def test_a_stopped_recorder_is_named(site, page):
    site.recorder.kill()
    with site.redis.client() as redis:
        assert redis.delete(f"{site.pool.namespace}:recorder")  # it would lapse
    page.goto(site.url + "/pool/")
    expect(page.get_by_label("Needs a person")).to_contain_text("The recorder has stopped")


def test_a_page_says_its_age_in_an_outage_and_recovers(site, page):
    page.goto(site.url + "/pool/tools")
    site.redis.stop()
    refresh(page)
    expect(page.locator("#pool-stale")).to_contain_text(re.compile(r"This page is \d+ s old.*out of reach"))
    expect(page.locator("[data-tool=echo]")).to_be_visible()
    assert page.reload().status == 503
    site.redis.start()
    expect(page.locator("[data-tool=echo]")).to_be_visible()
    expect(page.locator("#pool-stale")).to_be_hidden()
