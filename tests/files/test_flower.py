"""Flower shows pictures and offers downloads, and runs no file's markup."""

from pathlib import Path

import httpx
from playwright.sync_api import expect

from planner_client import File, Image
from tests.monitor.browser import confirm, open_browser, open_tab, press
from tests.monitor.support import address_of, start_flower

from .tools import picture

SCRIPT = b'<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'


def test_an_actions_page_has_its_files_and_a_large_call_can_be_changed(stored):
    flower = start_flower(stored)
    files = [Image(picture(), "image/png"), Image(SCRIPT, "image/svg+xml"), File(SCRIPT, '"><img src=x>.html')]
    with stored.sync_client() as client:
        result = client.call("echo", {"value": [*files, Image(SCRIPT, "image/png")]}, tenant="acme")
        other = client.call("screenshot", {"color": "blue"}, tenant="acme").output["shot"]
        large = client.submit("publish", {"title": "Draft", "text": "x" * 400_000})
    url = f"{address_of(flower)}/pool/actions/{result.id}"
    with open_browser() as browser, open_tab(browser, url.partition("/pool/")[0]) as (page, faults):
        page.goto(url)
        expect(page.locator("main img")).to_have_count(4)
        expect(page.locator("main img").first).to_have_js_property("naturalWidth", 40)
        with page.expect_download() as download:
            page.get_by_role("link", name="image.svg").last.click()
        assert Path(download.value.path()).read_bytes() == SCRIPT
        page.goto(f"{url}/files/{result.output[3]['file_id']}")
        page.goto(url.replace(result.id, large.id))
        page.get_by_label("Change the arguments").check()
        page.get_by_label("Changed arguments").evaluate("box => box.value = box.value.replace('Draft', 'Final')")
        press(page, "Approve")
        expect(page.get_by_role("dialog").locator("li")).to_have_text(['title: "Draft" → "Final"'])
        confirm(page, "with these changes?")
        expect(page.locator("#output")).to_have_text("400000")
        expect(page.locator("#changes p")).to_have_text(['title: "Draft" → "Final"'])
        assert not faults
    for file in result.output[1:3]:
        headers = httpx.get(f"{url}/files/{file['file_id']}").headers
        assert (headers["content-type"], headers["content-disposition"][:10]) == (
            "application/octet-stream",
            "attachment",
        )
    assert httpx.get(f"{url}/files/{other['file_id']}").status_code == 404
    flower.stop()
