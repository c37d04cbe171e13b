"""`executor-pool show` and `executor-pool list`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from planner_client.core import codec

from ..audit.filter import Filter
from ..ledger.records import ActionRecord
from ..operations.operator import Operator
from .options import AsJson, Most
from .output import note, note_if_cut, print_json, print_rows, say, status_text, text, to_json, when
from .session import operating

commands = typer.Typer()

_LONGEST_VALUE = 4000
_NEXT_STEPS = {
    "awaiting_approval": "executor-pool approve {id}{request}\nexecutor-pool deny {id}{request} --reason WHY",
    "failed": "executor-pool replay {id}",
    "unknown": "Find out whether it took effect, then:\nexecutor-pool resolve {id} --as succeeded (or failed)",
}


@commands.command(rich_help_panel="Call and look")
@operating
async def show(
    operator: Operator, action_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Show one action: its arguments, its outcome or why it waits, and what its tool logged."""
    record = await operator.show(action_id.strip())
    if as_json:
        print_json(record)
    else:
        print_rows((), ((text(name, "dim"), value) for name, value in _facts(record) if value))


@commands.command("list", rich_help_panel="Call and look")
@operating
async def list_actions(operator: Operator, which: Filter, limit: Most = 50, as_json: AsJson = False) -> None:
    """List actions, newest first. Calls that succeeded are listed from the audit, so they need a recorder."""
    records = await operator.actions(which, limit=limit + 1)
    if as_json:
        print_json(records[:limit])
    elif records:
        rows = (
            (r.id, when(r.submitted_at), r.tool, r.planner, status_text(r.status), _why(r)) for r in records[:limit]
        )
        print_rows(("id", "submitted", "tool", "planner", "status", "why"), rows)
    else:
        say("No action matches.")
        if not which.statuses or "succeeded" in which.statuses:
            note("Calls that succeeded are listed only from the audit, which `executor-pool recorder` writes.")
    note_if_cut(len(records), limit)


def _why(record: ActionRecord) -> str:
    if record.replayed_by:
        return f"replayed as {record.replayed_by}"
    if record.status == "awaiting_approval":
        role = record.waiting if record.role == "user" else record.role and f"needs the role {record.role}"
        request = None if record.request == 1 else f"request {record.request}"
        summary, arguments = (codec.clean(each, 500) for each in (record.summary or "", to_json(record.arguments)))
        return "\n".join(filter(None, (request, summary, *map(str, record.rulings), role, arguments)))
    links = (("called by", record.parent_id), ("undoes", record.undoes), ("undone by", record.undone_by))
    notes = [f"{name} {other}" for name, other in links if other]
    notes += [name for kind, name in (("dismissal", "dismissed"), ("erasure", "erased")) if kind in record.decisions]
    return "; ".join(filter(None, (record.waiting or (record.error.code if record.error else ""), *notes)))


def _facts(record: ActionRecord) -> Iterator[tuple[str, object]]:
    yield "id", record.id
    yield "tool", record.tool
    yield "answered by", record.answered_by != record.tool and record.answered_by
    yield "status", status_text(record.status)
    yield "why", record.status != "running" and record.waiting
    yield "request", record.request
    yield "summary", record.summary
    yield "role", record.role
    yield "rules", "\n".join(map(str, record.rulings))
    yield "progress", record.progress and _json(codec.present(**record.progress))
    if record.error and record.status.ended:
        yield "error", f"{record.error.code}: {record.error.message}"
    elif record.error:  # its code says how the action would end if this were the last attempt
        yield "last attempt", record.error.message
    yield "arguments", (to_json if record.status == "awaiting_approval" else _json)(record.arguments)
    yield "output", record.status == "succeeded" and _json(record.output)
    yield "planner", record.planner
    yield "run", record.run_id
    yield "tenant", record.tenant
    yield "user", record.user
    yield "subjects", ", ".join(record.subjects)
    yield "key", record.key
    yield "priority", record.priority
    yield "metadata", record.metadata and _json(record.metadata)
    yield "cost", record.cost
    yield "attempts", record.attempts
    yield "worker", record.worker
    yield "submitted", when(record.submitted_at)
    yield "start at", record.start_at and when(record.start_at)
    for name, moment in (("started", record.started_at), ("ended", record.ended_at)):
        yield name, moment and f"{when(moment)} (+{moment - record.submitted_at:.3f} s)"
    yield "called by", record.parent_id
    yield "undoes", record.undoes
    yield "undone by", record.undone_by
    yield "replay of", record.replay_of
    yield "replayed as", record.replayed_by
    for kind, made in record.decisions.items():
        yield (
            kind,
            " ".join(filter(None, (made.verdict, made.by and f"by {made.by}", made.reason and f"({made.reason})"))),
        )
    yield "log", "\n".join(f"{line['level']} {line['text']}" for line in record.logs)
    yield "detail", record.detail
    is_settled = record.replayed_by or record.decisions.keys() & {"dismissal", "erasure"}
    request = "" if record.request == 1 else f" --request {record.request}"
    is_users = record.status == "awaiting_approval" and record.role == "user"
    yield (
        "next",
        not (is_settled or is_users) and _NEXT_STEPS.get(record.status, "").format(id=record.id, request=request),
    )


def _json(value: object) -> str:
    written = to_json(value)
    return written if len(written) <= _LONGEST_VALUE else f"{codec.clean(written, _LONGEST_VALUE)}; see --json"
