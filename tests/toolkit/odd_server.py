"""An MCP server on no SDK, which lists the pages of a JSON file by cursor. A call answers with its `reply` argument."""

import json
import sys
from pathlib import Path

pages = json.loads(Path(sys.argv[1]).read_text())
for request in map(json.loads, sys.stdin):
    params = request.get("params") or {}
    match request.get("method"):
        case "initialize":
            about = {"name": "odd", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            page = pages.get(params.get("cursor", "first"))
            reply = {"result": page} if page else {"error": {"code": -32602, "message": "No such cursor."}}
        case "tools/call":
            text = " ".join([params["name"], *sys.argv[2:]])
            reply = params["arguments"].get("reply", {"result": {"content": [{"type": "text", "text": text}]}})
        case _:
            reply = {"error": {"code": -32601, "message": "No such method."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
