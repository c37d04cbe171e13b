from executor_pool import Registry, toolkit
from executor_pool.testing import LocalPool

from ..support.processes import wait_for


def test_a_program_outlasts_days_of_sleep_and_of_waiting_for_a_person_under_middleware():
    registry, paid = Registry(), []
    toolkit.run_code(registry)
    registry.add(lambda ctx, arguments: "quote", schema={}, name="quote", effect="read")
    registry.add(lambda ctx, arguments: paid.append(arguments), schema={}, name="pay", approval=True)

    @registry.middleware
    async def passes_on(ctx, call_next):
        return await call_next()

    with LocalPool(registry, skip_waits=False) as pool:
        code = "price = await quote()\nawait asyncio.sleep(6 * 86400)\nawait pay(price=price)\nprice"
        program = pool.submit("run_code", {"code": code})
        wait_for(
            lambda: (
                (state := program.state()).status == "queued" and state.progress and "1 of 2" in state.progress.message
            )
        )
        pool.advance(6 * 86400 - 600)
        assert program.state().waiting == "the program waits for its calls"
        pool.advance(600)
        wait_for(lambda: "approve" in program.state().waiting)
        pool.advance(86400 - 600)
        pool.operator.approve(program.state().waiting.split()[-1])
        result = program.result(30)
    assert (result.unwrap()["value"], result.attempts, paid) == ("quote", 1, [{"price": "quote"}])
