"""Each tenant has its own runs, subjects, users and keys. A command that acts on one must not reach another's."""

from typing import Any

from planner_client.core.errors import NotFound, Refused, did_you_mean
from planner_client.core.refs import Ref, meant_tenant, only_tenant

from ..audit.filter import Filter
from ..ledger.records import stored_state
from ..ledger.schedules import Schedule
from .finder import Finder

_TENANTS_OWN = {"run_id": "a run", "subject": "the subject", "user": "a user", "key": "the key"}
_READ_AT_ONCE = 500


def own_name(which: Filter) -> str | None:
    """In words, the name by which a filter without a tenant could reach several tenants' actions."""
    named = (f"{what} {getattr(which, field)!r}" for field, what in _TENANTS_OWN.items() if getattr(which, field))
    return None if which.tenant else next(named, None)


def is_notice(state: dict[str, Any]) -> bool:
    """Whether the action is a notifier's. That has the subjects of the call that it tells of, and not its tenant."""
    return "internal" in state and state.get("planner") == "executor-pool"


async def check_one_tenant(finder: Finder, which: Filter) -> None:
    """Raises `Refused` if several tenants use the filter's run id, subject, user or key, and it names none of them."""
    if not (name := own_name(which)):
        return
    names: dict[str, Any] = {field: getattr(which, field) for field in _TENANTS_OWN}
    ids = [match.id for match in await finder.matches(Filter(planner=which.planner, **names))]
    tenants = set[str | None]()
    for start in range(0, len(ids), _READ_AT_ONCE):
        for record in (await finder.read(ids[start : start + _READ_AT_ONCE], brief=True)).values():
            if which.run_id and "run" in stored_state(record):
                tenants.add(Ref.read(stored_state(record)["run"]).tenant)
            elif not (which.run_id or is_notice(stored_state(record))):
                tenants.add(record.tenant)
    only_tenant(tenants, name)


def meant_schedule(schedules: list[Schedule], name: str, planner: str | None, tenant: str | None) -> Ref:
    """The ref of the one schedule that these words mean. Raises `NotFound` for none, and `Refused` for several."""
    known = [each for each in schedules if planner in (None, each.planner) and tenant in (None, each.tenant)]
    named = [each for each in known if each.name == name]
    if not named:
        raise NotFound(f"There is no schedule named {name!r}.{did_you_mean(name, (each.name for each in known))}")
    if len(planners := sorted({each.planner for each in named})) > 1:
        raise Refused(f"Several planners have a schedule {name!r}: {', '.join(planners)}. Choose with --planner.")
    return Ref(planners[0], name, meant_tenant({each.tenant for each in named}, f"a schedule {name!r}"))
