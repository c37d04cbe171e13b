"""What commands, pages and exports write in the same way."""

import dataclasses
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from planner_client import RunState
from planner_client.agent.states import loop_view
from planner_client.core.errors import ConfigError
from planner_client.core.refs import Ref

from ..ledger.budgets import TenantBudget


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sampled(messages: dict[str, int], most: int = 3) -> list[str]:
    """A line for each of a group's first distinct messages, and one that counts the rest."""
    lines = [
        text if len(messages) == 1 else f"{count:,} \u00d7 {text}" for text, count in islice(messages.items(), most)
    ]
    if len(messages) > most:
        lines.append(f"and {len(messages) - most:,} more, with other ids or figures in the same words")
    return lines


def ref_of(run: RunState) -> Ref:
    return Ref.read(loop_view(run)["ref"])


def standing(run: RunState) -> str:
    waits = {"model": "waits for its model", "calls": "waits for a call", "backoff": "backs off"}
    has_message = loop_view(run)["sent"] > loop_view(run)["read"]
    idle = waits.get(loop_view(run)["state"], "has a message" if has_message else "left off")
    return "running" if run.running else str(run.stop or idle)


def month_span(month: str) -> tuple[datetime, datetime]:
    """When a month such as "2030-01" begins in UTC, and when the next one does."""
    try:
        began = datetime.strptime(month.strip(), "%Y-%m").replace(tzinfo=UTC)
    except ValueError:
        began = None
    if not (began and 1970 <= began.year < 9999):
        raise ConfigError(f"A month is written like 2030-01, not {month!r}.")
    return began, (began + timedelta(days=31)).replace(day=1)


def spent_in_words(budget: TenantBudget) -> str:
    """What the tenant has spent of each figure that its budget limits. "*" spends nothing itself."""
    parts = (
        (budget.calls, counted(budget.spent_calls, "call")),
        (budget.cost, f"{budget.spent_cost:,.14g} in cost"),
        (budget.seconds, f"{budget.spent_seconds:,.14g} s"),
    )
    return ", ".join(spent for most, spent in parts if most is not None and budget.tenant != "*")


def public_fields(value: Any) -> dict[str, Any]:
    """A dataclass, one level deep. It serves as the `default` of `json.dumps`."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
