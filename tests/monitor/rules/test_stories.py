"""The pages of a run and of an action tell its whole story."""

import re

from playwright.sync_api import expect

from executor_pool import Filter
from planner_client import Agent, Image, Reply, ToolCall
from planner_client.models import Scripted
from tests.files.tools import picture
from tests.support.processes import wait_for


def test_inner_calls_and_undos_are_linked(site, page):
    run = site.client.run("linked")
    outer = run.call("bundle", {"text": "within"})
    (undo,) = run.undo()
    page.goto(f"{site.url}/pool/actions/{undo.id}")
    page.locator(".detail-row", has_text="Undoes").get_by_role("link").click()
    expect(page.locator(".detail-row", has_text="Undone by")).to_contain_text(undo.id)
    page.get_by_label("Inner calls").get_by_role("link", name="echo").click()
    expect(page.locator(".detail-row", has_text="Called by")).to_contain_text(outer.id)


def test_a_program_shows_its_code_and_its_calls_in_order_and_so_does_its_approval(site, page):
    lines = ["# <b>all</b> of them\u202e", "await asyncio.gather(*[echo(text=f'no {n}') for n in range(12)])"]
    lines += ["if True:", "    await refund(note='by a program', pin='4711-secret')"]
    program = site.client.submit("run_code", {"code": "\n".join(lines)})
    asker = wait_for(lambda: "approve" in (why := program.state().waiting) and why.split()[-1])
    page.goto(site.url + "/pool/approvals?filter=by+a+program")
    card = page.locator(f"[data-action='{asker}']")
    shown = [line.replace("\u202e", "\\u202e").replace("4711-secret", "*" * 10) for line in lines]
    expect(card.get_by_role("listitem")).to_have_text(shown)
    card.get_by_role("link", name="see all its calls").click()
    expect(page.locator("#arguments li")).to_have_text(shown)
    expect(page.locator("#why")).to_contain_text("waits for a person")
    expect(page.locator("#inner .pool-code")).to_contain_text([*(f'"no {n}"' for n in range(12)), "by a program"])
    program.cancel()
    assert site.client.handle(asker).result(30).status == "cancelled"


def test_a_card_and_a_run_say_which_rule_has_stopped_a_call_and_where_its_values_came_from(site, page, tmp_path):
    rule = '[[rules]]\nname = "<b>{}</b>"\ntools = ["post"]\nrequire = "{}"\notherwise = "{}"\n'
    (policy := tmp_path / "policy.toml").write_text(
        rule.format("known", "trusted(to)", "deny") + rule.format("told", "said(to)", "ask")
    )
    site.operator.set_policy(policy)
    try:
        turns = [
            Reply(calls=[ToolCall(tool, arguments)])
            for tool, arguments in (("post", {"to": "eve"}), ("invoice", {"order": "R1"}), ("post", {"to": "sent"}))
        ]
        run = site.client.run("ruled")
        run.start(Agent(Scripted(*turns)), "Post it")
        page.goto(site.url + "/pool/approvals?tool=post")
        expect(page.locator("[data-rule=ask]")).to_have_text(
            re.compile(r"Asked by a rule: <b>told</b> said\(to\)\s+to was returned by invoice\.")
        )
        page.goto(site.url + "/pool/runs/tester/ruled")
        denied = page.get_by_label("Conversation").locator("[data-rule=deny]")
        expect(denied).to_contain_text("Denied by a rule: <b>known</b>")
        expect(denied).to_contain_text("to came from neither the user nor a trusted tool.")
        run.cancel()
    finally:
        site.operator.set_policy(None)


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
    expect(page.get_by_label("Conversation").get_by_text("cost 1,234,567.25")).to_have_count(1)
    expect(page.get_by_label("Conversation")).to_contain_text("it joined a call of")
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


def test_a_search_finds_a_forgotten_run_that_made_no_call(site, page):
    run = site.client.run("small-talk", tenant="acme")
    run.start(Agent(Scripted("Fine, thanks.")), "How are you?")
    wait_for(lambda: "Fine" in str(site.operator.recorded_trace("small-talk", planner="tester", tenant="acme")))
    run.cancel()
    site.operator.purge(Filter(run_id="small-talk", tenant="acme"))
    page.goto(site.url + "/pool/search?q=small-talk")
    page.locator("main a[href*='/runs/tester/small-talk']").click()
    expect(page.get_by_label("Conversation")).to_contain_text("Redis no longer holds this run.")


def test_a_run_tells_the_same_story_from_redis_and_from_the_audit(site, page):
    bill = Reply("", [ToolCall("invoice", {"order": "T1"})], input_tokens=1000, output_tokens=200)
    agent = Agent(Scripted(bill, bill, Reply("", [ToolCall("mail", {"to": "ann"})]), "All done."), price=(1000, 0))
    site.client.run("told", tenant="globex").call("echo", {"text": "of another tenant"})
    run = site.client.run("told", tenant="acme", user="ann")
    (pending,) = run.start(agent, ["Bill it", Image(picture(), "image/png")]).pending
    page.goto(site.url + "/pool/runs?filter=told")
    page.get_by_role("link", name="told").click()
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 40)
    expect(page.get_by_label("Calls")).to_contain_text("It awaits a person's approval.")
    site.operator.approve(pending, arguments={"to": "bob"}, by="fiona")
    assert run.resume(agent).answer == "All done."
    run.send("Are you there?")
    page.reload()
    expect(page.locator("#conversation > *").last).to_have_text(re.compile(r"unread\s+Are you there\?"))
    wait_for(lambda: "All done." in str(site.operator.recorded_trace("told", planner="tester", tenant="acme")))

    totals = set()
    for is_forgotten in (False, True):
        if is_forgotten:
            run.cancel()
            site.operator.purge(Filter(run_id="told", tenant="acme"))
            page.reload()
            expect(page.get_by_label("Conversation")).to_contain_text("Redis no longer holds this run.")
        expect(page.locator("#whose")).to_have_text("Tenant acme · user ann")
        for words in ("Bill it", "sent", "joined the call of turn 1", "Approved by fiona", 'to: "ann" → "bob"'):
            expect(page.get_by_label("Conversation")).to_contain_text(words)
        expect(page.get_by_label("Conversation").get_by_text("cost 1,234,567.25")).to_have_count(1)
        expect(page.locator(".pool-turn").first).to_have_text("This turn: 1,200 tokens · cost 1")
        expect(page.locator("#conversation .pool-row", has_text="Bill it")).to_contain_text("from ann")
        totals.add(page.locator(".metric-card").last.inner_text())
        assert len(totals) == 1
        assert "of another tenant" not in page.content()
    page.get_by_label("A tool, a status, an argument or words").fill("t1")
    page.keyboard.press("Enter")
    expect(page.locator("#calls .pool-name")).to_have_text(["invoice"])
