"""A planner's process whose model writes half an answer, and then waits to be stopped."""

import sys
import time

from planner_client import Agent, SyncClient
from tests.support.pool import LONG_LEASE


def model(prompt):
    yield "Half"
    time.sleep(600)


if __name__ == "__main__":
    agent = Agent(model, lease_seconds=LONG_LEASE)
    SyncClient(planner=sys.argv[1]).serve([agent], grace=0.1)
