"""Finding the inner calls that a replay must join, once only the audit has them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..audit.reader import Reader

View = dict[str, Any]

_PAGE = 100
_EARLIER = ("replay_of", "resumes", "key_from")


def recorded_inner_calls(audit: "Reader", outer: dict[str, Any]) -> list[View]:
    """Those that `outer` and the calls whose work it took up have made, at any depth, oldest first.

    One that was undone is marked "undone", and nothing below it is given: the replay must make it again.
    """
    found, undone = set[str](), set[str]()
    level = _lineage(audit, outer)
    seen = {state["id"] for state in level}
    while level:
        made = _states(audit.made_of([state["id"] for state in level]))
        undone |= {state["undoes"] for state in made if "undoes" in state and state["status"] == "succeeded"}
        standing = {state["id"]: state for state in level if state["id"] not in undone}
        below = [
            state
            for state in made
            if state.get("parent") in standing or (state.get("replay_of") in found and "internal" not in state)
        ]
        joined = [action_id for state in standing.values() for action_id in state.get("writes", ())]
        below += _states(_read(audit, set(joined) - seen, brief=True))
        level = list({state["id"]: state for state in below if state["id"] not in seen}.values())
        seen |= {state["id"] for state in level}
        found |= {state["id"] for state in level}
    views = [view | {"undone": True} if view["action"]["id"] in undone else view for view in _read(audit, found)]
    return sorted(views, key=lambda view: (view["action"]["submitted_at"], view["action"]["order"]))


def _lineage(audit: "Reader", outer: dict[str, Any]) -> list[dict[str, Any]]:
    states = {outer["id"]: outer}
    ahead = [outer]
    while ahead:
        earlier = {state[name] for state in ahead for name in _EARLIER if name in state} - states.keys()
        ahead = _states(audit.read(earlier, brief=True))
        states |= {state["id"]: state for state in ahead}
    return list(states.values())


def _read(audit: "Reader", ids: Iterable[str], *, brief: bool = False) -> list[View]:
    ids = list(ids)
    return [view for at in range(0, len(ids), _PAGE) for view in audit.read(ids[at : at + _PAGE], brief=brief)]


def _states(views: Iterable[View]) -> list[dict[str, Any]]:
    return [view["action"] for view in views]
