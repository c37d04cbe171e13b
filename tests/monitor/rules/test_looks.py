"""Every page can be read on a phone, and in both themes."""

import pytest

from planner_client import Agent
from planner_client.models import Scripted
from tests.support.processes import wait_for

from .support import failures, refunds

# The texts whose contrast with what lies behind them is under 4.5 to 1. A canvas does the mixing of colours.
FAINT = """() => {
    const canvas = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const paint = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => v / 255)
            .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (e) => { if (e) { behind(e.parentElement); return paint(getComputedStyle(e).backgroundColor) } };
    return [...document.querySelectorAll("#pool *, .pool-count")]
        .filter(e => e.checkVisibility() && !e.closest("[aria-disabled=true], option"))
        .filter(e => [...e.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
        .map(e => [e.textContent.trim().slice(0, 30), behind(e) / paint(getComputedStyle(e).color)])
        .filter(([, ratio]) => ratio < 4.5 && ratio > 1 / 4.5);
}"""


@pytest.fixture
def phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    yield
    page.set_viewport_size({"width": 1280, "height": 720})


def test_nothing_is_wider_than_a_phone_or_faint_in_either_theme(site, page, phone):
    (failed,), (waiting,) = failures(site, 1, "Narrow" * 40), refunds(site, "narrow" * 40, 1)
    site.client.run("narrow", tenant="acme").start(Agent(Scripted("Narrow" * 40)), "Go")
    site.operator.set_budget("narrow" * 20, calls=0, per="month")
    wait_for(lambda: site.operator.usage(tenant="acme"))
    faint, usage = [], ("usage", "usage?tenant=acme")
    paths = ("", "approvals", "failed", "failed/failed/ship", "search", "runs", "tools", "tools/scarce", "waiting")
    for path in (*paths, f"actions/{failed}", f"actions/{waiting}", "runs/tester/narrow", *usage):
        page.goto(f"{site.url}/pool/{path}")
        edges = page.locator("#pool :is(a, button, p)").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
        assert max(edge["right"] for edge in edges) <= 360, path
        for theme in ("dark", "light"):
            page.evaluate("theme => document.documentElement.dataset.bsTheme = theme", theme)
            faint += [(path, theme, *found) for found in page.evaluate(FAINT)]
    assert not faint, faint
