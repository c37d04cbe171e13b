"""The shop's tools, which the workers serve. They make their answers up."""

import asyncio
import os

import httpx

from executor_pool import Account, Context, CredentialRefused, Registry

SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8000")
WALLET_URL = os.environ.get("WALLET_URL", "http://127.0.0.1:8001")

registry = Registry()
wallet = Account(
    "wallet",
    authorize_url=f"{WALLET_URL}/authorize",
    token_url=f"{WALLET_URL}/token",
    client_id="shop",
    redirect_url=f"{SHOP_URL}/connected",
)


@registry.tool(effect="read")
async def find_order(ctx: Context, order: str) -> dict:
    """Look an order up."""
    ctx.progress("Asking the carrier")
    await asyncio.sleep(0.5)
    return {"order": order, "parcel": "on its way", "total": 120}


@registry.tool(key="{order}", account=wallet, approval=True, approvers="user")
async def refund(ctx: Context, order: str) -> str:
    """Refund an order to the customer's wallet. The customer must confirm it."""
    # A real shop checks here that the order is ctx.user's: with an account, the key is each user's own.
    headers = {"Authorization": f"Bearer {ctx.credential}", "Idempotency-Key": ctx.idempotency_key}
    async with httpx.AsyncClient() as http:
        reply = await http.post(f"{WALLET_URL}/payments", headers=headers)
    if reply.status_code == 401:
        raise CredentialRefused
    return f"Order {order} was refunded to the wallet of {reply.raise_for_status().json()['to']}."
