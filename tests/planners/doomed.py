"""A planner that dies by SIGKILL in its second turn: in the model, once the turn is saved, or in a tool."""

import os
import signal
import sys

from planner_client import Agent, Reply, SyncClient, ToolCall
from tests.support.pool import LONG_LEASE


def agent(gate, on_ask):
    book = ToolCall("book", {"seat": "1A"}, "reused")
    turns = [Reply(calls=[book]), Reply(calls=[book, ToolCall("slow", {"gate": gate}, "reused")]), "Done."]

    def model(prompt):
        on_ask(prompt.turn)
        return turns[prompt.turn - 1]

    return Agent(model, lease_seconds=LONG_LEASE)


if __name__ == "__main__":
    planner, run_id, point = sys.argv[1:]

    def die_if(condition):
        if condition:
            os.kill(os.getpid(), signal.SIGKILL)

    kind = {"tool": "PROGRESS", "saved": "ACTION"}.get(point)
    run = SyncClient(planner=planner).run(run_id, tenant="acme", metadata={"ticket": 7})
    doomed = agent(run_id, lambda turn: die_if(point == "model" and turn == 2))
    run.start(doomed, "Go", trace=lambda line: die_if(line.turn == 2 and line.kind == kind))
