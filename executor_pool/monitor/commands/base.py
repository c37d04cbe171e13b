"""What every change has in common: who may make it, the question before it, and its answer."""

from collections.abc import Sequence
from typing import Any, NoReturn

from tornado.web import Finish, HTTPError, RequestHandler

from planner_client.core.codec import digest

from .. import text
from ..handlers import Handler
from ..rights import Right

FINAL = "This cannot be undone."


class Command(Handler):
    """Changes something. Answers {message, location} or {error}, so that a form keeps what was typed.

    A page sends `confirmed`, and may first get {question, about}. It then sends the same again, with `about` as
    `confirmed`. A program sends no such field, and is asked nothing.
    """

    _about = ""
    """A digest of what the question rests on."""

    def check_xsrf_cookie(self) -> None:
        self.refuse_other_sites()
        RequestHandler.check_xsrf_cookie(self)

    async def prepare(self) -> None:
        if not self.current_user:
            raise HTTPError(403, "You are not logged in. Reload the page.")
        self.require(self.needed())
        self.reading = await self.watch.read()

    def needed(self) -> Right:
        return Right.OPERATE

    @property
    def signature(self) -> dict[str, Any]:
        return {"by": self.by, "reason": self.field("reason")}

    def is_unconfirmed(self, *facts: object) -> bool:
        """Whether the person has yet to be asked. If `facts` have changed since they were, they are asked again."""
        self._about = digest(repr(facts))
        return self.field("confirmed") not in (None, self._about)

    def ask(
        self, verb: str, title: str, lines: Sequence[str] = (), *, risk: str = "", is_risk_needed: bool = False
    ) -> NoReturn:
        """Ends the request with a question. `risk` labels a box that, once ticked, sends `allow_unknown`."""
        question = {"verb": verb, "title": text.plain(title), "lines": list(map(text.plain, lines))}
        raise Finish({"question": {**question, "risk": risk, "is_risk_needed": is_risk_needed}, "about": self._about})

    def confirm(self, verb: str, title: str, *lines: str) -> None:
        """Asks, unless this very question has been answered."""
        if self.is_unconfirmed(title, lines):
            self.ask(verb, title, lines)

    def done(self, message: str, location: str | None = None) -> None:
        self.watch.forget()
        self.finish({"message": message, "location": location})
