"""A stored call's large values, which are in the file store while its input holds their references."""

from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar

from planner_client.core import codec
from planner_client.core.calls import Arguments
from planner_client.core.files import is_stowed
from planner_client.core.wire import Input
from planner_client.files.file_store import MOST_STOWED, FileStore, NoSuchFile, Owner, may_refer
from planner_client.judging.schemas import parse_arguments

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


async def written_out(files: FileStore, action: Record, arguments: Arguments) -> Arguments:
    """A person's arguments for the action, with each large value in place of the reference that stood for it.

    A record shows a reference to a masked copy, so only the value tells whether it may run.
    """
    try:
        typed = parse_arguments(arguments, MOST_STOWED) if isinstance(arguments, str) else arguments
    except codec.NotJSON:  # whoever reads them next says what is wrong
        return arguments
    if not (isinstance(typed, dict) and any(map(is_stowed, typed.values()))):
        return arguments
    whole = copy(typed)  # of the same class, which says how to read it
    whole.update({name: await files.unstowed(value, owner_of(action)) for name, value in typed.items()})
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
