"""What a run's followers have yet to be told, and the text of the turn that the model is writing."""

from ..ledger.loops import NewEvent
from .events import event


class Telling:
    """Gathers events and pieces of text between two requests to the ledger. The pieces go out as one event."""

    def __init__(self) -> None:
        self._events: list[NewEvent] = []
        self._untold: list[str] = []
        self._told: list[str] = []

    @property
    def written(self) -> str:
        """The turn's text so far, told or not."""
        return "".join([*self._told, *self._untold])

    def add(self, news: NewEvent | str) -> None:
        """Text is a piece of the turn."""
        if isinstance(news, str):
            self._untold.append(news)
        else:
            self._events.append(news)

    def take_events(self) -> list[NewEvent]:
        events, self._events = self._events, []
        return events

    def take_text(self, turn: int) -> list[NewEvent]:
        """One event with the untold text, if there is any. That then counts as told."""
        text, self._untold = "".join(self._untold), []
        if not text:
            return []
        self._told.append(text)
        return [event("text", text, turn=turn)]

    def end_turn(self) -> str:
        """Forgets the turn's text, and returns the part that was told."""
        told, self._told, self._untold = "".join(self._told), [], []
        return told
