"""A server's list of tools, read so that one odd tool costs only itself."""

from dataclasses import dataclass, field
from typing import Any, Self

import mcp_types as types
from mcp import Client, MCPError
from mcp.client import MCPMessage, SendNext
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from planner_client.core import codec
from planner_client.core.masking import Secrets

from ._mounts import schema_fault

_MOST_TOOLS = 2000
_USED = ("name", "title", "description", "inputSchema", "annotations", "execution")


@dataclass
class Listing:
    tools: dict[str, types.Tool] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """Why each of the other tools cannot be mounted."""
    needs_login: bool = False
    """The server lists its tools to each user alone."""

    def as_text(self, origin: str) -> str:
        tools = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in self.tools.values()]
        return codec.dumps({"origin": origin, "tools": tools, "faults": self.faults, "needs_login": self.needs_login})

    @classmethod
    def from_text(cls, text: bytes | None, origin: str) -> Self | None:
        """None if it came from another command or URL."""
        if not text or (kept := codec.loads(text))["origin"] != origin:
            return None
        tools = {tool["name"]: types.Tool.model_validate(tool) for tool in kept["tools"]}
        return cls(tools, kept["faults"], kept.get("needs_login", False))

    def masked(self, secrets: Secrets) -> "Listing":
        """Without the credentials that a server has put in its descriptions and schemas."""
        parts = ("title", "description", "input_schema")
        tools = {
            name: tool.model_copy(update={part: secrets.mask_value(getattr(tool, part)) for part in parts})
            for name, tool in self.tools.items()
        }
        return Listing(tools, secrets.mask_value(self.faults))

    async def read(self, client: Client) -> None:
        """The client must have `screen` as its middleware."""
        cursor, cursors = None, set[str | None]()
        while cursor not in cursors:  # some servers give their last cursor again
            cursors.add(cursor)
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and error.code == types.INVALID_PARAMS:  # this server ends its list with it
                    break
                raise
            for tool in page.tools:
                if self.tools.setdefault(tool.name, tool) != tool:
                    self.faults[tool.name] = "The server lists two different tools under this name."
            if len(self.tools) + len(self.faults) > _MOST_TOOLS:
                raise ConnectionError(f"it lists more than {_MOST_TOOLS} tools")
            cursor = page.next_cursor
        self.tools = {name: tool for name, tool in self.tools.items() if name not in self.faults}

    async def screen(self, message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        """Takes the odd tools out of a page before the SDK sees it, which would refuse the whole page."""
        page = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        fit, version = [], message.context.protocol_version
        validate_server_result("tools/list", version, {**page, "tools": []})  # the page's own fault is no tool's
        for entry in page["tools"]:
            tool = _used_part(entry) if isinstance(entry, dict) else {}
            if fault := _fault(tool, page, version):
                self.faults[str(tool.get("name", ""))] = fault
            else:
                fit.append(tool)
        return {**page, "tools": fit}


def _used_part(entry: dict[str, Any]) -> dict[str, Any]:
    """A fault in what the pool never reads, such as `outputSchema`, costs nothing."""
    tool = {name: entry[name] for name in _USED if entry.get(name) is not None}
    if isinstance(tool.get("inputSchema"), dict):
        tool["inputSchema"] = {"type": "object", **tool["inputSchema"]}
    return tool


def _fault(tool: dict[str, Any], page: dict[str, Any], version: str) -> str | None:
    try:
        validate_server_result("tools/list", version, {**page, "tools": [tool]})
        types.Tool.model_validate(tool, by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])).removeprefix("tools.0.")
        return f"Its {codec.clean(place, 200)} is not as MCP asks: {first['msg']}."
    if not tool["name"]:
        return "It has no name."
    if isinstance(execution := tool.get("execution"), dict) and execution.get("taskSupport") == "required":
        return "It must be called as an MCP task, which the pool does not do."
    return schema_fault(tool["inputSchema"], "inputSchema")
