"""Nothing moves under the pointer or takes the focus."""

import re

from playwright.sync_api import expect

from executor_pool import Filter

from ..browser import middle, refresh
from .support import refunds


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
    expect(cards.nth(0)).to_contain_text("No longer listed here.")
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


def test_a_page_stays_live_while_it_is_in_use(site, page):
    action_id = site.client.call("ship", {"says": "Read me", "raises": "OSError"}).id
    page.goto(f"{site.url}/pool/actions/{action_id}")
    page.locator("summary").click()
    page.locator("#arguments").select_text()
    site.operator.replay(action_id)
    expect(page.get_by_label("Details")).to_contain_text("Replayed as")
    expect(page.locator("details")).to_have_attribute("open", "")
    assert "Read me" in page.evaluate("getSelection().toString()")
