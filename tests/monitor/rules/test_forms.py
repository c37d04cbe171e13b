"""What is on screen is what runs, and a question says what will follow."""

import json

from playwright.sync_api import expect

from executor_pool import Filter
from tests.support.processes import wait_for

from ..browser import confirm, post, press, refresh
from .support import ON_CALL, failures, refunds


def test_an_approval_is_for_the_request_on_screen_and_may_change_it(site, page):
    handle = site.client.submit("credit", {"order": "Q1", "amount": 900})
    wait_for(lambda: site.operator.show(handle.id).summary)
    page.goto(site.url + "/pool/approvals?tool=credit")
    first, second = page.locator("[data-action]").nth(0), page.locator("[data-action]").nth(1)
    expect(first).to_contain_text("Credit 900 for Q1")
    first.get_by_label("Change the arguments").check()
    first.get_by_label("Changed arguments").fill('{"order": "Q1", "amount": "less"}')
    press(first, "Approve")
    confirm(page, 'amount: 900 → "less"')
    expect(first.get_by_role("alert")).to_contain_text("Invalid arguments")
    first.get_by_label("Changed arguments").fill('{"order": "Q1", "amount": 90}')
    press(first, "Approve")
    confirm(page, "amount: 900 → 90")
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
    expect(page.locator("#changes")).to_contain_text("amount: 900 → 90")
    expect(page.get_by_label("Details")).to_contain_text(f"Approved by {ON_CALL}")
    expect(page.locator("#timeline details")).to_contain_text(["checked 900", "checked 90", "checked 90"])


def test_the_second_of_two_replays_is_told_and_keeps_its_typing(site, page):
    (action_id,) = failures(site, 1, "Twice")
    page.goto(f"{site.url}/pool/actions/{action_id}")
    page.get_by_label("Correct the arguments").check()
    page.get_by_label("Corrected arguments").fill('{"says": "mine"}')
    press(page, "Replay")
    expect(page.get_by_role("dialog")).to_contain_text('says: "Twice" → "mine"')
    site.operator.replay(action_id, arguments={"says": "theirs"}, by="night-shift")
    confirm(page, "Run this call of ship again?")
    expect(page.get_by_role("alert")).to_contain_text("Nothing new ran. The call was already made again by night-shift")
    refresh(page)
    expect(page.get_by_label("Corrected arguments")).to_have_value('{"says": "mine"}')


def mail(site, page, **arguments):
    """Opens the box with the arguments of a call that awaits approval."""
    handle = site.client.submit("mail", arguments)
    page.goto(f"{site.url}/pool/actions/{handle.id}")
    page.get_by_label("Change the arguments").check()
    return handle, page.get_by_label("Changed arguments")


def test_a_deleted_field_is_not_sent_and_an_emptied_box_approves_nothing(site, page):
    handle, box = mail(site, page, to="ann", bcc="spy", sender="boss", body="x" * 400_000)
    shown = json.loads(box.input_value())
    box.fill("")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("The box is empty")
    box.evaluate("(box, text) => box.value = text", json.dumps({"to": "bob", "body": shown["body"]}))
    press(page, "Approve")
    expect(page.get_by_role("dialog").locator("li")).to_have_text(
        ['to: "ann" → "bob"', 'bcc: "spy" → left out', 'sender: "boss" → left out, so its default applies: "shop"'],
    )
    confirm(page, "with these changes?")
    assert handle.result(30).output == ["bob", None, "shop", 400_000]


def test_an_unticked_box_is_not_sent(site, page):
    handle, box = mail(site, page, to="ann")
    box.fill('{"to": "bob"}')
    page.get_by_label("Change the arguments").uncheck()
    press(page, "Approve")
    assert handle.result(30).output[0] == "ann"


def test_typing_stays_with_its_call_through_back_forward_and_a_reload(site, page):
    gone, mine, other = refunds(site, "travel", 3)
    page.goto(site.url + "/pool/approvals?filter=travel")
    card, next_card = page.locator(f"#action-{mine}"), page.locator(f"#action-{other}")
    card.get_by_label("Reason").fill("half is fair")
    card.get_by_label("Change the arguments").check()
    card.get_by_label("Changed arguments").fill('{"note": "travel half"}')
    card.get_by_role("link", name="refund").click()
    expect(page.locator("#verdict").get_by_label("Reason")).to_have_value("half is fair")
    site.operator.deny(gone)
    for move in (page.go_back, page.go_forward, page.go_back, page.reload):
        move()
        expect(page.get_by_label("Changed arguments").locator("visible=true")).to_have_value('{"note": "travel half"}')
    expect(next_card.get_by_label("Reason")).to_be_empty()
    press(card, "Approve")
    expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("half is fair")
    confirm(page, 'note: "travel 1" → "travel half"')
    wait_for(lambda: "travel half" in [effect["note"] for effect in site.pool.effects("refunds")])
    site.operator.deny(other)


