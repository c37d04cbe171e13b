"""What a call's completion token lets a request do: finish that one call."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from planner_client import Client, NotFound
from planner_client._client import connection_of
from planner_client.ledger.callbacks import is_judged
from planner_client.ledger.operations import completion_token, is_own_token

from .identity import Forbidden


@dataclass(slots=True)
class Completer:
    _client: Client
    _token: str

    async def check(self) -> None:
        """Raises `NotFound` unless the pool made the token.

        A provider's job id never passes, as it may be easy to guess.
        """
        if not is_own_token(self._token):
            raise NotFound("This is no completion token. Use the tool's ctx.completion_token, and not a job's id.")
        action_id = self._token.partition("-")[2].partition(".")[0]
        for fresh in (False, True):  # a Redis that has lost its data has another salt
            salt = (await connection_of(self._client).submitter.catalog(fresh=fresh)).salt
            if salt and self._token.isascii() and hmac.compare_digest(self._token, completion_token(action_id, salt)):
                return
        raise NotFound("No call has this completion token, or it is no longer kept.")

    async def is_judged(self) -> bool:
        """Whether the call's tool has a `webhook` function. The token alone then finishes nothing."""
        await self.check()
        return await is_judged(connection_of(self._client).store, self._token)

    async def hand_over(self, body: bytes, headers: Mapping[str, str], query: str) -> bool:
        """Gives a provider's request to the tool's `webhook` function, and waits for its answer."""
        await self.check()
        return await self._client.webhook(self._token, body, headers, query=query, timeout=None)

    async def complete(self, output: Any, error: str | None = None) -> bool:
        if await self.is_judged():
            raise Forbidden("This call's tool judges its callbacks. Send the provider's own request to /webhook.")
        return await self._client.complete(self._token, output, error=error)
