"""What a planner and the ledger say to each other. Times are milliseconds, and cost is in millionths.

A field may be added here, but none may change its meaning: older planners keep working with newer pools.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from .codec import loads

StatusName = Literal[
    "awaiting_approval", "queued", "running", "succeeded", "failed", "rejected", "cancelled", "expired", "unknown"
]
CancelAnswer = Literal["cancelled", "stopping", "ended", "not_owner", "missing"]


class Fault(TypedDict):
    code: str
    message: str
    near: NotRequired[list[str]]
    """For an unknown tool: the names that the ledger may suggest, nearest first."""


class Use(TypedDict, total=False):
    """What a call takes of one limit."""

    key: str
    weight: int


class RunSpec(TypedDict, total=False):
    id: Required[str]
    planner: Required[str]
    tenant: str
    """Empty for the run that has none. Without it, the id may also mean the only tenant's run of that id."""
    user: str
    """Somebody of whom the run is about to hold a call or a message."""
    subjects: list[str]
    allow: str
    """Names separated by spaces."""
    read_only: bool
    budget: dict[str, int]


Likeness = bool | Literal["submitted"]
"""Whether two calls are the same. "submitted": only as the earlier was, before an approver changed its arguments."""


class Checks(TypedDict, total=False):
    """What the rules leave for the ledger to answer about one call."""

    version: Required[str]
    """That of the rules, followed by the call's fallback if it has fallen back."""
    checks: list[tuple[int, Any]]
    """Each rule's number, or 0 for the tool's `approval`, with the formula that must hold: see judging/questions.py."""
    amounts: dict[str, int]
    """What the call adds to each total; -1 where that cannot be worked out."""
    given: str
    """The digests of the values that its tool may store."""


class Heard(TypedDict, total=False):
    """A user's message, as a run's past keeps it."""

    files: bool
    words: str
    """Their digests. They are sent once the ledger has asked for them, and named the `salt`."""
    salt: str


class CallRequest(TypedDict, total=False):
    action: Required[dict[str, Any]]
    """Who calls what, with the keys, limits and cost that follow from the tool's terms."""
    input: Required[str]
    """An `Input`, as JSON."""
    shown_input: str
    """The same with secrets masked, where that differs."""
    rejection: Fault
    runs: list[RunSpec]
    """The call's run and its ancestors, root first."""
    expires_in: int
    start_at: int
    delay: int
    occurrence: dict[str, Any]
    """For a schedule's call: {ref, version, due_at, next_at}."""
    needs_approval: bool
    rules: Checks
    any_arguments: bool
    """The caller's key was made from the call itself, so it leads to its action whatever the arguments."""
    turn_keys: dict[str, str]
    """For a call of a turn that the caller numbers: see features/turn_keys.lua."""
    other_keys: list[str]
    """The tool's key as other schemas would spell it."""
    exact_keys: int
    """How many of those, from the first, stand for the very same values."""
    compared: dict[str, Likeness]
    """By action id: whether this is the same call, where the ledger has asked."""
    replay: dict[str, Any]
    derived_key: bool
    """It is an inner call, whose key was made from the call itself."""
    repeats: str
    """The earlier inner call to which it gives another chance."""


class Input(TypedDict, total=False):
    """Opaque to the ledger."""

    arguments: Required[Any]
    defaults: dict[str, list[Any]]
    """By tool: the [path, value] of each default that applied when the call was judged. Those that it has from an
    earlier call, which it replays or takes up, are also stated in `arguments`."""
    submitted: Any
    """The caller's own arguments, where an approver has changed them."""
    submitted_defaults: dict[str, list[Any]]
    """The `defaults` of those."""
    undone: Any
    """For an undo: the output of the call that it undoes."""
    ended: "ActionSummary"
    output: Any
    """For an `on_end` function: the call that has ended, and its masked output."""
    metadata: dict[str, Any]
    trace: dict[str, str]
    secrets: list[str]
    """Values among the arguments that the caller gave as secrets. A masked input lacks this."""
    masked: bool
    seals: dict[str, dict[str, str]]
    """In a masked input: for `arguments` and `submitted`, a salted digest of each argument that is masked."""


class Callback(TypedDict):
    """A provider's request, for a tool's `webhook` function."""

    headers: list[tuple[str, str]]
    body: str
    """In Base64."""
    query: str


class ActionSummary(TypedDict):
    """An action as a planner gets it."""

    id: str
    tool: str
    planner: str
    tenant: NotRequired[str]
    user: NotRequired[str]
    run_id: NotRequired[str]
    memory_lost: NotRequired[bool]
    status: StatusName
    attempts: int
    submitted_at: int
    first_started_at: NotRequired[int]
    ended_at: NotRequired[int]
    error: NotRequired[Fault]
    via: NotRequired[str]
    cost: NotRequired[int]
    replay_of: NotRequired[str]
    doubt: NotRequired[bool]
    changed: NotRequired[str]
    """The arguments that an approver changed, as masked JSON."""
    request: NotRequired[int]
    """The number of the request for approval that is open."""
    summary: NotRequired[str]
    """What its tool asks a person to approve."""
    parent: NotRequired[str]
    output_lost: NotRequired[bool]
    unjudged: NotRequired[bool]
    """A worker has yet to work out its values, and so whether it needs an approval or is a repeat."""
    same_as: NotRequired[str]
    """A worker has found it to be a repeat of this action, whose outcome its caller shares."""


class Waiting(TypedDict, total=False):
    reason: Required[str]
    limit: str
    key: str
    queue: str
    seconds: float
    behind: str
    role: str
    account: str
    callback: str
    """The action that has yet to judge a callback for it."""


class PromptForUser(TypedDict, total=False):
    """What a call, or one within it, asks of its user: to connect an `account`, or to decide a `request`."""

    account: str
    connect_url: str
    request: int
    tool: str
    summary: str
    input: Input
    """Masked. It comes where the tool has given no summary."""


class View(TypedDict, total=False):
    action: Required[ActionSummary]
    output: Any
    fetch: bool
    """The output is large, and comes only when it is asked for."""
    duplicate: bool
    waiting: Waiting
    prompt: PromptForUser
    progress: dict[str, Any]


class Offer(TypedDict):
    catalog: str
    """The catalog's version."""
    workers: int
    rights: str
    """Changes whenever the tools that the caller may call do."""
    tools: dict[str, bool]
    """Those of the tools asked about that the caller may call, and whether a live worker serves each."""


def has_result(view: View) -> bool:
    return "ended_at" in view["action"] and "fetch" not in view


def read_reply(reply: bytes | list[bytes]) -> Any:
    """JSON, whole or in pieces."""
    return loads(b"".join(reply) if isinstance(reply, list) else reply)


def read_items(flat: list[bytes], opener: bytes) -> list[dict[bytes, bytes]]:
    """The fields of a stream entry as items, each from one field named `opener` to the next."""
    items: list[dict[bytes, bytes]] = []
    item: dict[bytes, bytes] = {}
    for name, value in zip(flat[::2], flat[1::2], strict=True):
        if name == opener:
            items.append(item := {})
        item[name] = value
    return items
