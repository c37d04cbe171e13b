import asyncio
import uuid

import pytest

TOOLS = "tests.programs.tools"


@pytest.fixture(scope="module")
def served(module_pool):
    module_pool.worker(TOOLS, "--concurrency", "8")
    return module_pool


class Case:
    """One test's programs, and the traces that their calls leave."""

    def __init__(self, pool, client, operator):
        self.pool, self.client, self.operator, self.name = pool, client, operator, uuid.uuid4().hex

    async def submit(self, code, through=None, tool="run_code", **options):
        return await (through or self.client).submit(tool, {"code": code}, metadata={"case": self.name}, **options)

    async def run(self, code, through=None, tool="run_code", **options):
        return await (await self.submit(code, through, tool, **options)).result(60)

    def traces(self, kind):
        return self.pool.effects(f"{kind}-{self.name}")

    def paid(self):
        return [each["what"] for each in self.traces("paid")]

    async def asked_by(self, program):
        """The id of the call whose approval the program waits for, once it holds no worker."""

        async def asker():
            state = await program.state()
            assert not state.status.ended, await program.result()
            return "approve its call" in state.waiting and state.waiting.split()[-1]

        return await until(asker)


async def until(look):
    async with asyncio.timeout(60):
        while not (found := await look()):
            await asyncio.sleep(0.01)
    return found


@pytest.fixture
def case(served, client, operator):
    return Case(served, client, operator)
