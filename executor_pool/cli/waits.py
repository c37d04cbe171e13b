"""`executor-pool complete`, `schedules` and `unschedule`."""

from typing import Annotated

import typer

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.files.file_store import FileStore
from planner_client.redis.address import Address
from planner_client.submitting import completing

from ..operations.operator import Operator
from .options import AsJson, By, Namespace, Reason, RedisUrl
from .output import console, print_json, say, table, when
from .session import on_store, operating

commands = typer.Typer()


@commands.command(rich_help_panel="Call and look")
def complete(
    token: Annotated[str, typer.Argument(help="The call's completion token, or the provider's job id.")],
    output: Annotated[str | None, typer.Argument(metavar="[OUTPUT]", help="What it came to, as JSON.")] = None,
    error: Annotated[str | None, typer.Option(help="It failed and had no effect. This goes to the model.")] = None,
    tool: Annotated[str | None, typer.Option(help="The tool that gave the job id.")] = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant of its call.")] = None,
    redis_url: RedisUrl = None,
    namespace: Namespace = None,
) -> None:
    """Finish a deferred call."""
    try:
        value = None if output is None else codec.decode(output)
    except codec.NotJSON as fault:
        raise ConfigError(f"The output {fault}. Put text in double quotes, as in '\"done\"'.") from None
    address = Address.resolve(redis_url, namespace)
    answer = on_store(
        lambda store: completing.complete(store, FileStore(store), token, value, error, tool, tenant), address
    )
    say(_ANSWERS[answer])


_ANSWERS = {
    "counted": "Completed.",
    "late": "The call had already been completed, or had ended. Nothing changed.",
    "kept": "No call has this job id. The completion is kept for an hour, in case one is about to give it.",
}


@commands.command(rich_help_panel="Call and look")
@operating
async def schedules(operator: Operator, as_json: AsJson = False) -> None:
    """List the schedules, and when each is next due."""
    found = await operator.schedules()
    if as_json:
        print_json(found)
    elif not found:
        say("There are no schedules.")
    else:
        rows = (
            (
                each.name,
                each.planner,
                each.tenant or "",
                each.tool,
                f"{each.cron} ({each.timezone})",
                when(each.next_at) if each.next_at else "",
            )
            for each in found
        )
        console.print(table(("schedule", "planner", "tenant", "tool", "times", "next"), rows))
        for refusal in filter(None, (each.refusal for each in found)):
            say(refusal, "yellow")


@commands.command(rich_help_panel="Operate")
@operating
async def unschedule(
    operator: Operator,
    name: Annotated[str, typer.Argument(help="The schedule's name.")],
    planner: Annotated[str | None, typer.Option(help="Whose it is, if several planners use the name.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Whose it is, if several tenants use the name.")] = None,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Drop a schedule. One that a registry declares comes back when a worker starts."""
    await operator.unschedule(name, planner=planner, tenant=tenant, by=by, reason=reason)
    say(f"The schedule {name} is dropped.")
