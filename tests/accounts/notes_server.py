"""An MCP server that takes the provider's tokens. At /open/mcp it lists its tools to anybody."""

import json
import sys
from contextvars import ContextVar

import httpx
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from starlette.responses import JSONResponse, Response

PORT, PROVIDER = int(sys.argv[1]), sys.argv[2]
URL = f"http://127.0.0.1:{PORT}"
NEEDS = {"read": "notes", "write": "notes.write"}
caller = ContextVar("caller")


async def list_tools(request, params):
    return types.ListToolsResult(tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in NEEDS])


async def call_tool(request, params):
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(caller.get()))])


notes = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
provider = httpx.AsyncClient(base_url=PROVIDER)


async def obstacle(path, headers):
    if path.startswith("/.well-known/oauth-protected-resource"):
        return JSONResponse(
            {"resource": URL, "authorization_servers": [f"{PROVIDER}/oauth"], "scopes_supported": ["notes"]}
        )
    token, needed = headers.get("authorization", ""), NEEDS.get(headers.get("mcp-name"))
    if not needed and (path == "/open/mcp" or token == "Bearer the-operators-token"):
        return None
    granted = (await provider.get("/me", headers={"Authorization": token})).json()
    if granted.get("audience") != URL:
        return Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
    if needed and needed not in granted["scope"].split():
        return Response(
            status_code=403, headers={"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{needed}"'}
        )
    caller.set({**granted, "token": token, "key": headers.get("x-api-key")})


async def app(scope, receive, send):
    headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
    answer = scope["type"] == "http" and await obstacle(scope["path"], headers)
    await (answer or notes)({**scope, "path": "/mcp", "raw_path": b"/mcp"}, receive, send)


uvicorn.run(app, host="127.0.0.1", port=PORT, access_log=False)
