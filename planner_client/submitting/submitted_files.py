"""Stores the files and the large values of a call's arguments before the call is submitted."""

from typing import Any

from ..core import codec
from ..core.files import File, gathered, identify, is_stowed, reference_to, with_references
from ..core.wire import Fault
from ..files.file_store import MOST_STOWED, STOW_FROM, FileStore, NoSuchFile, Owner, may_refer
from ..judging.catalog import ToolSpec
from ..judging.schemas import parse_arguments
from ..judging.secrets import masked
from ..judging.submission import Submission

_MOST_VALUES = 16


async def store_files(
    files: FileStore, submission: Submission, spec: ToolSpec | None, text: str, new: dict[str, File]
) -> None:
    """Leaves the submission with true references in its arguments, or with a `fault` that rejects it.

    `text` is its input as first written, and `new` are the files that were gathered then.
    """
    owner = Owner(submission.planner, submission.call.tenant, submission.runs)
    holder, has_store = {"action": submission.id}, bool(await files.url())
    if not (has_store or may_refer(text)):
        return
    submission.most_bytes = MOST_STOWED if has_store else codec.MAX_BYTES
    arguments: Any = None
    fault, submission.fault = submission.fault, None
    try:
        arguments = _arguments(submission, text, new)
        if spec and isinstance(arguments, dict):
            # A replay brings the arguments as they were stored.
            for name in [name for name, value in arguments.items() if is_stowed(value)]:
                arguments[name] = await files.unstowed(arguments[name], owner)
            submission.holds_files = True
            arguments, missing = await files.keep_all(spec.parsed.schema.check(arguments)[0], new, holder, owner)
            if missing:
                raise NoSuchFile(missing[0])
            if has_store:
                await _stow(files, submission, arguments, masked(spec, arguments, submission.secrets), owner)
        elif fault:  # without it, the arguments that are dropped would pass for none
            arguments, submission.fault = None, fault
    except codec.NotJSON as error:
        submission.refuse(error)
        arguments = None
    except NoSuchFile as error:
        message = f"{error} Give the file_id of a file in an earlier result or message."
        submission.fault = Fault(code="invalid_arguments", message=message)
        if len(codec.dumps(arguments)) > codec.MAX_BYTES:
            arguments = None
    submission.replace_arguments(arguments)


def identified(arguments: Any, secrets: list[str] | None = None) -> Any:
    """Arguments as JSON, to make a key of: each new file has its true reference. Raises `codec.NotJSON`."""
    new: dict[str, File] = {}
    parsed = _parsed(arguments, MOST_STOWED, new, secrets)
    true = {stand_in: reference_to(file, identify(file)) for stand_in, file in new.items()}
    return with_references(parsed, lambda reference: true.get(reference["file_id"], reference)) if new else parsed


def _arguments(submission: Submission, text: str, new: dict[str, File]) -> Any:
    if not submission.is_too_large:
        return codec.loads(text)["arguments"]
    return _parsed(submission.call.arguments, submission.most_bytes, new, submission.secrets)


def _parsed(arguments: Any, most: int, new: dict[str, File], secrets: list[str] | None) -> Any:
    token = gathered.set(new)
    try:
        return parse_arguments(arguments, most, secrets)
    finally:
        gathered.reset(token)


async def _stow(
    files: FileStore, submission: Submission, arguments: dict[str, Any], shown: dict[str, Any], owner: Owner
) -> None:
    """The largest arguments go, so that approvers and searches still see the others."""
    sizes = {name: len(codec.dumps(value).encode()) for name, value in arguments.items()}
    left, chosen = len(codec.dumps(arguments).encode()), []
    for name in sorted(sizes, key=lambda name: (-sizes[name], name))[:_MOST_VALUES]:
        if left >= STOW_FROM and sizes[name] >= STOW_FROM // _MOST_VALUES:
            chosen.append(name)
            left -= sizes[name]
    if left > codec.MAX_BYTES:
        raise codec.TooLarge(f"would take over {codec.MAX_BYTES:,} bytes beside the {_MOST_VALUES} largest of them")
    holder = {"action": submission.id}
    for name in chosen:
        reference = await files.stowed(codec.dumps(arguments[name]), name, holder, owner)
        submission.stowed[name] = reference
        if shown[name] == arguments[name]:
            submission.shown_stowed[name] = reference
        elif shown[name] != codec.MASK:
            submission.shown_stowed[name] = await files.stowed(codec.dumps(shown[name]), name, holder, owner)
