"""Says how an attempt ended. What follows from that is the ledger's decision, in outcomes.lua."""

import math
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from tenacity import RetryCallState, Retrying, wait_random_exponential

from planner_client.core import codec
from planner_client.core.files import File, gathered, with_references
from planner_client.judging.submission import invalid_arguments

from ..tools.signals import (
    ApprovalNeeded,
    CredentialRefused,
    Deferred,
    OutcomeUnknown,
    RetryLater,
    ToolError,
    Unreachable,
    WaitsForCalls,
)
from ..tools.signature import InvalidArguments
from ..tools.tool import Tool
from .salvage import salvaged

_RUNNERS = ("executor_pool.worker.", "executor_pool.tools.", "concurrent.futures.")
_CODE_ATTRIBUTES = ("status_code", "http_status", "code", "error.decline_code")
_WRITE_HINT = (
    "This tool is a write, so the action ends unknown. If the tool is safe to repeat, give it effect='read' or "
    "'idempotent'. If this exception means that nothing happened, list it in retry_on= or raise ToolError."
)


@dataclass(slots=True)
class Outcome:
    kind: str
    code: str | None = None
    message: str = ""
    """For the model."""
    detail: str | None = None
    """For operators."""
    output: str | None = None
    push_back: RetryLater | None = None
    alone: bool = False
    """The failure says nothing of the tool's health."""
    more: dict[str, Any] | None = None
    """Further fields of its report."""
    files: dict[str, File] | None = None
    """Those of its output that have yet to be stored."""


class NotYet(BaseException):
    """The tool cannot be called yet, and `outcome` says what the call waits for."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def returned(value: Any, mask: Callable[[str], str], most: int, *, is_final: bool) -> Outcome:
    """`is_final`: the tool cannot run again for its output, so as much as possible of that is kept."""
    files: dict[str, File] = {}
    token = gathered.set(files)
    try:
        return Outcome("returned", output=codec.encode(value, most=most, nan_as_null=True), files=files)
    except codec.NotJSON as error:
        return replace(_dropped(error, mask, salvaged(value, most) if is_final else None), files=files)
    finally:
        gathered.reset(token)


def without_files(outcome: Outcome, error: codec.NotJSON, mask: Callable[[str], str]) -> Outcome:
    """For an output that could not be put in the file store. What Redis can hold of it is kept."""
    rest = with_references(codec.loads(str(outcome.output)), lambda _: None)
    return _dropped(error, mask, salvaged(rest, codec.MAX_BYTES))


def _dropped(error: codec.NotJSON, mask: Callable[[str], str], kept: str | None) -> Outcome:
    code = "output_too_large" if isinstance(error, codec.TooLarge) else "output_not_json"
    notice = codec.clean(mask(f"The call succeeded, but its output was dropped: it {error}."), 500)
    message, lost = f"The tool's output {error}.", {"output_lost": "part" if kept else "all"}
    return Outcome("bad_output", code, message, message, output=kept or codec.dumps({"notice": notice}), more=lost)


def vouches(tool: Tool, error: BaseException) -> bool:
    """Whether a tool that raises this says that it had no effect."""
    error = _unwrapped(error)
    return isinstance(
        error, (ToolError, RetryLater, CredentialRefused, ApprovalNeeded, WaitsForCalls, *tool.options.retry_on)
    ) and not isinstance(error, OutcomeUnknown | Deferred)


def raised(tool: Tool, error: BaseException, *, called: bool, in_doubt: bool) -> Outcome:
    """`called`: the tool itself began. `in_doubt`: it may have had an effect, whatever `error` says."""
    try:
        return _of_exception(tool, error, called, in_doubt)
    except Exception as fault:
        return unreadable(fault)


def no_verdict(outcome: Outcome, function: str) -> Outcome:
    """For an attempt whose outcome is not the reconcile or webhook function's own word. It settles nothing."""
    detail = outcome.detail or f"Middleware or a hook answered in its place. {outcome.message}"
    return Outcome("retry", "retries_exhausted", f"The {function} function gave no verdict.", detail)


def of_callback(outcome: Outcome) -> Outcome:
    """For a `webhook` function that raised `Deferred` or crashed. Either leaves the call as it is.

    A crash is how signature checks say no, so it is not retried.
    """
    if outcome.kind == "deferred":
        return Outcome("returned", output="null", more={"callback": "waits"})
    said = "The tool's webhook function did not accept the request."
    return Outcome("refused", "callback_refused", said, outcome.detail, more={"callback": "refused"})


def no_word_on_job(outcome: Outcome) -> Outcome:
    """For a poll that middleware or a hook has refused. The work that the tool started may still go on."""
    return Outcome("retry", "retries_exhausted", outcome.message, alone=True)


