"""Chromium, and what a person does in it."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the first costs least
# Emulating a GPU, starting a process for each page and drawing every pixel would cost more than all the servers.
_THRIFT = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--renderer-process-limit=1",
    "--force-device-scale-factor=0.5",
]


@contextmanager
def open_browser(*flags):
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        assert program, "These tests need chromium on the PATH."
        browser = playwright.chromium.launch(
            executable_path=program, chromium_sandbox=os.geteuid() != 0, args=[*_THRIFT, *flags]
        )
        expect.set_options(timeout=30_000)
        yield browser
        browser.close()


@contextmanager
def open_tab(browser, origins, **options):
    """Gives a page, and a list that collects script errors, alerts, broken assets and requests to anywhere else."""
    page, faults = browser.new_page(reduced_motion="reduce", device_scale_factor=0.5, **options), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda box: (faults.append(box.message), box.accept()))
    page.on("request", lambda request: request.url.startswith(origins) or faults.append(request.url))
    page.on("response", lambda reply: "/static/" in reply.url and reply.status >= 400 and faults.append(reply.url))
    yield page, faults
    page.goto("about:blank")
    page.context.close()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, question, reason=""):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(question)
    dialog.get_by_label("Reason").fill(reason)
    dialog.locator("[value=yes]").click()
    page.mouse.move(0, 0)


def refresh(page):
    """Spares the wait for the page's next update."""
    page.evaluate("import(new URL('live.js', document.querySelector('[type=module]').src)).then(m => m.refresh())")


def post(page, path, **fields):
    """The status and text of a change that is sent as the page would, but without its buttons."""
    return page.evaluate(
        """async ([path, fields]) => {
            const headers = { "X-XSRFToken": document.getElementById("pool").dataset.token };
            const reply = await fetch(path, { method: "POST", headers, body: new URLSearchParams(fields) });
            return [reply.status, await reply.text()] }""",
        [path, fields],
    )


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def through_all_pages(page, path, selector, attribute="id"):
    """Follows a list's links to its end. The browser parses each page, and is spared drawing it."""
    return page.evaluate(
        """async ([path, selector, name]) => {
            const found = [];
            while (path) {
                const reply = await fetch(path);
                if (!reply.ok) throw new Error(`${path} answers ${reply.status}`);
                const whole = new DOMParser().parseFromString(await reply.text(), "text/html");
                for (const element of whole.querySelectorAll(selector)) found.push(element[name]);
                path = [...whole.links].find((link) => link.textContent === "Next page")?.getAttribute("href");
            }
            return found }""",
        [path, selector, attribute],
    )
