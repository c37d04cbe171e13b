import logging

from executor_pool import Context, Registry, ToolError

from ..support import effects

registry = Registry()


@registry.tool(effect="read")
def order(item: str, count: int = 1, tags: list[str] = []) -> dict:  # noqa: B006
    return {"item": item, "count": count, "tags": tags}


@registry.tool(effect="read")
def echo(text: str) -> str:
    return text


@registry.tool
def charge(ctx: Context, card: str) -> dict:
    effects.record("charge", card=card)
    return {"tenant": ctx.tenant, "metadata": ctx.metadata, "planner": ctx.planner}


@registry.tool
def refuse(why: str) -> None:
    logging.getLogger("shop").warning("About to refuse.")
    raise ToolError(why)


@registry.tool(effect="read", rate="1/h")
def scarce() -> None: ...


@registry.tool(approval=True)
def risky() -> None: ...
