"""What a tool's `webhook` function gets."""

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from planner_client.core.content import exact_json
from planner_client.core.wire import Callback


@dataclass(frozen=True)
class WebhookRequest:
    """A provider's request, as it arrived. Anybody may have sent it, until you have checked its signature."""

    headers: Mapping[str, str] = field(repr=False)
    """Names may be written in any case."""
    body: bytes = field(repr=False)
    query: str = field(default="", repr=False)
    """What followed the `?` in the URL."""

    def json(self) -> Any:
        """The body, read as JSON. A number that a float would round stays text."""
        return exact_json(self.body)


def webhook_request_of(callback: Callback) -> WebhookRequest:
    from httpx import Headers  # which takes a while to load

    return WebhookRequest(Headers(callback["headers"], "utf-8"), b64decode(callback["body"]), callback["query"])
