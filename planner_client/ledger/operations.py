"""The ledger's operations that a planner calls on actions and tools. Those on runs are in `StoredRun`.

Where no pool has ever started, there is no ledger to ask, and the answers are those of an empty one.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ..core.calls import check_label
from ..core.codec import digest_text, loads, present
from ..core.errors import NotFound, RedisUnavailable, Refused
from ..core.refs import Ref
from ..core.wire import CallRequest, CancelAnswer, Offer, RunSpec, View
from ..redis.store import NoLedger, Store

_OWN_TOKEN = "ep1-"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5


class RunAway(RedisUnavailable):
    """The run has moved to the audit, and has not come back yet. The request did nothing."""


async def ask(store: Store, operation: str, request: object, empty: Any, patience: float | None = None) -> Any:
    """An operation's `checked` reply, or `empty` where no pool has ever started."""
    try:
        return await once_back(lambda: store.run(operation, request, patience=patience), store.patience)
    except NoLedger:
        return empty


def checked(reply: Any) -> Any:
    """The reply itself, unless it is an error. That is raised as `Refused` or `RunAway`."""
    if code := _error_code(reply):
        raise (RunAway if code in ("away", "stranded") else Refused)(reply["error"]["message"])
    return reply


def _error_code(reply: Any) -> str | None:
    return reply["error"].get("code", "refused") if isinstance(reply, dict) and "error" in reply else None


async def once_back(send: Callable[[], Awaitable[Any]], patience: float) -> Any:
    """The `checked` reply to a request, which is sent again while a recorder is bringing its run back."""
    began = time.monotonic()
    while _error_code(reply := await send()) == "away" and (waited := time.monotonic() - began) < patience:
        await asyncio.sleep(min(_FIRST_PAUSE + waited / 10, _LONGEST_PAUSE))
    return checked(reply)


async def submit(store: Store, catalog: str, calls: list[CallRequest]) -> list[Any] | None:
    """A reply for each call, or None if the catalog has changed."""
    replies = await store.run("submit", {"catalog": catalog, "calls": calls})
    return replies if isinstance(replies, list) else None


async def watch(store: Store, ids: list[str], waiter: str | None = None) -> list[View | None]:
    """With `waiter`, large outputs come too, and that client's stream gets the results still to come."""
    views: list[View | None] = []
    while rest := ids[len(views) :]:
        for view in await ask(store, "watch", present(ids=rest, waiter=waiter), [None] * len(rest)):
            views.append(await _with_output(store, view, waiter) if waiter and view and "fetch" in view else view)
    return views


async def _with_output(store: Store, view: View, waiter: str) -> View | None:
    """The view with its large output. If that has gone meanwhile, the action as it is now."""
    action = view["action"]
    if output := await store.command("HGET", store.key(f"payload:{action['id']}"), "output"):
        return View(action=action, output=loads(output))
    views: list[View | None] = await ask(store, "watch", {"ids": [action["id"]], "waiter": waiter}, [None])
    return views[0]


async def cancel(store: Store, ids: Sequence[str], **who: str | None) -> list[CancelAnswer]:
    """`who` is `by` and `reason`, and the `planner` or `run` whose actions alone may be cancelled."""
    answers: list[CancelAnswer] = await ask(store, "cancel", present(ids=ids, **who), ["missing"] * len(ids))
    return answers


async def find(store: Store, digest: str, planner: str, tenant: str | None) -> str | None:
    """`digest` is of a caller's key of this planner and tenant."""
    found: str | None = await ask(store, "find", present(digest=digest, planner=planner, tenant=tenant), None)
    return found


async def offers(store: Store, asked: list[dict[str, Any]], patience: float | None = None) -> list[Offer]:
    """Each request is {planner, runs, tools}. Each answer has yet to be `checked`."""
    nothing = Offer(catalog="", workers=0, rights="", tools={})
    return list(await ask(store, "offer", asked, [nothing] * len(asked), patience))


async def offer(
    store: Store, planner: str, tools: list[str], runs: list[RunSpec] | None = None, patience: float | None = None
) -> Offer:
    """Which of these tools the planner may call."""
    answer: Offer = checked((await offers(store, [present(planner=planner, tools=tools, runs=runs)], patience))[0])
    return answer


def completion_token(action_id: str, salt: str) -> str:
    """The token that lets its holder complete a call. It uses SHA-1, the only hash that completions.lua has."""
    signature = hashlib.sha1(f"{salt}{action_id}{salt}".encode(), usedforsecurity=False).hexdigest()[:32]
    return f"{_OWN_TOKEN}{action_id}.{signature}"


def is_own_token(token: str) -> bool:
    """As opposed to a provider's job id, which may be easy to guess."""
    return token.startswith(_OWN_TOKEN)


async def ask_by_token(
    store: Store, operation: str, token: str, tool: str | None, tenant: str | None, **request: object
) -> Any:
    """Runs an operation on the call that a completion token, or a provider's job id, leads to."""
    whose = present(tool=tool, tenant=tenant)
    for name, text in {"The token": token, **whose}.items():
        check_label(name, text)
    action_id, _, signature = token.removeprefix(_OWN_TOKEN).partition(".")
    which = {"id": action_id, "signature": signature} if is_own_token(token) else {"digest": digest_text(token)}
    answer = await ask(store, operation, {**which, **whose, **request}, "missing")
    if answer == "missing":
        raise NotFound("No call has this completion token, or it is no longer kept.")
    if answer == "ambiguous":
        raise Refused(
            "Several deferred calls have given this job id. Name the tool and the tenant that are meant, "
            "or complete the call by its ctx.completion_token."
        )
    return answer


async def await_inner(store: Store, action_id: str, outer_id: str) -> None:
    """Says that the tool of the outer call now waits for this action. Raises `Refused` if that would never end."""
    checked(await store.run("await", {"id": action_id, "outer": outer_id}))


async def set_schedule(store: Store, schedule: Mapping[str, object], by: str) -> None:
    """Stores a `StoredSchedule`, in place of any with its name. Raises `Refused`."""
    checked(await store.run("schedule", {"set": schedule, "by": by}))


async def unschedule(store: Store, ref: Ref, **request: object) -> bool:
    """Says whether there was such a schedule. `request` has the rest of what schedule.lua takes with a drop."""
    return bool((await ask(store, "schedule", present(drop=str(ref), **request), {"done": False}))["done"])


def result_stream(store: Store, client: str) -> str:
    """The one key that a planner reads by itself, since a function cannot block."""
    return store.key(f"results:{client}")
