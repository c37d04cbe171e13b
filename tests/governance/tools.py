import asyncio
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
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


@registry.tool(effect="read", max_attempts=1)
async def leak(ctx: Context, key: SecretStr):
    secret, log, loop = key.get_secret_value(), logging.getLogger("shop"), asyncio.get_running_loop()

    async def fail():
        raise ValueError(secret)

    log.warning(json.dumps({"body": json.dumps(secret), "raw": repr(secret.encode())}))
    await loop.run_in_executor(None, log.warning, "from the loop's executor %s", secret)
    with ThreadPoolExecutor() as own:
        own.submit(log.warning, "from a thread of its own %s", secret).result()
    log.handle(logging.makeLogRecord({"msg": "handed on %s", "args": (secret,), "levelno": logging.ERROR}))
    print(*secret.splitlines(), sep="\n")
    ctx.progress("x" * 992 + secret)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
    except* ValueError:
        log.exception("It failed.")
        raise


@registry.tool(key="{door}", subject="code:{code}", approval="door == 'vault'")
def unlock(door: str, code: str, minutes: int = 1):
    logging.getLogger("shop").warning("unlocking with %s", code)
    return {"used": code}


@registry.tool
def relay(ctx: Context, door: str, pin: SecretStr | None = None):
    code = f"PIN {pin.get_secret_value()}" if pin else SecretStr("s3cr3t of the tool's own")
    return ctx.call("unlock", {"door": door, "code": code}).unwrap()


@registry.notifier
def tell_people(ctx: Context, request: ApprovalRequest):
    if ctx.attempt == 1:
        raise RetryLater
    record("notices", action=request.action_id, arguments=request.arguments)
