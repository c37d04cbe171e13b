"""An MCP server to mount, on the official SDK: stdio, or streamable HTTP on the port given."""

import os
import sys

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tests.support.effects import hold_async, record

READ = types.ToolAnnotations(read_only_hint=True)
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
HINTS = {"echo": READ, "look": READ, "add note": None, "save": None, "fail": None, "picture": READ}


async def list_tools(request, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [types.Tool(name=name, input_schema=SCHEMA, annotations=hints) for name, hints in HINTS.items()]
    return types.ListToolsResult(tools=tools[start : start + 4], next_cursor=None if start else "4")


async def call_tool(request, params):
    text = params.arguments["text"]
    if params.name in ("look", "save"):
        record(text, tool=params.name, key=request.meta["executor-pool/key"])
        await request.session.report_progress(1, 2, "half")
        try:
            await hold_async(text)
        except anyio.get_cancelled_exc_class():
            record(f"{text}-cancelled")
            raise
    if params.name == "picture":
        return types.CallToolResult(content=[types.ImageContent(data=text, mime_type="image/png")])
    facts = {"given": os.environ.get("GIVEN"), "redis": os.environ.get("EXECUTOR_POOL_REDIS_URL")}
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=facts if params.name == "add note" else None,
        is_error=params.name == "fail",
    )


server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def guarded(app):
    """Wants a token, answers 429 to the first call of `picture`, and with OLD speaks only the handshake era."""
    from starlette.responses import Response

    throttle = [Response(status_code=429, headers={"Retry-After": "0.01"})]

    async def guard(scope, receive, send):
        headers, handler = dict(scope.get("headers", ())), app
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer notes-token":
            handler = Response(status_code=401)
        elif "OLD" in os.environ and headers.get(b"mcp-method") == b"server/discover":
            handler = Response(status_code=400)
        elif headers.get(b"mcp-name") == b"picture" and throttle:
            handler = throttle.pop()
        await handler(scope, receive, send)

    return guard


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        uvicorn.run(guarded(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
    else:
        anyio.run(serve_stdio)
