"""What an attempt adds to its run's past, where rules ask about that."""

from collections.abc import Mapping
from typing import Any

from planner_client.core import codec
from planner_client.core.files import ids_in
from planner_client.judging.digests import digests_for

from ..ledger.work import Seen
from ..tools.memory import MemoryChange
from ..tools.tool import Tool


def returned(tool: Tool, arguments: dict[str, Any], output: str, salt: str) -> Seen:
    if tool.spec.program is not None:  # the model has written whatever a program returns
        return {"returned": {"values": ""}}
    values, has_more = digests_for(salt).returned(codec.loads(output), arguments)
    seen: Seen = {"returned": {"values": values}}
    if has_more:
        seen["returned"]["has_more"] = True
    if tool.takes_files and ids_in(arguments):
        seen["returned"]["of_file"] = True
    return seen


def remembered(arguments: dict[str, Any], changes: Mapping[str, MemoryChange], salt: str) -> Seen:
    """Even a read can put its arguments in the run's memory, for another tool to give back."""
    digests = digests_for(salt)
    values = (codec.loads(change["value"]) for change in changes.values() if change["value"])
    return {"given": digests.given(arguments.values()), "remembered": digests.given([*changes, *values])}
