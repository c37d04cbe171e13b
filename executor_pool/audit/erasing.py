"""Taking what erased actions held out of the audit's rows."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, delete, select, update

from planner_client.core.codec import dumps, loads
from planner_client.core.refs import joiner_id

from .archive import erase_runs
from .history import PRIVATE
from .tables import ACTIONS, EVENTS, TAGS, TEXT_KEY, TEXTS, label

Row = dict[str, Any]

_KEPT_OF_AN_EVENT = (
    "by",
    "verdict",
    "planner",
    "run",
    "tenant",
    "through",
    "tool",
    "replayed_by",
    "role",
    "parent",
    "undoes",
    "start_at",
)
_AT_ONCE = 500
_ITS_USER = "its user"  # in place of the name of a user who decided on their own call


def erase(connection: Connection, namespace: str, signatures: Mapping[str, Row]) -> None:
    """Erases what `signatures` names, each with who erased it, when and why.

    `removal.announce` in Lua makes the ids.
    """
    runs = {name.removeprefix("run "): signed["at"] for name, signed in signatures.items() if name.startswith("run ")}
    erase_runs(connection, namespace, runs)
    for name in (name for name in signatures if name.startswith("joiner ")):
        _erase_joiner(connection, namespace, name)
    every_id = list(map(label, signatures))
    for start in range(0, len(every_id), _AT_ONCE):
        ids = every_id[start : start + _AT_ONCE]
        query = select(*ACTIONS.c[TEXT_KEY], ACTIONS.c.state).where(
            ACTIONS.c.namespace == namespace, ACTIONS.c.id.in_(ids)
        )
        actions = [dict(row) for row in connection.execute(query).mappings()]
        if unrecorded := set(ids) - {row["id"] for row in actions}:  # conversations, and pruned actions
            connection.execute(
                delete(EVENTS).where(EVENTS.c.namespace == namespace, EVENTS.c.action_id.in_(unrecorded))
            )
            connection.execute(delete(TAGS).where(TAGS.c.namespace == namespace, TAGS.c.id.in_(unrecorded)))
        if actions:
            _erase_actions(connection, namespace, actions, signatures)
            _erase_events(connection, namespace, {row["id"]: loads(row["state"]).get("user") for row in actions})
            connection.execute(delete(TEXTS).where(*(TEXTS.c[name] == bindparam(name) for name in TEXT_KEY)), actions)
            personal = TAGS.c.kind.not_in(("joined", "source"))
            connection.execute(delete(TAGS).where(TAGS.c.namespace == namespace, TAGS.c.id.in_(ids), personal))


def _erase_joiner(connection: Connection, namespace: str, name: str) -> None:
    """Erases the user, key and subjects of a call that joined an action. The action keeps all else."""
    events, action_id = EVENTS.c, name.rpartition(" ")[2]
    joins = (events.namespace == namespace, events.action_id == action_id, events.type == "joined")
    for mark, position, text in connection.execute(
        select(events.mark, events.position, events.data).where(*joins)
    ).all():
        if joiner_id(action_id, data := loads(text)) == name:
            kept = dumps({field: data[field] for field in _KEPT_OF_AN_EVENT if field in data})
            same = (events.mark == mark, events.position == position)
            connection.execute(update(EVENTS).where(*joins, *same).values(data=kept))
            its_key = (TAGS.c.id == action_id, TAGS.c.kind == "key", TAGS.c.value == label(data.get("key", "")))
            connection.execute(delete(TAGS).where(TAGS.c.namespace == namespace, *its_key))


def _erase_actions(connection: Connection, namespace: str, actions: list[Row], signatures: Mapping[str, Row]) -> None:
    changes = []
    for row in actions:
        state = {name: value for name, value in loads(row["state"]).items() if name not in PRIVATE["fields"]}
        for name in PRIVATE["signed"]:
            state.get(name, {}).pop("reason", None)
        if state.get("approval", {}).get("is_user"):
            state["approval"]["by"] = _ITS_USER
        if "error" in state:
            state["error"]["message"] = PRIVATE["message"]
        signature = state.setdefault("erasure", signatures[row["id"]])
        message = PRIVATE["message"] if "error" in state else None
        bare = {"state": dumps(state), "error_message": message, "dismissed_at": signature["at"]}
        changes.append({"its_id": row["id"], "input": None, "output": None, "report": None, **bare})
    own = (ACTIONS.c.namespace == namespace, ACTIONS.c.id == bindparam("its_id"))
    connection.execute(update(ACTIONS).where(*own), changes)


def _erase_events(connection: Connection, namespace: str, users: dict[str, str | None]) -> None:
    """Strips some actions' events of all that is private. `users` has each action's user, by its id."""
    events, own = EVENTS.c, EVENTS.c.namespace == namespace
    told = (own, events.action_id.in_(users), events.data.is_not(None), events.type != "erased")
    changes = []
    query = select(events.mark, events.position, events.action_id, events.data).where(*told)
    for mark, position, action_id, text in connection.execute(query):
        data = loads(text)
        kept = {name: data[name] for name in _KEPT_OF_AN_EVENT if name in data}
        if "verdict" in data and data.get("by", "") == users[action_id]:
            kept["by"] = _ITS_USER
        if "error" in data:
            kept["error"] = {"code": data["error"]["code"], "message": PRIVATE["message"]}
        changes.append({"its_mark": mark, "its_position": position, "data": dumps(kept)})
    if changes:
        which = (events.mark == bindparam("its_mark"), events.position == bindparam("its_position"))
        connection.execute(update(EVENTS).where(own, *which), changes)
