"""Counting a model's requests against pool-wide limits."""

import asyncio
import math
import os
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..core.codec import digest, dumps, present
from ..core.errors import ConfigError, PoolError
from ..judging.expressions import Unworkable, number
from .failures import asked_pause, status_of
from .model_limit import TOKEN_NAMES, ModelLimit, expression
from .transcript import Transcript
from .usage import Tokens


@asynccontextmanager
async def within_limits(saved: Transcript, limits: Sequence[ModelLimit], tokens: Tokens) -> AsyncIterator[None]:
    """Waits until the limits have room for `tokens`, an estimate which the block replaces with the true count."""
    if not limits:
        yield
        return
    token, cool = os.urandom(8).hex(), None

    async def ask(**request: Any) -> dict[str, Any]:
        uses = [_use(limit, saved, tokens) for limit in limits]
        request = present(ref=saved.run.ref, driver=saved.token, token=token, uses=uses, **request)
        return saved.held(await saved.run.connection.link.write("model_limits", request))

    while wait := (await ask()).get("wait"):
        # Others' estimates are corrected meanwhile, which makes room sooner.
        await asyncio.sleep(min(wait / 1000, 1) + random.uniform(0, 0.05))
    try:
        yield
    except Exception as error:
        if status_of(error) == 429:
            cool = math.ceil(1000 * (asked_pause(error) or 1))
        with suppress(PoolError):  # the model's error matters more
            await ask(done=True, cool=cool)
        raise
    await ask(done=True)


def _use(limit: ModelLimit, saved: Transcript, tokens: Tokens) -> dict[str, Any]:
    run, use = saved.run, limit._use()
    scope: dict[str, Any] = dict(
        zip(TOKEN_NAMES, (tokens.input + tokens.output, tokens.input, tokens.output), strict=True)
    )
    scope["ctx"] = {"tenant": run.tenant, "user": run.user, "planner": run.planner, "metadata": run.metadata}
    try:
        weight = max(0, math.ceil(number(expression(use.get("weight", "1"))(scope))))
        key = expression(use["per"])(scope) if "per" in use else None
    except Unworkable:
        raise ConfigError(f"The weight or key of the limit {limit.name} has no value in this run.") from None
    figures = dumps({**limit._figures(), "model": True})
    return present(name=limit.name, figures=figures, weight=weight, key=None if key is None else digest(key))
