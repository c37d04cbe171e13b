"""A server's way into the pool."""

import asyncio

from planner_client import Client

from ..operations.console import Console
from ..settings import Settings
from .accountant import Accountant
from .approver import Approver
from .completer import Completer
from .identity import Forbidden, Identity
from .planner import Planner
from .waits import OpenWaits

_PATIENCE = 10


class Access:
    """Holds connections and nothing about any call, so a caller may come back to any server of the pool."""

    def __init__(self, url: str | None, namespace: str | None) -> None:
        self._url, self._namespace = url, namespace
        self._clients: dict[str, Client] = {}
        self._operator: Console | None = None
        self._outside: Client | None = None
        self.waits = OpenWaits()

    def planner(self, identity: Identity) -> Planner:
        if identity.role != "planner":
            raise Forbidden(f"This needs a planner's token, and yours is an {identity.role}'s.")
        if (name := identity.name) not in self._clients:
            self._clients[name] = Client(self._url, planner=name, namespace=self._namespace, patience=_PATIENCE)
        return Planner(identity, self._clients[name])

    def approver(self, identity: Identity) -> Approver:
        if identity.role != "approver":
            whose = "a planner" if identity.role == "planner" else "an operator"
            raise Forbidden(f"This needs an approver's token, and yours is {whose}'s.")
        return Approver(identity, self._console())

    def accountant(self, identity: Identity) -> Accountant:
        if identity.role == "approver":
            raise Forbidden("This needs a planner's or an operator's token, and yours is an approver's.")
        return Accountant(identity, self._console())

    def _console(self) -> Console:
        self._operator = self._operator or Console(Settings.load(redis_url=self._url, namespace=self._namespace))
        return self._operator

    def completer(self, token: str) -> Completer:
        """Anybody can ask for one, so it shares its connections with no planner."""
        self._outside = self._outside or Client(self._url, namespace=self._namespace, patience=_PATIENCE)
        return Completer(self._outside, token)

    async def close(self) -> None:
        opened = (*self._clients.values(), self._operator, self._outside)
        await asyncio.gather(*(each.close() for each in opened if each))
