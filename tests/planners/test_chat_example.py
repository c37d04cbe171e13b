"""examples/chat, in Chromium, behind nginx, on plain HTTP under a name that is not localhost."""

import io
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect

from executor_pool import SyncOperator
from executor_pool.local.servers import free_port, is_listening
from tests.monitor.browser import open_browser, open_tab, press
from tests.support.nginx import start_nginx
from tests.support.processes import ROOT, wait_for

ANSWER = "Order A1 is on its way, and should reach you in two or three days."
HEBREW = "\u05e9\u05dc\u05d5\u05dd"


@pytest.fixture(scope="module")
def shop(module_pool, tmp_path_factory):
    pool, port = module_pool, free_port()
    command = (sys.executable, "-m", "tests.planners.chat_server", port)
    locations = (ROOT / "examples/chat/nginx.conf").read_text().replace(":8000", f":{port}")
    shop = SimpleNamespace(start=lambda: pool.start(*command), server=pool.start(*command), pool=pool)
    shop.port = start_nginx(pool, tmp_path_factory.mktemp("nginx"), locations)
    shop.url = f"http://shop.test:{shop.port}/"
    shop.local_url, shop.wallet_port = f"http://127.0.0.1:{shop.port}", free_port()  # OAuth takes no other plain HTTP
    urls = {"SHOP_URL": shop.local_url, "WALLET_URL": f"http://127.0.0.1:{shop.wallet_port}"}
    pool.worker("examples/chat/tools.py", env=urls, secret_key="ab" * 32)
    flags = ("--host-resolver-rules=MAP shop.test 127.0.0.1", "--no-proxy-server")
    with open_browser(*flags) as browser, open_tab(browser, (shop.url, shop.local_url)) as (shop.page, shop.faults):
        wait_for(lambda: is_listening(port))
        yield shop


@pytest.fixture
def page(shop):
    """A new chat."""
    shop.pool.release("answer")
    shop.page.goto(shop.url)
    expect(shop.page.get_by_role("status")).to_be_empty()
    yield shop.page
    assert shop.faults == []


def hold_answer(shop):
    (shop.pool.folder / "answer.go").unlink()


