import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from planner_client import Refused

from .provider import LIBRARY, Provider

KEY = "0123456789abcdef" * 4


@pytest.fixture(scope="module")
def site(module_pool):
    """A provider, and an app whose page calls `connect` for whoever is `logged_in`."""
    if not LIBRARY:
        pytest.skip("needs oidc-provider, which .ci/api-programs installs")

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                said = f"Connected {site.app.connect(site.url + self.path, user=site.logged_in)}"
            except Refused as error:
                said = str(error)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<link rel="icon" href="data:,"><p>{said}'.encode())

    with HTTPServer(("127.0.0.1", 0), Page) as server, module_pool.sync_client() as app:
        site = SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", app=app, pool=module_pool)
        site.provider = Provider(module_pool, f"{site.url}/connected")
        module_pool.env |= {"PROVIDER_URL": site.provider.url, "REDIRECT_URL": site.provider.redirect_url}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()
