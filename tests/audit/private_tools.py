"""Tools that put a customer's words everywhere that a tool can."""

import logging

from pydantic import SecretStr

from executor_pool import Context, Deferred, Limit, OutcomeUnknown, Registry, RetryLater, ToolError
from planner_client import File
from tests.support import effects

registry = Registry()
log = logging.getLogger("tools")
ABOUT = "customer:{who}"


@registry.notifier
def notify(ctx, request):
    return request.summary


def unbook(ctx, arguments, output):
    return output


@registry.tool(
    subject=ABOUT, key="{who}", undo=unbook, backoff=(0.001, 0.001), limits=[Limit("one", per="who", ordered=True)]
)
async def book(ctx: Context, who: str, note: str = "", pin: SecretStr | None = None):
    log.warning("booking %s %s", who, note)
    if ctx.attempt == 1:
        raise RetryLater(f"{who} is busy", alone=True)
    ctx.progress(who)
    ctx.save_checkpoint(who)
    effects.record("booked", who=who)
    return [who, note]


@registry.tool(subject=ABOUT)
async def pay(ctx: Context, who: str, amount: int = 1):
    ctx.require_approval(f"Pay {who}")
    return who


@registry.tool(subject=ABOUT)
async def refuse(who: str):
    raise ToolError(f"Not {who}")


@registry.tool(effect="read")
async def look(words: str):
    return words


@registry.tool(subject=ABOUT)
async def wrap(ctx: Context, who: str):
    return (await ctx.call("look", {"words": who}, subject="another")).output


@registry.tool(subject=ABOUT)
async def start(ctx: Context, who: str):
    await ctx.submit("render", {"words": who}, subject="another")


@registry.tool
async def render(ctx: Context, words: str):
    effects.record("tokens", words=words, token=ctx.completion_token)
    await effects.hold_async(words)
    raise Deferred()


def ask_bank(who: str):
    return who


@registry.tool(subject=ABOUT, reconcile=ask_bank, reconcile_after=2, breaker=None)
async def charge(who: str):
    raise OSError(who)


@registry.tool(subject=ABOUT, breaker=None)
async def doubt(who: str):
    raise OutcomeUnknown(who)


@registry.tool(effect="read", cache_for=600)
async def look_up_rate(name: str):
    return 1.1


@registry.tool(effect="read", cache_for=600, subject="customer:{name}")
async def look_up_customer(name: str):
    return f"{name} lives in Oslo"


@registry.tool(subject=ABOUT, limits=[Limit("notes", per="who", rate="100/h")])
async def note(ctx: Context, who: str, pin: SecretStr | None = None):
    ctx.memory["noted"] = who
    effects.record("noted", who=who)


@registry.tool(subject=ABOUT)
async def file(who: str, letter: File, pin: SecretStr | None = None) -> File:
    return letter