def say(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def test_the_page_streams_and_loses_nothing_while_its_server_is_down(shop, page):
    assert not page.evaluate("isSecureContext")
    hold_answer(shop)
    with SyncOperator(shop.pool.url, namespace=shop.pool.namespace) as operator:
        operator.pause("find_order")
        say(page, "Where is <b>order</b> A1?")
        page.wait_for_function("log.innerText.includes('find_order (order A1): running')")
        operator.resume("find_order")
    page.wait_for_function("log.innerText.includes('Order A1 is')")
    shop.server.kill()
    assert ANSWER not in page.locator("#log").inner_text()
    with page.expect_response(lambda reply: "/events" in reply.url and reply.status == 502):
        say(page, "Hello?")
    expect(page.locator(".unsent")).to_contain_text("Not sent yet. The server is out of reach.")
    link = page.url
    page.goto("about:blank")
    shop.pool.release("answer")
    shop.server = shop.start()
    wait_for(lambda: httpx.get(f"http://127.0.0.1:{shop.port}").is_success)
    page.goto(link)
    expect(page.locator(".user")).to_have_text(["Where is <b>order</b> A1?", "Hello?"])
    expect(page.locator(".assistant").last).to_contain_text("Never mind")
    expect(page.locator(".unsent")).to_have_count(0)


def test_an_open_page_recovers_after_the_proxy_has_answered_502(shop, page):
    hold_answer(shop)
    say(page, "Where is order A1?")
    page.wait_for_function("log.innerText.includes('Order A1 is')")
    with page.expect_response(lambda reply: "/events" in reply.url and reply.status == 502):
        shop.server.kill()
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    shop.pool.release("answer")
    shop.server = shop.start()
    expect(page.locator(".assistant")).to_have_text(["Let me look.", ANSWER])


def test_a_reload_keeps_the_calls_arguments_and_the_text_so_far(page):
    say(page, "Refund order A1")
    expect(page.locator(".tool > p").first).to_have_text("refund (order A1): awaits your confirmation")
    page.reload()
    expect(page.locator(".tool > p").first).to_have_text("refund (order A1): awaits your confirmation")
    say(page, "Never mind")
    page.wait_for_function("log.innerText.includes('I will')")
    page.reload()
    expect(page.locator(".assistant").last).to_contain_text("The call was cancelled")
    expect(page.locator(".assistant").nth(1)).to_have_text("I will withdraw it.")
    expect(page.locator(".tool")).to_contain_text(["refund (order A1): cancelled", "cancel_call"])


def test_a_customer_confirms_a_refund_and_connects_a_wallet(shop, page):
    shop.pool.start(
        sys.executable, "-m", "uvicorn", "--app-dir", "examples/chat", "wallet:app", "--port", shop.wallet_port
    )
    page.goto(shop.local_url)
    say(page, "Refund order C3")
    expect(page.locator(".tool")).to_contain_text('refund(order="C3")')
    press(page, "Confirm")
    for _ in range(2):
        expect(page.locator(".tool > p").first).to_have_text("refund (order C3): needs your wallet")
        page.reload()
    events = f"{shop.local_url}/chats/{page.url[-32:]}/events?seconds=0.1"
    for strangers in (httpx.get(events).text, httpx.get(f"{events}&after=0").text):
        assert "refund" in strangers and "authorize" not in strangers

    wait_for(lambda: is_listening(shop.wallet_port))
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Connect your wallet").click()
    opened.value.get_by_label("Your name").fill("Ann")
    press(opened.value, "Allow")
    expect(opened.value.locator("body")).to_contain_text("Your wallet is connected.")
    opened.value.close()
    expect(page.locator(".assistant").last).to_have_text("Order C3 was refunded to the wallet of Ann.")

    say(page, "Refund order D4")
    press(page, "Decline")
    expect(page.locator(".assistant").last).to_have_text("The user denied this call.")


def test_stop_ends_the_turn_and_its_call_and_the_chat_goes_on(page):
    say(page, "Refund order B2")
    expect(page.locator(".tool")).to_contain_text("awaits your confirmation")
    press(page, "Stop")
    for _ in range(2):
        expect(page.locator(".notice")).to_have_text("You stopped the answer.")
        expect(page.locator(".tool")).to_contain_text("cancelled")
        expect(page.get_by_role("button", name="Stop")).to_be_disabled()
        page.reload()
    say(page, "Where is order A1?")
    expect(page.locator(".assistant").last).to_have_text(ANSWER)


def test_lines_keep_their_breaks_and_directions_and_a_reader_is_not_pulled_down(page):
    page.get_by_label("Message").fill(f"{HEBREW} A1!" + "\nmore" * 40)
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("end")
    page.keyboard.press("Enter")
    words = page.locator(".user p")
    expect(words).to_have_js_property("textContent", f"{HEBREW} A1!" + "\nmore" * 40 + "\nend")
    first, mark = words.evaluate(
        """p => [0, 7].map(at => { const range = new Range();
            range.setStart(p.firstChild, at); range.setEnd(p.firstChild, at + 1);
            return range.getBoundingClientRect().x })"""
    )
    assert first > mark
    page.locator("main").evaluate("main => main.scrollTop = 0")
    expect(page.locator(".assistant").last).to_have_text(ANSWER)
    expect(page.locator("main")).to_have_js_property("scrollTop", 0)


def test_attachments_are_shown_and_belong_to_their_chat(shop, page):
    Image.new("RGB", (40, 30)).save(photo := io.BytesIO(), "png")
    files = [("box.png", "image/png", photo.getvalue()), ("<b>é.html", "text/html", b"<script>alert(1)</script>")]
    page.locator("[type=file]").set_input_files([{"name": n, "mimeType": t, "buffer": b} for n, t, b in files])
    say(page, '{"file_id": broken}')
    for _ in range(2):
        expect(page.locator(".user p")).to_have_text('{"file_id": broken}')
        expect(page.get_by_alt_text("box.png")).to_have_js_property("naturalWidth", 40)
        page.reload()
    with page.expect_download() as download:
        page.get_by_role("link", name="<b>é.html").click()
    assert Path(download.value.path()).read_bytes() == files[1][2]
    other = re.sub("chats/[^/]+", f"chats/{'0' * 32}", page.get_by_alt_text("box.png").get_attribute("src"))
    assert httpx.get(f"http://127.0.0.1:{shop.port}/{other}").status_code == 404


def test_a_refused_message_stays_with_its_reason(shop, page):
    page.locator("[type=file]").set_input_files({"name": "film.mp4", "mimeType": "video/mp4", "buffer": bytes(9 << 20)})
    say(page, "Look at this")
    expect(page.locator(".refused")).to_contain_text("Not sent. It is too large.")
    page.reload()
    press(page, "Edit")
    press(page, "Remove film.mp4")
    press(page, "Send")
    expect(page.locator(".user")).to_have_text("Look at this")
    with shop.pool.sync_client("chat") as client:
        client.run(str(UUID(page.url[-32:]))).cancel()
    say(page, "And this")
    expect(page.locator(".refused")).to_contain_text(re.compile("And this.*was cancelled"))
    page.reload()
    expect(page.locator(".refused")).to_contain_text("And this")


def test_eight_tabs_work_and_each_link_leads_to_its_own_chat(shop, page):
    say(page, "First")
    first, tabs = page.url, []
    for _ in range(7):
        with page.expect_popup() as opened:
            page.evaluate("url => void open(url)", shop.url)
        tabs.append(opened.value)
        expect(tabs[-1].get_by_role("status")).to_be_empty()
    say(tabs[0], "Second")
    expect(tabs[0].locator(".assistant")).to_contain_text("Never mind")
    tabs[0].goto(first)
    say(tabs[0], "Third")
    expect(page.locator(".user")).to_have_text(["First", "Third"])
    for tab in tabs:
        tab.close()
