"""The types of those fields of a `Record` that are objects. Redis holds their members under their full names."""

from typing import Literal, NotRequired, Required, TypedDict


class Signed(TypedDict, total=False):
    """Who decided something, when and why."""

    by: str
    reason: str
    verdict: Literal["approve", "deny", "succeeded", "failed"]
    at: int
    is_user: bool
    """It is the call's own user, so erasing takes the name too."""
    told: bool
    """Of a cancel: the deferred call's tool was called again to hear of it."""


class Hold(TypedDict):
    reason: Literal[
        "backoff", "approval", "review", "later", "ordered", "deferred", "poll", "calls", "account", "behind"
    ]
    """The files in lua/features define them."""
    till: NotRequired[int]
    queue: NotRequired[str]
    """Of a call that has yet to be judged: see unjudged.lua."""
    account: NotRequired[str]
    link: NotRequired[str]
    since: NotRequired[int]
    """The account that its user has yet to connect, the id of the link that does so, and when the wait began."""


class Callbacks(TypedDict):
    """The requests that have come for a call's `webhook` function."""

    total: int
    open: dict[str, int]
    """By its digest, the number of each that has yet to be judged."""
    lately: int
    since: int
    """How many have come in the current minute, and when that began."""


class Told(TypedDict):
    """The notices that `on_end` functions have got of a call."""

    count: int
    latest: dict[str, str]
    """By the function's name, the id of its latest."""


class Refusals(TypedDict):
    """How often in a row a provider has refused a call's credential."""

    count: int
    version: int
    """The credential's, the last time."""
    scopes: NotRequired[str]
    """Those that the provider then asked for, separated by spaces."""


class Seal(TypedDict, total=False):
    """Digests of what a tool's own code has made of a call's arguments."""

    stated: str
    """Of all but the defaults that factories have made. Equal calls have the same."""
    read: str
    """Of those that its terms read."""
    also: list[str]
    """The further arguments in that, which rules read."""
    unseen: str
    """Of the defaults that are not kept with the call, such as secrets."""


class Question(TypedDict):
    """What a tool asks a person."""

    summary: str
    role: NotRequired[str]
    digest: str
    rule: NotRequired[str]
    """The name of the rule that asks, if it is not the tool."""


class Origin(TypedDict, total=False):
    """Where a value that a rule asks about came from."""

    value: Required[str]
    """As the rule spells it."""
    item: int
    """Which of several, from 1."""
    said: bool
    trusted: str
    """A tool that returned it. So is `untrusted`."""
    untrusted: str
    stored: bool
    """The model had made it up, and given it to a tool that could store it."""


class Ruling(TypedDict, total=False):
    """A rule that a call has not passed."""

    rule: Required[str]
    id: Required[str]
    otherwise: Required[Literal["deny", "ask", "log"]]
    role: str
    require: str
    doubt: str
    """Why the rule could not be worked out."""
    origins: list[Origin]
    untrusted: str
    """The tool through which the run had read a stranger's text; empty if it was no tool."""


class Lineage(TypedDict):
    """The call that began some work, which its replays and repeats carry on. Inner calls' keys are made from it."""

    key: str
    planner: str
