"""The agents of the pinned chats. Each goes by the run's turn number, so any release finds its place."""

from executor_pool import Limit
from planner_client import Agent, Delegate, Reply, ToolCall
from planner_client.models import Scripted


def _heard(prompt):
    said = [message for message in prompt.messages if message.role == "user"]
    return " | ".join(message.text for message in said)


def _calling(tool, **arguments):
    return Reply("", [ToolCall(tool, arguments, "call-1")])


parrot = Agent(_heard, name="parrot", limits=[Limit("model", rate="1000/h")])
mailer = Agent(Scripted(_calling("send", to="chat@example.com"), "Sent.", _heard), name="mailer")
waiter = Agent(Scripted(_calling("pay", order_id="C1", amount="400"), "It is pending.", "It is paid."), name="waiter")
renderer = Agent(Scripted(_calling("render", job="job-of-chat"), "It is rendered."), name="renderer")
asker = Agent(Scripted(_calling("ask_user", question="Which order?"), "Thank you."), name="asker", ask_user=True)
_clerk = Agent(Scripted(_calling("pay", order_id="C2", amount="500"), "The clerk has paid."), name="clerk")
manager = Agent(
    Scripted(_calling("clerk", goal="Pay for C2."), "The manager is done."),
    name="manager",
    delegates=[Delegate("clerk", "Pays.", _clerk)],
)
crasher = Agent(Scripted(_calling("publish", title="chat"), "It is published."), name="crasher", lease_seconds=3)

AGENTS = [parrot, mailer, waiter, renderer, asker, manager, crasher]
