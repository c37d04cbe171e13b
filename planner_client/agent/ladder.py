"""What to leave out of a request that a provider refuses, and the memory of what worked.

A `Cut` is one thing that is left out. The ladder is the list of cuts to try, from the smallest loss to the greatest.
A provider's words can change that order, and nothing depends on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypedDict

from ..providers.endings import Ending, ending_of
from ..providers.history import Message, native_in, size_of
from ..providers.viewable import PDF
from .steps import Step

_SHARES = (2, 4, 8, 24, 100)
"""A prompt that may be too long is tried at a half of its size, a quarter, and so on."""
_LEAST_ROOM = 500
_COMMON_PICTURES = ("image/png", "image/jpeg")
_SURE_TURNS = 16
"""For so many turns a cut is made without question, if the provider plainly refused the request without it."""
_MOST_LESSONS, _MOST_ITEMS = 32, 200
"""A cut that is forgotten is found again if it is still needed."""
_NO_TURN = (Ending.FAILED, Ending.OVERFLOWED, Ending.REFUSED, Ending.UNKNOWN)


class Cut(NamedTuple):
    kind: Literal["fields", "files", "reasoning", "room", "steps"]
    """The field of `Fit` that it adds to."""
    items: list[Any]


@dataclass(frozen=True)
class Fit:
    """All that a request goes without."""

    fields: tuple[str, ...] = ()
    """Those that a ready model adds unasked, such as `stream_options`."""
    files: tuple[str, ...] = ()
    """The ids of pictures and PDFs."""
    reasoning: tuple[int, ...] = ()
    """The provider's own form of a turn is not sent back for the steps before these positions."""
    room: tuple[int, ...] = ()
    """Budgets of characters. The smallest holds."""
    steps: tuple[Sequence[int], ...] = ()
    """Spans of the transcript, each as its first position and the one after its last."""

    def plus(self, *cuts: Cut) -> "Fit":
        fit = self
        for kind, items in cuts:
            fit = replace(fit, **{kind: (*getattr(fit, kind), *items)})
        return fit


class Rung(NamedTuple):
    cuts: list[Cut]
    lesson: Cut
    """The cut to remember if this rung works. The rung before had the others too, so they may not be needed."""


