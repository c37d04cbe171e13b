"""The pages of a run and of an action tell its whole story."""

import re

from playwright.sync_api import expect

from planner_client import Agent, Reply, ToolCall
from planner_client.models import Scripted


def test_inner_calls_and_undos_are_linked(site, page):
    run = site.client.run("linked")
    outer = run.call("bundle", {"text": "within"})
    (undo,) = run.undo()
    page.goto(f"{site.url}/pool/actions/{undo.id}")
    page.locator(".detail-row", has_text="Undoes").get_by_role("link").click()
    expect(page.locator(".detail-row", has_text="Undone by")).to_contain_text(undo.id)
    page.get_by_label("Inner calls").get_by_role("link", name="echo").click()
    expect(page.locator(".detail-row", has_text="Called by")).to_contain_text(outer.id)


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
