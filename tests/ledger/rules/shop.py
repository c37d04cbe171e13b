"""The tools, rules and runs of these tests, and a rig that knows policies."""

import json
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from executor_pool import Registry
from executor_pool.ledger.policy import set_policy
from executor_pool.tools.policy import parse_policy
from executor_pool.worker import seen
from planner_client import Call
from planner_client.judging.catalog import Catalog
from planner_client.judging.submission import Submission, Within
from planner_client.turns.hearing import heard_in

from ..rig import Rig, complete

Lower = Annotated[str, AfterValidator(str.lower)]


def look(query: str = ""): ...
def refund(amount: Decimal | None = None, order: str = ""): ...
def mail(to: str | list[str], body: str = ""): ...
def lowered(to: Lower): ...
def log_in(password: SecretStr): ...


def shop(lowered=lowered, **mail_options):
    registry = Registry()
    for name, options in {
        "look": {},
        "wrapper": {},
        "inbox": {"untrusted": True},
        "page": {"untrusted": True, "cache_for": 60},
        "orders": {"cache_for": 60},
    }.items():
        registry.add(look, name=name, effect="read", **options)
    registry.add(look, name="store")
    registry.add(refund, breaker=None)
    registry.add(refund, name="keyed_refund", key="{order}")
    registry.add(mail, **mail_options)
    registry.add(mail, name="backup_mail")
    registry.add(lowered, name="lowered")
    registry.add(log_in)
    return registry


def rule(tool, require, otherwise="deny", **more):
    settings = {"name": require[:100], "tools": [tool], "require": require, "otherwise": otherwise, **more}
    return "[[rules]]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())


def run_of(*names, tenant=""):
    return [{"planner": "agent", "id": name, "tenant": tenant} for name in names]


CHAT, HELPER, OTHER = run_of("chat"), run_of("chat", "helper"), run_of("other")
ROLES = '[approvers]\nfinance = ["operator"]\nlegal = ["operator"]\n'
MAIL = rule("mail", "not untrusted() or trusted(to)", "ask")
TRUSTED = rule("mail", "trusted(to)")
TOTAL = rule("refund", "total('refund', 'amount') <= 500")


class Ruled(Rig):
    def policy(self, *parts):
        complete(set_policy(self.store, parse_policy("".join(parts)) if parts else None, {"by": "test"}))
        self.catalog = complete(Catalog.load(self.store))
        return self

    def hear(self, text, runs=CHAT):
        assert self.store.send("hear", {"runs": runs, "heard": heard_in(text, self.catalog.salt)}) == {}

    def verdict(self, tool, runs=CHAT, **arguments):
        return self.submit(tool, arguments, runs=runs)["action"]["status"]

    def start(self, tool, runs=CHAT, **arguments):
        """The running call's id and lease."""
        action_id = self.add(tool, arguments, runs=runs)
        return action_id, self.claim()[0]

    def end(self, action_id, lease, output=None, **more):
        """Reports as a worker does."""
        (view,) = self.read([action_id], unmasked=True)
        if "counted" in view["action"]:
            tool, given = self.tools[view["action"]["tool"]], view["input"]["arguments"]
            more["seen"] = seen.returned(tool, given, json.dumps(output), self.catalog.salt) | more.get("seen", {})
        self.finish(action_id, lease, "returned", output=json.dumps(output), **more)

    def returns(self, tool, output, runs=CHAT, **arguments):
        self.end(*self.start(tool, runs, **arguments), output)

    def inner(self, outer_id, tool, runs=CHAT, **arguments):
        within = Within(outer_id, True, f"{outer_id} {tool} {arguments}", True, None)
        return self.submit_together([Submission(Call(tool, arguments), "agent", runs=runs, within=within)])[0]["action"]
