"""Flower in a real browser, behind a login and a path prefix, with a worker and a recorder."""

import json
import re
import subprocess
from base64 import b64encode
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from executor_pool import Filter, SyncOperator
from tests.support.pool import Pool
from tests.support.processes import CLI, ROOT, wait_for

from .browser import confirm, open_tab, press, refresh
from .support import TOOLS, address_of, scrape, start_flower

MARKUP = "</pre></textarea><img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;{{1}}"
LOGIN = ("on-call", "pass:word")


@pytest.fixture(scope="module")
def site(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    database = f"sqlite:///{folder}/audit.db"
    with Pool(redis_server.url, folder, database_url=database) as pool:
        recorder = pool.start(*CLI, "recorder")
        flower = start_flower(
            pool, "--url-prefix", "/ops/", "--operators", "*", env={"FLOWER_BASIC_AUTH": "other:x, on-call:pass:word"}
        )
        pool.worker(TOOLS, "--name", "one@test")
        recorder.wait_for_log("ready.")
        url = address_of(flower)
        with (
            pool.sync_client() as client,
            SyncOperator(pool.url, namespace=pool.namespace, database_url=database) as operator,
            httpx.Client(base_url=url, auth=LOGIN, timeout=60) as http,
        ):
            wait_for(lambda: "one@test" in http.get("/workers?json=1").text)  # Flower hears events from here on
            yield SimpleNamespace(pool=pool, url=url, client=client, operator=operator, http=http)
        assert "Traceback" not in flower.log


@pytest.fixture(scope="module")
def tab(site, browser):
    # As a header, because Playwright's own http_credentials turns the cache off.
    login = {"Authorization": f"Basic {b64encode(':'.join(LOGIN).encode()).decode()}"}
    with open_tab(browser, site.url, extra_http_headers=login) as opened:
        yield opened


def recorded(site, action_id, status):
    wait_for(lambda: [event.status for event in site.operator.history(action_id).events][-1:] == [status])


def test_tools_show_why_calls_wait_and_follow_the_pool(site, page):
    page.goto(site.url + "/")
    page.get_by_role("link", name="Tools").click()
    page.mouse.move(0, 0)
    for _ in range(5):
        site.client.submit("scarce")
    for _ in range(2):
        site.client.call("down")
    row = page.locator("[data-tool=scarce]")
    expect(row).to_contain_text("it waits on the rate limit scarce")
    expect(row.locator("b").first).to_have_text("3")
    expect(page.locator("[data-limit=scarce]")).to_contain_text("2 of 2/h")
    expect(page.locator("[data-limit=per-text]")).to_contain_text("9/s, for each key")
    expect(page.locator("[data-tool=down]")).to_contain_text("breaker open")
    expect(row.locator("polyline").first).to_have_attribute("points", re.compile(r"100\.0,2\.0$"))


def test_pause_and_resume_are_audited_under_the_login(site, page):
    page.goto(site.url + "/pool/tools")
    press(page, "Pause echo")
    confirm(page, "Pause echo?", "Their maintenance")
    expect(page.locator("[data-tool=echo]")).to_contain_text("Paused by on-call: Their maintenance")
    handle = site.client.submit("echo")
    assert "paused" in site.operator.show(handle.id).waiting
    press(page, "Resume echo")
    confirm(page, "Resume echo?")
    expect(page.locator("[data-tool=echo] output")).to_have_text("Resumed echo.")
    assert handle.result(30).ok
    wait_for(lambda: len(site.operator.commands()) == 2)
    commands = [(event.data["command"], event.by) for event in site.operator.commands()]
    assert commands == [("resume", "on-call"), ("pause", "on-call")]


def test_approvals_show_the_exact_arguments(site, page):
    note = f"{MARKUP} \u202eé\u200b\U000e0041"
    good = site.client.submit("refund", {"note": note, "pin": "4711-secret"}, tenant=MARKUP)
    bad, late = (site.client.submit("refund", {"note": note}) for note in ("bad", "late"))
    long = site.client.submit("refund", {"note": "x" * 20_000})
    page.goto(site.url + "/pool/approvals")
    card = {handle: page.locator(f"[data-action='{handle.id}']") for handle in (good, bad, late, long)}
    shown = card[good].locator("pre").inner_text()
    assert json.loads(shown)["note"] == note
    assert r"\u202eé\u200b\udb40\udc41" in shown
    assert "4711-secret" not in page.content()
    assert card[long].get_by_role("button").count() == 0

    site.operator.deny(late.id, by="finance")
    token = {"Cookie": "_xsrf=ab", "X-XSRFToken": "ab"}
    assert "already denied by finance" in site.http.post(f"/pool/actions/{late.id}/approve", headers=token).text
    refresh(page)
    expect(card[late].get_by_role("button", name="Approve")).to_be_disabled()

    press(card[bad], "Deny")
    expect(card[bad].get_by_role("alert")).to_contain_text("Give a reason")
    card[bad].get_by_label("Reason").fill("Over <the> limit & late")
    press(card[bad], "Deny")
    assert "Over <the> limit & late" in bad.result(30).error.message
    expect(card[bad].get_by_role("status")).to_contain_text("Denied")

    press(card[good], "Approve")
    expect(card[good].get_by_role("status")).to_contain_text("Approved")
    assert good.result(30).ok
    assert [effect["note"] for effect in site.pool.effects("refunds")] == [note]
    assert site.operator.show(good.id).decisions["approval"].by == "on-call"


def test_failures_are_grouped_and_replayed(site, page):
    failed = [site.client.call("picky", {"text": MARKUP}).id for _ in range(3)]
    other = site.client.call("picky", {"text": "no"}).id
    site.pool.release(f"picky-{len(MARKUP)}")
    page.goto(site.url + "/pool/failed")
    group = page.locator("[data-tool=picky]", has_text=MARKUP)
    expect(group.locator("b")).to_have_text("3")
    group.get_by_role("link").click()
    press(page, "Replay ticked")
    expect(page.locator(".pool-error")).to_have_text("Tick at least one action.")
    page.get_by_label(f"Tick {failed[0]}").check()
    press(page, "Replay ticked")
    confirm(page, "Replay 1 action of picky?")
    expect(page.get_by_role("status")).to_have_text("Replayed 1 action.")

    page.goto(site.url + "/pool/failed")
    press(group, "Replay all")
    confirm(page, MARKUP)
    expect(group.get_by_role("status")).to_have_text("Replayed 2 actions.")
    expect(group.get_by_role("button", disabled=True)).to_have_text(["Dismiss all", "Replay all"])
    page.get_by_role("link", name="already replayed").click()
    expect(page.locator("#found > [id]")).to_have_count(3)
    for action_id in failed:
        replay = site.operator.wait(site.operator.show(action_id).replayed_by, timeout=30)
        assert (replay.output, replay.decisions["replay"].by) == (MARKUP, "on-call")
    assert site.operator.show(other).replayed_by is None


def test_a_correction_that_is_refused_stays_in_the_form(site, page):
    page.goto(f"{site.url}/pool/actions/{site.client.call('picky', {'text': MARKUP + '!'}).id}")
    page.get_by_label("Correct the arguments").check()
    field = page.get_by_label("Corrected arguments")
    assert json.loads(field.input_value()) == {"text": MARKUP + "!"}
    for typed, answer in (
        ('{"text": ', "cannot be read as JSON"),
        ('{"txet": "right"}', "The replay would be rejected"),
    ):
        field.fill(typed)
        press(page, "Replay")
        expect(page.locator(".pool-error")).to_contain_text(answer)
        expect(field).to_have_value(typed)
    field.fill('\n{\n  "text": "right"\n}\n')
    press(page, "Replay")
    confirm(page, "again?")
    expect(page.locator("#output")).to_have_text('"right"')


def test_unknown_writes_are_resolved(site, page):
    one, *rest = (site.client.call("doubtful").id for _ in range(3))
    page.goto(f"{site.url}/pool/actions/{one}")
    page.get_by_label("Output").fill('{"receipt": 7}')
    press(page, "It took effect")
    confirm(page, "This cannot be undone.")
    expect(page.locator("#status")).to_have_text("succeeded")
    assert site.operator.show(one).output == {"receipt": 7}

    page.goto(site.url + "/pool/failed")
    page.get_by_role("link", name="Resolve").click()
    page.get_by_label("Tick all").check()
    press(page, "They did not")
    confirm(page, "2 actions of doubtful took no effect")
    expect(page.get_by_role("status")).to_have_text("Resolved as failed: 2 actions.")
    for record in map(site.operator.show, rest):
        assert (record.status, record.decisions["resolution"].by) == ("failed", "on-call")


def test_a_row_leads_to_its_timeline_and_its_run(site, page):
    run = site.client.run("ticket/7?<b>#%41")
    result = run.call("flaky", {"text": MARKUP})
    last = run.call("echo")
    recorded(site, last.id, "succeeded")
    wait_for(lambda: site.http.get("/api/tasks").json().get(result.id, {}).get("state") == "SUCCESS")
    page.goto(site.url + "/tasks?name=flaky")
    expect(page.get_by_text("Times are in UTC.")).to_be_visible()
    page.get_by_title(result.id).click()
    rows = page.locator(".pool-stretch > span:first-child")
    waits = ["Queued", "Backoff and queue", "Backoff and queue"]
    tries = ["Attempt 1 retrying", "Attempt 2 retrying", "Attempt 3 succeeded"]
    expect(rows).to_have_text([name for pair in zip(waits, tries, strict=True) for name in pair])
    expect(page.locator("details").first).to_contain_text(f"ConnectionError: {MARKUP}")
    page.get_by_role("link", name="ticket/7?<b>#%41").click()
    expect(rows).to_have_text(["flaky succeeded", "echo succeeded"])
    expect(page.locator(".pool-track").first.locator("i")).to_have_count(6)


def test_revoke_cancels_the_action(site, page):
    running, waiting = site.client.submit("slow"), site.client.submit("refund", {"note": "revoked"})
    page.goto(f"{site.url}/task/{running.id}")
    expect(page.locator("#status")).to_have_text("running")
    wait_for(lambda: "/ops/pool/search?status=running" in site.http.get("/worker/one@test").text)
    press(page, "Revoke")
    confirm(page, "Revoke this call of slow?")
    expect(page.locator("#status")).to_have_text("cancelled")
    site.http.post(f"/api/task/revoke/{waiting.id}").raise_for_status()
    for handle in (running, waiting):
        assert handle.result(30).status == "cancelled"
        assert site.operator.show(handle.id).decisions["cancel"].by == "on-call"


def test_the_task_list_has_one_true_row_for_each_action(site):
    site.client.call("made_up")
    site.client.call("echo")
    states = {"succeeded": "SUCCESS", "failed": "FAILURE", "cancelled": "REVOKED", "rejected": "REJECTED"}
    wanted = {action.id: states.get(action.status, "PENDING") for action in site.operator.actions(limit=1000)}
    wait_for(lambda: {uuid: row["state"] for uuid, row in site.http.get("/api/tasks").json().items()} == wanted)


def test_an_erased_call_leaves_the_task_list_and_the_pages(site):
    erased = site.client.call("ship", {"says": "m4rker", "raises": "OSError"}, subject="customer:4")
    wait_for(lambda: "m4rker" in site.http.get("/api/tasks").text)
    wait_for(lambda: site.http.get("/api/tasks").json()[erased.id]["state"] == "FAILURE")
    site.operator.erase(Filter(subject="customer:4"), by="privacy")
    wait_for(lambda: erased.id not in site.http.get("/api/tasks").json())
    for path in ("/api/tasks", "/tasks", "/pool/search", "/pool/failed", f"/pool/actions/{erased.id}"):
        assert "m4rker" not in (shown := site.http.get(path).raise_for_status().text)
    assert re.search(r"Erasure.*privacy", shown, re.DOTALL)


def test_every_page_and_change_needs_the_login(site):
    action_id = site.client.submit("refund", {"note": "guarded"}).id
    lists = ("", "search", "runs", "commands", "tools/echo", "failed/failed/picky?ids=1", "waiting", "schedules")
    for path in (
        *lists,
        "tools",
        "failed",
        "failed/failed/picky",
        "approvals",
        f"actions/{action_id}",
        "runs/tester/x",
    ):
        assert httpx.get(f"{site.url}/pool/{path}").status_code == 401
    token = {"Cookie": "_xsrf=ab", "X-XSRFToken": "ab"}
    for path in (f"/pool/actions/{action_id}/approve", f"/api/task/revoke/{action_id}", "/api/worker/shutdown/x"):
        assert httpx.post(site.url + path, headers=token, auth=("on-call", "wrong")).status_code == 401
        assert site.http.get(path).status_code == 405
        for foreign in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:1"}):
            assert site.http.post(path, headers=token | foreign).status_code == 403
    assert site.http.post(f"/pool/actions/{action_id}/approve").status_code == 403
    assert site.operator.show(action_id).status == "awaiting_approval"


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/pool/actions/%3Cb%3E", 404, "There is no action &#x27;&lt;b&gt;&#x27;"),
        ("/task/nothing", 404, "There is no action"),
        ("/pool/runs/tester/nothing", 404, "no action of a run"),
        ("/pool/approvals?limit=-1", 400, "limit takes a number from 1 to 500"),
        ("/pool/search?after=x", 400, "after takes the value"),
        ("/pool/tools/ecko", 404, "Did you mean"),
        ("/pool/demand?queue=defualt", 404, "Did you mean 'default'?"),
    ],
)
def test_a_wrong_address_is_explained(site, path, code, words):
    reply = site.http.get(path)
    assert reply.status_code == code
    assert words in reply.text


