"""A real authorization server on loopback. `.ci/api-programs` installs the library that provider.mjs runs."""

import shutil
from pathlib import Path

import httpx

from executor_pool import Account
from executor_pool.local.servers import free_port, is_listening

from ..support.processes import wait_for

LIBRARY = shutil.which("oidc-provider")
_TLS = httpx.create_ssl_context()  # or each client would load the certificates


def diary_at(url, redirect_url, **changes):
    urls = {"authorize_url": f"{url}/oauth/auth", "token_url": f"{url}/oauth/token", "redirect_url": redirect_url}
    return Account(
        "diary", **{"client_id": "app", "client_secret": "the app's secret", "scopes": "events"} | urls | changes
    )


class Provider:
    def __init__(self, pool, redirect_url, seconds=3600):
        self.port, self.redirect_url = free_port(), redirect_url
        self.url = f"http://127.0.0.1:{self.port}"
        script = Path(__file__).with_name("provider.mjs")
        process = pool.start("node", script, Path(LIBRARY).resolve(), self.port, redirect_url, seconds)
        wait_for(lambda: is_listening(self.port) or not process.alive)
        assert process.alive, process.log

    def control(self, **request):
        """Changes the settings that provider.mjs lists. Returns its counts for each user."""
        return httpx.post(f"{self.url}/control", json=request, verify=_TLS, timeout=60).json()

    def consent(self, link, name, **form):
        """Does what a browser would. Returns the URL that the provider sends it back to."""
        with httpx.Client(verify=_TLS, timeout=60) as browser:
            page = browser.get(link, follow_redirects=True)
            assert page.is_success, page.text
            reply = browser.post(page.url, data={"name": name, **form})
            return browser.get(reply.headers["location"]).headers["location"]