class Ladder:
    """The smaller requests to try in place of one that was refused."""

    def __init__(self, steps: Sequence[Step], messages: Sequence[Message], unasked: Sequence[str]) -> None:
        """`messages` and the `unasked` fields are those of the refused request."""
        self._steps, self._messages = steps, messages
        self._extras = [Cut("fields", [name]) for name in unasked]
        if any(native_in(message).messages for message in messages):
            self._extras.append(Cut("reasoning", [len(steps)]))
        self._request = max((at for at, step in enumerate(steps) if step["kind"] == "user"), default=0)
        self._last_turn = max((at for at, step in enumerate(steps) if _is_turn(step)), default=-1)
        self._text = sum(size_of(replace(message, attachments=())) for message in messages)

    def whole(self, *, is_too_long: bool) -> list[Rung]:
        files, rooms = self._files(), self._rooms()
        extras = [Rung([cut], cut) for cut in self._extras] + [Rung(self._extras, cut) for cut in self._extras[:1]]
        if is_too_long:
            is_mostly_text = 2 * self._text > sum(size_of(message) for message in self._messages)
            first = [*rooms[:1], *files, *rooms[1:]] if is_mostly_text else [*files, *rooms]
            return _chain([*first, *self._unanswered(), *self._last_resorts()]) + extras + self._bare()
        return extras + _chain([*files, *self._unanswered(), *rooms, *self._last_resorts()]) + self._bare()

    def short(self) -> list[Rung]:
        """For a failure that is seldom the request's fault, such as a wrong key or a rate limit."""
        return _chain(self._coarse()) + self._bare()[-1:]

    def after_refusal(self) -> list[Rung]:
        """For a model that declines to answer. It may still be answering an earlier message, which it declined too."""
        unanswered = self._unanswered()
        return _chain([*unanswered, *self._span(0, self._request)] if unanswered else [])

    def _bare(self) -> list[Rung]:
        """For a request with two faults. Once the extras are learned, a later turn finds the other fault alone."""
        contents = [rung.cuts for rung in _chain(self._coarse())] or [[]]
        return [Rung([*self._extras, *cuts], first) for first in self._extras[:1] for cuts in contents]

    def _coarse(self) -> list[Cut]:
        return [*self._files()[-1:], *self._rooms()[1:2], *self._last_resorts()[-1:]]

    def _files(self) -> list[Cut]:
        """PDFs, which many servers refuse; then rare types of picture; then what is new in this turn; then all."""
        messages = self._messages
        last_turn = max((at for at, message in enumerate(messages) if message.role == "assistant"), default=0)
        files = [file for message in messages for file in message.attachments]
        new = [file for message in messages[last_turn:] for file in message.attachments]
        groups = [[file for file in files if file.media_type == PDF]]
        groups += [[file for file in files if file.media_type not in (PDF, *_COMMON_PICTURES)], new, files]
        return [Cut("files", [file.file_id for file in group]) for group in groups if group]

    def _rooms(self) -> list[Cut]:
        rooms = dict.fromkeys(max(self._text // share, _LEAST_ROOM) for share in _SHARES)
        return [Cut("room", [room]) for room in rooms if room < self._text]

    def _unanswered(self) -> list[Cut]:
        """What came after the model's last turn and before the latest request. It has never been taken."""
        return self._span(self._last_turn + 1, self._request)

    def _last_resorts(self) -> list[Cut]:
        """The newest outputs, or else the model's last turn; and then all but the latest request."""
        steps, request, last_turn = self._steps, self._request, self._last_turn
        news = [at for at, step in enumerate(steps) if step["kind"] in ("observation", "outcome", "answer")]
        if news and news[-1] > max(request, last_turn):
            return [*self._span(max(request, last_turn) + 1, news[-1] + 1), *self._span(0, request)]
        return [*self._span(max(last_turn, 0), request), *self._span(0, request)]

    def _span(self, start: int, end: int) -> list[Cut]:
        has_content = any(step["kind"] != "stop" for step in self._steps[start:end])
        return [Cut("steps", [[start, end]])] if has_content else []


class _Lesson(TypedDict):
    kind: Any
    items: list[Any]
    wait: int
    """The turns between two trials without the cut."""
    due: int
    """The turn of the next trial."""


class Lessons:
    """The cuts that one model has needed in one run.

    None is for good. A turn now and then goes without one, and each time that this is refused the wait doubles.
    """

    def __init__(self, memory: dict[str, Any], source: str, turn: int) -> None:
        """`memory` is JSON that is saved with the run. `source` stands for the model."""
        self._memory, self._source, self._turn = memory, source, turn
        self._known: list[_Lesson] = list(memory.get("lessons", ())) if memory.get("source") == source else []
        self._due = next((lesson for lesson in reversed(self._known) if lesson["due"] <= turn), None)

    def fit(self) -> Fit:
        return _fit(self._known)

    def trial(self) -> Fit | None:
        """Without the cut whose trial is due, if there is one."""
        return self._due and _fit([lesson for lesson in self._known if lesson is not self._due])

    def trial_passed(self) -> None:
        self._keep([lesson for lesson in self._known if lesson is not self._due])

    def trial_failed(self) -> None:
        if due := self._due:
            self.trial_passed()
            self._add(Cut(due["kind"], due["items"]), 2 * due["wait"])

    def learn(self, cut: Cut, *, is_sure: bool) -> None:
        """Unless it `is_sure`, the failure may have passed by itself, so the next turn goes without the cut."""
        self._add(cut, _SURE_TURNS if is_sure else 1)

    def _add(self, cut: Cut, wait: int) -> None:
        """Cuts of one kind that are beyond doubt become one, so that the memory stays small."""
        alike = [each for each in self._known if each["kind"] == cut.kind and min(wait, each["wait"]) >= _SURE_TURNS]
        items = [item for lesson in alike for item in lesson["items"] if item not in cut.items] + cut.items
        new = _Lesson(kind=cut.kind, items=items[-_MOST_ITEMS:], wait=wait, due=self._turn + wait)
        self._keep([*(lesson for lesson in self._known if lesson not in alike), new])

    def _keep(self, known: list[_Lesson]) -> None:
        self._known = known[-_MOST_LESSONS:]
        self._memory |= {"source": self._source, "lessons": self._known}


def _fit(lessons: Sequence[_Lesson]) -> Fit:
    return Fit().plus(*(Cut(lesson["kind"], lesson["items"]) for lesson in lessons))


def _chain(cuts: Sequence[Cut]) -> list[Rung]:
    """Each rung makes one more of the cuts."""
    return [Rung(list(cuts[: at + 1]), cut) for at, cut in enumerate(cuts)]


def _is_turn(step: Step) -> bool:
    if step["kind"] != "thought" or ending_of(step.get("stop_reason")) in _NO_TURN:
        return False
    return bool(step["text"].strip() or step["calls"])