def test_metrics_are_true_and_bounded(site):
    site.client.call("echo")
    site.client.call("made_up_again")
    count = len(site.operator.actions(tool="echo", status="succeeded"))
    wait_for(lambda: scrape(site.url)["actions_ended_total succeeded echo"] == count and scrape(site.url)["audit_up"])
    wait_for(lambda: scrape(site.url)["unknown_tool_calls_total"] >= 1)
    found, text = scrape(site.url), httpx.get(site.url + "/metrics").text
    assert found["attempt_seconds_bucket 60.0 echo"] == found["attempt_seconds_count echo"] == count
    assert (found["slots default"], found["demand_slots default"], found["redis_problem persistence"]) == (64, 0, 1)
    assert not re.search("made_up|tester|one@test", text)
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)

    served = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    alerted = re.findall(r"executor_pool_\w+", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert {name.removesuffix("_count") for name in alerted} <= served
    manual = (ROOT / "docs/operations.md").read_text()
    assert not [name for name in served if f"`{name.removeprefix('executor_pool_')}`" not in manual]


def test_celery_controls_that_would_bypass_the_ledger_are_refused(site):
    assert "Shut Down" in site.http.get("/worker/one@test").text
    for path in ("task/send-task/echo", "task/rate-limit/executor_pool.wake", "worker/queue/cancel-consumer/one@test"):
        reply = site.http.post(f"/api/{path}")
        assert (reply.status_code, reply.text[:27]) == (400, "This control does not apply")
