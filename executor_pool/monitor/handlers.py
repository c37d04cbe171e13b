"""What the pool's routes have in common: who asks, from where, and how errors are shown."""

import re
from base64 import b64decode
from typing import Any, Protocol
from urllib.parse import quote, urlencode, urlsplit

from tornado.web import HTTPError, RequestHandler

from planner_client.core.errors import ConfigError, NotFound, PoolError, Refused

from ..internals.flower import BaseHandler, Rows
from ..operations.console import Console
from .rights import Right, Rights
from .watch import Watch

_DOTS = re.compile(r"~*\.\.?")  # a browser takes such a part of a path for a step, unless it starts with ~
_CODES = {ConfigError: 400, NotFound: 404, Refused: 409}


class Site(Protocol):
    """What the routes need of the server."""

    operator: Console
    watch: Watch
    rights: Rights
    events: Rows
    options: Any
    root: str
    """The prefix of every path."""


class Handler(BaseHandler):  # type: ignore[misc]
    application: Site

    @property
    def operator(self) -> Console:
        return self.application.operator

    @property
    def watch(self) -> Watch:
        return self.application.watch

    @property
    def by(self) -> str | None:
        """The name that was logged in with. Without a login it is left to default to the system's user."""
        if isinstance(self.current_user, str):
            return self.current_user
        if self.application.options.basic_auth:
            return b64decode(self.request.headers["Authorization"].split()[1]).decode().partition(":")[0]
        return None

    @property
    def right(self) -> Right:
        return Right.LOOK if self.application.options.read_only else self.application.rights.of(self.by)

    def field(self, name: str) -> str | None:
        """As it was typed: Flower's `get_argument` escapes."""
        return RequestHandler.get_argument(self, name, "") or None

    def link(self, *parts: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        path = "/".join(quote(f"~{part}" if _DOTS.fullmatch(part) else part, safe="") for part in parts)
        return f"{self.application.root}/pool/{path}{'?' if given else ''}{given}"

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        """Undoes what `link` does to a name of dots."""
        decoded: str = super().decode_argument(value, name)
        return decoded.removeprefix("~") if decoded and _DOTS.fullmatch(decoded) and not name else decoded

    def check_xsrf_cookie(self) -> None:
        self.refuse_other_sites()
        super().check_xsrf_cookie()

    def refuse_other_sites(self) -> None:
        """Refuses a request from another site. Flower does so only with a login, but any page can reach loopback."""
        site, origin = self.request.headers.get("Sec-Fetch-Site"), self.request.headers.get("Origin")
        if site != "same-origin" if site else origin and urlsplit(origin).netloc != self.request.host:
            raise HTTPError(403, "A request from another site is refused.")

    @property
    def why_not(self) -> str:
        """Why this login may not do everything."""
        if self.application.options.read_only:
            return "Flower is in read-only mode."
        return f"Your login may only {'look and approve' if self.right else 'look'}."

    def require(self, right: Right) -> None:
        if self.right < right:
            raise HTTPError(403, self.why_not)

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, PoolError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if isinstance(error, PoolError):
            self.set_status(next((code for kind, code in _CODES.items() if isinstance(error, kind)), 503))
            self.explain(str(error))
        elif isinstance(error, HTTPError) and status_code in (400, 403):
            self.explain(error.get_message() or "The request is refused.")
        else:
            super().write_error(status_code, **details)

    def explain(self, message: str) -> None:
        self.finish({"error": message})
