"""A page is live, or says how old it is, and recovers by itself."""

import re

import psycopg
import pytest
from playwright.sync_api import expect

from tests.support.processes import CLI, wait_for

from ..browser import confirm, press, refresh, through_all_pages
from .support import failures, refunds, replayed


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
        for path, words in (("commands", "may be incomplete"), ("failed?tool=none", "The audit may have some")):
            assert words in through_all_pages(page, f"/pool/{path}", ".pool-empty", "textContent")[0]
        if trouble == "is down":
            assert "not known" in through_all_pages(page, "/pool/usage", "#unknown", "textContent")[0]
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
    site.recorder = site.pool.start(*CLI, "recorder").wait_for_log("ready.")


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
    assert site.client.call("echo").ok


def test_after_redis_has_lost_a_call_its_page_says_so_and_replays_it_on_request(site, page):
    (waiting,), (failed,) = refunds(site, "lost", 1), failures(site, 1, "Before the loss")
    wait_for(lambda: "ended" in [event.type for event in site.operator.history(failed).events])
    with site.redis.client() as redis:
        redis.flushall()
    wait_for(lambda: site.operator.status().tools)
    site.client.submit("echo")
    wait_for(site.operator.gaps)
    page.goto(f"{site.url}/pool/actions/{waiting}")
    expect(page.locator("#why")).to_contain_text("Redis lost the call. It had not started")
    expect(page.locator("#controls button")).to_have_text(["It took effect", "It did not", "Replay"])
    page.goto(site.url + "/pool/failed?filter=before the loss")
    press(page, "Replay all")
    page.get_by_label("may take effect twice").check()
    confirm(page, "cannot tell whether 1 of them ran since")
    wait_for(lambda: replayed(site, [failed]))
