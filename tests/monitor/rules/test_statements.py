"""A page says only what it knows, and why a button is absent."""

import re

from playwright.sync_api import expect

from executor_pool import Filter
from planner_client import Image
from tests.support.processes import wait_for

from ..browser import confirm, post, press, refresh, through_all_pages
from .support import ON_CALL, forget, log_in, refunds

POLICY = f"""
[planners."*"]
tools = ["*"]

[approvers]
ops = ["{ON_CALL}"]
board = ["chair@example.com"]
"""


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
    expect(page.get_by_role("link", name="1 stuck ordered line")).to_be_visible()
    page.get_by_role("link", name="Waiting", exact=True).click()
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


def test_a_call_that_will_be_retried_is_not_called_exhausted(site, page):
    page.goto(f"{site.url}/pool/actions/{site.client.submit('later').id}")
    expect(page.locator("#why")).to_contain_text("The last attempt failed: The carrier is busy.")
    expect(page.locator("#why")).to_contain_text(re.compile(r"for \d+ min more"))
    assert "retries_exhausted" not in page.content()
    page.goto(site.url + "/")
    expect(page.locator("#backlog-later")).to_contain_text("1 queued")


def test_a_login_is_limited_to_looking_or_to_approving(site, page):
    (action_id,) = refunds(site, "rights", 1)
    changes = ["/pool/tools/echo/pause", "/pool/limits/echo/reset", "/pool/many/replay", "/api/worker/shutdown/x"]
    changes += ["/pool/many/dismiss", f"/pool/actions/{action_id}/dismiss", "/pool/schedules/tester/x/drop"]
    changes += [f"/api/task/revoke/{action_id}", f"/pool/actions/{action_id}/cancel"]
    for user, buttons, answer in (("visitor@example.com", 0, 403), ("finance-1@example.com", 2, 200)):
        log_in(site, page, user)
        assert page.locator(f"#action-{action_id} button").count() == buttons
        expect(page.locator("#login")).to_contain_text(f"Logged in as {user}. Your login may only look")
        assert ("It takes an approver" in page.locator(f"#action-{action_id}").inner_text()) == (not buttons)
        assert {post(page, path)[0] for path in changes} == {403}
        assert post(page, f"/pool/actions/{action_id}/approve")[0] == answer
    assert site.operator.show(action_id).decisions["approval"].by == "finance-1@example.com"
    page.context.clear_cookies()
    refresh(page)
    expect(page.locator("#pool-stale")).to_contain_text("Your login has ended")
    log_in(site, page, ON_CALL)


def test_a_revoked_write_is_not_said_to_have_ended_first_and_has_one_replay_button(site, page):
    handle = site.client.submit("print_label")
    wait_for(lambda: "outside" in (site.operator.show(handle.id).waiting or ""))
    page.goto(f"{site.url}/pool/actions/{handle.id}")
    press(page, "Revoke")
    confirm(page, "It has begun, so it may still take effect.")
    expect(page.locator("#revoke output")).to_contain_text("Revoked. What it had begun may still take effect")
    press(page, "Replay")
    confirm(page, "cannot tell whether it has taken effect")
    expect(page.get_by_role("dialog")).to_be_visible()  # its box is not ticked
    press(page, "Go back")
    press(page, "It did not")
    confirm(page, "took no effect")
    expect(page.locator("#status")).to_have_text("failed")
    expect(page.get_by_role("button", name="Replay")).to_be_enabled()
    expect(page.locator("#revoke output")).to_be_empty()
    site.operator.dismiss_many([handle.id])


def test_dropping_a_schedule_that_has_gone_spares_a_tenants_of_that_name(site, page):
    page.goto(site.url + "/pool/schedules")
    site.client.schedule("yearly", "echo", cron="0 0 1 1 *", tenant="acme")
    path = f"/pool/schedules/{site.client.planner}/yearly/drop"
    assert [post(page, path + query)[0] for query in ("", "?tenant=acme")] == [404, 200]


def test_a_schedule_that_leaves_a_page_is_not_called_dropped_and_its_open_call_is_named(site, page):
    site.client.schedule("..", "refund", {"note": "scheduled"}, cron="* * * * * *")
    page.goto(site.url + "/pool/schedules?limit=1")
    site.client.schedule("!", "echo", cron="0 0 1 1 *")
    refresh(page)
    row = page.locator("#schedules > *", has_text="refund")
    expect(row).to_contain_text("No longer listed here.")
    site.operator.unschedule("!")
    (call,) = wait_for(lambda: site.operator.select(Filter(text="scheduled", status="awaiting_approval")))
    refresh(page)
    press(row, "Drop")
    confirm(page, "Its last call has not ended, and still runs")
    expect(row.get_by_role("status")).to_contain_text("Dropped. Its last call has not ended")
    assert site.operator.schedules() == []
    site.operator.deny(call)


def test_an_answer_goes_once_its_row_has_moved_on(site, page):
    page.goto(site.url + "/pool/tools?filter=render")
    press(page, "Pause render")
    confirm(page, "Pause render?")
    expect(page.locator("#tools")).to_contain_text(f"Paused by {ON_CALL}")
    site.operator.resume("render")
    expect(page.locator("#tools")).not_to_contain_text("Paused")


def test_a_file_that_is_gone_is_named_and_not_drawn(site, page):
    action_id = site.client.call("look", {"picture": Image(b"GIF89a", "image/gif")}).id
    forget(site, action_id)
    with site.redis.client() as redis:
        redis.delete(*redis.keys(f"{site.pool.namespace}:file:*"))
    page.goto(f"{site.url}/pool/actions/{action_id}")
    expect(page.get_by_label("Arguments")).to_contain_text("This file is no longer kept.")
