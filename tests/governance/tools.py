import logging
import time
from decimal import Decimal

from pydantic import BaseModel, SecretStr

from executor_pool import ApprovalRequest, Context, Registry, RetryLater, ToolError
from tests.support.effects import record

registry = Registry()


@registry.tool(effect="read")
async def search(query: str = ""):
    return query


@registry.tool(key="{to}")
async def send(to: str):
    record("sent", to=to)


@registry.tool(effect="read", cost="price")
def paid(ctx: Context, price: float, really: float | None = None, busy: float = 0):
    time.sleep(busy)
    if really is not None:
        ctx.report_cost(really)


@registry.tool(approval="amount > 100")
def refund(order_id: str, amount: Decimal, pin: SecretStr | None = None):
    record("refunds", order=order_id, amount=str(amount))


class Login(BaseModel):
    user: str
    password: SecretStr


@registry.tool(effect="read", max_attempts=1)
def sign_in(ctx: Context, logins: list[Login], how: str = "return"):
    password = logins[0].password.get_secret_value()
    record("passwords", password=password)
    logging.getLogger("shop").warning("signing in with %r", password)
    print(f"printed {password}")
    ctx.progress(f"trying {password}")
    if how == "refuse":
        raise ToolError(f"{password} is wrong")
    if how == "crash":
        raise ValueError(f"bad password {password!r}")
    return {"echo": password}


@registry.notifier
def tell_people(ctx: Context, request: ApprovalRequest):
    if ctx.attempt == 1:
        raise RetryLater
    record("notices", action=request.action_id, arguments=request.arguments)
