"""The page of usage, and a run's totals."""

import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from executor_pool import Filter
from planner_client import Agent, Delegate, Reply, ToolCall
from planner_client.models import Scripted
from tests.support.processes import wait_for

ODD = "<b>a&b</b> \u05e9\u05dc\u05d5\u05dd/#?"


def said(text="", *calls):
    return Reply(text, calls, input_tokens=1000, output_tokens=200, cost=0.5)


def test_usage_is_shown_by_tenant_day_tool_and_user_with_each_budget(one_day, site, page):
    site.operator.set_budget(ODD, cost=1, calls=10, per="month")
    site.operator.set_budget(ODD + " idle", calls=5)
    site.client.run("paid", tenant=ODD + " dearer").start(Agent(Scripted(Reply("Ok.", cost=9))), "Go")
    agent = Agent(Scripted(said("", ToolCall("echo", {"text": "hi"})), said("Done.")), name="support")
    site.client.run("paid", tenant=ODD, user="ann").start(agent, "Go")
    page.goto(site.url + "/pool/approvals")
    page.get_by_role("link", name="Usage").click()
    page.get_by_label("A tenant").fill(ODD)
    page.keyboard.press("Enter")
    rows = page.locator("[data-tenant]")
    expect(rows.locator(".pool-name")).to_have_text([ODD, ODD + " dearer", ODD + " idle"])
    expect(rows.first).to_contain_text(
        re.compile(r"cost 1\s+1 call\s+2,400 tokens\s+10 calls, 1 in cost per month\s+used up.*Spent 1 call", re.S)
    )
    expect(rows.nth(1)).to_contain_text("No budget")
    expect(rows.last).to_contain_text(re.compile(r"0 calls.*5 calls in all", re.S))

    rows.first.get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text(ODD)
    expect(page.locator(".metric-value")).to_have_text(["1", "1", "1", "2,400"])
    today = f"{datetime.fromtimestamp(site.operator.status().at, UTC):%F}"
    assert page.locator(f"#days [title='{today}: 1'] i").bounding_box()["height"] > 90
    page.get_by_text("Each day's figures").click()
    expect(page.locator("#each-day .pool-row")).to_have_text([re.compile(rf"{today}\s+cost 1\s+1 call")])
    expect(page.locator("#tools .pool-name")).to_have_text(["model/support", "echo"])
    expect(page.locator("#users .pool-name")).to_have_text(["ann"])
    site.operator.set_budget(ODD, cost=4)
    expect(page.locator("#budget")).to_contain_text("4 in cost per month")
    expect(page.locator("#budget")).not_to_contain_text("used up")
    page.get_by_role("link", name="Earlier month").click()
    expect(page.locator("#days")).to_contain_text("The audit has no usage in this month.")
    expect(page.locator("h1")).to_contain_text(ODD)


def test_a_runs_totals_from_the_audit_include_its_summaries_and_delegates(site, page):
    helper = Delegate("helper", "Helps.", Agent(Scripted(said("", ToolCall("invoice", {"order": "U1"})), said("Ok."))))
    turns = [said("", ToolCall("helper", {"goal": "Bill it"})), *[said("x" * 400)] * 7]
    agent = Agent(Scripted(*turns), delegates=[helper], context_chars=2000, summarise=lambda prompt: said("So far."))
    run = site.client.run("summed", tenant="summing")
    run.start(agent, "Go")
    for number in range(6):
        state = run.resume(agent, f"More {number}")
    assert state.tokens > 1200 * (len(turns) + 2)
    wait_for(lambda: sum(each.tokens for each in site.operator.usage(tenant="summing")) == state.tokens)
    page.goto(site.url + "/pool/runs/tester/summed")
    card = page.locator(".metric-card").last
    expect(card).to_contain_text(f"8 turns, {state.tokens:,} tokens")
    from_redis = card.inner_text()
    run.cancel()
    site.operator.purge(Filter(run_id="summed", tenant="summing"))
    page.reload()
    expect(page.get_by_label("Conversation")).to_contain_text("Redis no longer holds this run.")
    assert card.inner_text() == from_redis
