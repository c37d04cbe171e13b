"""Having a model's requests pass pool-wide limits."""

import math
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from .._scope import RunScope
from ..core.codec import dumps
from ..core.errors import ConfigError, PoolError
from ..judging.expressions import Unworkable, number
from ..judging.limits import LimitFields, limit_figures, limit_use
from ..judging.terms import limit_key
from ..ledger import loops
from ..ledger.loops import ModelUse, PermitRequest
from .failures import asked_pause, status_of
from .model_limit import TOKEN_NAMES, expression
from .transcript import Transcript
from .usage import TokenCounts


class MustQueue(Exception):
    """The limits have no room for a request, and its run is to wait for that in no process."""

    def __init__(self, uses: list[ModelUse]) -> None:
        super().__init__(", ".join(use["name"] for use in uses))
        self.uses = uses


@asynccontextmanager
async def within_limits(
    saved: Transcript, limits: Sequence[LimitFields], tokens: TokenCounts, *, may_queue: bool
) -> AsyncIterator[None]:
    """Gets a permit for `tokens`, an estimate which the block replaces with the true count.

    If there is no room it waits, or with `may_queue` raises `MustQueue`.
    """
    if not limits:
        yield
        return
    run, link, name = saved.run, saved.run.connection.link, os.urandom(8).hex()
    uses = [_use(limit, run, tokens) for limit in limits]
    if saved.root.claimed_permit == {use["name"]: use.get("key") for use in uses}:
        saved = saved.root  # a delegate's request has waited as its root's step action
    saved.claimed_permit = None

    async def ask(uses: list[ModelUse], **more: Any) -> int | None:
        request = PermitRequest(ref=saved.view["ref"], name=name, uses=uses, **saved.holder, **more)  # type: ignore[typeddict-item]
        if (answer := await loops.permit(link.store, request)).get("lost"):
            raise saved.lost()
        return answer.get("wait")

    async def finish(**more: Any) -> None:
        await ask([_use(limit, run, tokens) for limit in limits], is_done=True, **more)

    def with_figures(use: ModelUse, limit: LimitFields) -> ModelUse:
        figures = dumps({**limit_figures(limit), "model": True})
        is_new = (limit.name, figures) not in link.published
        link.published.add((limit.name, figures))
        return {**use, "figures": figures, "is_new": is_new}

    with link.bell(f"#{saved.holder['lease']}") as bell:
        while wait := await ask(list(map(with_figures, uses, limits)), in_place=not may_queue):
            if may_queue:
                raise MustQueue(uses)
            await bell.rung(wait / 1000)
    try:
        yield
    except Exception as error:
        cooling = {"cool_ms": math.ceil(1000 * (asked_pause(error) or 1))} if status_of(error) == 429 else {}
        with suppress(PoolError):  # the model's error matters more
            await finish(**cooling)
        raise
    await finish()


def _use(limit: LimitFields, run: RunScope, tokens: TokenCounts) -> ModelUse:
    terms = limit_use(limit)
    scope: dict[str, Any] = dict(
        zip(TOKEN_NAMES, (tokens.input + tokens.output, tokens.input, tokens.output), strict=True)
    )
    scope["ctx"] = {"tenant": run.tenant, "user": run.user, "planner": run.planner, "metadata": run.metadata}
    try:
        use = ModelUse(name=limit.name, weight=max(0, math.ceil(number(expression(terms.get("weight", "1"))(scope)))))
        if "per" in terms:
            use["key"] = limit_key(expression(terms["per"])(scope))
    except Unworkable:
        raise ConfigError(f"The weight or key of the limit {limit.name} has no value in this run.") from None
    return use
