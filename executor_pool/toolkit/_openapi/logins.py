"""Where a request has its user's credential: where the description says, and otherwise as a bearer token."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...tools.context import Context
from .._hosts import for_a_header
from .document import Document, Odd
from .shapes import SecurityScheme
from .styles import Pair, escape


class Login(NamedTuple):
    place: str = "header"
    name: str = "Authorization"
    scheme: str = "Bearer"

    async def headers(self, ctx: Context) -> dict[str, str]:
        if self.place == "query":
            return {}
        text = b64encode(ctx.credential.encode()).decode() if self.scheme == "Basic" else for_a_header(ctx.credential)
        if self.place == "cookie":
            return {"Cookie": f"{self.name}={text}"}
        return {self.name: f"{self.scheme} {text}".lstrip()}

    def query(self, ctx: Context) -> list[Pair]:
        return [(escape(self.name), escape(ctx.credential))] if self.place == "query" else []


def key_logins(document: Document) -> dict[str, Login]:
    """By name, the description's security schemes that take a key which a user can bring."""
    return dict(_key_logins(document))


def login_for(logins: Mapping[str, Login], security: list[dict[str, Any]]) -> Login:
    """The first way that an operation names. One that names none gets the key as the API's others do."""
    named = [name for requirement in security for name in requirement] or logins
    return next((logins[name] for name in named if name in logins), Login())


def _key_logins(document: Document) -> Iterator[tuple[str, Login]]:
    components = document.root.get("components")
    schemes = components.get("securitySchemes") if isinstance(components, Mapping) else None
    for name, given in schemes.items() if isinstance(schemes, Mapping) else ():
        with suppress(Odd, ValidationError):
            found = SecurityScheme.model_validate(document.resolved(given))
            if found.kind == "apiKey" and found.name and found.place in ("header", "query", "cookie"):
                yield name, Login(found.place, found.name, "")
            elif found.kind == "http" and found.scheme.isalpha():
                yield name, Login(scheme=found.scheme.capitalize())
