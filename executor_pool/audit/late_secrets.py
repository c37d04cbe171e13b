"""Masking what a conversation said before a call showed it to be a secret, such as a PIN that the user typed."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select, update

from planner_client.core.codec import dumps, loads
from planner_client.core.masking import CLUE, Clue

from .tables import EVENTS


def take_clues(data: Any) -> set[Clue]:
    """Takes the lines that are clues out of a conversation's event, so that they are never stored."""
    lines = data.get("lines", [])
    clues = {Clue(*line[2]) for line in lines if line[1] == CLUE}
    if clues:
        data["lines"] = [line for line in lines if line[1] != CLUE]
    return clues


def mask_earlier_lines(connection: Connection, namespace: str, run: str, clues: Collection[Clue]) -> None:
    """Masks these secrets in a recorded conversation. `run` is the `action_id` of its events."""
    events = EVENTS.c
    spoken = (events.namespace == namespace, events.action_id == run, events.type == "conversation")
    for row in connection.execute(select(events.mark, events.position, events.data).where(*spoken)).all():
        data, is_changed = loads(row.data), False
        for line in data.get("lines", ()):
            for clue in clues:
                before, line[2] = line[2], clue.mask(line[2])
                is_changed |= line[2] != before
        if is_changed:
            same = (events.mark == row.mark, events.position == row.position)
            connection.execute(update(EVENTS).where(*spoken, *same).values(data=dumps(data)))
