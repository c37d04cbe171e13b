"""Two tenants with two users each do the same things under the same ids and keys, in a seeded order."""

import random
from collections import defaultdict
from itertools import product

import pytest

from executor_pool import Filter
from planner_client import NotFound

from .test_names import TENANTS, deferred

PEOPLE = list(product(TENANTS, ("ann", "bob")))
NAMES = ("1", "2")


class Person:
    """Each deed checks that it got only what is this person's, or where tenants share it, their tenant's."""

    def __init__(self, desk, tenant, user, of_tenant):
        self.desk, self.client, self.who, self.of_tenant = desk, desk.client, [tenant, user], of_tenant
        self.options, self.keyed, self.files = {"tenant": tenant, "user": user}, {}, []

    def run(self, name):
        return self.client.run(f"ticket-{name}", subject=f"customer:{name}", **self.options)

    async def call_with_key(self, name):
        result = await self.client.call("send", key=name, subject=f"customer:{name}", **self.options)
        assert (result.output, result.duplicate) == (self.who, name in self.keyed)
        assert self.keyed.setdefault(name, result.id) == result.id

    async def read_cached(self, name):
        assert (await self.run(name).call("mailbox")).output == self.who

    async def ask_for_refund(self, name):
        handle = await self.client.submit("refund", {"order": name}, **self.options)
        assert handle.duplicate == bool(self.of_tenant["refund", name])
        if handle.duplicate and self.of_tenant["refund", name] != self.who:
            await handle.cancel()
        self.of_tenant["refund", name] = self.of_tenant["refund", name] or self.who
        assert (await handle.state()).status == "awaiting_approval"

    async def remember(self, name):
        self.of_tenant["cart", name].append(str(self.who))
        await self.run(name).call("add_to_cart", {"item": str(self.who)})
        assert (await self.run(name).memory())["cart"] == self.of_tenant["cart", name]

    async def chat(self, name):
        await self.run(name).send(str(self.who), key=f"{self.who[1]} {name}")
        said = self.of_tenant["chat", name] = list(dict.fromkeys([*self.of_tenant["chat", name], str(self.who)]))
        assert [message.text for message in await self.run(name).messages()] == said

    async def export(self, name):
        self.files.append((await self.run(name).call("export", {"text": str(self.who)})).output["file"])
        assert await self.run(name).read(self.files[-1]) == str(self.who).encode()

    async def schedule(self, name):
        name = f"{self.who[1]} {name}"
        if name in self.of_tenant["schedules"]:
            self.of_tenant["schedules"].remove(name)
            assert await self.client.unschedule(name, **self.options)
        else:
            self.of_tenant["schedules"].append(name)
            await self.client.schedule(name, "send", cron="0 0 29 2 *", **self.options)

    async def start_or_complete_job(self, name):
        job = f"{self.desk.name} {name}"
        if waiting := self.of_tenant.pop(("job", name), None):
            assert await self.client.complete(job, self.who, tenant=self.who[0])
            assert (await waiting.result(60)).output == self.who
        else:
            self.of_tenant["job", name] = await deferred(self.desk, "render", job, **self.options)

    DEEDS = (call_with_key, read_cached, ask_for_refund, remember, chat, export, schedule, start_or_complete_job)


async def all_of(desk, tenant, user=None):
    """What the pool holds for a tenant or one of its users, as its planner and an operator see it."""
    await desk.record()
    operator = desk.operator
    ids = await operator.select(Filter(planner=desk.name, tenant=tenant, user=user))
    records = [await operator.show(each) for each in ids]
    held = [(each.id, each.status, each.arguments, each.output, each.subjects) for each in records]
    for history in [await operator.history(each) for each in ids]:  # that another user joined is that user's
        held += [each for each in history.events if each.type != "joined" or user in (None, each.data.get("user"))]
        held += history.attempts
    schedules = [each for each in await operator.schedules() if (each.planner, each.tenant) == (desk.name, tenant)]
    held += [each.name for each in schedules if user in (None, each.user)]
    for run in () if user else (desk.client.run(f"ticket-{name}", tenant=tenant) for name in NAMES):
        held += [await run.memory(), list(await run.messages()), await run.spent(), len(await run.catalog())]
    return held


@pytest.mark.parametrize("seed", range(3))
async def test_neither_sees_changes_or_erases_the_others(desk, seed):
    chance, of_tenants = random.Random(seed), {tenant: defaultdict(list) for tenant in TENANTS}
    people = [Person(desk, tenant, user, of_tenants[tenant]) for tenant, user in PEOPLE]
    script = [(deed, chance.choice(NAMES)) for deed in chance.sample(Person.DEEDS * 2, 2 * len(Person.DEEDS))]
    to_do = {person: iter(script) for person in people}
    for person in chance.sample(people * len(script), len(people) * len(script)):
        deed, name = next(to_do[person])
        await deed(person, name)

    for person, other in product(people, people):
        if person.who[0] != other.who[0]:
            with pytest.raises(NotFound):
                await person.run("1").read(other.files[0])

    (leaving, staying), (user, other_user) = chance.sample(TENANTS, 2), chance.sample(("ann", "bob"), 2)
    operator, whose = desk.operator, {"planner": desk.name, "tenant": leaving}
    theirs, other_users, own = (
        await all_of(desk, staying),
        await all_of(desk, leaving, other_user),
        await all_of(desk, leaving),
    )
    await operator.erase(Filter(user=user, **whose))
    assert await all_of(desk, leaving, other_user) == other_users
    endings = [
        lambda: desk.client.run("ticket-1", tenant=leaving).cancel(),
        lambda: operator.purge(Filter(run_id="ticket-2", **whose)),
        lambda: operator.erase(Filter(subject="customer:1", **whose)),
        lambda: operator.erase(Filter(run_id="ticket-2", **whose)),
    ]
    for end in [*chance.sample(endings, len(endings)), lambda: operator.erase(Filter(**whose))]:
        await end()
    assert await all_of(desk, staying) == theirs
    assert await all_of(desk, leaving) != own


@pytest.mark.parametrize("seed", range(3))
async def test_neither_tenant_waits_behind_the_others_backlog(desk, seed):
    chance = random.Random(seed)
    busy, quiet = chance.sample(TENANTS, 2)
    await desk.operator.pause("narrow")
    handles = [
        await desk.client.run("ticket-1", tenant=tenant, user=chance.choice(("ann", "bob"))).submit(
            "narrow", key=str(n)
        )
        for tenant, count in ((busy, chance.randint(10, 20)), (quiet, 3))
        for n in range(count)
    ]
    await desk.operator.resume("narrow")
    assert all([(await handle.result(60)).ok for handle in handles])
    started = [line["tenant"] for line in desk.pool.effects(f"narrow-{desk.name}")]
    assert len(started) == len(handles) and started[:6].count(quiet) == 3
