"""Which actions are meant. The same filter is put to Redis and to the audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from planner_client.core.codec import clean, dumps
from planner_client.core.errors import ConfigError, did_you_mean
from planner_client.core.refs import Ref
from planner_client.core.results import Status

TEXT_FIELDS = ("tool", "planner", "tenant", "user", "run_id", "error", "message")
SEARCH_FIELDS = ("key", "subject", "text")

Place = tuple[int, int]
"""Where an action stands in the order of submission: its millisecond, and its number."""


def searchable(arguments: Any) -> str:
    """What `Filter.text` is looked for in: the arguments' JSON, with A to Z in lower case."""
    return dumps(arguments).encode().lower().decode()


class Needle(str):
    """A piece of `searchable` arguments. As a `Filter.text`, it can include the JSON around a value."""


def needle(text: str) -> str:
    """`text` as it would stand within `searchable` arguments."""
    return str(text) if isinstance(text, Needle) else searchable(clean(text, len(text)))[1:-1]


def tags_of(state: dict[str, Any]) -> list[tuple[str, str | None]]:
    """The keys, user and subjects that lead to an action, each with the name of its field in a `Filter`."""
    keys = [("key", state.get(name)) for name in ("key", "idempotency_key")]
    return [*keys, ("user", state.get("user")), *(("subject", subject) for subject in state.get("subjects", ()))]


def runs_of(state: dict[str, Any]) -> list[str]:
    """The refs of the run that an action or a conversation is in, and of that run's ancestors."""
    own = state.get("run") or (state.get("run_id") and str(Ref(state["planner"], state["run_id"], state.get("tenant"))))
    return [own, *state.get("ancestors", ())] if own else []


def source_of(state: dict[str, Any]) -> str | None:
    """The action that this one was made of: as its inner call, replay, undo, reconcile, callback or notice."""
    links = ("parent", "replay_of", "undoes", "reconciles", "callback_of", "end_of")
    source: str | None = next(filter(None, map(state.get, links)), None)
    return source or (state["id"].rpartition("-n")[0] if "internal" in state else None)


class Match(NamedTuple):
    """What is needed to count, order and act on an action."""

    submitted_at: int
    sequence: int
    id: str
    status: str
    tool: str
    error_code: str | None

    @property
    def place(self) -> Place:
        return self.submitted_at, self.sequence


@dataclass(frozen=True, kw_only=True)
class Filter:
    """An action matches if it meets every field that is set."""

    status: str | Sequence[str] | None = None
    """One status, or any of several."""
    tool: str | None = None
    planner: str | None = None
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    error: str | None = None
    """The error's code."""
    message: str | None = None
    """Text within the error's message, in the same case."""
    since: float | None = None
    """Submitted at or after this, in Unix seconds."""
    until: float | None = None
    """Submitted before this."""
    replayed: bool | None = None
    dismissed: bool | None = None
    """A person has said that this failure needs nobody, or has erased it."""
    key: str | None = None
    """The caller's key, or the idempotency key that the tool was given."""
    subject: str | None = None
    """One of the call's subjects, whole."""
    text: str | None = None
    """Text within the arguments, where A to Z match in either case. Secrets are not searched."""

    def __post_init__(self) -> None:
        known = [status.value for status in Status]
        if self.status is not None and not self.statuses:
            raise ConfigError("A filter's status must name at least one; leave it out to match any.")
        for status in self.statuses:
            if status not in known:
                hint = did_you_mean(str(status), known) or f" Use one of: {', '.join(known)}."
                raise ConfigError(f"There is no status {status!r}.{hint}")
        for name in (*TEXT_FIELDS, *SEARCH_FIELDS):
            if (text := getattr(self, name)) is not None and not (isinstance(text, str) and text):
                raise ConfigError(f"A filter's {name} must be text and not empty; leave it out to match any.")
        for name, moment in (("since", self.since), ("until", self.until)):
            if moment is not None and not (isinstance(moment, int | float) and abs(moment) < 1e12):
                raise ConfigError(f"{name} takes Unix seconds, such as time.time() - 3600, not {moment!r}.")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise ConfigError("since is later than until, so nothing can match. Swap them.")

    @property
    def statuses(self) -> tuple[str, ...]:
        """Empty for any."""
        return (self.status,) if isinstance(self.status, str) else tuple(dict.fromkeys(self.status or ()))


def unsettled(which: Filter) -> Filter:
    """The filter without what was replayed or dismissed, unless it asks for that."""
    return replace(which, replayed=which.replayed or False, dismissed=which.dismissed or False)


def or_status(which: Filter, statuses: Sequence[str]) -> Filter:
    """The filter with these statuses, unless it names its own."""
    return which if which.statuses else replace(which, status=statuses)