def release(error: BaseException) -> None:
    """Drops the tracebacks, whose frames hold the tool's locals and often the exception itself, in a cycle."""
    ahead, seen = [error], set()
    while ahead:
        if id(error := ahead.pop()) not in seen:
            seen.add(id(error))
            BaseException.with_traceback(error, None)
            ahead += [other for other in (error.__cause__, error.__context__) if other is not None]
            ahead += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _unwrapped(error: BaseException) -> BaseException:
    """The pool's own signal, if that is all that the tool's task groups have raised. Any other error as it is."""
    while (
        isinstance(error, BaseExceptionGroup)
        and len(error.exceptions) == 1
        and error.subgroup((Deferred, ApprovalNeeded, WaitsForCalls, CredentialRefused))
    ):
        error = error.exceptions[0]
    return error


def _of_exception(tool: Tool, error: BaseException, called: bool, in_doubt: bool) -> Outcome:
    if isinstance(error, InvalidArguments) and not called:
        return Outcome("invalid", "invalid_arguments", invalid_arguments(tool.name, str(error)))
    error = _unwrapped(error)
    if isinstance(error, Deferred):
        return Outcome("deferred", more={"defer": _deferral(error)})
    if isinstance(error, WaitsForCalls):
        till = error.till and math.ceil(error.till * 1000)
        waits = codec.present(calls=error.action_ids, till=till, steps=error.steps, snapshot=error.snapshot)
        return Outcome("waits", more={"waits": waits})
    if not in_doubt:
        if isinstance(error, ApprovalNeeded):
            question = codec.present(summary=error.summary, role=error.role, digest=error.digest)
            return Outcome("asks", more={"question": question})
        if isinstance(error, CredentialRefused):
            asked = codec.present(scopes=codec.clean(" ".join(error.scopes), 2000) or None)
            kind = "unauthorized" if tool.options.account else "retry"
            return Outcome(kind, "credential_refused", str(error), alone=True, more={"credential": asked})
        if isinstance(error, ToolError):
            code = str(getattr(error, "code", None) or "")  # a subclass may set none, or an HTTP status
            return Outcome("refused", code if re.fullmatch(r"\w{1,64}", code) else "tool_error", str(error))
        if isinstance(error, Unreachable) and not tool.options.fallback:
            return Outcome("unstarted", "unreachable", str(error))
        if isinstance(error, RetryLater):
            return Outcome("retry", "retries_exhausted", str(error), push_back=error)
    detail = _traceback(error)
    if isinstance(error, OutcomeUnknown) and called:
        return Outcome("crashed", "tool_exception", str(error), detail, alone=error.alone)
    message = f"The tool failed with an unexpected {type(error).__name__}."
    if not called or (isinstance(error, tool.options.retry_on) and not in_doubt):
        return Outcome("retry", "retries_exhausted", message, detail)
    return Outcome("crashed", "tool_exception", message, _hinted(tool, detail))


def _deferral(asked: Deferred) -> dict[str, Any]:
    return codec.present(
        timeout=math.ceil(asked.timeout * 1000),
        poll=asked.poll and math.ceil(asked.poll * 1000),
        cancellable=asked.cancellable or None,
        digest=asked.token and codec.digest_text(asked.token),
    )


def cut_short(tool: Tool, kind: str) -> Outcome:
    code, message = {
        "timeout": ("timeout", f"The call did not finish within {tool.options.timeout:g} s."),
        "cancelled": ("cancelled", "The call was cancelled while it ran."),
        "shutdown": ("worker_shutdown", "The worker shut down during the call."),
        "lost": ("worker_lost", "The worker was lost during the call."),
    }[kind]
    return Outcome(kind, code, message, _hinted(tool, "") if kind == "timeout" else None)


def unreadable(error: BaseException) -> Outcome:
    """The tool left something that no report can be made of, such as an exception that has no text."""
    return Outcome("crashed", "tool_exception", "The tool's outcome could not be read.", _traceback(error))


def backoff(tool: Tool, attempt: int) -> float:
    """Seconds before the next attempt: exponential, with full jitter."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = attempt
    first, cap = tool.options.backoff
    return wait_random_exponential(multiplier=first, max=cap)(state)


def _traceback(error: BaseException) -> str:
    """From the first frame that is the user's."""
    frame = error.__traceback__
    while frame and frame.tb_next and frame.tb_frame.f_globals.get("__name__", "").startswith(_RUNNERS):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)) + _unsaid_codes(error)


def _unsaid_codes(error: BaseException) -> str:
    """A line with the provider's codes that an SDK's exception holds, and its text leaves out."""
    codes = []
    for name in _CODE_ATTRIBUTES:
        with suppress(Exception):
            if isinstance(code := attrgetter(name)(error), int | str) and not re.search(
                rf"\b{re.escape(str(code))}\b", str(error)
            ):
                codes.append(f"{name}={code}")
    return f"({', '.join(codes)})\n" if codes else ""


def _hinted(tool: Tool, detail: str) -> str | None:
    return (detail + _WRITE_HINT if tool.spec.effect == "write" else detail) or None