def test_a_correction_survives_a_reload_and_cannot_close_a_failure_by_joining_another_call(site, page):
    done, failed = (site.client.call("invoice", {"order": order}) for order in ("J1", "bad J2"))
    page.goto(f"{site.url}/pool/actions/{failed.id}")
    page.get_by_label("Correct the arguments").check()
    page.get_by_label("Corrected arguments").fill('{"order": "J1"}')
    page.reload()
    press(page, "Replay")
    confirm(page, 'order: "bad J2" → "J1"')
    expect(page.get_by_role("alert")).to_contain_text(done.id)
    assert [group.ids for group in site.operator.failures(Filter(tool="invoice"))] == [[failed.id]]


def test_a_button_does_nothing_until_the_script_is_there(site, page):
    (action_id,) = refunds(site, "early", 1)
    page.route("**/pool.js", lambda route: route.fulfill(body="", content_type="text/javascript"))
    page.goto(address := f"{site.url}/pool/actions/{action_id}")
    page.get_by_role("button", name="Approve").press("Enter")
    page.unroute("**/pool.js")
    expect(page.get_by_role("button", name="Approve")).to_have_css("pointer-events", "none")
    assert (page.url, site.operator.deny(action_id).status) == (address, "rejected")


def test_a_limits_form_shows_its_figures_and_changes_only_what_was_typed(site, page):
    site.client.call("scarce")
    page.goto(site.url + "/pool/tools/scarce")
    expect(page.locator("#schema")).to_contain_text('"text"')
    expect(page.get_by_label("Last day")).to_contain_text("1 succeeded")
    form, uses = page.get_by_label("Change scarce"), page.locator("[data-limit=scarce] .pool-use")
    added, rates = form.get_by_label("Add a rate"), form.get_by_label("Rate", exact=True)
    for typed, answer in (("fast", "must be a whole number"), ("5/h", "same length of time"), ("", "nothing to")):
        added.fill(typed)
        press(form, "Change")
        expect(form.get_by_role("alert")).to_contain_text(answer)
    added.fill("1/s")
    press(form, "Change")
    confirm(page, "Rate: 2/h → 1/s and 2/h")
    expect(rates).to_have_count(2)
    expect(added).to_be_empty()

    rates.first.fill("3/s")
    press(form, "Change")
    expect(page.get_by_role("dialog").locator("li")).to_have_text(["Rate: 1/s and 2/h → 3/s and 2/h"])
    site.operator.set_limit("scarce", concurrency=9)
    confirm(page, "Change the limit scarce?")
    confirm(page, "Calls at once: 9 → 3")  # what would happen has changed, so it asks again
    expect(uses).to_contain_text(["of 3/s", "of 2/h", "of 3 at once"])

    rates.last.fill("")
    press(form, "Change")
    confirm(page, "The cap of 2/h is removed.")
    expect(rates).to_have_count(1)
    press(form, "Reset")
    confirm(page, "Rate: 3/s → 2/h")
    expect(rates).to_have_value("2/h")


def test_a_lower_limit_names_the_calls_that_it_would_reject(site, page):
    handles = [site.client.submit("prompt", {"tokens": tokens}, delay=3600) for tokens in (400, 400, 20)]
    page.goto(site.url + "/pool/tools/prompt")
    expect(page.get_by_label("Change prompt")).to_be_hidden()  # it has no limit of its own
    form = page.get_by_label("Change tokens")
    form.get_by_label("Rate", exact=True).fill("20/s")
    press(form, "Change")
    expect(page.get_by_role("dialog")).to_contain_text("2 waiting calls that weigh more than 20 will be rejected.")
    press(page, "Go back")
    site.operator.cancel_many([handle.id for handle in handles])


def test_an_ordered_limit_takes_no_concurrency(site, page):
    page.goto(site.url + "/pool/tools/step")
    expect(page.get_by_label("Change in-order")).to_contain_text("1, as it is ordered")
    status, answer = post(page, "/pool/limits/in-order/set", concurrency="5")
    assert (status, "one call at a time" in answer) == (409, True)
