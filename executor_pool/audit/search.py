"""The rows by which an action is found."""

from typing import Any

from planner_client.core.refs import Ref

from .filter import searchable, source_of, tags_of
from .tables import TEXT_KEY, label

Row = dict[str, Any]


class SearchRows:
    def __init__(self) -> None:
        self._tags: dict[tuple[Any, ...], None] = {}
        self._texts: dict[tuple[Any, ...], str] = {}

    def add(self, namespace: str, state: Row, *, given: Row | None = None, joiner: Row | None = None) -> None:
        """`given` is the action's input, and `joiner` a later call that joined it."""
        place = (namespace, int(state["submitted_at"]), int(state["order"]), label(state["id"]))
        tags = [*tags_of(state), ("source", source_of(state))]
        if joiner:
            tags += [("key", joiner.get("key")), ("joined", Ref.read(joiner.get("run") or "").id)]
        self._tags.update({(*place, kind, label(value)): None for kind, value in tags if value})
        if isinstance(given, dict) and given.get("arguments") is not None:
            self._texts[place] = searchable(given["arguments"])

    def add_conversation(self, namespace: str, run: Ref) -> None:
        """Has "/<the run's id>" lead to the events of its conversation, and so does the name of a tenant's run."""
        for lead in [f"/{run.id}", run.name] if run.tenant else [f"/{run.id}"]:
            self._tags[namespace, 0, 0, label(f"run {run}"), "conversation", label(lead)] = None

    @property
    def tags(self) -> list[Row]:
        return [dict(zip((*TEXT_KEY, "kind", "value"), tag, strict=True)) for tag in self._tags]

    @property
    def texts(self) -> list[Row]:
        return [dict(zip(TEXT_KEY, place, strict=True), text=text) for place, text in self._texts.items()]
