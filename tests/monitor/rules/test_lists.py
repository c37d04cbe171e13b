"""Every list can be searched, filtered and paged to its end."""

from playwright.sync_api import expect

from planner_client import Agent
from planner_client.models import Scripted
from tests.support.processes import wait_for

from ..browser import press, through_all_pages
from .support import failures, forget, refunds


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


def test_exact_matches_come_first_on_every_page(site, page):
    texts = ("X17", "X170", "x17", "X171", "about X17", "X172", "X173")
    ids = [f"action-{site.client.call('echo', {'text': text}).id}" for text in texts]
    keyed = f"action-{site.client.call('echo', key='X17').id}"
    for limit in (1, 2, 50):
        found = through_all_pages(page, f"/pool/search?q=X17&limit={limit}", "#found > [id]")
        assert found == [keyed, *(ids[n] for n in (2, 0, 6, 5, 4, 3, 1))]
    whole, longer = (site.client.call("prompt", {"tokens": 1, "order": order}).id for order in (4217, 42170))
    assert through_all_pages(page, "/pool/search?q=4217", "#found > [id]") == [f"action-{whole}", f"action-{longer}"]
    page.goto(f"{site.url}/pool/actions/{whole}")
    assert whole in page.title()
