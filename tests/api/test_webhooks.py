"""Signed webhooks in both directions, over HTTP, with the example in the docs."""

import base64
import json
from datetime import UTC, datetime

from standardwebhooks import Webhook

from planner_client.ledger.operations import completion_token

from ..support.docs import examples
from ..support.processes import eventually
from ..toolkit.servers import Site
from .support import Caller, serve

FARM, SHOP, STRANGER = (f"whsec_{base64.b64encode(name * 8).decode()}" for name in (b"farm", b"shop", b"else"))


def signed(secret, kind, job="job-for-harbour"):
    body, now = json.dumps({"type": kind, "job": job, "url": "harbour.png"}, indent=1), datetime.now(UTC)
    headers = {"Webhook-Id": kind, "Webhook-Timestamp": str(int(now.timestamp()))}
    return {"content": body, "headers": {**headers, "Webhook-Signature": Webhook(secret).sign(kind, now, body)}}


async def test_only_a_signed_callback_completes_the_call_and_its_end_goes_out_signed(pool, http):
    (pool.folder / "tools.py").write_text(examples("docs/webhooks.md")[0])
    with Site() as shop:
        pool.env |= {"FARM_SECRET": FARM, "SHOP_SECRET": SHOP, "SHOP_URL": f"{shop.url}/?then=503+200"}
        worker = pool.worker("tools", cwd=pool.folder, wait=False)
        farm = Caller(http, serve(pool)[1], "nobody")
        worker.wait_for_log(" ready.")
        async with pool.client() as client:
            call = await client.submit("render", {"scene": "harbour"})
            salt = (await client._connection.submitter.catalog()).salt
            path = f"/v1/completions/{completion_token(call.id, salt)}"

            async def waits():
                return "from outside" in (await call.state()).waiting

            await eventually(waits)
            await farm.post(path, 403, output="unsigned.png")
            await farm.post(f"{path}/webhook", 400, type="job.done")
            refusal = await farm.send("POST", f"{path}/webhook", 400, **signed(STRANGER, "job.failed"))
            await farm.send("POST", f"{path}/webhook", 413, content=bytes(2 << 20))
            for harmless in (signed(FARM, "job.started"), signed(FARM, "job.failed", "job-for-another")):
                assert await farm.send("POST", f"{path}/webhook", **harmless) == {"accepted": True}
            assert await waits() and "signature" not in refusal["detail"]

            done = signed(FARM, "job.done")
            assert [(await farm.send("POST", f"{path}/webhook", **done))["accepted"] for _ in "12"] == [True, False]
            result = await call.result(30)
            assert (result.output, result.attempts) == ("harbour.png", 1)
        await eventually(lambda: len(shop.seen) == 2)
    events = [Webhook(SHOP).verify(each.body, dict(each.headers)) for each in shop.seen]
    assert events == [{"id": call.id, "status": "succeeded", "output": "harbour.png"}] * 2
    assert len({each.headers["webhook-id"] for each in shop.seen}) == 1
