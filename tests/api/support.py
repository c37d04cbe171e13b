import re

import httpx

from ..support.processes import CLI

POLICY = '[approvers]\nfinance = ["on-call"]\n[planners.reader]\nread_only = true\n[planners."*"]\ntools = ["*"]\n'


def token(name):
    return f"{name}-{'0' * 24}"


TOKENS = f"""
[tokens]
support = "{token("support")}"
billing = "{token("billing")}"
reader = "{token("reader")}"
fuzzer = "{token("fuzzer")}"
shop = [
  {{ token = "{token("acme")}", tenants = ["acme"] }},
  {{ token = "{token("globex")}", tenants = ["globex"] }},
  {{ token = "{token("both")}", tenants = ["acme", "globex"] }},
  "{token("shop")}",
]
[approvers]
on-call = "{token("on-call")}"
acme-desk = {{ token = "{token("acme-desk")}", tenants = ["acme", "initech"] }}
[operators]
accounts = "{token("accounts")}"
acme-accounts = {{ token = "{token("acme-accounts")}", tenants = ["acme"] }}
"""


def serve(pool, *flags, **settings):
    (tokens := pool.folder / f"tokens-{len(pool.processes)}.toml").write_text(TOKENS)
    server = pool.start(*CLI, "api", "--port", 0, "--tokens", tokens, *flags, **settings)
    return server, re.search(r"http://127.0.0.1:\d+", server.wait_for_log("openapi.json").log)[0]


class Caller:
    """One token's requests. Each asserts its status, and gives its JSON."""

    def __init__(self, http: httpx.AsyncClient, url, name):
        self._http, self._url, self._headers = http, url, {"Authorization": f"Bearer {token(name)}"}

    async def send(self, method, path, expect=200, headers=None, **options):
        headers = {**self._headers, **(headers or {})}
        self.response = response = await self._http.request(method, self._url + path, headers=headers, **options)
        assert response.status_code == expect, response.text
        if expect != 200:
            assert (response.headers["content-type"], response.json()["status"]) == ("application/problem+json", expect)
        return response.json()

    async def get(self, path, expect=200, **query):
        return await self.send("GET", path, expect, params=query)

    async def put(self, path, expect=200, **body):
        return await self.send("PUT", path, expect, json=body)

    async def post(self, path, expect=200, **body):
        return await self.send("POST", path, expect, json=body or None)

    async def call(self, tool, arguments, expect=200, key=None, **options):
        body = {"tool": tool, "arguments": arguments, **options}
        return await self.send("POST", "/v1/calls", expect, key and {"Idempotency-Key": key}, json=body)
