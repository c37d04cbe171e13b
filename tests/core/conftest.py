import pytest

TOOLS = "tests.core.tools:registry"


@pytest.fixture(scope="module")
def served(module_pool):
    module_pool.worker(TOOLS)
    return module_pool


@pytest.fixture
async def client(served):
    async with served.client() as client:
        yield client
