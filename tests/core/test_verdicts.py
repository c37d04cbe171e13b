"""What an attempt reports when middleware, hooks and threads stand between the pool and the tool."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from executor_pool import Context, CredentialRefused, OutcomeUnknown, Registry, RetryLater, ToolError
from executor_pool.tools.signals import ApprovalNeeded
from executor_pool.worker.attempt import Attempt
from executor_pool.worker.attempt_files import WorkerFiles
from executor_pool.worker.engine import Hooks
from executor_pool.worker.threads import HelperThreads


async def report_of(function, *middleware, hooks=(), reconciling=False, **options):
    """Runs one attempt with no ledger behind it."""
    registry, loop = Registry(), asyncio.get_running_loop()
    registry.add(function, name="tool", **({"effect": "read"} if reconciling else options))
    for wrapper in middleware:
        registry.middleware(wrapper)
    for hook in hooks:
        registry.around_sync(hook)
    ended = loop.create_future()
    loop.set_default_executor(HelperThreads())
    with ThreadPoolExecutor(2) as threads:
        engine = SimpleNamespace(
            **dict.fromkeys(("tools", "registered"), registry._tools),
            middleware=registry._middleware,
            guard=Hooks().guard,
            state=None,
            inner_calls=None,
            files=WorkerFiles(None),
            loop=loop,
            threads=threads,
            ended=lambda attempt, report: ended.set_result(report),
        )
        effect = registry._tools["tool"].spec.effect
        action = {"id": "a", "tool": "tool", "planner": "p", "attempts": 1, "effect": effect}
        claimed = {"action": action | ({"reconciles": "b"} if reconciling else {}), "input": {"arguments": {}}}
        claimed["salt"] = "salt"
        Attempt(engine, SimpleNamespace(lease="l", is_fresh=lambda **_: True), claimed)
        return await ended


def ending_in(*endings):
    """A tool that returns or raises each of these in turn, and counts its runs."""

    async def tool():
        tool.runs += 1
        if isinstance(ending := endings[min(tool.runs, len(endings)) - 1], BaseException):
            raise ending
        return ending

    tool.runs = 0
    return tool


def translating(error):
    async def wrapper(ctx, call_next):
        with suppress(Exception):
            await call_next()
        raise error

    return wrapper


async def passing(ctx, call_next):
    return await call_next()


async def refusing(ctx, call_next):
    raise ToolError("Unknown tool")


async def cached(ctx, call_next):
    return "from the cache"


async def swallowing(ctx, call_next):
    with suppress(Exception):
        return await call_next()


async def twice(ctx, call_next):
    with suppress(Exception):
        await call_next()
    return await call_next()


async def grouped(ctx, call_next):
    async with asyncio.TaskGroup() as group:
        return await group.create_task(call_next())


@pytest.mark.parametrize(
    ("ending", "wrapper", "kind"),
    [
        ("found", passing, "returned"),
        (ToolError("never arrived"), passing, "refused"),
        ("found", refusing, "retry"),
        ("found", translating(ToolError("no")), "retry"),
        (ToolError("never arrived"), cached, "retry"),
        (ToolError("never arrived"), swallowing, "retry"),
        (ToolError("never arrived"), grouped, "retry"),
        (OSError(), swallowing, "retry"),
        (OSError(), translating(ToolError("no")), "retry"),
    ],
)
async def test_only_a_reconcile_functions_own_word_is_a_verdict(ending, wrapper, kind):
    assert (await report_of(ending_in(ending), wrapper, reconciling=True))["kind"] == kind


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("ending", ["done", OSError(), ExceptionGroup("", [ToolError("one part")])])
@pytest.mark.parametrize("said", [ToolError("no"), RetryLater(), KeyError()])
async def test_middleware_cannot_vouch_for_a_tool_that_ran(effect, ending, said):
    report = await report_of(ending_in(ending), translating(said), effect=effect, retry_on=KeyError)
    assert report["kind"] == "crashed"


@pytest.mark.parametrize(
    ("ending", "kind"), [(CredentialRefused(), "retry"), (ApprovalNeeded("Go?", None, "d"), "asks")]
)
async def test_a_signal_from_a_tools_own_task_group_counts_under_middleware_too(ending, kind):
    assert (await report_of(ending_in(BaseExceptionGroup("", [ending])), passing))["kind"] == kind


async def test_middleware_may_refuse_before_a_tool_after_its_own_refusal_and_for_a_read():
    no = translating(ToolError("no"))
    assert (await report_of(ending_in("done"), refusing))["kind"] == "refused"
    assert (await report_of(ending_in(RetryLater()), no))["kind"] == "refused"
    assert (await report_of(ending_in(OSError()), no, effect="read"))["kind"] == "refused"


@pytest.mark.parametrize(
    ("effect", "endings", "runs", "kind"),
    [
        ("write", ["done"], 1, "returned"),
        ("write", [OSError(), "done"], 1, "crashed"),
        ("write", [RetryLater(), "done"], 2, "returned"),
        ("idempotent", [OSError(), "done"], 2, "returned"),
        ("idempotent", [OSError(), ToolError("conflict")], 2, "crashed"),
    ],
)
async def test_a_second_call_next_repeats_a_write_only_on_its_own_word(effect, endings, runs, kind):
    tool = ending_in(*endings)
    assert ((await report_of(tool, twice, effect=effect))["kind"], tool.runs) == (kind, runs)


@pytest.mark.parametrize("how", ["sync", "async", "in a helper thread"])
async def test_an_attempt_outlasts_a_write_that_middleware_gave_up_on(how):
    began, go_on, effects = threading.Event(), threading.Event(), []

    def write():
        began.set()
        go_on.wait()
        effects.append(1)

    async def write_async():
        await asyncio.to_thread(write)

    async def impatient(ctx, call_next):
        first, second = asyncio.ensure_future(call_next()), asyncio.ensure_future(call_next())
        while not began.is_set():
            await asyncio.sleep(0.001)
        if how == "in a helper thread":
            first.cancel()
        await asyncio.wait([second])
        asyncio.get_running_loop().call_later(0.05, go_on.set)
        raise RetryLater from second.exception()

    report = await report_of(write if how == "sync" else write_async, impatient)
    assert (report["kind"], effects) == ("crashed", [1])


async def test_a_tool_may_say_that_an_unknown_outcome_concerns_this_call_alone():
    report = await report_of(ending_in(OutcomeUnknown("no reply", alone=True)))
    assert (report["kind"], report["alone"], report["error"]["message"]) == ("crashed", True, "no reply")


async def test_an_output_that_raises_as_it_is_read_cannot_undo_a_write():
    def lazy():
        yield 1
        raise ToolError("no")

    assert (await report_of(lambda: lazy()))["kind"] in ("crashed", "bad_output")


async def test_a_call_next_that_comes_after_the_attempt_runs_nothing():
    tool, kept = ending_in("done"), []

    async def late(ctx, call_next):
        kept.append(call_next)
        raise ToolError("no")

    assert (await report_of(tool, late))["kind"] == "refused"
    with pytest.raises(Exception, match="after the attempt had ended"):
        await kept[0]()
    assert tool.runs == 0


async def test_a_hook_runs_on_the_tools_thread_and_cannot_speak_for_it():
    def note_thread(ctx):
        ctx.state = threading.get_ident()
        yield

    def refuse_early(ctx):
        raise ToolError("no")
        yield

    def refuse_late(ctx):
        yield
        raise ToolError("no")

    def swallow(ctx):
        with suppress(ZeroDivisionError):
            yield

    def on_that_thread(ctx: Context):
        return ctx.state == threading.get_ident()

    assert (await report_of(on_that_thread, hooks=[note_thread]))["output"] == "true"
    assert (await report_of(on_that_thread, hooks=[refuse_early]))["kind"] == "refused"
    assert (await report_of(on_that_thread, hooks=[refuse_early], reconciling=True))["kind"] == "retry"
    assert (await report_of(on_that_thread, hooks=[refuse_late]))["kind"] == "crashed"
    assert (await report_of(lambda: 1 / 0, hooks=[swallow]))["kind"] == "crashed"


@pytest.mark.parametrize("middleware", [(), (passing,), (swallowing,), (grouped,), (translating(RetryLater),)])
@pytest.mark.parametrize("fault", [OSError, ToolError, RetryLater])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_failed_calls_locals_are_freed_without_the_garbage_collector(middleware, fault, is_async):
    held = []

    def tool():
        local, error = threading.Event(), fault("no")
        held.append(weakref.ref(local))
        raise error

    async def async_tool():
        tool()

    gc.disable()
    try:
        await report_of(async_tool if is_async else tool, *middleware)
        assert held[0]() is None
    finally:
        gc.enable()
