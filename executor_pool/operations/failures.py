"""Failed and unknown actions, grouped by cause."""

import sys
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from planner_client.core.codec import digest
from planner_client.core.results import Status

from ..audit.filter import Filter, Match, or_status, unsettled
from ..ledger.records import ActionRecord
from .causes import exceptions_in, may_quote_arguments, pattern
from .finder import FAILURES, READ_AT_ONCE, Finder

_KEPT_CHARACTERS = 2000
_MOST_REMEMBERED = 200_000


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The actions of one tool that ended with one status, for one cause."""

    group: str
    """A short name, which stays the same while actions join and leave the group."""
    tool: str
    status: Status
    code: str | None
    count: int
    first_at: float
    last_at: float
    """When the first and the last of them were submitted."""
    example_id: str
    message: str
    """The error message of the example, which is the last of them."""
    exception: str | None
    """What the example's tool raised, if that was unexpected, with the exceptions that led to it."""
    messages: dict[str, int]
    """Each distinct exception or message, with how many have it. The most common comes first."""
    _matches: list[Match] = field(repr=False, compare=False)

    @property
    def ids(self) -> list[str]:
        """Oldest first."""
        return [match.id for match in self._matches]


class _Cause(NamedTuple):
    group: str
    message: str
    exception: str | None


def matches_in(groups: list[Failure]) -> list[Match]:
    """The actions of all these groups, oldest first."""
    return sorted(match for group in groups for match in group._matches)


def raised_by(record: ActionRecord) -> str | None:
    """The exception that ended the last attempt, if there was one."""
    has_traceback = record.error and record.error.code != "resolved" and "\n  " in (record.detail or "")
    return exceptions_in(record.detail or "") if has_traceback else None


def _needs_whole(brief: ActionRecord) -> bool:
    """Whether its cause depends on what a brief record lacks: the traceback or the arguments."""
    error = brief.error
    return bool(error and (error.code in ("tool_exception", "retries_exhausted") or may_quote_arguments(error.message)))


def _cause(record: ActionRecord) -> _Cause:
    code, message = (record.error.code, record.error.message) if record.error else (None, "")
    raised = raised_by(record)
    group = digest(record.tool, record.status, code, pattern(f"{message}\n{raised}", record.arguments))[:10]
    return _Cause(group, _kept(message), raised and _kept(raised))


def _kept(text: str) -> str:
    """The text as a group holds it: once for all failures that share it, and without its middle if it is long."""
    half = _KEPT_CHARACTERS // 2
    return sys.intern(text if len(text) <= _KEPT_CHARACTERS else f"{text[:half]} … {text[-half:]}")


class Grouper:
    """Groups failures. It remembers each one's cause, so that a page that stays open reads only the new ones."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._known: dict[Match, _Cause] = {}

    async def failures(self, which: Filter, words: str | None = None, ids: Set[str] | None = None) -> list[Failure]:
        """The groups, largest first. `words` keeps the actions whose tool or error has them, and `ids` only those."""
        matches = await self._finder.matches(unsettled(or_status(which, FAILURES)))
        matches = matches if ids is None else [match for match in matches if match.id in ids]
        known = self._known = self._known if len(self._known) < len(matches) + _MOST_REMEMBERED else {}
        known.update(await self._causes([match for match in matches if match not in known]))
        groups: dict[str, list[Match]] = {}
        for match in matches:
            if (cause := known.get(match)) and (not words or _mentions(match, cause, words)):
                groups.setdefault(cause.group, []).append(match)
        failures = (_failure(group, [known[match] for match in group]) for group in groups.values())
        return sorted(failures, key=lambda failure: (-failure.count, failure.tool, failure.group))

    async def _causes(self, matches: list[Match]) -> dict[Match, _Cause]:
        causes = {}
        for start in range(0, len(matches), READ_AT_ONCE):
            page = matches[start : start + READ_AT_ONCE]
            records = await self._finder.read([match.id for match in page], brief=True)
            records |= await self._finder.read([id_ for id_, record in records.items() if _needs_whole(record)])
            for match in page:
                if (record := records.get(match.id)) and record.status == match.status:
                    causes[match] = _cause(record)
        return causes


def _mentions(match: Match, cause: _Cause, words: str) -> bool:
    texts = (match.tool, match.error_code, cause.message, cause.exception)
    return any(words.casefold() in text.casefold() for text in texts if text)


def _failure(matches: list[Match], causes: list[_Cause]) -> Failure:
    last, example = matches[-1], causes[-1]
    return Failure(
        group=example.group,
        tool=last.tool,
        status=Status(last.status),
        code=last.error_code,
        count=len(matches),
        first_at=matches[0].submitted_at / 1000,
        last_at=last.submitted_at / 1000,
        example_id=last.id,
        message=example.message,
        exception=example.exception,
        messages=dict(Counter(cause.exception or cause.message for cause in causes).most_common()),
        _matches=matches,
    )
