"""Trying a policy on the calls in the audit: what it would have denied, asked or logged."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from planner_client.core import codec
from planner_client.core.errors import Refused
from planner_client.core.files import ids_in, is_stowed
from planner_client.core.refs import Ref
from planner_client.core.wire import Checks
from planner_client.judging.catalog import Catalog
from planner_client.judging.checks import checks_of
from planner_client.judging.defaults import as_accepted, pinned_for
from planner_client.judging.digests import digests_for
from planner_client.judging.rules import Rulebook, is_named
from planner_client.judging.terms import Judge, context_of
from planner_client.redis.store import Store
from planner_client.turns.hearing import heard_in

from ..audit.filter import Filter, runs_of
from ..ledger.policy import Entries, rules_in
from ..tools.rules import check_rules
from .recorded_past import RecordedPast, answer
from .trail import Trail

if TYPE_CHECKING:
    from ..audit.reader import Reader, View

_MOST_EXAMPLES, _PAGE = 5, 100
_ENDED, _SUBMITTED = range(2)  # within one millisecond, what has ended comes first
_REACHED_THE_RULES = ("forbidden", "denied", "over_budget")


@dataclass
class RuleTrial:
    """What one rule would have done. A planner's entry counts as a rule, named "[planners.NAME]"."""

    name: str
    otherwise: Literal["deny", "ask", "log"]
    judged: int = 0
    """How many calls it applies to."""
    failed: int = 0
    unsure: int = 0
    """Of those judged, how many the audit cannot tell: what the rule reads is masked, or in the file store."""
    examples: list[str] = field(default_factory=list)
    """The ids of the first few calls that failed it."""


def _count(trial: RuleTrial, action_id: str, passes: bool | None) -> None:
    trial.judged += 1
    trial.unsure += passes is None
    if passes is False:
        trial.failed += 1
        trial.examples += [action_id] * (len(trial.examples) < _MOST_EXAMPLES)


async def try_policy(store: Store, trail: Trail, entries: Entries, since: float | None) -> list[RuleTrial]:
    catalog = await Catalog.load(store)
    if not catalog.tools:
        raise Refused("No worker has published any tool yet, so there is nothing to judge the calls by.")
    untrusted = {name for name, options in (await store.hash("rules")).items() if "untrusted" in codec.loads(options)}
    return await trail.ask(_Trial(entries, catalog, untrusted, since).run)


