import os
import signal

from executor_pool.toolkit._code_checker import Checker
from planner_client import ToolSpec


async def test_a_program_is_not_blamed_for_a_checker_that_was_lost():
    checker = Checker()
    os.kill((await checker._open()).worker_pid, signal.SIGKILL)
    try:
        assert await checker.faults("1 + 1", {}, ToolSpec("run_code", "", {})) == []
    finally:
        await checker.close()
