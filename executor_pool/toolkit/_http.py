"""HTTP requests to listed hosts."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Literal, Unpack

import httpx

from planner_client.protocol import codec
from planner_client.protocol.errors import ConfigError

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry
from ..tools.signals import OutcomeUnknown, RetryLater, ToolError
from ._common import MAX_BYTES, check_positive, mask, register
from ._hosts import Credentials, Hosts, checked_headers

_Scalar = str | int | float | bool
_Fields = dict[str, _Scalar | list[_Scalar]]

_MOST_REDIRECTS = 5
_SHOWN_HEADERS = ("content-type", "etag", "last-modified", "link", "location")
_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_PAST_THE_CUT = 8192  # read beyond the limit, so that the cut cannot leave half a credential unmasked


def http_get(
    registry: Registry,
    hosts: str | Iterable[str],
    *,
    credentials: Credentials | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `read` tool that sends GET requests to `hosts`."""
    sender = _Sender(Hosts(hosts, credentials), headers, max_bytes)

    async def get(ctx: Context, url: str, params: _Fields | None = None) -> dict[str, Any]:
        """
        Args:
            url: The whole URL.
            params: Added to the URL's query.
        """
        return await sender.send(ctx, "GET", url, params)

    about = f"Fetch a URL with GET. It reaches only {sender.hosts.shown}."
    register(registry, get, options, {"name": "http_get", "description": about, "effect": "read", "timeout": 60})
    registry._resources.append(sender.open)


def http_send(
    registry: Registry,
    hosts: str | Iterable[str],
    *,
    credentials: Credentials | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `write` tool that sends POST, PUT, PATCH and DELETE requests to `hosts`."""
    sender = _Sender(Hosts(hosts, credentials), headers, max_bytes)

    async def send(
        ctx: Context,
        url: str,
        method: Literal["POST", "PUT", "PATCH", "DELETE"] = "POST",
        params: _Fields | None = None,
        json: dict[str, Any] | list[Any] | None = None,
        form: _Fields | None = None,
        text: str | None = None,
    ) -> dict[str, Any]:
        """
        Args:
            url: The whole URL.
            params: Added to the URL's query.
            json: The body, sent as JSON.
            form: The body, sent as a form.
            text: The body, sent as plain text.
        """
        body = codec.present(json=json, data=form, content=text)
        if len(body) > 1:
            raise ToolError("Give only one of json, form and text.", code="invalid_arguments")
        return await sender.send(ctx, method, url, params, **body)

    about = f"Send a POST, PUT, PATCH or DELETE request. It reaches only {sender.hosts.shown}."
    register(registry, send, options, {"name": "http_send", "description": about, "effect": "write", "timeout": 60})
    registry._resources.append(sender.open)


def push_back(status: int, headers: Mapping[str, str]) -> RetryLater | None:
    """For a reply that says the request was not handled, and is welcome later."""
    after = headers.get("retry-after")
    # A bare 503 may come from a proxy that had already passed the request on.
    if status not in (408, 429) and not (status == 503 and after):
        return None
    later = RetryLater(f"The server answered {status}, and asked to be tried again later.", after=after)
    if status == 429 and later.after is None:
        later.after = 1
    return later


class _Sender:
    _client: httpx.AsyncClient

    def __init__(self, hosts: Hosts, headers: Mapping[str, str] | None, max_bytes: int) -> None:
        check_positive(max_bytes=max_bytes)
        self.hosts, self._headers, self._max_bytes = hosts, checked_headers(headers or {}), max_bytes

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with httpx.AsyncClient(
            headers={"User-Agent": "executor-pool", "Accept-Encoding": "identity"},
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # or one planner's session would be another's
            timeout=httpx.Timeout(None, connect=10),  # the tool's own timeout bounds the rest
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),  # and its slots bound these
        ) as self._client:
            yield

    async def send(self, ctx: Context, method: str, text: str, params: _Fields | None, **body: Any) -> dict[str, Any]:
        url = self.hosts.admit(text)
        secrets: list[str] = []
        if params:
            url = url.copy_with(query=b"&".join(filter(None, (url.query, str(httpx.QueryParams(params)).encode()))))
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                credentials = self.hosts.credentials(ctx, url)
            except ConfigError as error:
                raise ToolError(f"The tool's credentials are wrong. {error}") from None
            secrets += credentials.values()
            async with aclosing(await self._ask(ctx, method, url, credentials, body)) as reply:
                # After any other redirect a write may have been done, so that is its answer.
                if not (reply.has_redirect_location and (method == "GET" or reply.status_code in (307, 308))):
                    return await self._answer(reply, secrets)
                url = self.hosts.admit(reply.headers["location"], url)
        raise ToolError(f"The URL redirects more than {_MOST_REDIRECTS} times.", code="too_many_redirects")

    async def _ask(
        self, ctx: Context, method: str, url: httpx.URL, credentials: dict[str, str], body: dict[str, Any]
    ) -> httpx.Response:
        request = self._client.build_request(method, url, **body)
        if "content" in body:
            request.headers["Content-Type"] = "text/plain; charset=utf-8"
        if method != "GET":
            request.headers["Idempotency-Key"] = ctx.idempotency_key
        request.headers.update(self._headers)
        request.headers.update(credentials)
        try:
            return await self._client.send(request, stream=True)
        except _NEVER_LEFT as error:
            raise RetryLater(f"Could not connect to {url.host}: {error or type(error).__name__}") from None
        except httpx.TransportError as error:
            raise OutcomeUnknown(f"The request was sent, but {url.host} gave no answer that can be read.") from error

    async def _answer(self, reply: httpx.Response, secrets: list[str]) -> dict[str, Any]:
        status = reply.status_code
        if later := push_back(status, reply.headers):
            raise later
        data, whole = await self._read(reply)
        text = mask(data.decode(reply.encoding or "utf-8", "replace").removeprefix("\ufeff"), secrets)
        if "\0" in text:
            text = "[binary content, left out]"
        if status >= 400:
            said = f"The server answered {status}: {codec.clean(text, 2000)}"
            raise ToolError(said, code=f"http_{status}") if status < 500 else OutcomeUnknown(said)
        whole = whole and len(data) <= self._max_bytes
        body: Any = text if whole else text.encode(errors="replace")[: self._max_bytes].decode(errors="ignore")
        if whole and "json" in reply.headers.get("content-type", ""):
            with suppress(codec.NotJSON):
                body = codec.decode(text)
        headers = {name: mask(reply.headers[name], secrets) for name in _SHOWN_HEADERS if name in reply.headers}
        url = mask(str(reply.url), secrets)
        return {"status": status, "url": url, "headers": headers, "body": body, "truncated": not whole}

    async def _read(self, reply: httpx.Response) -> tuple[bytes, bool]:
        data, most = bytearray(), self._max_bytes + _PAST_THE_CUT
        try:
            async for chunk in reply.aiter_bytes():
                data += chunk[: most - len(data)]
                if len(data) == most:
                    return bytes(data), False
        except httpx.RequestError as error:
            if reply.request.method == "GET":
                raise OutcomeUnknown("The server's answer broke off.") from error
            return bytes(data), False  # the status has already said how the write ended
        return bytes(data), True
