import os

import httpx

from executor_pool import Account, Context, CredentialRefused, Registry, toolkit

from .provider import diary_at

URL = os.environ["PROVIDER_URL"]
diary = diary_at(URL, os.environ["REDIRECT_URL"])
registry = Registry()
http = httpx.Client(timeout=60)

toolkit.http_get(registry, URL, name="whoami", account=diary, max_attempts=2, backoff=(0, 0))
toolkit.http_send(registry, URL, name="send", account=diary)


@registry.tool(account=diary)
def add_event(ctx: Context) -> str:
    reply = http.post(f"{URL}/me", headers={"Authorization": f"Bearer {ctx.credential}"})
    if reply.status_code == 401:
        raise CredentialRefused
    return reply.json()["user"]


@registry.tool(account=Account("crm"), effect="read")
def key_length(ctx: Context) -> int:
    return len(ctx.credential)


@registry.tool(approval=True, approvers="user")
def refund(order: str) -> str:
    return order
