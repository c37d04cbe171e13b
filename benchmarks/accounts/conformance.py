"""A client for the MCP conformance suite, which needs Node.js 22:

    npx @modelcontextprotocol/conformance client --suite auth --command "python -m benchmarks.accounts.conformance"

It mounts the scenario's server in a pool, calls its tools for a user, and follows every link as that user would.
"""

import json
import os
import sys
import time

import httpx

from executor_pool import Account, Registry, toolkit
from executor_pool.testing import LocalPool
from planner_client import Result, SyncClient

_DOCUMENT = "https://conformance-test.local/client-metadata.json"  # the id that the scenario expects; nobody fetches it


def _call(app: SyncClient, tool: str, arguments: dict[str, object]) -> Result:
    handle = app.submit(tool, arguments, user="ann")
    while not (state := handle.state()).status.ended:
        if state.connect_url:  # the suite's providers consent at once
            app.connect(httpx.get(state.connect_url).headers["location"], user="ann")
        time.sleep(0.02)
    return handle.result()


def main(url: str) -> None:
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    client_id = _DOCUMENT if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd" else given.get("client_id")
    secret = given.get("client_secret")
    account = Account("it", redirect_url="http://localhost/connected", client_id=client_id, client_secret=secret)
    toolkit.mount_mcp(registry := Registry(), "it", url=url, account=account)
    with LocalPool(registry) as pool:
        app = pool.sync_client()
        calls = [(spec.name, {}) for spec in app.catalog()]
        if ("it_list_tools", {}) in calls:
            listed = _call(app, "it_list_tools", {}).unwrap()
            calls = [("it_call_tool", {"name": tool["name"], "arguments": {}}) for tool in listed]
        for tool, arguments in calls:
            print(_call(app, tool, arguments).unwrap())


if __name__ == "__main__":
    main(sys.argv[-1])
