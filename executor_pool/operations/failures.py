"""Failed and unknown actions, grouped by cause."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from planner_client.core.codec import digest
from planner_client.core.results import Status

from ..audit.filter import Filter, Match
from ..ledger.records import ActionRecord
from .finder import FAILURES, READ_AT_ONCE, Finder

_COMPARED_CHARACTERS = 500
_MOST_REMEMBERED = 200_000
_UNEXPECTED = re.compile(r"unexpected (\w+)\.")
_WORD = re.compile(r"(?P<status>(?i:\b(?:HTTP|status|code|errno|error|answered)\W{1,3})\d{1,3}\b)|[\w@.,:/+%=-]*\w")
_VARIES = re.compile(r"[\d@]|://|_[a-z]*[A-Z]+[a-z]|^[a-f]{8,}$")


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
    """What the example's tool raised, if that was unexpected."""
    _matches: list[Match] = field(repr=False, compare=False)

    @property
    def ids(self) -> list[str]:
        """Oldest first."""
        return [match.id for match in self._matches]


class _Cause(NamedTuple):
    group: str
    message: str
    exception: str | None


def pattern(message: str) -> str:
    """The message without its ids, numbers and addresses. A status code stays, since it names a cause."""
    return _WORD.sub(
        lambda word: word[0] if word["status"] or not _VARIES.search(word[0]) else "#", message[:_COMPARED_CHARACTERS]
    )


def _exception_class(record: ActionRecord) -> str:
    found = record.error and record.error.code != "tool_error" and _UNEXPECTED.search(record.error.message)
    return found[1] if found else ""


def _cause(record: ActionRecord) -> _Cause:
    code, message = (record.error.code, record.error.message) if record.error else (None, "")
    name = _exception_class(record)
    lines = re.findall(rf"^(?:\S*\.)?({name}(?:: .*)?)$", record.detail or "", re.MULTILINE) if name else []
    raised = lines[-1][:_COMPARED_CHARACTERS] if lines else name
    group = digest(record.tool, record.status, code, pattern(message), name, pattern(raised))[:10]
    return _Cause(group, message, raised or None)


class Grouper:
    """Remembers each failure's group, so that a page that stays open reads only the new ones."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._groups: dict[Match, str] = {}

    async def failures(self, which: Filter) -> list[Failure]:
        matches = await self._finder.matches(which._or_status(*FAILURES)._unsettled())
        known = self._groups = self._groups if len(self._groups) < len(matches) + _MOST_REMEMBERED else {}
        new = await self._causes([match for match in matches if match not in known])
        known.update((match, cause.group) for match, cause in new.items())
        groups: dict[str, list[Match]] = {}
        for match in matches:
            if match in known:
                groups.setdefault(known[match], []).append(match)
        examples = new | await self._causes([group[-1] for group in groups.values() if group[-1] not in new])
        failures = []
        for name, group in groups.items():
            last = group[-1]
            example = examples.get(last, _Cause(name, "", None))
            failures.append(
                Failure(
                    group=name,
                    tool=last.tool,
                    status=Status(last.status),
                    code=last.error_code,
                    count=len(group),
                    first_at=group[0].submitted_at / 1000,
                    last_at=last.submitted_at / 1000,
                    example_id=last.id,
                    message=example.message,
                    exception=example.exception,
                    _matches=group,
                )
            )
        return sorted(failures, key=lambda failure: (-failure.count, failure.tool, failure.group))

    async def _causes(self, matches: list[Match]) -> dict[Match, _Cause]:
        causes = {}
        for start in range(0, len(matches), READ_AT_ONCE):
            page = matches[start : start + READ_AT_ONCE]
            records = await self._finder.read([match.id for match in page], brief=True)
            records |= await self._finder.read([id_ for id_, record in records.items() if _exception_class(record)])
            for match in page:
                if (record := records.get(match.id)) and record.status == match.status:
                    causes[match] = _cause(record)
        return causes
