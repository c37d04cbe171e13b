"""A group never hides a difference."""

from playwright.sync_api import expect

from executor_pool import Filter
from tests.support.processes import wait_for

from ..browser import confirm, press, refresh
from .support import ON_CALL, failures, forget, replayed


def test_a_group_is_one_cause_and_what_was_confirmed_is_replayed(site, page):
    slow = [site.client.submit("ship", {"says": f"Parcel P{n} is lost", "gate": "lost"}) for n in range(3)]
    lost, refused = failures(site, 2, "Parcel P{n} is lost"), failures(site, 2, "Parcel P{n} is refused")
    page.goto(site.url + "/pool/failed?filter=parcel p")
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


def test_codes_stay_apart_and_a_group_shows_and_filters_each_message(site, page):
    (busy,), (barred,) = (failures(site, 1, f"The gateway returned {code}") for code in (503, 401))
    first, second = failures(site, 2, "The gateway lost parcel G{n}")
    page.goto(site.url + "/pool/failed?filter=gateway")
    expect(page.locator("#groups > *")).to_have_count(3)
    expect(page.locator("#groups > *").first.locator("li")).to_contain_text(["parcel G0", "parcel G1"])
    press(page.locator("#groups > *", has_text="503"), "Replay all")
    confirm(page, "The gateway returned 503")
    wait_for(lambda: replayed(site, [busy]))
    page.goto(site.url + "/pool/failed?filter=parcel g0")
    press(page, "Replay all")
    confirm(page, "Replay 1 action of ship?")
    wait_for(lambda: replayed(site, [first]))
    assert not replayed(site, [barred, second])
    wait_for(lambda: len(site.operator.failures(Filter(message="gateway returned"))) == 2)
    page.goto(site.url + "/pool/failed/failed/ship?filter=gateway returned")
    page.get_by_label("Tick all").check()
    press(page, "Dismiss ticked")
    confirm(page, "They failed for 2 different causes.")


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


def test_replay_all_says_that_it_makes_a_runs_repeated_write_only_once(site, page):
    first, last = (site.client.run("insistent").call("post", {"to": "ann"}).id for _ in range(2))
    page.goto(site.url + "/pool/failed?tool=post")
    press(page, "Replay all")
    confirm(page, "Will skip 1")
    wait_for(lambda: replayed(site, [first, last]))
    assert replayed(site, [first, last]) == [last]
