"""A stored call's large values, which are in the file store while its input holds their references."""

from collections.abc import Callable
from typing import Any, TypeVar

from planner_client.core import codec
from planner_client.core.files import is_stowed
from planner_client.core.wire import Input
from planner_client.files.file_store import FileStore, NoSuchFile, Owner, may_refer

from .record import Record, run_specs

Verdict = TypeVar("Verdict")


def owner_of(action: Record) -> Owner:
    return Owner(action["planner"], action.get("tenant"), run_specs(action))


def has_stowed(given: Input) -> bool:
    return any(map(is_stowed, given["arguments"].values())) or is_stowed(given.get("undone", given.get("output")))


async def unstowed(files: FileStore, action: Record, given: Input) -> Input:
    if not has_stowed(given):
        return given
    owner = owner_of(action)
    arguments = {name: await files.unstowed(value, owner) for name, value in given["arguments"].items()}
    whole: Input = {**given, "arguments": arguments}
    if "undone" in given:
        whole["undone"] = await files.unstowed(given["undone"], owner)
    if "output" in given:
        whole["output"] = await files.unstowed(given["output"], owner)
    return whole


async def judged(files: FileStore, action: Record, given: Input, judge: Callable[[Input], Verdict]) -> Verdict:
    """Has a call judged with its large values. If the verdict rewrites its input, they stay out of that."""
    whole = await unstowed(files, action, given)
    verdict: Any = judge(whole)
    large = {name: value for name, value in given["arguments"].items() if is_stowed(value)}
    for text in [text for text in ("input", "shown_input") if large and text in (verdict or ())]:
        rewritten = codec.loads(verdict[text])
        for arguments in (rewritten["arguments"], rewritten.get("submitted", {})):
            for name in large.keys() & arguments.keys():
                if arguments[name] == whole["arguments"][name]:
                    arguments[name] = large[name]
                elif text == "shown_input" and len(codec.dumps(arguments[name])) > codec.MAX_BYTES:
                    arguments[name] = codec.MASK
        verdict[text] = codec.dumps(rewritten)
    if may_refer(new_input := (verdict or {}).get("input", "")):  # an approver may have named another file
        _, missing = await files.keep_all(codec.loads(new_input), {}, {"action": action["id"]}, owner_of(action))
        if missing and "changed" in verdict:
            raise NoSuchFile(missing[0])
    return verdict  # type: ignore[no-any-return]