class _Trial:
    def __init__(self, entries: Entries, catalog: Catalog, untrusted: Collection[str], since: float | None) -> None:
        """`untrusted` are the names of the tools that have that option."""
        if rules := rules_in(entries):
            check_rules(rules, catalog.tools)
        self._catalog, self._untrusted = replace(catalog, rules=Rulebook(rules)), untrusted
        self._digests, self._since = digests_for(catalog.salt), since
        self._planners = {name: entry for name, entry in entries.items() if not name.startswith("[")}
        self._of_rules = [RuleTrial(rule["name"], rule["otherwise"]) for rule in self._catalog.rules.rules]
        self._of_planners: dict[str, RuleTrial] = {}

    def run(self, audit: "Reader") -> list[RuleTrial]:
        """Judges the calls. A run that began before `since` is followed from its start, but only later calls count."""
        owners: dict[Ref, None] = {}
        for view in audit.oldest_first(Filter(since=self._since)):
            if self._catalog.rules.reads_past and (refs := list(map(Ref.read, runs_of(view["action"])))):
                owners[next(ref for ref in reversed(refs) if ref.tenant == refs[0].tenant)] = None
            else:
                self._judge(view, None)
        for owner in owners:
            self._follow(audit, owner)
        return [*self._of_planners.values(), *self._of_rules]

    def _follow(self, audit: "Reader", owner: Ref) -> None:
        past, amounts, strangers = RecordedPast(), dict[str, dict[str, int]](), set[str]()
        for *_, subject in sorted(_moments(audit, owner), key=lambda moment: moment[:3]):
            if isinstance(subject, str):
                past.hear(heard_in(subject, self._catalog.salt))
                continue
            action = subject["action"]
            if subject.get("is_end"):
                self._note_end(subject, past, amounts.pop(action["id"], {}), strangers)
            elif Ref.read(runs_of(action)[0]).tenant == owner.tenant:
                past.is_untrusted |= action.get("parent") in strangers
                if (action.get("via") or action["tool"]) in self._untrusted:
                    strangers.add(action["id"])
                if checks := self._judge(subject, past):
                    past.add_amounts(amounts.setdefault(action["id"], checks.get("amounts", {})), 1)
                    past.note_given(checks.get("given", ""))

    def _note_end(self, view: "View", past: RecordedPast, amounts: dict[str, int], strangers: set[str]) -> None:
        action, arguments = view["action"], view.get("input", {}).get("arguments")
        tool = action.get("via") or action["tool"]
        is_marked = tool in self._untrusted or action["id"] in strangers or "untrusted" in action
        is_strangers = "first_started_at" in action and is_marked
        if is_strangers:
            past.is_untrusted = True
            strangers.update(filter(None, [action.get("parent")]))
        if not (action["status"] in ("succeeded", "unknown") or "doubt" in action or "partial" in action):
            past.add_amounts(amounts, -1)
        if action["status"] == "succeeded":
            past.succeeded.update({action["tool"], tool})
            if isinstance(arguments, dict) and "program" not in action:
                values, _ = self._digests.returned(view.get("output"), arguments)
                past.note_returned(tool, values, is_trusted=not (is_strangers or ids_in(arguments)))

    def _judge(self, view: "View", past: RecordedPast | None) -> Checks | None:
        """Counts the call under each rule. Returns what it adds to its run's past, unless it would be denied."""
        action, given = view["action"], view.get("input", {})
        spec, code = self._catalog.tools.get(action["tool"]), action.get("error", {}).get("code")
        is_faulty = action["status"] == "rejected" and code not in _REACHED_THE_RULES
        if not spec or spec.hidden or is_faulty or not isinstance(given.get("arguments"), dict):
            return None
        is_counted = self._since is None or action["submitted_at"] >= self._since * 1000
        if is_counted and not self._may_call(action, "read" if spec.program is not None else spec.effect):
            return None
        arguments = as_accepted(spec, given["arguments"], pinned_for(given, spec.name))
        hidden = {name for name, value in arguments.items() if is_stowed(value) or codec.MASK in codec.dumps(value)}
        call = {name: action[name] for name in ("tool", "planner", "run_id") if name in action}
        judge = Judge(replace(spec, reads_past=None), arguments, context_of(action, given), self._catalog.salt)
        checks = checks_of(self._catalog, call, [judge]) or Checks(version="")
        formulas, is_denied = dict(checks.get("checks", ())), False
        for number, condition in self._catalog.rules.demands(spec.name, action["planner"]).conditions:
            trial, passes = self._of_rules[number - 1], None
            if not condition.arguments & hidden:
                passes = answer(formulas.get(number, True), past, checks.get("amounts", {})) is True
            is_denied |= passes is False and trial.otherwise == "deny"
            if is_counted:
                _count(trial, action["id"], passes)
        return None if is_denied else checks

    def _may_call(self, action: dict[str, Any], effect: str) -> bool:
        if not self._planners:
            return True
        name = action["planner"] if action["planner"] in self._planners or "*" not in self._planners else "*"
        entry = self._planners.get(name, {"execute": False})
        may = entry["execute"] and is_named(action["tool"], entry["tools"])
        may = may and (effect == "read" or not entry["read_only"])
        _count(self._of_planners.setdefault(name, RuleTrial(f"[planners.{name}]", "deny")), action["id"], may)
        return bool(may)


def _moments(audit: "Reader", owner: Ref) -> Iterator[tuple[float, int, float, Any]]:
    """(millisecond, kind, order, message or view) for all that happened in a run and its sub-runs."""
    recorded = audit.run(owner.id, owner.planner, owner.tenant or "")
    # The audit has no time for a message, so each takes its place after the latest call that the lines before it name.
    places = {
        view["action"]["id"]: (view["action"]["submitted_at"], view["action"]["order"]) for view in recorded.views
    }
    latest = (0, 0)
    for _, kind, text, action_id, *_ in audit.conversation(owner.planner, owner.id, owner.tenant or ""):
        if action_id in places and action_id not in recorded.joined:
            latest = max(latest, places[action_id])
        elif kind == "USER":
            yield latest[0], _SUBMITTED, latest[1] + 0.25, text
    ids = [view["action"]["id"] for view in recorded.views]
    for view in (view for start in range(0, len(ids), _PAGE) for view in audit.read(ids[start : start + _PAGE])):
        action = view["action"]
        is_joined = action["id"] in recorded.joined
        began = round(recorded.joined[action["id"]] * 1000) if is_joined else action["submitted_at"]
        if not is_joined:
            yield began, _SUBMITTED, action["order"], view
        if (ended := action.get("ended_at")) is not None:
            kind = _ENDED if ended > began else _SUBMITTED
            yield max(ended, began), kind, action["order"] + 0.5, {**view, "is_end": True}
