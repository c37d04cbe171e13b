"""What mounts share. A mount adds many tools that somebody else has named and described."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from planner_client.core import codec
from planner_client.core.errors import ConfigError, did_you_mean

from ..tools.limits import Limit
from ..tools.options import ToolOptions
from ..tools.tool import Tool

LONGEST_NAME = 128
LONGEST_DESCRIPTION = 20_000
MAX_SCHEMA_BYTES = 256 << 10


def check_options(options: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    for option in options.keys() - known.keys():
        raise ConfigError(f"There is no option {option!r}.{did_you_mean(option, known)}")
    if options.keys() & {"name", "description"}:
        raise ConfigError("name and description belong to one tool. Give them in overrides=.")
    if any("account" in own for own in options.get("overrides", {}).values()):
        raise ConfigError("An account is for a whole server, and not for overrides=.")


def for_each_tool(limit: str, options: Mapping[str, Any]) -> Any:
    """The options that all of a mount's tools have, with one limit of this name that counts them together."""
    common: Any = {name: value for name, value in options.items() if name in ToolOptions.__annotations__}
    together = {name: common.pop(name) for name in ("rate", "concurrency", "pace") if name in common}
    shared = [Limit(as_name(limit), **together)] if together else []
    return {**common, "limits": [*_many(common.get("limits", ())), *shared]}


def overridden(common: Any, own: ToolOptions) -> Any:
    """A tool's own options replace the common ones, but its limits come on top of those."""
    return {**common, **own, "limits": [*common["limits"], *_many(own.get("limits", ()))]}


def _many(limits: Limit | Sequence[Limit]) -> Sequence[Limit]:
    return [limits] if isinstance(limits, Limit) else limits


def tool_names(prefix: str, tools: list[str]) -> dict[str, str]:
    """The pool's name for each tool. None depends on the list's order, or two workers could mean different tools."""
    names = {tool: as_name(prefix + tool) for tool in tools}
    uses = Counter(names.values())
    for tool, name in names.items():
        if len(name) > LONGEST_NAME or (uses[name] > 1 and as_name(tool) != tool):
            names[tool] = f"{name[: LONGEST_NAME - 9]}_{codec.digest(tool)[:8]}"
    return names


def as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)


def schema_fault(schema: dict[str, Any], called: str) -> str | None:
    """Why no tool can have this schema, if that is so. `called` is what its author knows it as."""
    try:
        codec.encode(schema, most=MAX_SCHEMA_BYTES)
        Tool(print, {"name": "trial"}, schema)
    except codec.NotJSON as error:
        return f"Its {called} {error}."
    except ConfigError as error:
        return codec.clean(str(error), 500)
    except Exception as error:  # whatever a stranger's schema does to the code that reads it
        return f"Its {called} cannot be read: {type(error).__name__}."
    return None
