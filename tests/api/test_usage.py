"""Usage and budgets over HTTP, each within what its token allows."""

import pytest

from executor_pool.audit.database import Database
from executor_pool.audit.location import Location
from executor_pool.audit.usage_writer import UsageEntry, UsageWriter


async def test_only_an_operator_changes_a_budget_and_a_planner_sees_why_it_is_refused(as_):
    own, shop = {"tenant": "budgeted/1"}, as_("shop")
    for name in ("shop", "on-call", "acme-accounts"):
        await as_(name).put("/v1/budget", 403, calls=0, **own)
        await as_(name).send("DELETE", "/v1/budget", 403, params=own)
    await as_("acme").get("/v1/budget", 403, **own)
    await as_("accounts").call("book", {}, 403)
    for wrong in ({"calls": 1}, own, {**own, "cost": -1}, {**own, "cost": 1, "per": "moth"}, {**own, "costs": 1}):
        await as_("accounts").put("/v1/budget", 422, **wrong)

    budget = await as_("accounts").put("/v1/budget", calls=0, cost=5, per="month", reason="unpaid", **own)
    assert budget == await shop.get("/v1/budget", **own) and (budget["calls"], budget["per"]) == (0, "month")
    error = (await shop.call("book", {"name": "budgeted"}, **own))["error"]
    assert error["code"] == "over_budget" and "The tenant budgeted/1" in error["message"]
    assert (await as_("accounts").put("/v1/budget", calls="none", **own))["summary"] == "5 in cost per month"
    assert (await shop.call("book", {"name": "budgeted"}, **own))["status"] == "succeeded"
    assert (await as_("accounts").send("DELETE", "/v1/budget", params=own))["share"] is None


@pytest.fixture
def audit(shared):
    database = Database(Location.resolve(f"sqlite:///{shared.folder}/audit.db"))
    yield database
    database.close()
    database.location.file.unlink()  # the other tests have no audit


async def test_a_token_sees_the_usage_of_its_planner_and_its_tenants(shared, as_, audit):
    assert "needs the audit" in (await as_("accounts").get("/v1/usage", 503))["detail"]
    audit.migrate()
    spent = [("acme", "shop", 1), ("globex", "shop", 2), ("acme", "support", 4), ("", "shop", 8)]
    with audit.writing() as connection:
        UsageWriter(shared.namespace).add(connection, [UsageEntry(5000, t, p, "echo", "ann", n) for t, p, n in spent])

    async def calls(name, **query):
        return sum(each["calls"] for each in (await as_(name).get("/v1/usage", **query))["usage"])

    assert [await calls(name) for name in ("accounts", "acme-accounts", "shop", "acme", "billing")] == [15, 5, 11, 1, 0]
    assert [await calls("both", tenant="globex", since=since) for since in (5, "1970-01-01T00:00:06Z")] == [2, 0]
    (only,) = (await as_("acme").get("/v1/usage", by=["user", "day"]))["usage"]
    assert (only["tenant"], only["user"], only["day"], only["tool"]) == ("acme", "ann", "1970-01-01", None)
    await as_("acme").get("/v1/usage", 403, tenant="globex")
    await as_("on-call").get("/v1/usage", 403)
    await as_("both").get("/v1/usage", 422)
    await as_("shop").get("/v1/usage", 422, by="colour")
