"""What every page has: a login, a reading of the pool, filters and paging."""

import time
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from planner_client.core.codec import digest
from planner_client.core.errors import ConfigError

from ...audit.filter import Filter, Match, Place
from ...ledger.records import ActionRecord, Decision, stored_state, waits_behind
from ...operations.differences import changed_by_approver
from ...operations.failures import raised_by
from ...operations.reports import exact
from ...operations.showing import counted, sampled
from ...operations.story import run_of
from .. import text
from ..handlers import Handler
from ..rights import Right

T = TypeVar("T")

_CONTENT_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
)
_MOST_ROWS = 500


class Page(Handler):
    tab = ""
    rows = 50
    """The length of its list, unless `limit` says otherwise."""

    def initialize(self) -> None:
        self.began = time.monotonic()
        self.pagers: dict[str, str | None] = {}
        """For each list, by the name of its place in the query: where its next page starts."""

    def set_default_headers(self) -> None:
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Content-Security-Policy", _CONTENT_POLICY)
        self.set_header("Cache-Control", "no-store")

    async def prepare(self) -> None:
        if not self.current_user:
            self.redirect(f"{self.get_login_url()}?{urlencode({'next': self.request.uri})}")
        else:
            self.reading = await self.watch.read()  # fails at once in an outage, which `operator` would sit out

    @property
    def limit(self) -> int:
        return self._number("limit", self.rows, 1, _MOST_ROWS)

    def offset(self, name: str = "skip") -> int:
        return self._number(name, 0, 0, 99_000)

    def page_of(self, items: Sequence[T], name: str = "skip") -> Sequence[T]:
        end = self.offset(name) + self.limit
        self.pagers[name] = str(end) if len(items) > end else None
        return items[self.offset(name) : end]

    @property
    def after(self) -> Place | None:
        """Lists of actions go on from the last one shown, so that none is skipped when earlier ones leave."""
        if not (given := self.field("after")):
            return None
        at, _, sequence = given.partition("-")
        if not (at.isdecimal() and sequence.isdecimal() and len(at) < 16 and len(sequence) < 18):
            raise ConfigError("after takes the value from a link to the next page.")
        return int(at), int(sequence)

    def go_on_after(self, place: Place | None) -> None:
        self.pagers["after"] = place and f"{place[0]}-{place[1]}"

    def page_of_ids(self, oldest_first: Sequence[Match]) -> list[str]:
        after, limit = self.after or (0, 0), self.limit
        rest = [match for match in oldest_first if match.place > after]
        self.go_on_after(rest[limit - 1].place if len(rest) > limit else None)
        return [match.id for match in rest[:limit]]

    async def page_of_list(self, index: str) -> list[ActionRecord]:
        """Of one of the ledger's lists, those that came into it first."""
        which, limit = Filter(tool=self.field("tool"), text=self.field("filter")), self.limit
        found = await self.operator.longest_in(index, which, limit + 1, self.after)
        self.go_on_after(found[limit - 1][0] if len(found) > limit else None)
        return await self.operator.read([action_id for _, action_id in found[:limit]])

    def here(self, **changes: object) -> str:
        """This page's address, with changes to its query."""
        query = {name: self.field(name) for name in self.request.query_arguments} | changes
        return f"{self.request.path}?{urlencode({name: value for name, value in query.items() if value})}"

    def mentions(self, *values: object) -> bool:
        """Whether a row that shows these values passes the page's filter."""
        words = (self.field("filter") or "").casefold()
        return any(words in str(value or "").casefold() for value in values)

    @property
    def login(self) -> str:
        """Who is looking, and why buttons are missing if they are."""
        who = f"Logged in as {self.by}." if self.by else "There is no login."
        return who if self.right >= Right.OPERATE else f"{who} {self.why_not}"

    @property
    def audit_warning(self) -> str:
        audit = self.watch.audit
        if self.operator.audit_trouble(self.began) or (audit is None and self.watch.has_checked):
            return "No audit answers, so this is only what Redis holds."
        if audit and not audit.recorder_alive:
            return "The recorder has stopped, so the history is incomplete."
        return ""

    @property
    def pauses(self) -> dict[str, str]:
        """For each paused tool: who paused it and why."""
        return {tool.name: _paused(tool.pause) for tool in self.reading.status.tools if tool.paused}

    def show(self, template: str, **values: Any) -> None:
        self.render(f"pool/{template}.html", **values)

    def get_template_namespace(self) -> dict[str, Any]:
        return {
            **super().get_template_namespace(),
            "link": self.link,
            "text": text,
            "counted": counted,
            "exact": exact,
            "digest": digest,
            "changed_by_approver": changed_by_approver,
            "run_of": run_of,
            "run_link": lambda run: self.link("runs", run.planner, run.id, tenant=run.tenant),
            "stored_state": stored_state,
            "waits_behind": waits_behind,
            "raised_by": raised_by,
            "sampled": sampled,
            "may_approve": self.right >= Right.APPROVE,
            "may_operate": self.right >= Right.OPERATE,
        }

    def explain(self, message: str) -> None:
        self.show("trouble", message=message)

    def _number(self, name: str, default: int, least: int, most: int) -> int:
        given = self.field(name) or str(default)
        if not (given.isdecimal() and len(given) < 10 and least <= int(given) <= most):
            raise ConfigError(f"{name} takes a number from {least} to {most}.")
        return int(given)


def _paused(pause: Decision | None) -> str:
    if not (pause and pause.by):
        return "Paused"
    return f"Paused by {pause.by}" + (f": {pause.reason}" if pause.reason else "")
