import pytest

from .browser import open_browser


@pytest.fixture(scope="module")
def browser():
    """No async test can run while it is open, since Playwright keeps an event loop running."""
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(tab):
    """A module has one `tab`: a new one compiles Flower's scripts again, and closing one as it reloads can hang."""
    page, faults = tab
    faults.clear()
    page.mouse.move(0, 0)
    yield page
    assert page.locator("main img, main script").count() == 0
    assert not faults
