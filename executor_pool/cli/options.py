"""Options that several commands share."""

from typing import Annotated

import typer

_CONNECTION = "Connection"

RedisUrl = Annotated[
    str | None,
    typer.Option("--redis-url", help="Default: EXECUTOR_POOL_REDIS_URL, or local Redis.", rich_help_panel=_CONNECTION),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", help="Default: EXECUTOR_POOL_NAMESPACE.", rich_help_panel=_CONNECTION),
]
Most = Annotated[int, typer.Option("--limit", "-n", min=1, max=50_000, help="The most to list.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
By = Annotated[str | None, typer.Option("--by", help="Who is recorded as doing this. Default: your login name.")]
Reason = Annotated[str | None, typer.Option("--reason", help="Why, for the record.")]
Tools = Annotated[str, typer.Argument(metavar="TOOLS", help="The registry, as tools:registry or tools.py.")]
